"""A convolution or matrix product, as the tiled kernels see it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opwright.core.dtypes import Array
from opwright.cpu.kernels.product_args import Image
from opwright.cpu.plan import Buffer
from opwright.cpu.planners.strided import View


class Weights(NamedTuple):
    """The right-hand side: matrices of [K, columns]."""

    port: str
    matrix_count: int
    matrices: Callable[[Array], Array]
    """From the tensor to [matrix, K, columns]."""
    form: Hashable
    """Whatever decides that function."""
    view: View | None = None
    """The same as strides, [matrix, *K, columns], if it can be said so. float32 is then packed by a kernel."""


@dataclass
class Problem:
    """For each matrix, `rows` output pixels gather K values each, and multiply them by one matrix of weights."""

    name: str
    source_port: str
    source: Buffer
    target: Buffer
    image: Image
    runs: Sequence[tuple[int, int, int, int]]
    """What an output pixel reads, in K's order: (z, y, offset in the line, length), from its own corner."""
    rows: int
    columns: int
    target_row: int
    matrices: Array
    """For each: its offset in the source, in a line, its weights, and its offset in the target and in channels."""
    channels: int
    weights: Weights

    @property
    def depth(self) -> int:
        return sum(run[3] for run in self.runs)


def plain_rows(size: int, rows: int, depth: int) -> Image:
    """A source that is simply rows of `depth` values."""
    return Image(size, 1, 1, rows * depth, 1, 1, rows, 0, 0, depth)


def ceil_div(number: int, step: int) -> int:
    return -(-number // step)
