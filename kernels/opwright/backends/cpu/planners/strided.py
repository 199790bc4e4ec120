"""Plans a copy between two strided views of buffers. Every operator that only moves data is built from it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.kernels.copies import (
    MOST_AXES,
    MOST_WAYS,
    SQUARE_BYTES,
    CopyArgs,
    copy_elements,
    copy_runs,
    copy_transposed,
    copy_zipped,
    zip_lanes,
)
from opwright.backends.cpu.plan import Buffer, Code, Plan, Step
from opwright.backends.cpu.target import VECTOR_BYTES
from opwright.core.dtypes import DType
from opwright.core.symbols import larger, upper_bound
from opwright.core.tensor import TensorInfo, dense_strides

_UNSIGNED = {1: DType.UINT8, 2: DType.UINT16, 4: DType.UINT32, 8: DType.UINT64}
# A plane of about this size stays in the first-level cache, and leaves enough items to share between threads.
_PLANE_BYTES = 16 << 10


class Axis(NamedTuple):
    size: int = 1
    source: int = 0
    """The stride in the source, in bytes; it may be zero or negative."""
    target: int = 0


class View(NamedTuple):
    """A strided window on a buffer, in bytes."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, buffer: Buffer, info: TensorInfo, shape: Sequence[int] | None = None) -> "View":
        shape = info.shape if shape is None else tuple(shape)
        return cls(buffer, shape, dense_strides(shape, info.dtype.itemsize))

    def transpose(self, order: Sequence[int]) -> "View":
        return View(self.buffer, tuple(self.shape[i] for i in order), tuple(self.strides[i] for i in order))

    def narrow(self, axis: int, start: int, size: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step
        return View(_moved(self.buffer, start * self.strides[axis]), tuple(shape), tuple(strides))

    def unflatten(self, axis: int, sizes: Sequence[int]) -> "View":
        strides = dense_strides(tuple(sizes), self.strides[axis])
        return View(
            self.buffer,
            (*self.shape[:axis], *sizes, *self.shape[axis + 1 :]),
            (*self.strides[:axis], *strides, *self.strides[axis + 1 :]),
        )


def _moved(buffer: Buffer, nbytes: int) -> Buffer:
    return replace(buffer, offset=buffer.offset + nbytes)


def run_lanes(run: int) -> int:
    """The widest vector of bytes that fits in a run."""
    lanes = VECTOR_BYTES
    while lanes > run:
        lanes //= 2
    return lanes


def copy_steps(plan: Plan, source: View, target: View, itemsize: int) -> list[Step]:
    """Steps that copy `source` to `target`, which has the same shape. Their tables go into `plan`."""
    assert source.shape == target.shape
    if not math.prod(source.shape):
        return []
    axes = _merged([*map(Axis, source.shape, source.strides, target.strides), Axis(itemsize, 1, 1)])
    run = axes.pop().size if axes and axes[-1][1:] == (1, 1) else 1
    if run <= 8 and run in _UNSIGNED and not any(axis.source % run or axis.target % run for axis in axes):
        code, unit = _element_kernel(axes, run), run
    else:
        code, unit = _Choice(copy_runs(run_lanes(run)), _take_longest_inner(axes), Axis(run, 1, 1)), 1

    steps = []
    for row_shift, rows, row_tiles in _tiles(code.rows, code.row_tile(unit)):
        for column_shift, columns, column_tiles in _tiles(code.columns, code.column_tile(unit)):
            outer = _merged([*axes, row_tiles, column_tiles])[::-1]
            assert len(outer) <= MOST_AXES
            table = [(size, s // unit, t // unit) for size, s, t in outer]
            arguments = CopyArgs(
                _moved(source.buffer, row_shift * rows.source + column_shift * columns.source),
                _moved(target.buffer, row_shift * rows.target + column_shift * columns.target),
                plan.integers(table),
                len(outer),
                *(rows.size, rows.source // unit, rows.target // unit),
                *(columns.size, columns.source // unit, columns.target // unit),
            )
            items = math.prod(axis.size for axis in outer)
            steps.append(Step(code.code, arguments, items, items * rows.size * columns.size * unit // 32))
    return steps


def add_copy(plan: Plan, source: View, target: View, itemsize: int) -> None:
    plan.steps += copy_steps(plan, source, target, itemsize)


def add_permute(plan: Plan, source: Buffer, target: Buffer, info: TensorInfo, order: Sequence[int]) -> None:
    """`info` describes the source."""
    view = View.of(source, info).transpose(order)
    add_copy(plan, view, View.of(target, info, view.shape), info.dtype.itemsize)


def add_fill(plan: Plan, target: View, value: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> None:
    """`value` holds one element, of the target's type."""
    # A short row of the value lets runs be copied as vectors; a longer one repeats a single element.
    length = target.shape[-1] if target.shape and target.shape[-1] * value.itemsize <= _PLANE_BYTES else 1
    strides = [0] * len(target.shape)
    if length > 1:
        strides[-1] = value.itemsize
    source = View(plan.table(np.repeat(value.reshape(1), upper_bound(max(length, 1)))), target.shape, tuple(strides))
    add_copy(plan, source, target, value.itemsize)


class _Choice(NamedTuple):
    code: Code
    rows: Axis
    columns: Axis
    transposes: bool = False

    def column_tile(self, unit: int) -> int:
        # A transposition reads one stream for each column, and the hardware follows only so many.
        return larger(64, _PLANE_BYTES // (unit * self.rows.size)) if self.transposes else _PLANE_BYTES // unit

    def row_tile(self, unit: int) -> int:
        return larger(64 if self.transposes else MOST_WAYS, _PLANE_BYTES // (unit * self.columns.size))


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """In the target's order, without axes of size 1, and with neighbours joined where both sides allow."""
    merged: list[Axis] = []
    for axis in sorted((axis for axis in axes if axis.size > 1), key=lambda axis: -abs(axis.target)):
        if merged and merged[-1][1:] == (axis.source * axis.size, axis.target * axis.size):
            axis = axis._replace(size=axis.size * merged.pop().size)
        merged.append(axis)
    return merged


def _take_longest_inner(axes: list[Axis]) -> Axis:
    """The innermost axis or, if that is too short to pay for a turn of the odometer, the one outside it."""
    if len(axes) > 1 and axes[-1].size < min(axes[-2].size, 8):
        return axes.pop(-2)
    return axes.pop() if axes else Axis()


def _element_kernel(axes: list[Axis], itemsize: int) -> _Choice:
    """Takes the plane's two axes out of `axes`."""
    dtype, side = _UNSIGNED[itemsize], SQUARE_BYTES // itemsize
    along_source = next((axis for axis in axes if axis.source == itemsize), None)
    along_target = next((axis for axis in axes if axis.target == itemsize), None)
    choice = None
    if along_source and along_target:
        few, many = along_target.size, along_source.size
        if few <= MOST_WAYS and along_source.target == few * itemsize and many >= zip_lanes(dtype):
            choice = _Choice(copy_zipped(dtype, few, False), along_target, along_source)
        elif many <= MOST_WAYS and along_target.source == many * itemsize and few >= zip_lanes(dtype):
            choice = _Choice(copy_zipped(dtype, many, True), along_source, along_target)
        elif min(few, many) >= side:
            squares = VECTOR_BYTES // SQUARE_BYTES if few * itemsize >= VECTOR_BYTES else 1
            choice = _Choice(copy_transposed(dtype, squares), along_source, along_target, transposes=True)
    if choice:
        axes.remove(choice.rows)
        axes.remove(choice.columns)
        return choice
    columns = _take_longest_inner(axes)
    return _Choice(copy_elements(dtype), axes.pop() if axes else Axis(), columns)


def _tiles(axis: Axis, tile: int) -> Iterator[tuple[int, Axis, Axis]]:
    """(first index, a tile, the axis that counts such tiles). The last tile takes the remainder, so none is short."""
    if axis.size <= tile:
        yield 0, axis, Axis()
        return
    # A remainder is a step, and so a pass over memory, of its own: not worth it for an axis of a few tiles.
    whole = 0 if axis.size % tile and axis.size < 4 * tile else axis.size // tile - (axis.size % tile > 0)
    if whole > 0:
        yield 0, axis._replace(size=tile), Axis(whole, axis.source * tile, axis.target * tile)
    if rest := axis.size - max(whole, 0) * tile:
        yield axis.size - rest, axis._replace(size=rest), Axis()
