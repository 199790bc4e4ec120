"""Plans a copy between two strided views of buffers. Every operator that only moves data is built from it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends.opencl.plan import Defines, Launch, Packing, Plan, Sizes, ceil_div, lanes_for, raw_type

_MOST_AXES = 8
_TILE = 64
_LEAST_TILED = 16

Axis = tuple[int, ...]
"""A size, and then the stride of each thing that is indexed."""


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """Without axes of size 1, and with neighbours joined where every stride allows. Outermost first."""
    joined: list[Axis] = []
    for size, *strides in axes:
        if size > 1:
            joins = joined and list(joined[-1][1:]) == [stride * size for stride in strides]
            joined.append((size * joined.pop()[0] if joins else size, *strides))
    return joined


def axis_sizes(axes: Sequence[Axis], names: Sequence[str], count: int) -> Sizes:
    """An array of `count` entries for each column of the axes, innermost first."""
    padded = [*reversed(axes), *[(1,) + (0,) * (len(names) - 1)] * (count - len(axes))]
    return dict(zip(names, zip(*padded)))


class Copy(NamedTuple):
    """Strides and starts count elements."""

    source: str
    target: str
    itemsize: int
    axes: Sequence[Axis]
    """(size, source stride, target stride), with two more for the row and the column if there is a `picture`."""
    source_start: int = 0
    target_start: int = 0
    picture: tuple[int, int, int, int] | None = None
    """Top, left, height and width. A cell outside it is not read."""
    fill: int | None = None
    """The bits of what is written for such a cell. With None, nothing is."""


def copy_launch(plan: Plan, copy: Copy) -> Launch:
    axes = merged([(*axis, 0, 0)[:5] for axis in sorted(copy.axes, key=lambda axis: -abs(axis[2]))])
    fixed = plan.fixes(math.prod(axis[0] for axis in axes) / 16)
    across = next((axis for axis in axes[:-1] if axis[1] == 1), None)
    if across and axes[-1][2] == 1 and not copy.picture and min(across[0], axes[-1][0]) >= _LEAST_TILED:
        return _transposition(copy, [it for it in axes[:-1] if it is not across], axes[-1], across, fixed)
    lanes, starts = 1, (copy.source_start, copy.target_start)
    if axes and axes[-1][1:] == (1, 1, 0, 0):
        lanes = lanes_for(copy.itemsize, axes[-1][0], *starts, *(it for axis in axes[:-1] for it in axis[1:3]))
        outer = [(size, source // lanes, target // lanes, *rest) for size, source, target, *rest in axes[:-1]]
        axes = [*outer, (axes[-1][0] // lanes, 1, 1, 0, 0)]
    count = math.prod(axis[0] for axis in axes)
    fill = (copy.fill or 0).to_bytes(copy.itemsize, "little") * (16 // copy.itemsize)
    sizes: Sizes = {
        "count": count,
        **axis_sizes(axes, ("size", "source", "target", "row", "column"), _MOST_AXES),
        "start": (starts[0] // lanes, starts[1] // lanes),
        "picture": copy.picture or (0, 0, 1, 1),
        "fills": copy.fill is not None,
        "fill": tuple(int.from_bytes(fill[at : at + 4], "little", signed=True) for at in range(0, 16, 4)),
    }
    # Narrow accesses need several in flight to fill the bus.
    each = 2 if lanes * copy.itemsize == 16 else 4
    defines: Defines = {"T": raw_type(lanes * copy.itemsize), "EACH": each}
    return Launch(
        "copy", "copy", defines, (copy.source, copy.target), sizes, ceil_div(ceil_div(count, each)), fixed=fixed
    )


def _transposition(copy: Copy, outer: list[Axis], rows: Axis, columns: Axis, fixed: bool) -> Launch:
    """The source is contiguous along `columns`, and the target along `rows`."""
    starts = (copy.source_start, copy.target_start)
    strides = [rows[1], columns[2], *(stride for axis in outer for stride in axis[1:3])]
    lanes = lanes_for(copy.itemsize, rows[0], columns[0], *starts, *strides)
    sizes: Sizes = {
        **axis_sizes([axis[:3] for axis in outer], ("size", "source", "target"), _MOST_AXES),
        "start": starts,
        "rows": rows[0],
        "columns": columns[0],
        "row_stride": rows[1],
        "column_stride": columns[2],
    }
    defines: Defines = {"T": raw_type(copy.itemsize), "T_BITS": raw_type(lanes * copy.itemsize), "LANES": lanes}
    groups = math.prod(axis[0] for axis in outer) * ceil_div(rows[0], _TILE) * ceil_div(columns[0], _TILE)
    buffers = (copy.source, copy.target)
    return Launch("copy", "transpose", defines | {"TILE": _TILE}, buffers, sizes, groups, fixed=fixed, tiled=True)


def add_copy(plan: Plan, copy: Copy) -> None:
    plan.launches.append(copy_launch(plan, copy))


def packed(plan: Plan, port: str, itemsize: int, axes: Sequence[tuple[int, int]]) -> str:
    """A dense buffer of an input's elements, in the order of these (size, stride) axes: the input, if it is so."""
    shape = [size for size, _ in axes]
    moves = merged([(size, stride, math.prod(shape[index + 1 :])) for index, (size, stride) in enumerate(axes)])
    if all(source == target for _, source, target in moves):
        return port
    name = f"<packed {port}>"
    launch = copy_launch(plan, Copy(port, name, itemsize, moves))
    plan.packings[name] = Packing(math.prod(shape) * itemsize, port, launch, tuple(moves))
    return name
