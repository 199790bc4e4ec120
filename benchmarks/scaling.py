"""The smallest calls beside ONNX Runtime, and ten times the batch: `python -m benchmarks.scaling`."""

import re
import tracemalloc
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import opwright
from benchmarks import measuring
from benchmarks.measuring import Call, print_row
from opwright.runtime import workspace
from support import onnx_models

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((16, 16, 1, 1), np.float32)
POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}
# Our operator, parameters and constants; then ONNX's operator and attributes.
SMALL_CALLS: list[tuple[str, dict[str, Any], dict[str, Any], str, dict[str, Any]]] = [
    ("pool2d", {"kind": "max", "window": 2, "strides": 2}, {}, "MaxPool", POOL),
    ("pool2d", {"kind": "avg", "window": "global"}, {}, "GlobalAveragePool", {}),
    ("activation", {"function": "relu"}, {}, "Relu", {}),
    ("softmax", {"axis": -1}, {}, "Softmax", {}),
    ("permute", {"order": [0, 2, 3, 1]}, {}, "Transpose", {"perm": [0, 2, 3, 1]}),
    ("depth_to_space", {"block_size": 2}, {}, "DepthToSpace", {"blocksize": 2}),
    ("conv2d", {}, {"weights": WEIGHTS}, "Conv", {}),
]
BATCHED = {
    "MobileNet v1 0.75/160": (
        partial(onnx_models.mobilenet_v1, 0.75, 160),
        partial(onnx_models.image_inputs, resolution=160),
    ),
    "MobileNet v1 0.25/128": (
        partial(onnx_models.mobilenet_v1, 0.25, 128),
        partial(onnx_models.image_inputs, resolution=128),
    ),
    "MobileNet v2": (onnx_models.mobilenet_v2, onnx_models.image_inputs),
    "ResNet-18": (onnx_models.resnet18, onnx_models.image_inputs),
    "MiniLM, 128 tokens": (onnx_models.minilm, onnx_models.text_inputs),
}


def one_node(operator: str, attributes: dict[str, Any], x: Any, constants: dict[str, Any]) -> bytes:
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in (("x", x.shape), ("y", None))
    ]
    node = helper.make_node(operator, ["x", *constants], ["y"], **attributes)
    graph = helper.make_graph(
        [node], "one", *ends, [numpy_helper.from_array(it, name) for name, it in constants.items()]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def small_calls(threads: int) -> None:
    x = RANDOM.standard_normal((1, 16, 8, 8), np.float32)
    print_row(["4 KB call", "prepared, us", "ONNX Runtime", "ratio"], header=True)
    for operator, params, constants, theirs, attributes in SMALL_CALLS:
        ours = partial(opwright.prepare(operator, {"convention": "onnx", "params": params}, constants), input=x)
        peer = measuring.onnx_runtime(one_node(theirs, attributes, x, constants), threads, {"x": x})
        np.testing.assert_allclose(ours(), peer(), atol=1e-5)
        first, second = measuring.median_seconds({"ours": ours, "peer": peer}, 0.01, rounds=10).values()
        print_row([theirs, first * 1e6, second * 1e6, first / second])


def peak_bytes(call: Call) -> int:
    """What one run allocates, its workspace included."""
    workspace._spare.clear()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def batches(only: str) -> None:
    print_row(["model", "batch 1, ms", "batch 10, ms", "times the time", "times the memory"], header=True)
    for name, (build, make_inputs) in BATCHED.items():
        if re.search(only, name):
            model, ten = opwright.load_model(build()), make_inputs(10)
            calls = [partial(model.run, it) for it in ({name: x[:1] for name, x in ten.items()}, ten)]
            alone, together = (next(iter(call().values())) for call in calls)
            np.testing.assert_allclose(alone, together[:1], atol=2e-4)
            first, second = measuring.median_seconds(dict(zip("ab", calls)), 0.1, rounds=5).values()
            print_row([name, first * 1e3, second * 1e3, second / first, peak_bytes(calls[1]) / peak_bytes(calls[0])])


def measure(threads: int, only: str) -> None:
    small_calls(threads)
    print()
    batches(only)


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.scaling", measure)
