"""The k best values along the middle axis of a tensor [outer, length, inner].

A heap holds the best so far, with the worst of them at its root. Once it is full few values beat that one, so most of
a long line is passed over a block at a time.
"""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, subroutine, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.heap import LOW_HALF, make_heap, pop_least, rank_of, sift_down
from opwright.backends.cpu.kernels.loops import WIDENED, for_range, for_vectors, widened
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import EIGHT_BIT, DType

RANKED = (*WIDENED, *EIGHT_BIT, DType.INT16, DType.INT32)
INDEX_TYPES = (DType.INT32, DType.INT64)
_BLOCK = 2 * LANES


class TopKArgs(NamedTuple):
    """An item is one line."""

    source: Address
    values: Address
    indices: Address
    heap: Address
    ranks: Address
    length: int
    inner: int
    k: int
    flip: int
    """All ones to find the smallest values: flipping every bit reverses the order of ranks."""


@vec.inline
def _rank_line(args: TopKArgs, line: vec.Pointer) -> None:
    def rank_vector(at: Any, part: Any) -> None:
        vec.store(args.ranks + at, rank_of(widened(vec.load(line + at, LANES, part))) ^ args.flip, part)

    def rank_element(at: Any) -> None:
        vec.store(args.ranks + at, rank_of(widened(vec.load(line + at * args.inner, 1))) ^ args.flip)

    vec.choose(
        args.inner == 1,
        lambda: for_vectors(args.length, LANES, rank_vector),
        lambda: for_range(0, args.length, rank_element),
    )


@vec.inline
def _best_of_block(ranks: vec.Pointer) -> Any:
    return vec.reduce_lanes(vec.load(ranks, _BLOCK), vec.at_least)


@vec.inline
def _key(ranks: vec.Pointer, at: Any) -> Any:
    """Among equal ranks the lower index is the better."""
    return (vec.convert(ranks[at], DType.INT64) << 32) | (at ^ LOW_HALF)


@subroutine
def _select(ranks: Any, length: int, heap: Any, k: int) -> None:
    for at in range(k):
        heap[at] = _key(ranks, at)
    make_heap(heap, k)
    for start in range(k, length, _BLOCK):
        if start + _BLOCK > length or _best_of_block(ranks + start) > heap[0] >> 32:
            for at in range(start, min(start + _BLOCK, length)):
                if _key(ranks, at) > heap[0]:
                    sift_down(heap, k, 0, _key(ranks, at))


@family(RANKED, INDEX_TYPES)
def top_k_lines(dtype: DType, index_dtype: DType) -> KernelFunction:
    unpack = unpacker(TopKArgs, source=dtype, values=dtype, indices=index_dtype, heap=DType.INT64, ranks=DType.INT32)

    @vec.inline
    def emit(args: TopKArgs, place: Any, line: vec.Pointer, index: Any) -> None:
        args.values[place], args.indices[place] = line[index * args.inner], index

    def kernel(block: int, begin: int, end: int) -> None:
        args = unpack(block)
        for item in range(begin, end):
            outer, column = item // args.inner, item % args.inner
            line = args.source + (outer * args.length * args.inner + column)
            _rank_line(args, line)
            _select(args.ranks, args.length, args.heap, args.k)
            for count in range(args.k, 0, -1):
                index = ~pop_least(args.heap, count) & LOW_HALF
                emit(args, (outer * args.k + count - 1) * args.inner + column, line, index)

    return kernel
