"""Quantising, dequantising, and the integer convolutions and products.

Constant scales and zero points become a tensor's quantization. Those that only a run can tell stay tensors.
"""

from collections.abc import Callable, Mapping

import numpy as np
from onnx import TensorProto

from opwright.core.dtypes import DType
from opwright.core.tensor import Quantization
from opwright.graph.builder import Stated
from opwright.graph.form import Tensor
from opwright.importers.onnx.qdq import on_integers
from opwright.importers.onnx.site import Site, require
from opwright.importers.onnx.table import ANY, translates
from opwright.importers.onnx.tensors import DTYPES
from opwright.importers.onnx.translators.windows import GEOMETRY, convolve

_SUMS = {"dtype": DType.INT32}


def fixed_quantization(
    site: Site, shape: tuple[int, ...], dtype: DType, scale: Tensor, point: Tensor | None, axis: int | None
) -> Quantization | None:
    """None unless a Quantization can say it: constant, positive scales, for the whole tensor or along `axis`."""
    if not (scale.is_constant and scale.dtype.is_float and dtype.is_integer and scale.rank <= 1):
        return None
    if point and not (point.is_constant and point.dtype is dtype and point.info.size in (1, scale.info.size)):
        return None
    several = scale.info.size != 1
    if several and (axis is None or not -len(shape) <= axis < len(shape) or shape[axis] != scale.info.size):
        return None
    scales = site.builder.value(scale).astype(np.float32).reshape(-1)
    if not (scales.size and (np.isfinite(scales) & (scales > 0)).all()):
        return None
    points = site.builder.value(point).reshape(-1).tolist() if point else [0]
    return Quantization.model_construct(
        scale=tuple(scales.tolist()),
        zero_point=tuple(points[:1] if len(set(points)) == 1 else points),
        axis=axis % len(shape) if several and axis is not None else None,
    )


def dequantized(
    site: Site,
    stored: Tensor,
    scale: Tensor,
    point: Tensor | None,
    axis: int = 1,
    block: int = 0,
    dtype: DType | None = None,
) -> Tensor:
    dtype = dtype or scale.dtype
    if not block and (fixed := fixed_quantization(site, stored.shape, stored.dtype, scale, point, axis)):
        return site.op("dequantize", {"dtype": dtype}, input=stored.tagged(quantization=fixed))
    params = {"dtype": dtype, "axis": axis, "block_size": block or None}
    return site.op("dequantize", params, input=stored, scale=scale, zero_point=point)


def quantized(
    site: Site, real: Tensor, scale: Tensor, point: Tensor | None, dtype: DType, axis: int = 1, block: int = 0
) -> Tensor:
    fixed = not block and real.dtype.is_float and fixed_quantization(site, real.shape, dtype, scale, point, axis)
    if not fixed:
        params = {"dtype": dtype, "axis": axis, "block_size": block or None}
        return site.op("quantize", params, input=real, scale=scale, zero_point=point)
    output = {"dtype": dtype, "quantization": fixed}
    return on_integers(site, real, dtype, fixed) or site.emit("quantize", None, {"input": real}, output)["output"]


@translates("DequantizeLinear", axis=ANY, block_size=ANY, output_dtype=ANY)
def dequantize_linear(site: Site) -> Tensor:
    dtype = DTYPES.get(site.get("output_dtype", 0))
    return dequantized(site, site[0], site[1], site.optional(2), site.get("axis", 1), site.get("block_size", 0), dtype)


# saturate speaks only of 8-bit floats, which are refused by their type.
@translates(
    "QuantizeLinear", axis=ANY, block_size=ANY, output_dtype=ANY, saturate=ANY, precision=(0, TensorProto.FLOAT)
)
def quantize_linear(site: Site) -> Tensor:
    point = site.optional(2)
    dtype = DTYPES.get(site.get("output_dtype", 0)) or (point.dtype if point else DType.UINT8)
    return quantized(site, site[0], site[1], point, dtype, site.get("axis", 1), site.get("block_size", 0))


@translates("DynamicQuantizeLinear")
def dynamic_quantize_linear(site: Site) -> list[Tensor]:
    results = site.emit("dynamic_quantize", None, {"input": site[0]})
    return [results[port] for port in ("output", "scale", "zero_point")]


