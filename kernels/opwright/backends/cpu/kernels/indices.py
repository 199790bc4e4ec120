"""Turns indices of any integer type into int64 that are safe to follow. An item is a piece of them."""

from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import fold_vectors, for_range, inline_kernel, when
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import INTEGERS, DType

I64 = DType.INT64
PIECE = 4096


class IndexRule(NamedTuple):
    wraps: bool = False
    """Whether a negative index counts from the end."""
    marks_outside: bool = False
    """Whether an index that is out of range becomes -1, rather than the nearest."""
    refuses_outside: bool = True


class IndexArgs(NamedTuple):
    source: Address
    target: Address
    fault: Address
    total: int
    stop: int
    """The first index that is too large."""
    rule: IndexRule


@family(INTEGERS)
def place_indices(dtype: DType) -> KernelFunction:
    def place_piece(a: IndexArgs, piece: Any) -> None:
        source, target = a.source + piece * PIECE, a.target + piece * PIECE

        def place(at: Any, part: Any, faults: vec.Value) -> Any:
            stored = vec.load(source + at, LANES, part)
            given = vec.convert(vec.at_most(stored, I64.limits[1]) if dtype is DType.UINT64 else stored, I64)
            index = vec.where(given < 0, given + vec.where(a.rule.wraps, a.stop, 0), given)
            nearest = vec.clamp(index, 0, a.stop - 1)
            vec.store(target + at, vec.where((index != nearest) & a.rule.marks_outside, -1, nearest), part)
            return faults | (index ^ nearest)

        faults = fold_vectors(vec.at_most(a.total - piece * PIECE, PIECE), LANES, vec.constant(I64, 0, LANES), place)
        found = vec.reduce_lanes(faults, lambda x, y: x | y) != 0
        when(found & a.rule.refuses_outside, lambda: vec.store(a.fault, vec.constant(I64, 1, 1)))

    unpack = unpacker(IndexArgs, source=dtype, target=I64, fault=I64)
    return inline_kernel(unpack, lambda a, begin, end: for_range(begin, end, partial(place_piece, a)))
