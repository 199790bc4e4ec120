"""Bilinear resize of a quantised tensor [outer, height, width, inner], step for step as the reference rounds it."""

import operator
from functools import reduce
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.loops import divided, for_range, for_vectors, inline_kernel, to_float64
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.ops.resize.tables import FRACTION_BITS

F64 = DType.FLOAT64
TFLITE_WEIGHTS = {DType.UINT8: DType.FLOAT32, DType.INT8: DType.INT32, DType.INT16: DType.INT64}
"""For each type of tensor, the type in which TFLite works."""


class Taps(NamedTuple):
    """The two cells that each output position reads along one axis, and their weights."""

    cells: Address
    weights: Address
    size: int
    resized: int


class BilinearArgs(NamedTuple):
    """An item is one row of the output."""

    source: Address
    target: Address
    rows: Taps
    columns: Taps
    inner: int
    rows_first: bool
    scale: float
    zero_point: float
    output_scale: float
    output_zero: float


def _as_tflite(corners: list[list[Any]], down: list[Any], across: list[Any]) -> Any:
    dtype = down[0].dtype
    total = reduce(
        operator.add, (vec.convert(corners[y][x], dtype) * down[y] * across[x] for x in (0, 1) for y in (0, 1))
    )
    if dtype.is_float:
        return total + 0.5
    return (
        total + vec.where(total < 0, -1, vec.full_like(total, 0)) + 2 ** (2 * FRACTION_BITS - 1)
    ) >> 2 * FRACTION_BITS


def _rounded_once(args: BilinearArgs, corners: list[list[Any]], down: list[Any], across: list[Any]) -> Any:
    def blend(values: Any, weights: list[Any]) -> Any:
        return values[0] * weights[0] + values[1] * weights[1]

    real = [[(to_float64(vec.to_int32(it)) - args.zero_point) * args.scale for it in row] for row in corners]
    value = vec.choose(
        args.rows_first,
        lambda: blend([blend(column, down) for column in zip(*real)], across),
        lambda: blend([blend(row, across) for row in real], down),
    )
    return vec.rint(value / args.output_scale) + args.output_zero


@family(TFLITE_WEIGHTS, EITHER)
def resize_quantized(dtype: DType, as_tflite: bool) -> KernelFunction:
    def resize_row(args: BilinearArgs, item: Any) -> None:
        outer, y = divided(item, args.rows.resized)
        row_size, down = args.columns.size * args.inner, [args.rows.weights[2 * y + tap] for tap in (0, 1)]
        rows = [args.source + (outer * args.rows.size + args.rows.cells[2 * y + tap]) * row_size for tap in (0, 1)]

        def resize_pixel(x: Any) -> None:
            columns = [args.columns.cells[2 * x + tap] * args.inner for tap in (0, 1)]
            across = [args.columns.weights[2 * x + tap] for tap in (0, 1)]
            target = args.target + (item * args.columns.resized + x) * args.inner

            def blend(at: Any, part: Any) -> None:
                corners = [[vec.load(row + column + at, LANES, part) for column in columns] for row in rows]
                value = _as_tflite(corners, down, across) if as_tflite else _rounded_once(args, corners, down, across)
                vec.store(target + at, vec.clamp(value, *dtype.limits), part)

            for_vectors(args.inner, LANES, blend)

        for_range(0, args.columns.resized, resize_pixel)

    numbers = dict.fromkeys(("scale", "zero_point", "output_scale", "output_zero"), F64)
    weights = TFLITE_WEIGHTS[dtype] if as_tflite else F64
    unpack = unpacker(BilinearArgs, source=dtype, target=dtype, cells=DType.INT64, weights=weights, **numbers)
    return inline_kernel(unpack, lambda args, begin, end: for_range(begin, end, lambda item: resize_row(args, item)))
