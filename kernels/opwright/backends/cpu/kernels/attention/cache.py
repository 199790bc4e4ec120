"""Puts new tokens into a cache of keys or values. An item is one head of one batch item."""

from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import for_range, for_vectors, inline_kernel, when
from opwright.backends.cpu.target import VECTOR_BYTES
from opwright.core.dtypes import DType
from opwright.ops.attention.cache import START_TYPES


class CacheArgs(NamedTuple):
    cache: Address
    update: Address
    target: Address
    starts: Address
    heads: int
    cached: int
    tokens: int
    length: int
    token_bytes: int


def _update_head(a: CacheArgs, head: Any) -> None:
    """Where the target is the cache itself, only the new tokens are written."""
    start = vec.clamp(vec.convert(a.starts[head // a.heads], DType.INT64), -a.tokens, a.length)
    first, stop = vec.at_least(start, 0), vec.at_most(start + a.tokens, a.length)
    kept, zeros = vec.at_most(first, a.cached), vec.constant(DType.UINT8, 0, VECTOR_BYTES)

    def write(begin: Any, end: Any, source: vec.Pointer | None) -> None:
        target = a.target + (head * a.length + begin) * a.token_bytes

        def write_vector(at: Any, part: Any) -> None:
            vec.store(target + at, zeros if source is None else vec.load(source + at, VECTOR_BYTES, part), part)

        for_vectors((end - begin) * a.token_bytes, VECTOR_BYTES, write_vector)

    def write_the_rest() -> None:
        write(0, kept, a.cache + head * a.cached * a.token_bytes)
        write(kept, first, None)
        write(stop, a.length, None)

    when(vec.address_in(a.target) != vec.address_in(a.cache), write_the_rest)
    write(first, stop, a.update + (head * a.tokens + first - start) * a.token_bytes)


@family(START_TYPES)
def cache_rows(starts: DType) -> KernelFunction:
    unpack = unpacker(CacheArgs, cache=DType.UINT8, update=DType.UINT8, target=DType.UINT8, starts=starts)
    return inline_kernel(unpack, lambda a, begin, end: for_range(begin, end, partial(_update_head, a)))
