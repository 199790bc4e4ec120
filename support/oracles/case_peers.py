"""Runs drawn cases through ONNX Runtime, OpenVINO, PyTorch and LiteRT's reference kernels.

Each runner takes an operator, its call and its dense inputs. It gives None for a case that the framework cannot say.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from support.oracles.onnx_node import onnx_model, run_onnx
from support.oracles.tflite_node import Tensor, run_tflite
from support.planted_faults import Array, Json

Arrays = dict[str, Array]
_CLAMPS = {"identity": None, "relu": (0, np.inf)}


def _activated(params: Json, y: Array) -> Array:
    clamp = _CLAMPS.get(params["activation"]["function"], (0, 6)) if "activation" in params else None
    return y.clip(*clamp) if clamp else y


def _onnx_node(operator: str, params: Json, x: Arrays) -> tuple[str, list[Array], Json]:
    if operator == "depth_to_space":
        return "DepthToSpace", [x["input"]], {"blocksize": params["block_size"], "mode": params["mode"]}
    fields = {"strides": params["strides"], "pads": np.transpose(params["padding"]).ravel().tolist()}
    if operator != "pool2d":
        fields |= {"dilations": params["dilations"], "group": params.get("groups", x["input"].shape[1])}
        return "Conv", list(x.values()), fields
    fields |= {"kernel_shape": params["window"], "ceil_mode": int(params["rounding"] == "ceil")}
    if params["kind"] == "max":
        return "MaxPool", [x["input"]], fields | {"dilations": params["dilations"]}
    return "AveragePool", [x["input"]], fields


def onnx_runtime(operator: str, call: Json, x: Arrays) -> Array:
    op_type, inputs, fields = _onnx_node(operator, call["params"], x)
    return _activated(call["params"], run_onnx(op_type, inputs, **fields))


@cache
def _openvino_core() -> Any:
    import openvino

    return openvino.Core()


def openvino(operator: str, call: Json, x: Arrays) -> Array:
    op_type, inputs, fields = _onnx_node(operator, call["params"], x)
    model = _openvino_core().read_model(onnx_model(op_type, inputs, **fields).SerializeToString())
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return _activated(call["params"], _openvino_core().compile_model(model, "CPU", options)(inputs)[0])


def pytorch(operator: str, call: Json, x: Arrays) -> Array | None:
    import torch
    from torch.nn import functional

    params, (image, *weights) = call["params"], map(torch.tensor, x.values())
    if operator == "depth_to_space":
        return functional.pixel_shuffle(image, params["block_size"]).numpy()
    (top, bottom), (left, right) = params["padding"]
    if operator != "pool2d":
        padded, groups = functional.pad(image, (left, right, top, bottom)), params.get("groups", image.shape[1])
        y = functional.conv2d(padded, *weights, stride=params["strides"], dilation=params["dilations"], groups=groups)
        return _activated(params, y.numpy())
    if (top, left) != (bottom, right) or any(2 * pad > size for pad, size in zip((top, left), params["window"])):
        return None
    arguments, ceil = (image, params["window"], params["strides"], (top, left)), params["rounding"] == "ceil"
    if params["kind"] == "max":
        return functional.max_pool2d(*arguments, params["dilations"], ceil).numpy()
    return functional.avg_pool2d(*arguments, ceil).numpy()


def litert(operator: str, call: Json, x: Arrays) -> Array | None:
    params, output = call["params"], call["outputs"]["output"]
    tensors = {port: Tensor(x[port], it.get("quantization"), port != "input") for port, it in call["inputs"].items()}
    source, result = tensors["input"], [Tensor(np.empty(output["shape"], output["dtype"]), output.get("quantization"))]
    if operator == "batch_to_space":
        given = (list(params["block_shape"].values()), params["crops"])
        return run_tflite("BATCH_TO_SPACE_ND", [source, *(Tensor(np.int32(it), None, True) for it in given)], result)
    fields = dict(zip(("strideH", "strideW"), params["strides"]), padding=0)
    if operator == "pool2d":
        builtin = {"max": "MAX_POOL_2D", "avg": "AVERAGE_POOL_2D"}[params["kind"]]
        fields |= zip(("filterHeight", "filterWidth"), params["window"])
        return run_tflite(builtin, [source], result, "Pool2DOptions", **fields)
    fields |= zip(("dilationHFactor", "dilationWFactor"), params["dilations"])
    fields["fusedActivationFunction"] = {"identity": 0, "relu": 1}.get(params["activation"]["function"], 3)
    weights, zeros = tensors["weights"], np.zeros(output["shape"][3], "int32" if source.quantization else "float32")
    scales = source.quantization and {"scale": np.multiply(weights.quantization["scale"], source.quantization["scale"])}
    inputs = [source, weights, Tensor(x.get("bias", zeros), scales, True)]
    if operator == "conv2d":
        return run_tflite("CONV_2D", inputs, result, "Conv2DOptions", **fields)
    fields["depthMultiplier"] = params["depth_multiplier"]
    return run_tflite("DEPTHWISE_CONV_2D", inputs, result, "DepthwiseConv2DOptions", **fields)


class Peer(NamedTuple):
    run: Callable[[str, Json, Arrays], Array | None]
    calls: list[tuple[str, Json]]
    """Partial calls that keep to what the framework offers."""


def _calls(convention: str, block_operator: str, dtype: str | None, windows: Json) -> list[tuple[str, Json]]:
    stated = [("pool2d", {"kind": kind, **windows}) for kind in ("max", "avg")]
    stated += [("conv2d", windows), ("depthwise_conv2d", windows), (block_operator, {})]
    common = {"convention": convention, "inputs": {"input": {"dtype": dtype}}}
    return [(operator, common | {"params": params}) for operator, params in stated]


PEERS = {
    "ONNX Runtime": Peer(onnx_runtime, _calls("onnx", "depth_to_space", "float32", {})),
    "OpenVINO": Peer(openvino, _calls("onnx", "depth_to_space", "float32", {})),
    "PyTorch": Peer(pytorch, _calls("pytorch", "depth_to_space", "float32", {})),
    "LiteRT": Peer(litert, _calls("tflite", "batch_to_space", None, {"padding": "same_upper"})),
}
