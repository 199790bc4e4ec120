"""What the planners of kernels that walk along one axis share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.backends.cpu.kernels.lines import WIDEST_TILE, Geometry
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.plan import Step
from opwright.backends.cpu.target import LANES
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
        tile = min(max(_REREAD_ELEMENTS // self.length // 64, 1) * 64, WIDEST_TILE) if rereads else WIDEST_TILE
        return Geometry(self.length, self.inner, tile, -(-self.inner // tile))

    def step(self, code: Any, arguments: Any, cost: int) -> Step:
        return Step(code, arguments, self.outer * arguments.geometry.tiles, math.prod(self) * cost // LANES)


def on_floats(node: Node[Any]) -> bool:
    return all(info.dtype in WIDENED for info in node.inputs.values())
