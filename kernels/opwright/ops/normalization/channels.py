"""Finding the channel axis, and the vectors that run along it."""

from typing import Any

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import FLOATS, Array, DType
from opwright.core.layouts import Layout
from opwright.core.params import Params
from opwright.core.rules import Rules, channels_last_by_default
from opwright.core.schema import Int, Ints
from opwright.ops.contract.operator import Node


class ChannelParams(Params):
    axis: Int | None = None
    """The channel axis. Left out: the layout's C; without a layout axis 1, or the last under tflite."""


def find_channels(rules: Rules, axis: int | None) -> tuple[int | None, int]:
    """The explicit `axis`, which stays None if the layout tells it, and the axis itself."""
    source, last = rules.inputs["input"], channels_last_by_default(rules.convention)
    is_image = source.rank in (4, 5) or (source.rank == 3 and rules.convention is Convention.ACL)
    if axis is None and is_image and not source.layout:
        source = rules.inputs["input"] = source.replace(layout=Layout.of(max(source.rank - 2, 2), channels_last=last))
    if axis is None and "C" in source.axes:
        return None, source.axes["C"]
    if axis is None:
        axis = -1 if last or source.rank < 2 else 1
    axis = rules.axis("axis", axis, source.rank)
    return axis, axis


def channel_axis(node: Node[Any]) -> int:
    return node.input.axes["C"] if node.params.axis is None else int(node.params.axis)


def check_vectors(rules: Rules, ports: tuple[str, ...], channels: int, dtypes: tuple[DType, ...] = FLOATS) -> None:
    for port in ports:
        if vector := rules.inputs.get(port):
            rules.dtype(port, dtypes)
            message = f"{port} must have shape [{channels}], one for each channel, not {list(vector.shape)}"
            fits = vector.size == channels and vector.shape[-1:] == (channels,)
            rules.require(fits, "channel_count", f"inputs.{port}.shape", message, [channels], list(vector.shape))


def along(vector: Array, axis: int, rank: int) -> Array:
    """In float64, shaped to broadcast along one axis."""
    return vector.astype(np.float64).reshape([vector.size if index == axis else 1 for index in range(rank)])


def checked_axes(rules: Rules, axes: Ints) -> tuple[int, ...]:
    """Counted from 0, in the order given. Stops the rule if one is outside the input's rank or repeated."""
    counted = tuple(rules.axis("axes", axis, rules.inputs["input"].rank) for axis in axes)
    message = f"axes {list(axes[:9])} names an axis twice"
    if not rules.require(len(set(counted)) == len(counted), "axes_distinct", "params.axes", message):
        rules.stop_if_broken()
    return counted
