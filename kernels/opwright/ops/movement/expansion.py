"""Operators that make a tensor larger: pad, expand and tile."""

import math
from collections.abc import Iterator

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Ints, Number, Pairs, quote
from opwright.numerics.conversion import check_fits, constant
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, value_port
from opwright.ops.elementwise.base import broadcast_shape
from opwright.ops.movement.base import TENSOR, check_sizes, distinct_axes, movable, with_shape
from opwright.ops.registry import register


class PadMode(Choice):
    """As in numpy.pad."""

    CONSTANT = "constant"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"
    EDGE = "edge"
    WRAP = "wrap"


class PadParams(Params):
    padding: Pairs
    """(before, after) for each axis. A negative amount cuts off, before anything is added."""
    axes: Ints | None = None
    """The axes that padding speaks of. Left out, all of them."""
    mode: PadMode = PadMode.CONSTANT
    value: Number | None = None
    """The stored value that a constant padding holds."""
    pad_with_stored_zero: bool = by_convention(True, onnx=False, pytorch=False, tflite=False)
    """Whether a value that is left out is a stored 0, rather than the zero point."""
    mirror_repeatedly: bool = by_convention(False, onnx=True)
    """Whether reflect and symmetric may add more than one mirror image holds."""


class ExpandParams(Params):
    shape: Ints
    """Broadcast against the input's shape, so a 1 keeps the input's size."""


class TileParams(Params):
    multiples: Ints
    """How often each axis repeats. As in numpy.tile, the list and the shape are aligned at their ends."""


def _check_padding(rules: Rules, params: PadParams, axis: int, size: int, pair: tuple[int, int]) -> None:
    kept, added, field = size + min(pair[0], 0) + min(pair[1], 0), max(*pair, 0), "params.padding"
    message = f"padding {list(pair)} cuts off more than the {size} indices of axis {axis}"
    if not rules.require(kept >= 0, "crop_inside", field, message) or params.mode is PadMode.CONSTANT or not added:
        return
    if not rules.require(kept, "pad_source", field, f"axis {axis} is empty, so {params.mode} has nothing to repeat"):
        return
    if params.mode in (PadMode.REFLECT, PadMode.SYMMETRIC) and not params.mirror_repeatedly:
        most = kept - (params.mode is PadMode.REFLECT)
        message = f"{params.mode} can add at most {most} to axis {axis} of size {kept}, not {added}"
        rules.require(added <= most, "mirror_size", field, message, f"at most {most}", added)


def source_indices(mode: PadMode, size: int, before: int, after: int) -> Array:
    """Which index of an axis each padded index repeats."""
    positions = np.arange(-before, size + after)
    if mode is PadMode.EDGE or size == 1:
        return np.clip(positions, 0, size - 1)
    if mode is PadMode.WRAP:
        return positions % size
    repeats_edge = mode is PadMode.SYMMETRIC
    period = 2 * (size - 1 + repeats_edge)
    return np.minimum(positions % period, period - repeats_edge - positions % period)


class Pad(Operator[PadParams]):
    """Adds a border along each axis."""

    name = "pad"
    aliases = ("PadLayer", "FillBorder", "PADV2", "MIRROR_PAD")
    params = PadParams
    inputs = (INPUT, value_port("padding"), value_port("value"), value_port("axes"))
    example = Example({"padding": [[0, 0], [1, 1], [2, 0]]}, {"input": TENSOR})

    def infer(self, rules: Rules, params: PadParams) -> tuple[PadParams, Infos]:
        source = movable(rules)
        axes = distinct_axes(rules, range(source.rank) if params.axes is None else params.axes, source.rank)
        given = dict(zip(axes, rules.per_axis("padding", params.padding, len(axes))))
        padding = tuple(given.get(axis, (0, 0)) for axis in range(source.rank))
        for axis, (size, pair) in enumerate(zip(source.shape, padding)):
            _check_padding(rules, params, axis, size, pair)
        value = params.value
        if value is None:
            value = 0 if params.pad_with_stored_zero else source.zero_point
        check_fits(rules, "value", value, source.dtype)
        output = with_shape(source, [size + sum(pair) for size, pair in zip(source.shape, padding)])
        return params.replace(padding=padding, axes=None, value=value), {"output": output}

    def reference(self, node: Node[PadParams], inputs: Arrays) -> Arrays:
        params, output = node.params, node.output
        kept = (slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in zip(node.input.shape, params.padding))
        values = np.asarray(inputs["input"][tuple(kept)])
        added = [(max(before, 0), max(after, 0)) for before, after in params.padding]
        if params.mode is PadMode.CONSTANT:
            padded = np.full(output.shape, constant(params.value or 0, output.dtype))
            padded[tuple(slice(before, before + size) for size, (before, _) in zip(values.shape, added))] = values
            return {"output": padded}
        for axis, pair in enumerate(added):
            if any(pair):
                values = values.take(source_indices(params.mode, values.shape[axis], *pair), axis)
        return {"output": values}

    def matters(self, node: Node[PadParams], parameter: str) -> bool:
        fills = node.params.mode is PadMode.CONSTANT and node.params.value == 0
        return parameter == "pad_with_stored_zero" and fills and node.input.zero_point != 0


class Expand(Operator[ExpandParams]):
    """Broadcasts the input to a shape."""

    name = "expand"
    aliases = ("BROADCAST_TO",)
    params = ExpandParams
    inputs = (INPUT, value_port("shape"))
    example = Example({"shape": [2, 3, 4]}, {"input": {"shape": [3, 1], "dtype": "float32"}})

    def infer(self, rules: Rules, params: ExpandParams) -> tuple[ExpandParams, Infos]:
        source = movable(rules)
        check_sizes(rules, "shape", params.shape)
        shape = broadcast_shape(source.shape, params.shape)
        message = f"input {list(source.shape)} does not broadcast with shape {quote(list(params.shape))}"
        rules.require(shape is not None, "broadcast", "params.shape", message)
        return params.replace(shape=shape), {"output": with_shape(source, shape or ())}

    def reference(self, node: Node[ExpandParams], inputs: Arrays) -> Arrays:
        return {"output": np.broadcast_to(inputs["input"], node.output.shape)}


class Tile(Operator[TileParams]):
    """Repeats the whole input along each axis."""

    name = "tile"
    aliases = ("repeat",)
    params = TileParams
    inputs = (INPUT, value_port("multiples"))
    example = Example({"multiples": [1, 2, 3]}, {"input": TENSOR})

    def infer(self, rules: Rules, params: TileParams) -> tuple[TileParams, Infos]:
        source = movable(rules)
        check_sizes(rules, "multiples", params.multiples)
        multiples = (1,) * (source.rank - len(params.multiples)) + params.multiples
        sizes = (1,) * (len(multiples) - source.rank) + source.shape
        output = with_shape(source, [size * times for size, times in zip(sizes, multiples)])
        return params.replace(multiples=multiples), {"output": output}

    def reference(self, node: Node[TileParams], inputs: Arrays) -> Arrays:
        return {"output": np.tile(inputs["input"], node.params.multiples)}

    def acl_refusals(self, node: Node[TileParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        if math.prod(node.params.multiples[:-4]) > 1:
            yield "more than 4 multiples"


register("movement", Pad(), Expand(), Tile())
