"""Walking a window tap by tap, as the references of pooling and convolution do."""

import itertools
from collections.abc import Iterator
from typing import Any

from opwright.numerics.windows import Slide

Index = tuple[Any, ...]


def window_taps(slides: tuple[Slide, ...]) -> Iterator[tuple[tuple[int, ...], Index, Index]]:
    """In row order: each tap, the windows in which it falls inside the input, and the cells that it reads there."""
    for combination in itertools.product(*map(_axis_taps, slides)):
        taps, windows, cells = zip(*combination)
        yield taps, (..., *windows), (..., *cells)


def _axis_taps(slide: Slide) -> Iterator[tuple[int, slice, slice]]:
    # Going from the last window to the first skips the taps that only ever see padding, however many they are.
    tap = 0
    for start in range((slide.windows - 1) * slide.stride - slide.before, -slide.before - 1, -slide.stride):
        tap = max(tap, -(start // slide.dilation))
        while tap < slide.window and start + tap * slide.dilation < slide.size:
            shift = tap * slide.dilation - slide.before
            first, stop = max(0, -(shift // slide.stride)), min(slide.windows, -((shift - slide.size) // slide.stride))
            cells = slice(first * slide.stride + shift, (stop - 1) * slide.stride + shift + 1, slide.stride)
            yield tap, slice(first, stop), cells
            tap += 1
