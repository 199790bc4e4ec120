"""For each resized axis, which input cells an output cell reads and with what weights. Kernels may reuse these."""

import math
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.numerics.quantized import Arithmetic
from opwright.ops.contract.operator import Node
from opwright.ops.resize.params import Border, Coordinates, Interpolation, NearestRounding, ResizeParams

FRACTION_BITS = 10

_MOST_FLOAT32_CELLS = 2**22


class AxisTable(NamedTuple):
    """out[d] = sum(weights[d] * in[indices[d]]) + border[d] * border_value. Every index is inside the input."""

    axis: int
    indices: Array
    weights: Array
    border: Array


class Stretch(NamedTuple):
    axis: int
    size: int
    resized: int
    scale: float | None
    roi: tuple[float, ...]

    @property
    def ratio(self) -> float:
        return 1 / self.scale if self.scale else self.size / self.resized


def stretches_of(node: Node[ResizeParams]) -> list[Stretch]:
    params, axes = node.params, node.params.axes or ()
    return [
        Stretch(
            axis,
            node.input.shape[axis],
            node.output.shape[axis],
            params.scales[index] if params.scales else None,
            params.roi[index :: len(axes)] if params.roi else (0.0, 1.0),
        )
        for index, axis in enumerate(axes)
    ]


def follows_tflite(node: Node[ResizeParams]) -> bool:
    """Whether this is TFLite's integer bilinear resize, which `tflite_table` describes and `axis_tables` does not."""
    params = node.params
    return (
        params.arithmetic is Arithmetic.TFLITE
        and node.input.dtype in (DType.UINT8, DType.INT8, DType.INT16)
        and params.mode is Interpolation.LINEAR
        and params.coordinates in (Coordinates.HALF_PIXEL, Coordinates.ASYMMETRIC, Coordinates.ALIGN_CORNERS)
        and params.border is Border.REPLICATE
        and not (params.antialias or params.scales)
        and len(params.axes or ()) <= 2
        and (node.input.scale, node.input.zero_point) == (node.output.scale, node.output.zero_point)
    )


def _positions(params: ResizeParams, stretch: Stretch) -> Array:
    _, size, resized, scale, (start, end) = stretch
    cells = np.arange(resized, dtype=np.float64)
    length = size * scale if scale and params.fractional_sizes else resized

    def scaled(values: Array) -> Array:
        if scale and params.mode is Interpolation.NEAREST and size < _MOST_FLOAT32_CELLS:
            # ONNX's scales are float32, where 1.6 is a little more than 1.6. Rounding alike keeps 8 / 1.6 at 5.
            return (values / scale).astype(np.float32).astype(np.float64)
        # Dividing last keeps a position that is exactly whole, or a half, exact.
        return values / scale if scale else values * size / resized

    match params.coordinates:
        case Coordinates.ASYMMETRIC:
            return scaled(cells)
        case Coordinates.ALIGN_CORNERS:
            return cells * (size - 1) / (length - 1) if length > 1 else cells * 0
        case Coordinates.TF_HALF_PIXEL_FOR_NN:
            return scaled(cells + 0.5)
        case Coordinates.TF_CROP_AND_RESIZE:
            steps = cells * (end - start) * (size - 1) / (length - 1) if length > 1 else (end - start) * (size - 1) / 2
            return np.asarray(np.full(resized, start * (size - 1)) + steps)
        case Coordinates.PYTORCH_HALF_PIXEL if resized == 1:
            return cells
        case Coordinates.HALF_PIXEL_SYMMETRIC if scale:
            return (size - resized / scale) / 2 + scaled(cells + 0.5) - 0.5
    return scaled(cells + 0.5) - 0.5


def _corner_sizes(params: ResizeParams, stretch: Stretch) -> tuple[int, int]:
    aligned = params.coordinates is Coordinates.ALIGN_CORNERS and stretch.resized > 1
    return stretch.size - aligned, stretch.resized - aligned


def _float32_positions(params: ResizeParams, stretch: Stretch) -> Array:
    size, resized = _corner_sizes(params, stretch)
    by_scale = stretch.scale and params.coordinates is not Coordinates.ALIGN_CORNERS
    half = np.float32(0.5 * (params.coordinates is Coordinates.HALF_PIXEL))
    ratio = np.float32(stretch.ratio if by_scale else size / resized)
    return np.asarray((np.arange(stretch.resized, dtype=np.float32) + half) * ratio - half)


