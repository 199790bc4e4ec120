"""Turns a tensor of indices into row numbers, and writes rows at such numbers."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.indices import IndexRule
from opwright.backends.cpu.kernels.loops import for_range, for_vectors, inline_kernel, when
from opwright.backends.cpu.target import LANES, VECTOR_BYTES
from opwright.core.dtypes import UNSIGNED, DType

I64 = DType.INT64
INDEX_TYPES = (DType.INT32, DType.UINT32, I64)
COMBINED = (DType.FLOAT64, DType.INT32, I64)
REDUCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": vec.maximum,
    "min": vec.minimum,
}


class LocateArgs(NamedTuple):
    """The indices are [outer, length, inner, depth], and address rows [outer, *sizes, inner]. An item is one row."""

    indices: Address
    rows: Address
    fault: Address
    sizes: Address
    depth: int
    length: int
    inner: int
    rule: IndexRule


@family(INDEX_TYPES)
def locate_rows(dtype: DType) -> KernelFunction:
    def body(args: LocateArgs, begin: Any, end: Any) -> None:
        # Along a stretch the outer index is one, and the column either counts up or stays 0.
        stretch = vec.where(args.inner == 1, args.length, args.inner)
        stretches = vec.where(args.inner == 1, 1, args.length)

        def locate(number: Any, item: Any, lanes: int, part: Any) -> None:
            def add_axis(axis: Any, row: Any) -> Any:
                index = vec.convert(vec.load(args.indices + item * args.depth + axis, lanes, part), I64)
                size = args.sizes[axis]
                index = vec.where(index < 0, index + vec.where(args.rule.wraps, size, 0), index)
                inside = vec.clamp(index, 0, size - 1)
                return vec.where((row >= 0) & ((inside == index) | ~args.rule.marks_outside), row * size + inside, -1)

            row = vec.fold(args.depth, vec.splat(number / stretches, lanes), add_axis)
            is_refused = (vec.reduce_lanes(row, vec.at_most) < 0) & args.rule.refuses_outside
            when(is_refused, lambda: vec.store(args.fault, vec.constant(I64, 1, 1)))
            columns = vec.lane_numbers(lanes, I64) + (item - number * stretch)
            vec.store(args.rows + item, vec.where((row < 0) | (args.inner == 1), row, row * args.inner + columns), part)

        def locate_stretch(number: Any) -> None:
            first, stop = vec.at_least(number * stretch, begin), vec.at_most((number + 1) * stretch, end)
            vec.choose(
                args.depth == 1,
                lambda: for_vectors(stop - first, LANES, lambda at, part: locate(number, first + at, LANES, part)),
                lambda: for_range(first, stop, lambda item: locate(number, item, 1, None)),
            )

        for_range(begin / stretch, (end - 1) / stretch + 1, locate_stretch)

    return inline_kernel(unpacker(LocateArgs, indices=dtype, rows=I64, fault=I64, sizes=I64), body)


class PutArgs(NamedTuple):
    """An item is a stretch of columns. Its rows are written in order, since several may have one number."""

    updates: Address
    target: Address
    rows: Address
    row_count: int
    width: int
    stretch: int


def _is_put(reduction: str, dtype: DType) -> bool:
    return dtype in (UNSIGNED if reduction == "update" else COMBINED)


@family(("update", *REDUCTIONS), (*UNSIGNED, *COMBINED), where=_is_put)
def put_rows(reduction: str, dtype: DType) -> KernelFunction:
    """The row -1 is skipped."""

    def body(args: PutArgs, begin: Any, end: Any) -> None:
        first, stop = begin * args.stretch, vec.at_most(end * args.stretch, args.width)

        def put(index: Any, at: Any, lanes: int, part: Any) -> None:
            target = args.target + args.rows[index] * args.width + first + at
            update = vec.load(args.updates + index * args.width + first + at, lanes, part)
            if reduction != "update":
                update = REDUCTIONS[reduction](vec.load(target, lanes, part), update)
            vec.store(target, update, part)

        def put_row(index: Any) -> None:
            lanes = VECTOR_BYTES // dtype.itemsize
            vec.choose(
                args.width == 1,
                lambda: put(index, 0, 1, None),
                lambda: for_vectors(stop - first, lanes, lambda at, part: put(index, at, lanes, part)),
            )

        for_range(0, args.row_count, lambda index: when(args.rows[index] >= 0, lambda: put_row(index)))

    return inline_kernel(unpacker(PutArgs, updates=dtype, target=dtype, rows=I64), body)
