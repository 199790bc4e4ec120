"""The terms that a convolution sums for each output."""

from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.formula import Formula, Index, Sum, TermAxis
from opwright.numerics.taps import gather_windows, tap_axes
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.linear.sums import product_formula, zero_points


def convolution_formula(
    node: Node[Any], inputs: Arrays, weights: Array, slides: tuple[Slide, ...], *, transposed: bool = False
) -> Formula | None:
    """`weights` is [all output channels, *window, the input channels of one group]."""
    layout, depth = node.input.layout, weights.shape[-1]
    assert layout
    of = Sum("each sum", (*tap_axes(slides), TermAxis("input channels", depth)))
    group_size = len(weights) * depth // node.input.extent("C")

    def factors(index: Index) -> tuple[Array, Array, Array]:
        places = dict(zip(layout, index))
        channels = places["C"]
        read = places | {"C": channels // group_size}
        cells, inside = gather_windows(inputs["input"], node.input, read, slides, depth, transposed=transposed)
        first = np.where(inside, cells.astype(np.float64) - zero_points(node, inputs, "input"), 0)
        second = weights[channels].reshape(len(channels), -1).astype(np.float64)
        return first, second - zero_points(node, inputs, "weights", channels)[:, None], channels

    return product_formula(node, inputs, tuple(map(node.output.extent, layout)), of, factors)
