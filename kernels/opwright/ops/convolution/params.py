"""Convolution's parameters, and what a planner needs to know of a Node."""

from typing import Annotated, Any

from pydantic import StringConstraints

from opwright.core.dtypes import Array
from opwright.core.schema import Int, Ints
from opwright.core.tensor import TensorInfo
from opwright.numerics.windows import SizeRounding, Slide, WindowPadding, resolved_slides
from opwright.ops.contract.operator import Node
from opwright.ops.linear.requantization import WeightedParams

WeightsLayout = Annotated[str, StringConstraints(to_upper=True, max_length=8)]


class WindowedParams(WeightedParams):
    strides: Ints = (1,)
    """Cells from one window to the next, outermost axis first."""
    dilations: Ints = (1,)
    """Cells from one tap of a window to the next."""
    padding: WindowPadding = ((0, 0),)
    """(before, after) for each spatial axis, or a rule. Padding is a real zero."""
    weights_layout: WeightsLayout | None = None
    """A letter for each axis of the weights, such as OIHW, OHWI or HWIO: output channels, input channels and the
    window. O or I may be missing if it is 1. Left out, it follows the convention and the weights' or input's layout."""


class ConvParams(WindowedParams):
    rounding: SizeRounding = SizeRounding.FLOOR
    groups: Int = 1
    """Each group of output channels reads only its own group of input channels."""


class DepthwiseParams(WindowedParams):
    rounding: SizeRounding = SizeRounding.FLOOR
    depth_multiplier: Int | None = None
    """Output channel c * depth_multiplier + m reads input channel c. Left out: 1 under acl, else from the weights."""


def weights_extent(weights: TensorInfo, letters: str, letter: str) -> int:
    return weights.shape[letters.index(letter)] if letter in letters else 1


def weights_axes(node: Node[Any]) -> tuple[int | None, ...]:
    """The weights' axes in the order O, (D,) H, W, I. None marks an O or I of size 1 that the tensor lacks."""
    assert node.input.layout
    letters: str = node.params.weights_layout
    return tuple(letters.index(letter) if letter in letters else None for letter in f"O{node.input.layout.spatial}I")


def ordered_weights(node: Node[Any], weights: Array) -> Array:
    """A view of the weights as [O, (D,) H, W, I]. For depthwise, O is C * M and I is 1."""
    axes = weights_axes(node)
    present = weights.transpose([axis for axis in axes if axis is not None])
    return present[tuple(None if axis is None else slice(None) for axis in axes)]


def window_of(node: Node[Any]) -> tuple[int, ...]:
    return tuple(node.inputs["weights"].shape[axis or 0] for axis in weights_axes(node)[1:-1])


def slides_of(node: Node[Any]) -> tuple[Slide, ...]:
    """For conv2d, conv3d and depthwise_conv2d."""
    params = node.params
    return resolved_slides(node.input, node.output, window_of(node), params.strides, params.dilations, params.padding)


def groups_of(node: Node[Any]) -> int:
    """Depthwise convolution has a group for each input channel."""
    return node.input.extent("C") if isinstance(node.params, DepthwiseParams) else int(node.params.groups)
