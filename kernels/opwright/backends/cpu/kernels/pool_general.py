"""Pooling cell by cell, in row order, a few channels at a time: for indices, narrow accumulators and odd geometry."""

import math
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.pool_methods import POOLED, REQUANTIZATION_TYPES, Requantization, requantize
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType

_LANES = max(LANES // 2, 4)
F64 = DType.FLOAT64


class GeneralAxis(NamedTuple):
    size: int
    window: int
    stride: int
    dilation: int
    before: int
    windows: int
    counted_from: int
    counted_to: int
    index_per_cell: int
    index_per_tap: int


class GeneralArgs(NamedTuple):
    """The tensor is [planes, depth, height, width, channels]. An item is one row of the output."""

    source: Address
    target: Address
    indices: Address
    index_bytes: int
    """0 if no indices are wanted."""
    depth: GeneralAxis
    height: GeneralAxis
    width: GeneralAxis
    channels: int
    planes_per_item: int
    index_per_item: int
    index_per_channel: int
    lowest: float
    squares: bool
    divides: bool
    padding_value: int
    """What a counted cell of padding adds, in steps from the zero point."""
    requantization: Requantization


@vec.inline
def _taps_within(axis: GeneralAxis, window: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """The first tap of a window that lies between two cells, and one past the last."""
    start = window * axis.stride - axis.before

    def first_from(edge: Any) -> Any:
        distance = vec.at_least(edge - start, 0)
        taps = vec.choose(axis.dilation == 1, lambda: distance, lambda: (distance + axis.dilation - 1) // axis.dilation)
        return vec.at_most(taps, axis.window)

    return first_from(low), first_from(high)


@vec.inline
def _counted(axis: GeneralAxis, window: Any) -> Any:
    first, stop = _taps_within(axis, window, axis.counted_from, axis.counted_to)
    return vec.convert(stop - first, F64)


@vec.inline
def _cell(axis: GeneralAxis, window: Any, tap: Any) -> tuple[Any, Any]:
    """A tap's position in the input, and its part of the index."""
    cell = window * axis.stride - axis.before + tap * axis.dilation
    return cell, cell * axis.index_per_cell + tap * axis.index_per_tap


@family(
    POOLED,
    EITHER,
    (F64, DType.FLOAT16, DType.BFLOAT16),
    where=lambda dtype, maximum, accumulator: accumulator is F64 or (dtype.is_float and not maximum),
)
def pool_general(dtype: DType, maximum: bool, accumulator: DType) -> KernelFunction:
    """Works in float64. A 16-bit `accumulator` is imitated by rounding after every step."""
    unpack = unpacker(GeneralArgs, source=dtype, target=dtype, indices=DType.UINT8, lowest=F64, **REQUANTIZATION_TYPES)

    def accumulated(x: vec.Value) -> vec.Value:
        return vec.convert(vec.convert(x, accumulator), F64)

    @vec.inline
    def start() -> tuple[vec.Value, vec.Value]:
        return vec.constant(F64, -math.inf if maximum else 0, _LANES), vec.constant(DType.INT64, -1, _LANES)

    @vec.inline
    def take(a: GeneralArgs, total: Any, winner: Any, cells: Any, index: Any, count: Any) -> tuple[Any, Any]:
        x = vec.convert(vec.load(cells, _LANES, count), F64)
        if maximum:
            wins = (winner < 0) | ((total == total) & ~(x <= total))
            return vec.where(wins, x, total), vec.where(wins, index, winner)
        x = accumulated(x - a.requantization.input_zero)
        return accumulated(total + vec.where(a.squares, accumulated(x * x), x)), winner

    @vec.inline
    def finish(a: GeneralArgs, total: Any, counted: Any, inside: Any) -> vec.Value:
        divisor = vec.where(a.divides, vec.at_least(counted, 1), 1)
        if maximum:
            total = vec.at_least(total, a.lowest) - a.requantization.input_zero
        else:
            total += (counted - inside) * a.padding_value
        if not dtype.is_float:
            return requantize(total, divisor, a.requantization, dtype)
        mean: vec.Value = vec.where(a.squares, vec.sqrt(total / divisor), total / divisor)
        return mean

    @vec.inline
    def store_indices(a: GeneralArgs, at: Any, winner: Any, base: Any, count: Any) -> None:
        indices = vec.where(winner < 0, 0, winner + base + vec.lane_numbers(_LANES, DType.INT64) * a.index_per_channel)
        vec.choose(
            a.index_bytes == 8,
            lambda: vec.store(vec.reinterpret(a.indices, DType.INT64) + at, indices, count),
            lambda: vec.store(vec.reinterpret(a.indices, DType.INT32) + at, indices, count),
        )

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        for row in range(begin, end):
            rest, y = divmod(row, a.height.windows)
            plane, z = divmod(rest, a.depth.windows)
            item, first_channel = divmod(plane, a.planes_per_item)
            front, back = _taps_within(a.depth, z, 0, a.depth.size)
            top, bottom = _taps_within(a.height, y, 0, a.height.size)
            for x in range(a.width.windows):
                left, right = _taps_within(a.width, x, 0, a.width.size)
                counted = _counted(a.depth, z) * _counted(a.height, y) * _counted(a.width, x)
                inside = (back - front) * (bottom - top) * (right - left)
                for channel in range(0, a.channels, _LANES):
                    count = a.channels - channel
                    total, winner = start()
                    for i in range(front, back):
                        deep, depth_index = _cell(a.depth, z, i)
                        for j in range(top, bottom):
                            high, height_index = _cell(a.height, y, j)
                            line = ((plane * a.depth.size + deep) * a.height.size + high) * a.width.size
                            for k in range(left, right):
                                across, width_index = _cell(a.width, x, k)
                                cells = a.source + ((line + across) * a.channels + channel)
                                index = depth_index + height_index + width_index
                                total, winner = take(a, total, winner, cells, index, count)
                    at = (row * a.width.windows + x) * a.channels + channel
                    vec.store(a.target + at, finish(a, total, counted, inside), count)
                    if maximum and a.index_bytes:
                        base = item * a.index_per_item + (first_channel + channel) * a.index_per_channel
                        store_indices(a, at, winner, base, count)

    return kernel
