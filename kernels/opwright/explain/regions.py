"""Where the differences lie."""

from collections.abc import Iterator

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.explain.diagnosis import AxisSpread, Finding
from opwright.ops.contract.alternatives import listed

_MOST_RANGES = 8
_VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64)
_SIDES = {"D": ("front", "back"), "H": ("top", "bottom"), "W": ("left", "right")}
_LEAST_PATTERN = 3
"""Fewer differences than this fall into some region by chance."""
_FILL_BYTES = (0x00, 0xFF, 0xAA, 0xCC, 0xCD, 0xA5, 0x55)


def _along(wrong: Array, axis: int) -> Array:
    return np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))


def spreads(wrong: Array, info: TensorInfo) -> list[AxisSpread]:
    letters, found = {axis: letter for letter, axis in info.axes.items()}, []
    for axis, size in enumerate(wrong.shape):
        indices = _along(wrong, axis)
        breaks = np.flatnonzero(np.diff(indices) > 1)[:_MOST_RANGES]
        pairs = zip(indices[np.append(0, breaks + 1)], indices[np.append(breaks, -1)])
        ranges = [[int(first), int(last)] for first, last in pairs][:_MOST_RANGES]
        found.append(AxisSpread(axis=axis, name=letters.get(axis), size=size, indices=len(indices), ranges=ranges))
    return found


def findings(wrong: Array, actual: Array, unwritten: Array | None, info: TensorInfo) -> list[Finding]:
    found = []
    if unwritten is not None:
        found.append(Finding(kind="unwritten", description=f"{int(unwritten.sum()):,} values were never written"))
    elif (fill := _fill(actual[wrong], wrong.size)) == 0:
        found.append(Finding(kind="zeros", description="every value that differs is 0"))
    elif fill is not None:
        description = f"every value that differs is {fill:g}, which may mean that it was never written"
        found.append(Finding(kind="unwritten", description=description))
    if wrong.sum() >= _LEAST_PATTERN:
        found += [*_borders(wrong, info), *_channel_tail(wrong, info), *_later_batches(wrong, info)]
    return found


def _fill(values: Array, total: int) -> float | None:
    """The one value that they all have, if there are enough of them to tell."""
    data = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), values.itemsize)
    if len(values) < min(_LEAST_PATTERN, max(total, 2)) or (data != data[0]).any():
        return None
    value = values[:1].astype(np.float64)[0]
    usual = np.isnan(value) or ((data[0] == data[0, 0]).all() and data[0, 0] in _FILL_BYTES)
    # The ends of an integer's range also come from saturating, so any other value needs more evidence.
    return float(value) if usual or (len(values) >= 4 * _LEAST_PATTERN and np.isfinite(value)) else None


def _borders(wrong: Array, info: TensorInfo) -> Iterator[Finding]:
    axes = {letter: axis for letter, axis in info.axes.items() if letter in _SIDES and wrong.shape[axis] > 1}
    if not axes:
        return
    plane = wrong.any(tuple(axis for axis in range(wrong.ndim) if axis not in axes.values()))
    cells = np.nonzero(plane)
    depths = {
        _SIDES[letter][end]: size - 1 - at if end else at
        for letter, at, size in zip(axes, cells, plane.shape)
        for end in (0, 1)
    }
    width = int(np.min(list(depths.values()), 0).max()) + 1
    if width > max(min(plane.shape) // 4, 1):
        return
    # A corner lies on two sides, so sides that add nothing are dropped, the emptiest first.
    sides = {side: depth < width for side, depth in depths.items()}
    for side in sorted(sides, key=lambda side: sides[side].sum()):
        if len(sides) > 1 and np.any([on for other, on in sides.items() if other != side], 0).all():
            del sides[side]
    inner = [size - width * sum(side in sides for side in _SIDES[letter]) for letter, size in zip(axes, plane.shape)]
    if min(inner) > 0:
        where = f"the {listed(list(sides))} border{'s' * (len(sides) > 1)}"
        yield Finding(kind="borders", description=f"all on {where}" + (f", {width} cells deep" if width > 1 else ""))


def _channel_tail(wrong: Array, info: TensorInfo) -> Iterator[Finding]:
    if not wrong.ndim:
        return
    axis = info.axes.get("C", wrong.ndim - 1)
    size, first = wrong.shape[axis], int(_along(wrong, axis)[0])
    widths = [width for width in _VECTOR_WIDTHS if width < size and size % width == size - first]
    if widths:
        what = "channels" if "C" in info.axes else "indices of the last axis"
        remainders = " or ".join(f"C mod {width}" for width in widths)
        yield Finding(
            kind="channel_tail", description=f"all in the last {size - first} of {size} {what} ({remainders})"
        )


def _later_batches(wrong: Array, info: TensorInfo) -> Iterator[Finding]:
    has_batch = "N" in info.axes if info.layout else wrong.ndim > 1
    if has_batch and len(wrong) > 1 and np.array_equal(_along(wrong, 0), np.arange(1, len(wrong))):
        yield Finding(kind="later_batches", description="all in the batch items after the first")
