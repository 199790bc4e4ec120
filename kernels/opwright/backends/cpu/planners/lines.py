"""What the planners of kernels that walk along one axis share."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from opwright.backends.cpu.kernels.lines import WIDEST_TILE, Geometry
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.plan import Step
from opwright.backends.cpu.target import LANES
from opwright.core.symbols import larger, smaller
from opwright.ops.contract.operator import Node

# A tile that is read more than once should stay in the second-level cache.
_REREAD_ELEMENTS = 1 << 16


class Lines(NamedTuple):
    """A tensor as [outer, length, inner]."""

    outer: int
    length: int
    inner: int

    @classmethod
    def of(cls, shape: Sequence[int], axes: Sequence[int]) -> "Lines":
        """The axes are neighbours, in ascending order."""
        first, stop = axes[0], axes[-1] + 1
        return cls(math.prod(shape[:first]), math.prod(shape[first:stop]), math.prod(shape[stop:]))

    def geometry(self, rereads: bool = True) -> Geometry:
        tile = smaller(larger(_REREAD_ELEMENTS // self.length // 64, 1) * 64, WIDEST_TILE) if rereads else WIDEST_TILE
        return Geometry(self.length, self.inner, tile, -(-self.inner // tile))

    def step(self, code: Any, arguments: Any, cost: int) -> Step:
        return Step(code, arguments, self.outer * arguments.geometry.tiles, math.prod(self) * cost // LANES)


def reduction_passes(shape: Sequence[int], axes: Collection[int]) -> Iterator[Lines]:
    """One for each run of neighbouring axes, the longest first. Each sees what the one before it leaves."""
    runs = [list(run) for is_reduced, run in groupby(range(len(shape)), axes.__contains__) if is_reduced]
    for run in sorted(runs, key=lambda run: -Lines.of(shape, run).length):
        yield Lines.of(shape, run)
        shape = [1 if axis in run else size for axis, size in enumerate(shape)]


def on_floats(node: Node[Any]) -> bool:
    return all(info.dtype in WIDENED for info in node.inputs.values())
