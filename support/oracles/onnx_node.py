"""Runs one ONNX node on ONNX Runtime."""

import os

import numpy as np
from onnx import helper

from support.prerequisites import oracle

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def onnx_model(op_type, inputs, *, outputs=1, opset=21, **attributes):
    """`inputs` is a list of arrays, with None for one that is left out; so are attributes that are None."""
    names = ["" if array is None else f"input_{index}" for index, array in enumerate(inputs)]
    results = [f"output_{index}" for index in range(outputs)]
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in zip(names, inputs)
        if name
    ]
    node = helper.make_node(op_type, names, results, **attributes)
    graph = helper.make_graph([node], op_type, described, list(map(helper.make_empty_tensor_value_info, results)))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def run_onnx(op_type, inputs, *, outputs=1, opset=21, **attributes):
    """The output, or a list of several."""
    runtime = oracle("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = onnx_model(op_type, inputs, outputs=outputs, opset=opset, **attributes)
    session = runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    feeds = {f"input_{index}": np.asarray(array) for index, array in enumerate(inputs) if array is not None}
    results = session.run(None, feeds)
    return results[0] if outputs == 1 else results
