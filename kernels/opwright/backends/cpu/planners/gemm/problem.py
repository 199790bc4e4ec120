"""A convolution or matrix product, as the GEMM sees it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.kernels.gemm.arguments import Image, MatrixOffsets, Run
from opwright.backends.cpu.plan import ADDEND, Buffer, Layer
from opwright.backends.cpu.planners.strided import View
from opwright.core.dtypes import Array
from opwright.core.symbols import is_symbol
from opwright.ops.contract.operator import Node


class Weights(NamedTuple):
    """The right-hand side: matrices of [K, columns]."""

    port: str
    matrix_count: int
    matrices: Callable[[Array], Array]
    """From the tensor to [matrix, K, columns]."""
    form: Hashable
    """Whatever decides that function."""
    view: View | None = None
    """The same as strides, [matrix, *K, columns], if it can be said so. Floats are then packed by kernels."""


class Addend(NamedTuple):
    """A tensor that is added to the sums, `beta` times. Its steps are in elements."""

    buffer: Buffer
    row: int
    column: int = 1
    beta: float = 1.0


@dataclass
class Problem:
    """For each matrix, `rows` output pixels gather K values each, and multiply them by one matrix of weights."""

    source_port: str
    source: Buffer
    target: Buffer
    image: Image
    runs: Sequence[Run]
    """What an output pixel reads, in K's order."""
    rows: int
    columns: int
    target_row: int
    offsets: MatrixOffsets
    """Its `weights` are not offsets yet, but the numbers of the matrices."""
    channels: int
    weights: Weights
    alpha: float = 1.0
    addend: Addend | None = None
    name: str = ""
    """Tells apart the problems of one plan."""

    def in_layer(self, node: Node[Any]) -> "Problem":
        """With the scale and the addend of a Layer that has one of its output's shape."""
        if isinstance(node, Layer) and ADDEND.name in node.inputs:
            offsets = self.offsets._replace(addend=self.offsets.target)
            return replace(self, offsets=offsets, alpha=node.scale, addend=Addend(ADDEND, self.target_row))
        return self

    @property
    def depth(self) -> int:
        return sum(run.length for run in self.runs)


def plain_rows(size: int, rows: int, depth: int) -> Image:
    """A source that is simply rows of `depth` values."""
    return Image(size, 1, 1, rows * depth, 1, 1, rows, 0, 0, depth)


def adds_same_shape(node: Node[Any]) -> bool:
    return node.inputs[ADDEND.name].shape == node.output.shape


def times(numbers: int | Array, size: int) -> Any:
    """NumPy's own product would tie the plan to the present value of a symbolic size."""
    if isinstance(numbers, np.ndarray) and is_symbol(size):
        products = np.empty(len(numbers), object)
        for index, number in enumerate(numbers.tolist()):
            products[index] = number * size
        return products
    return numbers * size


def ceil_div(number: int, step: int) -> int:
    return -(-number // step)
