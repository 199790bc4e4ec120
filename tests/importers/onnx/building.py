"""Small ONNX models from text, and ONNX Runtime's answers."""

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper

import opwright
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


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def model_over(nodes, inputs, opset=22, constants=None):
    """A model of these nodes, whose outputs are the tensors that have names starting with y."""
    model = model_of(f"() => () {{ {nodes} }}", opset, **constants or {})
    for name, array in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
    for name in (name for node in model.graph.node for name in node.output if name.startswith("y")):
        model.graph.output.append(helper.make_empty_tensor_value_info(name))
    return model


def assert_agrees(nodes, opset=22, constants=None, tolerance=1e-5, **inputs):
    model = model_over(nodes, inputs, opset, constants)
    expected = session_of(model, optimise=False).run(None, inputs)
    for ours, theirs in zip(opwright.onnx_backend.run_model(model, inputs), expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(
            ours.astype(float), theirs.astype(float), tolerance, tolerance, strict=True, err_msg=nodes
        )
