"""Dequantise, operator, quantise: when the last is reached, the operator is emitted again on the stored integers.

The float operators stay behind, and cost nothing unless another node reads them. A fusion fires only if its result
is sure to lie within one step of theirs: no float over- or underflows, no sum wraps round, and the bias survives.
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
from opwright.ops.linear.weighted import WeightedOperator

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
_SCALES = (2.0**-60, 2.0**45)
"""Between these, a product of two scales is a normal float32 number, and stays finite times any int32 sum."""
_BIAS_ERROR = 1 / 64
"""The share of an output step by which rounding the bias to the sums' steps may move a result."""


def fuse_qdq(
    node: NodeContext, real: Tensor, dtype: DType, quantization: Quantization, depth: int = 0
) -> Tensor | None:
    """`real`, quantised, without passing through floats. None if the operators that made it do not allow that."""
    operation = node.builder.producer(real)
    if operation is None or real.is_constant or depth > _MOST_VIEWS:
        return None
    if dtype not in EIGHT_BIT or quantization.per_channel or not _is_safe(real, quantization):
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
    if operation.name in _PRODUCTS:
        room = DType.INT32.limits[1] - _largest_sum(operation, *stored)
        if room < 0:
            return None
        if "bias" in operation.inputs:
            inputs["bias"] = _stored_bias(node, operation.inputs["bias"], stored, quantization, room)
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


def _is_safe(real: Tensor, quantization: Quantization) -> bool:
    """Whether floats hold these values all but exactly. In float16 their rounding is part of the result."""
    return (
        real.dtype is DType.FLOAT32 and _SCALES[0] <= min(quantization.scale) <= max(quantization.scale) <= _SCALES[1]
    )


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
        stored = operation.inputs["input"]
        return stored if stored.info.quantization and _is_safe(real, stored.info.quantization) else None
    if operation.name not in _VIEWS or not (inner := _stored(node, operation.inputs["input"], depth + 1)):
        return None
    try:
        return node.op(operation.name, dict(operation.params), input=inner)
    except OpwrightError:
        return None


def _largest_sum(operation: Operation, *operands: Tensor) -> int:
    """A bound on the size of a product's sums, whatever its operands hold."""
    operator = operation.node.operator
    assert isinstance(operator, WeightedOperator)
    largest = operator.terms(operation.node)
    for operand in operands:
        assert operand.info.quantization
        (low, high), points = operand.dtype.limits, operand.info.quantization.zero_point
        largest *= max(high - min(points), max(points) - low)
    return largest


def _stored_bias(
    node: NodeContext, bias: Tensor, operands: list[Tensor], output: Quantization, room: int
) -> Tensor | None:
    """The bias in steps of the sums, if those are fine enough for it and it takes at most `room` of them."""
    source, weights = operands
    assert weights.info.quantization
    steps = source.info.scale * weights.info.quantization.scales.astype(np.float64)
    if not bias.is_constant or len(steps) not in (1, bias.info.size):
        return None
    real = node.builder.value(bias).astype(np.float64).reshape(-1)
    if not (np.abs(real) <= room * steps).all():
        return None
    whole = np.rint(real / steps)
    fine = np.abs(whole * steps - real) <= _BIAS_ERROR * output.scale[0]
    return node.constant(whole, DType.INT32) if fine.all() else None
