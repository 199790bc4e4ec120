"""Ranks values by int64 keys in a binary heap. A key's high half orders the values, and its low half breaks ties."""

from typing import Any

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import subroutine
from opwright.core.dtypes import DType

LOW_HALF = 2**32 - 1


def rank_of(x: vec.Value) -> Any:
    """An int32 that orders values as they compare, with NaN above all."""
    if not x.dtype.is_float:
        return vec.to_int32(x)
    # Adding 0 makes both zeros alike.
    bits = vec.bitcast(x + 0.0, DType.INT32)
    return vec.where(x != x, 2**31 - 1, bits ^ ((bits >> 31) & (2**31 - 1)))


@subroutine
def sift_down(heap: Any, count: int, at: int, key: int) -> None:
    """Puts `key` at or below `at`, in a heap whose root is its least key."""
    child = 2 * at + 1
    while child < count:
        child += heap[min(child + 1, count - 1)] < heap[child]
        if key <= heap[child]:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = key


@subroutine
def make_heap(heap: Any, count: int) -> None:
    for at in range(count // 2 - 1, -1, -1):
        sift_down(heap, count, at, heap[at])


@subroutine
def pop_least(heap: Any, count: int) -> int:
    """`count` is the heap's size beforehand."""
    least: int = heap[0]
    sift_down(heap, count - 1, 0, heap[count - 1])
    return least
