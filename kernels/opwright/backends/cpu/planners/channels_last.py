"""A convolution's tensors with channels last, as its kernels want them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opwright.backends.cpu.plan import INPUT, OUTPUT, Buffer, Plan
from opwright.backends.cpu.planners.permutation import nhwc_view
from opwright.backends.cpu.planners.strided import View, add_copy
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Node
from opwright.ops.convolution.params import weights_axes


def is_channels_last(info: TensorInfo) -> bool:
    return bool(info.layout and info.layout.channels_last) or info.extent("C") in (1, info.size // info.extent("N"))


def source_of(node: Node[Any], plan: Plan, repeats: int = 1) -> Buffer:
    """The input with channels last, and each of them `repeats` times."""
    if is_channels_last(node.input) and repeats == 1:
        return INPUT
    given = nhwc_view(INPUT, node.input)
    given = given._replace(shape=(*given.shape, repeats), strides=(*given.strides, 0))
    converted = plan.temporary("<input>", node.input.replace(shape=given.shape))
    add_copy(plan, given, View.of(converted, node.input, given.shape), node.input.dtype.itemsize)
    return converted


@contextmanager
def target_of(node: Node[Any], plan: Plan) -> Iterator[Buffer]:
    """Where the steps added inside should write the output, with channels last."""
    if is_channels_last(node.output):
        yield OUTPUT
        return
    yield (computed := plan.temporary("<output>", node.output))
    wanted = nhwc_view(OUTPUT, node.output)
    add_copy(plan, View.of(computed, node.output, wanted.shape), wanted, node.output.dtype.itemsize)


def weights_view(node: Node[Any]) -> View:
    """As [O, *window, I]."""
    view, axes = View.of(Buffer("weights"), node.inputs["weights"]), weights_axes(node)
    return view._replace(
        shape=tuple(1 if axis is None else view.shape[axis] for axis in axes),
        strides=tuple(0 if axis is None else view.strides[axis] for axis in axes),
    )
