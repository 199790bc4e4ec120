"""Quantising, dequantising, and the integer convolutions and products.

Constant scales and zero points become a tensor's quantization. Those that only a run can tell stay tensors.
"""

from collections.abc import Callable, Mapping

import numpy as np
from onnx import TensorProto

from opwright.core.dtypes import EIGHT_BIT, FLOATS, INTEGERS, NARROW_INTEGERS, DType
from opwright.core.tensor import Quantization
from opwright.graph.builder import Stated
from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext, axis_of, require
from opwright.importers.onnx.qdq import fuse_qdq
from opwright.importers.onnx.registry import ANY, FLAG, translates
from opwright.importers.onnx.tensors import DTYPES
from opwright.importers.onnx.translators.elementwise import overflow_of
from opwright.importers.onnx.translators.windows import GEOMETRY, convolve
from opwright.numerics.gguf_blocks import BLOCK_FORMATS

_SUMS = {"dtype": DType.INT32}


def fixed_quantization(
    node: NodeContext, shape: tuple[int, ...], dtype: DType, scale: Tensor, point: Tensor | None, axis: int | None
) -> Quantization | None:
    """None unless a Quantization can say it: constant, positive scales, for the whole tensor or along `axis`."""
    if not (scale.is_constant and scale.dtype in FLOATS and dtype in INTEGERS and scale.rank <= 1):
        return None
    if point and not (point.is_constant and point.dtype is dtype and point.info.size in (1, scale.info.size)):
        return None
    several = scale.info.size != 1
    if several and (axis is None or not -len(shape) <= axis < len(shape) or shape[axis] != scale.info.size):
        return None
    scales = node.builder.value(scale).astype(np.float32).reshape(-1)
    if not (scales.size and (np.isfinite(scales) & (scales > 0)).all()):
        return None
    points = node.builder.value(point).reshape(-1).tolist() if point else [0]
    return Quantization.model_construct(
        scale=tuple(scales.tolist()),
        zero_point=tuple(points[:1] if len(set(points)) == 1 else points),
        axis=axis % len(shape) if several and axis is not None else None,
    )


def _without_zero_scales(
    node: NodeContext, stored: Tensor, scale: Tensor, point: Tensor | None, axis: int
) -> tuple[Tensor, Tensor]:
    """The same real weights, where a pruned channel holds its zero point in place of having a scale of 0."""
    if not (stored.is_constant and scale.is_constant and scale.rank == 1 < stored.rank and stored.dtype in EIGHT_BIT):
        return stored, scale
    scales = node.builder.value(scale)
    if scales.all() or not scales.any() or scales.size != stored.shape[axis_of(axis, stored.rank)]:
        return stored, scale
    pruned = node.along(node.constant(scales == 0, DType.BOOL), axis, stored.rank)
    zeros = node.along(point, axis, stored.rank) if point else node.constant(0, stored.dtype)
    stored = node.op("select", condition=pruned, x=zeros, y=stored)
    return stored, node.constant(np.where(scales == 0, scales.max(), scales), scale.dtype)


def dequantized(
    node: NodeContext,
    stored: Tensor,
    scale: Tensor,
    point: Tensor | None,
    axis: int = 1,
    block: int = 0,
    dtype: DType | None = None,
) -> Tensor:
    dtype = dtype or scale.dtype
    if not block and stored.is_constant and stored.dtype in NARROW_INTEGERS:
        # As 8-bit weights they can join an integer product.
        stored, point = node.cast(stored, DType.INT8), point and node.cast(point, DType.INT8)
    if not block:
        stored, scale = _without_zero_scales(node, stored, scale, point, axis)
    if not block and (fixed := fixed_quantization(node, stored.shape, stored.dtype, scale, point, axis)):
        return node.op("dequantize", {"dtype": dtype}, input=stored.tagged(quantization=fixed))
    params = {"dtype": dtype, "axis": axis, "block_size": block or None}
    return node.op("dequantize", params, input=stored, scale=scale, zero_point=point)


def quantized(
    node: NodeContext, real: Tensor, scale: Tensor, point: Tensor | None, dtype: DType, axis: int = 1, block: int = 0
) -> Tensor:
    fixed = not block and real.dtype.is_float and fixed_quantization(node, real.shape, dtype, scale, point, axis)
    if not fixed:
        params = {"dtype": dtype, "axis": axis, "block_size": block or None, "overflow": overflow_of(node, dtype)}
        return node.op("quantize", params, input=real, scale=scale, zero_point=point)
    output = {"dtype": dtype, "quantization": fixed}
    return fuse_qdq(node, real, dtype, fixed) or node.emit("quantize", None, {"input": real}, output)["output"]


@translates("DequantizeLinear", axis=ANY, block_size=ANY, output_dtype=ANY)
def dequantize_linear(node: NodeContext) -> Tensor:
    dtype = DTYPES.get(node.get("output_dtype", 0))
    return dequantized(node, node[0], node[1], node.optional(2), node.get("axis", 1), node.get("block_size", 0), dtype)


@translates(
    "QuantizeLinear", axis=ANY, block_size=ANY, output_dtype=ANY, saturate=FLAG, precision=(0, TensorProto.FLOAT)
)
def quantize_linear(node: NodeContext) -> Tensor:
    point = node.optional(2)
    dtype = DTYPES.get(node.get("output_dtype", 0)) or (point.dtype if point else DType.UINT8)
    return quantized(node, node[0], node[1], point, dtype, node.get("axis", 1), node.get("block_size", 0))


