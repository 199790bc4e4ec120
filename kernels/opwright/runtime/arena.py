"""Packs buffers with known lifetimes into one block of memory, in O(n log n) time."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Mapping, Sequence
from heapq import heappop, heappush
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.memory import ALIGNMENT, aligned_size

Key = TypeVar("Key", bound=Hashable)

# Largest first looks at every pair of buffers that are alive together, so it is tried only where those are few.
_MOST_OVERLAPS_PER_BUFFER = 16

_Event = tuple[int, bool, int]
"""A moment, whether a buffer is born or freed at it, and the buffer's index."""


class Lifetime(NamedTuple):
    nbytes: int
    first: int
    last: int
    """Inclusive."""


class Layout(NamedTuple, Generic[Key]):
    offsets: dict[Key, int]
    nbytes: int
    peak_live_bytes: int
    """The largest set of buffers alive at once: no layout can be smaller."""


def pack(lifetimes: Mapping[Key, Lifetime]) -> Layout[Key]:
    """Order of birth is perfect for a chain. Where it leaves waste, largest first may do better."""
    lives = list(lifetimes.values())
    sizes = [aligned_size(life.nbytes) for life in lives]
    events = [(life.first, True, index) for index, life in enumerate(lives) if life.nbytes]
    events += [(life.last + 1, False, index) for index, life in enumerate(lives) if life.nbytes]
    events.sort()
    peak = live_bytes = alive = overlaps = 0
    for _, is_birth, index in events:
        if is_birth:
            live_bytes, overlaps, alive = live_bytes + sizes[index], overlaps + alive, alive + 1
            peak = max(peak, live_bytes)
        else:
            live_bytes, alive = live_bytes - sizes[index], alive - 1

    offsets, nbytes = _in_order_of_birth(sizes, events, peak)
    if nbytes > peak and overlaps <= _MOST_OVERLAPS_PER_BUFFER * len(lives):
        offsets, nbytes = min((offsets, nbytes), _largest_first(sizes, events), key=lambda layout: layout[1])
    return Layout(dict(zip(lifetimes, offsets)), nbytes, peak)


class Regions(Generic[Key]):
    """A layout for buffers whose sizes will change: those that share a region are never alive together.

    It wastes more than `pack`, but the offsets for other sizes take only a few array operations.
    """

    def __init__(self, lifetimes: Mapping[Key, Lifetime]) -> None:
        """In order of birth, with typical sizes."""
        self.index: dict[Key, int] = {}
        """Each buffer's region. Region 0 stays empty."""
        free: list[tuple[int, int]] = []
        taken: list[tuple[int, int, int]] = []
        self._count = 1
        for key, life in lifetimes.items():
            while taken and taken[0][0] < life.first:
                insort(free, heappop(taken)[1:])
            if free:
                size, region = free.pop(min(bisect_left(free, (life.nbytes, 0)), len(free) - 1))
            else:
                size, region, self._count = 0, self._count, self._count + 1
            heappush(taken, (life.last, max(size, life.nbytes), region))
            self.index[key] = region
        self._regions = np.array(list(self.index.values()), np.int64)

    def offsets(self, sizes: Array) -> Array:
        """Where each region starts, and then where the last one ends, for these sizes of the buffers."""
        widths = np.zeros(self._count + 1, np.int64)
        np.maximum.at(widths[1:], self._regions, sizes)
        return np.cumsum(-(-widths // ALIGNMENT) * ALIGNMENT)


class _FreeList:
    """The gaps in a block that grows when none of them fits."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self._by_size: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}
        self._add(0, nbytes)

    def take(self, size: int) -> int:
        """From the tightest gap. The block fills from both ends, so that what is free stays in one piece."""
        at = bisect_left(self._by_size, (size, 0))
        if at == len(self._by_size):
            start = self._start_of.get(self.nbytes, self.nbytes)
            self._remove(start)
            self.nbytes = start + size
            return start
        start = self._by_size[at][1]
        end = self._remove(start)
        if start and end == self.nbytes:
            self._add(start, end - size)
            return end - size
        self._add(start + size, end)
        return start

    def release(self, start: int, end: int) -> None:
        start = self._start_of.get(start, start)
        self._remove(start)
        self._add(start, self._remove(end))

    def _add(self, start: int, end: int) -> None:
        if start < end:
            insort(self._by_size, (end - start, start))
            self._end_of[start], self._start_of[end] = end, start

    def _remove(self, start: int) -> int:
        """The end of the gap that starts here, which is `start` itself if there is none."""
        end = self._end_of.pop(start, start)
        if start < end:
            del self._start_of[end], self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end


def _in_order_of_birth(sizes: Sequence[int], events: Sequence[_Event], peak: int) -> tuple[list[int], int]:
    offsets, free = [0] * len(sizes), _FreeList(peak)
    for _, is_birth, index in events:
        if is_birth:
            offsets[index] = free.take(sizes[index])
        else:
            free.release(offsets[index], offsets[index] + sizes[index])
    return offsets, free.nbytes


def _largest_first(sizes: Sequence[int], events: Sequence[_Event]) -> tuple[list[int], int]:
    """Each buffer takes the tightest gap between the larger ones that are alive with it."""
    overlapping: list[list[int]] = [[] for _ in sizes]
    alive: set[int] = set()
    for _, is_birth, index in events:
        if is_birth:
            overlapping[index] += alive
            for other in alive:
                overlapping[other].append(index)
        alive ^= {index}

    extents: dict[int, tuple[int, int]] = {}
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        gaps, top = [], 0
        for start, end in sorted([extents[other] for other in overlapping[index] if other in extents]):
            if start - top >= sizes[index]:
                gaps.append((start - top, top))
            top = max(top, end)
        offset = min(gaps)[1] if gaps else top
        extents[index] = offset, offset + sizes[index]
    return [extents[index][0] for index in range(len(sizes))], max(end for _, end in extents.values())
