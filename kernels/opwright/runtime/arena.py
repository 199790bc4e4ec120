"""Packs buffers with known lifetimes into one block of memory."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from opwright.core.memory import aligned_size

Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    nbytes: int
    first: int
    last: int
    """Inclusive."""


def peak_live_bytes(lifetimes: Mapping[Key, Lifetime]) -> int:
    """The largest set of buffers alive at once: no packing can be smaller."""
    changes = [(life.first, aligned_size(life.nbytes)) for life in lifetimes.values()]
    changes += [(life.last + 1, -aligned_size(life.nbytes)) for life in lifetimes.values()]
    peak = live = 0
    for _, change in sorted(changes):
        live += change
        peak = max(peak, live)
    return peak


def pack(lifetimes: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Each buffer's offset, and the total size.

    Largest first suits graphs with branches. Order of birth, from both ends of the ideal size, is perfect for a
    chain, where largest first can waste a third. The smaller result is taken.
    """
    by_size = sorted(lifetimes, key=lambda key: -lifetimes[key].nbytes)
    by_birth = sorted(lifetimes, key=lambda key: lifetimes[key].first)
    packings = [_place(lifetimes, by_size, 0), _place(lifetimes, by_birth, peak_live_bytes(lifetimes))]
    return min(packings, key=lambda packing: packing[1])


def _place(lifetimes: Mapping[Key, Lifetime], order: list[Key], ceiling: int) -> tuple[dict[Key, int], int]:
    offsets: dict[Key, int] = {}
    # The extents placed so far, by moment, so that a buffer looks only at those that it meets.
    taken: dict[int, list[tuple[int, int]]] = {}
    total = 0
    for key in order:
        life, size = lifetimes[key], aligned_size(lifetimes[key].nbytes)
        moments = [taken.setdefault(moment, []) for moment in range(life.first, life.last + 1)]
        gaps, top = [], 0
        for start, end in sorted({extent for moment in moments for extent in moment}):
            if start - top >= size:
                gaps.append((start - top, top))
            top = max(top, end)
        if top and top + size <= ceiling and not (gaps and gaps[0][1] == 0):
            offsets[key] = ceiling - size
        else:
            offsets[key] = (gaps[0] if ceiling else min(gaps))[1] if gaps else top
        for moment in moments:
            moment.append((offsets[key], offsets[key] + size))
        total = max(total, offsets[key] + size)
    return offsets, total
