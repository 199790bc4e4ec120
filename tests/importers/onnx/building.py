"""Small ONNX models from text, and ONNX Runtime's answers."""

import onnx.parser
from onnx import numpy_helper

from support.prerequisites import oracle


def model_of(text, opset=17, **constants):
    header = f'<ir_version: 9, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text}")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def session_of(source, optimise=True):
    runtime = oracle("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimise:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(source.SerializeToString() if hasattr(source, "graph") else source, options)