def _nearest(params: ResizeParams, stretch: Stretch, positions: Array) -> Array:
    plain = (Coordinates.HALF_PIXEL, Coordinates.ASYMMETRIC, Coordinates.ALIGN_CORNERS)
    if params.float32_positions and params.coordinates in plain:
        positions = _float32_positions(params, stretch).astype(np.float64)
    match params.nearest_rounding:
        case NearestRounding.FLOOR:
            return np.floor(positions)
        case NearestRounding.CEIL:
            return np.ceil(positions)
        case NearestRounding.ROUND_PREFER_FLOOR:
            return np.ceil(positions - 0.5)
    return np.floor(positions + 0.5)


def _widening(params: ResizeParams, stretch: Stretch) -> float:
    if not params.antialias:
        return 1.0
    size, resized = _corner_sizes(params, stretch)
    return max(stretch.ratio if params.fractional_sizes or size == stretch.size else size / resized, 1.0)


def tap_count(params: ResizeParams, stretch: Stretch) -> int:
    if params.mode is Interpolation.AREA:
        return -(-stretch.size // stretch.resized) + 1
    radius = {Interpolation.LINEAR: 1, Interpolation.CUBIC: 2}.get(params.mode)
    return 2 * math.ceil(radius * _widening(params, stretch)) if radius else 1


def _kernel(params: ResizeParams, distances: Array) -> Array:
    if params.mode is Interpolation.LINEAR:
        return np.asarray(np.maximum(1 - distances, 0))
    a, near = params.cubic_a or 0.0, distances
    inner, outer = ((a + 2) * near - (a + 3)) * near * near + 1, a * (near - 1) * (near - 2) * (near - 2)
    return np.where(near < 1, inner, np.where(near < 2, outer, 0))


def _table(params: ResizeParams, stretch: Stretch) -> AxisTable:
    size, resized, positions = stretch.size, stretch.resized, _positions(params, stretch)
    taps = np.arange(tap_count(params, stretch))
    by_nearest = params.mode is Interpolation.AREA and params.area_enlarges_by_nearest and resized >= size
    if params.mode is Interpolation.NEAREST or by_nearest:
        cells, weights = np.clip(_nearest(params, stretch, positions), 0, size - 1)[:, None], np.ones((resized, 1))
    elif params.mode is Interpolation.AREA:
        edges = np.arange(resized + 1)[:, None] * size
        cells = edges[:-1] // resized + taps
        weights = (cells * resized < edges[1:]).astype(np.float64)
    else:
        cells = np.floor(positions)[:, None] + (taps + 1 - len(taps) // 2)
        weights = _kernel(params, np.abs(cells - positions[:, None]) / _widening(params, stretch))
    outside = (cells < 0) | (cells >= size)
    if params.exclude_outside:
        weights = np.where(outside, 0, weights)
    totals = weights.sum(1, keepdims=True)
    weights = weights / np.where(totals == 0, 1, totals)
    from_border = outside & (params.border is Border.CONSTANT)
    border, weights = (weights * from_border).sum(1), np.where(from_border, 0, weights)
    if params.coordinates is Coordinates.TF_CROP_AND_RESIZE:
        beyond = (positions < 0) | (positions > size - 1)
        border[beyond], weights[beyond] = 1, 0
    return AxisTable(stretch.axis, np.clip(cells, 0, size - 1).astype(np.int64), weights, border)


def axis_tables(node: Node[ResizeParams]) -> list[AxisTable]:
    """Weights are float64. Those of nearest are 1, or 0 where the border is read. A weight of 0 reads nothing."""
    return [_table(node.params, stretch) for stretch in stretches_of(node)]


def tflite_table(node: Node[ResizeParams], stretch: Stretch) -> AxisTable:
    """Two taps: with float32 weights for uint8, and otherwise with integer ones of FRACTION_BITS bits."""
    if node.input.dtype is DType.UINT8:
        one, positions = 1, _float32_positions(node.params, stretch)
    else:
        one, (size, resized) = 1 << FRACTION_BITS, _corner_sizes(node.params, stretch)
        step = (one * size + resized // 2) // resized
        offset = step // 2 - one // 2 if node.params.coordinates is Coordinates.HALF_PIXEL else 0
        positions = np.arange(stretch.resized) * step + offset
    cells = np.clip([positions // one, -(-positions // one)], 0, stretch.size - 1)
    fractions = positions - cells[0] * one
    weights = np.stack([one - fractions, fractions], 1)
    return AxisTable(stretch.axis, cells.T.astype(np.int64), weights, np.zeros(stretch.resized))
