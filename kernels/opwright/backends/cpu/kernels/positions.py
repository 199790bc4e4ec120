"""Kernels whose values follow from each element's position: ranges, and the triangles of matrices."""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import divided, for_range, for_vectors, inline_kernel
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import UNSIGNED, DType

F64, I64 = DType.FLOAT64, DType.INT64
COUNTED = (DType.FLOAT32, DType.INT32, I64)


class IntegerRangeArgs(NamedTuple):
    target: Address
    start: int
    step: int


class FloatRangeArgs(NamedTuple):
    target: Address
    start: float
    step: float


@family(COUNTED)
def count_up(dtype: DType) -> KernelFunction:
    """An item is one element."""
    wide = F64 if dtype.is_float else I64

    def body(args: Any, begin: Any, end: Any) -> None:
        def write(at: Any, part: Any) -> None:
            positions = vec.convert(vec.lane_numbers(LANES, I64) + (begin + at), wide)
            vec.store(args.target + begin + at, positions * args.step + args.start, part)

        for_vectors(end - begin, LANES, write)

    record: Any = FloatRangeArgs if dtype.is_float else IntegerRangeArgs
    return inline_kernel(unpacker(record, target=dtype, start=F64, step=F64), body)


class TriangleArgs(NamedTuple):
    """An item is one row. It keeps the elements whose column, less their row, is from `lowest` to `highest`."""

    source: Address
    target: Address
    rows: int
    columns: int
    lowest: int
    highest: int
    zero: int


@family(UNSIGNED)
def keep_triangle(bits: DType) -> KernelFunction:
    def body(args: TriangleArgs, begin: Any, end: Any) -> None:
        def write_row(item: Any) -> None:
            start, row = item * args.columns, divided(item, args.rows)[1]

            def write(at: Any, part: Any) -> None:
                diagonals = vec.lane_numbers(LANES, I64) + (at - row)
                kept = (diagonals >= args.lowest) & (diagonals <= args.highest)
                values = vec.where(kept, vec.load(args.source + start + at, LANES, part), args.zero)
                vec.store(args.target + start + at, values, part)

            for_vectors(args.columns, LANES, write)

        for_range(begin, end, write_row)

    return inline_kernel(unpacker(TriangleArgs, source=bits, target=bits), body)
