"""Walking a window tap by tap, as the references of pooling and convolution do."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.numerics.formula import TermAxis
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


def tap_axes(slides: tuple[Slide, ...]) -> tuple[TermAxis, ...]:
    nouns = ("planes of taps", "rows of taps", "columns of taps")[-len(slides) :]
    return tuple(TermAxis(noun, slide.window) for noun, slide in zip(nouns, slides))


def gather_windows(
    stored: Array,
    info: TensorInfo,
    places: Mapping[str, Array],
    slides: tuple[Slide, ...],
    depth: int = 1,
    *,
    transposed: bool = False,
) -> tuple[Array, Array]:
    """The cells under some outputs' windows as [outputs, taps * depth], and which of them lie inside the input.

    `places` holds the outputs' indices by layout letter, where C counts groups of `depth` channels.
    """
    assert info.layout
    image = np.moveaxis(stored.reshape([info.extent(letter) for letter in info.layout]), info.layout.index("C"), -1)
    outer, cells, inside = (-1, *[1] * len(slides)), [], np.ones((), bool)
    for axis, (letter, slide) in enumerate(zip(info.layout.spatial, slides), 1):
        taps = np.arange(slide.window).reshape(-1, *[1] * (len(slides) - axis)) * slide.dilation - slide.before
        at = places[letter].reshape(outer)
        cell, between = np.divmod(at - taps, slide.stride) if transposed else (at * slide.stride + taps, 0)
        inside = inside & (between == 0) & (cell >= 0) & (cell < image.shape[axis])
        cells.append(cell.clip(0, image.shape[axis] - 1))
    groups = image.reshape(*image.shape[:-1], -1, depth)
    windows = groups[places["N"].reshape(outer), *cells, places["C"].reshape(outer)]
    return windows.reshape(len(windows), -1), inside.reshape(len(windows), -1).repeat(depth, 1)
