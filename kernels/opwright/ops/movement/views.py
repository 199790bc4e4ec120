"""Operators that add, drop or merge axes, and the plain copy."""

import math

from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Int, Ints
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, P, value_port
from opwright.ops.elementwise.base import NoParams
from opwright.ops.movement.base import TENSOR, check_rank, distinct_axes
from opwright.ops.movement.reshaping import reshaped
from opwright.ops.registry import register


class FlattenParams(Params):
    axis: Int | None = by_convention(None, onnx=1, pytorch=0, tflite=1)
    """The first of the axes that merge into the last one. Under acl, the three innermost merge."""
    merge_outer: bool = by_convention(False, onnx=True, tflite=True)
    """Whether the axes before it merge too, so that the output is a matrix."""


class SqueezeParams(Params):
    axes: Ints | None = None
    """Axes of size 1. Left out, all such axes."""


class UnsqueezeParams(Params):
    axes: Ints
    """Where the output has its new axes."""


class _View(Operator[P]):
    is_view = True

    def reference(self, node: Node[P], inputs: Arrays) -> Arrays:
        return {"output": inputs["input"].reshape(node.output.shape)}

    def matters(self, node: Node[P], parameter: str) -> bool:
        return False


class Flatten(_View[FlattenParams]):
    """Merges the inner axes in stored order, so NCHW and NHWC flatten differently."""

    name = "flatten"
    aliases = ("FlattenLayer",)
    params = FlattenParams
    example = Example({}, {"input": {"shape": [2, 3, 4, 5], "dtype": "float32"}})

    def infer(self, rules: Rules, params: FlattenParams) -> tuple[FlattenParams, Infos]:
        source = rules.inputs["input"]
        axis = max(source.rank - 3, 0) if params.axis is None else params.axis
        axis = axis if axis == source.rank else rules.axis("axis", axis, source.rank)
        outer = (math.prod(source.shape[:axis]),) if params.merge_outer else source.shape[:axis]
        check_rank(rules, len(outer) + 1, "params.axis")
        return params.replace(axis=axis), {"output": reshaped(rules, source, (*outer, math.prod(source.shape[axis:])))}


class Squeeze(_View[SqueezeParams]):
    """Drops axes of size 1."""

    name = "squeeze"
    params = SqueezeParams
    inputs = (INPUT, value_port("axes"))
    example = Example({"axes": [1]}, {"input": {"shape": [2, 1, 4], "dtype": "float32"}})

    def infer(self, rules: Rules, params: SqueezeParams) -> tuple[SqueezeParams, Infos]:
        source = rules.inputs["input"]
        ones = [axis for axis, size in enumerate(source.shape) if size == 1]
        axes = tuple(sorted(distinct_axes(rules, ones if params.axes is None else params.axes, source.rank)))
        for axis in axes:
            message = f"axis {axis} of input has size {source.shape[axis]}, not 1"
            rules.require(axis in ones, "size_one", f"inputs.input.shape[{axis}]", message, 1, source.shape[axis])
        shape = tuple(size for axis, size in enumerate(source.shape) if axis not in axes)
        return params.replace(axes=axes), {"output": reshaped(rules, source, shape)}


class Unsqueeze(_View[UnsqueezeParams]):
    """Adds axes of size 1."""

    name = "unsqueeze"
    aliases = ("EXPAND_DIMS",)
    params = UnsqueezeParams
    inputs = (INPUT, value_port("axes"))
    example = Example({"axes": [0, -1]}, {"input": TENSOR})

    def infer(self, rules: Rules, params: UnsqueezeParams) -> tuple[UnsqueezeParams, Infos]:
        source = rules.inputs["input"]
        rank = source.rank + len(params.axes)
        check_rank(rules, rank, "params.axes")
        axes, sizes = tuple(sorted(distinct_axes(rules, params.axes, rank))), iter(source.shape)
        shape = tuple(1 if axis in axes else next(sizes) for axis in range(rank))
        return params.replace(axes=axes), {"output": reshaped(rules, source, shape)}


class Copy(Operator[NoParams]):
    """The same values in a new buffer, whose padding and strides may differ."""

    name = "copy"
    aliases = ("Identity", "clone")
    params = NoParams
    example = Example({}, {"input": TENSOR})

    def infer(self, rules: Rules, params: NoParams) -> tuple[NoParams, Infos]:
        return params, {"output": rules.inputs["input"]}

    def reference(self, node: Node[NoParams], inputs: Arrays) -> Arrays:
        return {"output": inputs["input"]}


register("movement", Flatten(), Squeeze(), Unsqueeze(), Copy())
