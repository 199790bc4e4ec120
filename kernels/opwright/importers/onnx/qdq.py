"""Dequantise, operator, quantise: when the last is reached, the operator is emitted again on the stored integers.

The float operators stay behind, and cost nothing unless another node reads them.
"""

import math
from typing import Any

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.core.status import OpwrightError
from opwright.core.tensor import Quantization
from opwright.graph.builder import Operation
from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext

_VIEWS = ("reshape", "permute")
_PRODUCTS = (
    "conv2d",
    "conv3d",
    "depthwise_conv2d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fully_connected",
    "matmul",
)
_ARITHMETIC = ("add", "sub", "mul")
_OTHERS = ("pool2d", "pool3d", "activation", "clip", "softmax", "concat", "resize", "depth_to_space", "space_to_depth")
# A chain of views longer than this stays in floats, rather than recursing without end.
_MOST_VIEWS = 8
_LARGEST_BIAS = 2**30


def fuse_qdq(
    node: NodeContext, real: Tensor, dtype: DType, quantization: Quantization, depth: int = 0
) -> Tensor | None:
    """`real`, quantised, without passing through floats. None if the operators that made it do not allow that."""
    operation = node.builder.producer(real)
    if (
        operation is None
        or real.is_constant
        or depth > _MOST_VIEWS
        or dtype not in EIGHT_BIT
        or quantization.per_channel
    ):
        return None
    if operation.name in _VIEWS:
        inner = fuse_qdq(node, operation.inputs["input"], dtype, quantization, depth + 1)
        return inner and node.op(operation.name, dict(operation.params), input=inner)
    if operation.name == "dequantize":
        source = _stored(node, real)
        same = source and source.dtype is dtype and source.info.quantization == quantization
        return source if same else None

    changes: dict[str, Any] = {}
    if clamp := _clamp(operation):
        before = node.builder.producer(operation.inputs["input"])
        if before and before.name in _PRODUCTS + _ARITHMETIC:
            operation, changes = before, {"activation": clamp}
    if operation.name not in _PRODUCTS + _ARITHMETIC + _OTHERS:
        return None
    inputs = {port: _stored(node, tensor) for port, tensor in operation.inputs.items() if port != "bias"}
    stored = [tensor for tensor in inputs.values() if tensor and tensor.dtype in EIGHT_BIT]
    if len(stored) < len(inputs):
        return None
    if "bias" in operation.inputs:
        inputs["bias"] = _stored_bias(node, operation.inputs["bias"], *stored)
        if inputs["bias"] is None:
            return None
    if operation.name in _ARITHMETIC:
        changes["overflow"] = "saturate"
    params = {name: value for name, value in operation.params if name != "accumulator"} | changes
    try:
        return node.emit(operation.name, params, inputs, {"dtype": dtype, "quantization": quantization})["output"]
    except OpwrightError:
        # The integer form does not take these types or scales, and the float one is right in any case.
        return None


def _clamp(operation: Operation) -> dict[str, Any] | None:
    if operation.name == "activation" and operation.params.function == "relu":
        return {"function": "relu"}
    if operation.name != "clip":
        return None
    low = -math.inf if operation.params.min is None else operation.params.min
    high = math.inf if operation.params.max is None else operation.params.max
    return {"function": "lu_bounded_relu", "a": high, "b": low} if low <= high else None


def _stored(node: NodeContext, real: Tensor, depth: int = 0) -> Tensor | None:
    """The quantised tensor that `real` was dequantised from."""
    operation = node.builder.producer(real)
    if operation is None or depth > _MOST_VIEWS:
        return None
    if operation.name == "dequantize":
        return None if "scale" in operation.inputs else operation.inputs["input"]
    if operation.name not in _VIEWS or not (inner := _stored(node, operation.inputs["input"], depth + 1)):
        return None
    try:
        return node.op(operation.name, dict(operation.params), input=inner)
    except OpwrightError:
        return None


def _stored_bias(node: NodeContext, bias: Tensor, source: Tensor, weights: Tensor) -> Tensor | None:
    """The bias in steps of the sums."""
    assert weights.info.quantization
    steps = np.float32(source.info.scale) * weights.info.quantization.scales
    if len(steps) not in (1, bias.info.size):
        return None
    stored = _stored(node, bias)
    if stored and stored.dtype is DType.INT32 and (given := stored.info.quantization):
        comparable = len(given.scale) in (1, bias.info.size) and not any(given.zero_point)
        if comparable and np.allclose(given.scales, steps, rtol=1e-6, atol=0):
            return stored.tagged(quantization=None)
    if not (bias.is_constant and (np.abs(node.builder.value(bias)) < _LARGEST_BIAS * steps).all()):
        return None
    scale = node.constant(steps, DType.FLOAT32)
    return node.op("quantize", {"dtype": DType.INT32, "axis": 0}, input=bias, scale=scale)
