"""Sums of several registers at once, and a table that fits in one."""

from collections.abc import Sequence

from opwright.backends.cpu import target
from opwright.backends.cpu.vector.lanes import pick
from opwright.backends.cpu.vector.values import Value, call_llvm, shuffled

TABLE_LANES = 16 if target.AVX512 else 0
"""How many float32 values `look_up_floats` takes, or 0 where it has no instruction."""


def sum_each(vectors: Sequence[Value]) -> Value:
    """Lane i is the sum of the lanes of vector i. Their count, and that of their lanes, are powers of two."""
    count = len(vectors)
    while len(vectors) > 1:
        vectors = [_neighbours_added(*pair) for pair in zip(vectors[::2], vectors[1::2])]
    [sums] = vectors
    while sums.lanes and sums.lanes > count:
        sums = pick(sums, range(0, sums.lanes, 2)) + pick(sums, range(1, sums.lanes, 2))
    return sums


def _neighbours_added(first: Value, second: Value) -> Value:
    assert first.lanes
    return shuffled(first, second, range(0, 2 * first.lanes, 2)) + shuffled(first, second, range(1, 2 * first.lanes, 2))


def look_up_floats(table: Value, indices: Value) -> Value:
    """The table's lanes at the low four bits of each 32-bit index."""
    return table.holding(call_llvm("llvm.x86.avx512.permvar.sf.512", table.ir.type, table.ir, indices.ir))
