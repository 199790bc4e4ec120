"""Public bug reports as calls. Importing this needs the outside data."""

import json

import numpy as np

from support.prerequisites import outside_data

REPORTS = {report["id"]: report for report in json.loads(outside_data("reports.json").read_text())}

EDGE_POOL = {"kind": "avg", "window": 3, "strides": 2, "padding": 1}


def quantized(scale, zero_point=0):
    return {"dtype": "int8", "quantization": {"scale": [scale], "zero_point": [zero_point]}}


def case(operator, convention, params, other=None, ports=None, **call):
    """`ports` maps our inputs to the report's; left out, `input` is its first."""
    return operator, {"convention": convention, "params": params, **call}, other, ports


CASES = {
    "avgpool-ceil-divisor": case(
        "pool2d", "onnx", EDGE_POOL | {"rounding": "ceil", "exclude_padding": False}, {"count_overhang": True}
    ),
    "avgpool-count-include-pad": case("pool2d", "onnx", EDGE_POOL, {"exclude_padding": False}),
    "l2pool-sum-vs-mean": case("pool2d", "onnx", {"kind": "l2", "window": 2, "strides": 2}, {"l2_mean": True}),
    "fp16-pool-overflow": case("pool2d", "onnx", {"kind": "avg", "window": "global"}, {"accumulator": "float16"}),
    "batch-to-space-nonsquare": case(
        "batch_to_space",
        "tflite",
        {"block_shape": {"height": 2, "width": 3}},
        outputs={"output": {"shape": [1, 2, 6, 1]}},
    ),
    "depth-to-space-crd": case("depth_to_space", "pytorch", {"block_size": 2}, {"mode": "DCR"}),
    "reshape-zero-copies": case("reshape", "onnx", {}, ports={"input": "data", "shape": "shape"}),
    "flatten-layout": case(
        "fully_connected",
        "acl",
        {"weights_trained_layout": "NHWC"},
        {"weights_trained_layout": "NCHW"},
        {"input": "x", "weights": "weights"},
    ),
    "resize-half-pixel": case(
        "resize", "onnx", {"mode": "linear"}, {"coordinates": "asymmetric"}, {"input": "X", "sizes": "sizes"}
    ),
    "int8-double-rounding": case(
        "conv2d",
        "onnx",
        {},
        {"requantization": "double_rounding"},
        {"input": "x", "weights": "w", "bias": "B"},
        inputs={"input": quantized(1.0), "weights": quantized(0.0014402703)},
        outputs={"output": quantized(1.0)},
    ),
    "quantize-ties": case(
        "quantize",
        "onnx",
        {},
        {"result_rounding": "half_away"},
        {"input": "x", "scale": "y_scale", "zero_point": "y_zero_point"},
    ),
    "int8-avgpool-zero-point": case(
        "pool2d",
        "tflite",
        {"kind": "avg", "window": 2, "strides": 2},
        {"round_with_zero_point": False},
        inputs={"input": quantized(1.0, -128)},
    ),
}


def array_of(tensor):
    return np.array(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])