@translates("DequantizePacked", format=[f"gguf:{name}" for name in BLOCK_FORMATS], shape=ANY, output_dtype=ANY)
def dequantize_packed(node: NodeContext) -> Tensor:
    name, shape = node.get("format").removeprefix("gguf:"), node.get("shape")
    whole = shape and min(shape) >= 0 and shape[-1] % BLOCK_FORMATS[name].values == 0
    require(whole, f"the rows of shape {list(shape)[:8]} are not whole blocks of {BLOCK_FORMATS[name].values} values")
    params = {"format": name, "dtype": DTYPES.get(node.get("output_dtype"))}
    return node.reshape(node.op("dequantize_gguf", params, input=node[0]), shape)


@translates("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: NodeContext) -> list[Tensor]:
    results = node.emit("dynamic_quantize", None, {"input": node[0]})
    return [results[port] for port in ("output", "scale", "zero_point")]


def _zero_point(node: NodeContext, point: Tensor | None) -> Tensor | None:
    """Left out if it is known to be 0, which saves the kernels a correction."""
    if point is None or (point.is_constant and not node.builder.value(point).any()):
        return None
    return node.reshape(point, ()) if point.info.size == 1 else point


def _for_each_row(node: NodeContext, tensor: Tensor) -> Tensor:
    return node.along(tensor, 0, 2) if tensor.rank == 1 else tensor


def integer_product(node: NodeContext, a: Tensor, b: Tensor, a_point: Tensor | None, b_point: Tensor | None) -> Tensor:
    a_point, b_point = _zero_point(node, a_point), _zero_point(node, b_point)
    if (a_point is None or a_point.rank == 0) and (b_point is None or b_point.rank <= 1):
        inputs = {"a": a, "b": b, "a_zero_point": a_point, "b_zero_point": b_point}
        return node.emit("matmul", None, inputs, _SUMS)["output"]

    def centred(stored: Tensor, point: Tensor | None) -> Tensor:
        wide = node.cast(stored, DType.INT32)
        return node.op("sub", a=wide, b=node.cast(point, DType.INT32)) if point else wide

    return node.op("matmul", a=centred(a, a_point and _for_each_row(node, a_point)), b=centred(b, b_point))


@translates("MatMulInteger")
def matmul_integer(node: NodeContext) -> Tensor:
    return integer_product(node, node[0], node[1], node.optional(2), node.optional(3))


def _conv_sums(node: NodeContext, weights: int, points: tuple[int, int], bias: Tensor | None = None) -> Tensor:
    ports = ("input_zero_point", "weights_zero_point")
    others = {port: _zero_point(node, node.optional(index)) for port, index in zip(ports, points)}
    return convolve(node, node[0], node[weights], {**others, "bias": bias}, _SUMS)


@translates("ConvInteger", **GEOMETRY, group=ANY)
def conv_integer(node: NodeContext) -> Tensor:
    return _conv_sums(node, 1, (2, 3))


def _with_fixed_scales(
    node: NodeContext, axis: int | None, emit: Callable[[Tensor, Tensor, Stated], Tensor]
) -> Tensor | None:
    """QLinearConv or QLinearMatMul as one operator, if all its scales and zero points are constant."""
    source = fixed_quantization(node, node[0].shape, node[0].dtype, node[1], node[2], None)
    weights = fixed_quantization(node, node[3].shape, node[3].dtype, node[4], node[5], axis)
    result = fixed_quantization(node, (), node[7].dtype, node[6], node[7], None)
    if not (source and weights and result):
        return None
    output: Mapping[str, object] = {"dtype": node[7].dtype, "quantization": result}
    return emit(node[0].tagged(quantization=source), node[3].tagged(quantization=weights), output)


def _requantized(node: NodeContext, sums: Tensor, source_scale: Tensor, weights_scale: Tensor) -> Tensor:
    require(node[6].info.size == 1, f"the output must have one scale, not {node[6].info.size}")
    first, second, third = (
        node.cast(it, DType.FLOAT32) for it in (source_scale, weights_scale, node.reshape(node[6], ()))
    )
    multiplier = node.op("div", a=node.op("mul", a=first, b=second), b=third)
    steps = node.op("mul", a=node.cast(sums, DType.FLOAT32), b=multiplier)
    return node.op("quantize", input=steps, scale=node.constant(1, DType.FLOAT32), zero_point=node[7])


@translates("QLinearConv", **GEOMETRY, group=ANY)
def qlinear_conv(node: NodeContext) -> Tensor:
    bias = node.optional(8)
    if whole := _with_fixed_scales(node, 0, lambda x, w, output: convolve(node, x, w, {"bias": bias}, output)):
        return whole
    sums = _conv_sums(node, 3, (2, 5), bias)
    return _requantized(node, sums, node.reshape(node[1], ()), node.along(node[4], 1, sums.rank))


@translates("QLinearMatMul")
def qlinear_matmul(node: NodeContext) -> Tensor:
    def emit(a: Tensor, b: Tensor, output: Stated) -> Tensor:
        return node.emit("matmul", None, {"a": a, "b": b}, output)["output"]

    if whole := _with_fixed_scales(node, -1 if node[3].rank > 1 else None, emit):
        return whole
    sums = integer_product(node, node[0], node[3], node[2], node[5])
    return _requantized(node, sums, _for_each_row(node, node[1]), node[4])