def _zero_point(site: Site, point: Tensor | None) -> Tensor | None:
    """Left out if it is known to be 0, which saves the kernels a correction."""
    if point is None or (point.is_constant and not site.builder.value(point).any()):
        return None
    return site.reshape(point, ()) if point.info.size == 1 else point


def _for_each_row(site: Site, tensor: Tensor) -> Tensor:
    return site.along(tensor, 0, 2) if tensor.rank == 1 else tensor


def integer_product(site: Site, a: Tensor, b: Tensor, a_point: Tensor | None, b_point: Tensor | None) -> Tensor:
    a_point, b_point = _zero_point(site, a_point), _zero_point(site, b_point)
    if (a_point is None or a_point.rank == 0) and (b_point is None or b_point.rank <= 1):
        inputs = {"a": a, "b": b, "a_zero_point": a_point, "b_zero_point": b_point}
        return site.emit("matmul", None, inputs, _SUMS)["output"]

    def centred(stored: Tensor, point: Tensor | None) -> Tensor:
        wide = site.cast(stored, DType.INT32)
        return site.op("sub", a=wide, b=site.cast(point, DType.INT32)) if point else wide

    return site.op("matmul", a=centred(a, a_point and _for_each_row(site, a_point)), b=centred(b, b_point))


@translates("MatMulInteger")
def matmul_integer(site: Site) -> Tensor:
    return integer_product(site, site[0], site[1], site.optional(2), site.optional(3))


def _conv_sums(site: Site, weights: int, points: tuple[int, int], bias: Tensor | None = None) -> Tensor:
    ports = ("input_zero_point", "weights_zero_point")
    others = {port: _zero_point(site, site.optional(index)) for port, index in zip(ports, points)}
    return convolve(site, site[0], site[weights], {**others, "bias": bias}, _SUMS)


@translates("ConvInteger", **GEOMETRY, group=ANY)
def conv_integer(site: Site) -> Tensor:
    return _conv_sums(site, 1, (2, 3))


def _with_fixed_scales(site: Site, axis: int | None, emit: Callable[[Tensor, Tensor, Stated], Tensor]) -> Tensor | None:
    """QLinearConv or QLinearMatMul as one operator, if all its scales and zero points are constant."""
    source = fixed_quantization(site, site[0].shape, site[0].dtype, site[1], site[2], None)
    weights = fixed_quantization(site, site[3].shape, site[3].dtype, site[4], site[5], axis)
    result = fixed_quantization(site, (), site[7].dtype, site[6], site[7], None)
    if not (source and weights and result):
        return None
    output: Mapping[str, object] = {"dtype": site[7].dtype, "quantization": result}
    return emit(site[0].tagged(quantization=source), site[3].tagged(quantization=weights), output)


def _requantized(site: Site, sums: Tensor, source_scale: Tensor, weights_scale: Tensor) -> Tensor:
    require(site[6].info.size == 1, f"the output must have one scale, not {site[6].info.size}")
    first, second, third = (
        site.cast(it, DType.FLOAT32) for it in (source_scale, weights_scale, site.reshape(site[6], ()))
    )
    multiplier = site.op("div", a=site.op("mul", a=first, b=second), b=third)
    steps = site.op("mul", a=site.cast(sums, DType.FLOAT32), b=multiplier)
    return site.op("quantize", input=steps, scale=site.constant(1, DType.FLOAT32), zero_point=site[7])


@translates("QLinearConv", **GEOMETRY, group=ANY)
def qlinear_conv(site: Site) -> Tensor:
    bias = site.optional(8)
    if whole := _with_fixed_scales(site, 0, lambda x, w, output: convolve(site, x, w, {"bias": bias}, output)):
        return whole
    sums = _conv_sums(site, 3, (2, 5), bias)
    return _requantized(site, sums, site.reshape(site[1], ()), site.along(site[4], 1, sums.rank))


@translates("QLinearMatMul")
def qlinear_matmul(site: Site) -> Tensor:
    def emit(a: Tensor, b: Tensor, output: Stated) -> Tensor:
        return site.emit("matmul", None, {"a": a, "b": b}, output)["output"]

    if whole := _with_fixed_scales(site, -1 if site[3].rank > 1 else None, emit):
        return whole
    sums = integer_product(site, site[0], site[3], site[2], site[5])
    return _requantized(site, sums, _for_each_row(site, site[1]), site[4])
