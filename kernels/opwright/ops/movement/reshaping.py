"""Operators that give the same elements another shape or axis order."""

import math
from collections.abc import Iterator

from opwright.core.layouts import Layout
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Ints, quote
from opwright.core.status import Code
from opwright.core.tensor import MAX_RANK, TensorInfo, dense_strides
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, value_port
from opwright.ops.registry import register


class ReshapeParams(Params):
    shape: Ints | None = None
    """The new shape; one size may be -1, for whatever is left. Left out, it is the stated output's, as in ACL."""
    zero_copies_size: bool = by_convention(False, onnx=True)
    """Whether a 0 stands for the input's size on that axis, rather than for an empty axis."""


class PermuteParams(Params):
    order: Ints
    """Output axis i is input axis order[i], as in numpy.transpose."""


class ConvertLayoutParams(Params):
    layout: Layout


def reshaped(rules: Rules, source: TensorInfo, shape: tuple[int, ...]) -> TensorInfo:
    """The description of the same bytes under another shape. The layout tag stays only while the rank does."""
    layout = rules.stated().layout or (source.layout if len(shape) == source.rank else None)
    quantization = source.quantization
    if quantization and quantization.per_channel and quantization.axis is not None:
        kept = (source.shape[quantization.axis], dense_strides(source.shape)[quantization.axis])
        axis = next((axis for axis, pair in enumerate(zip(shape, dense_strides(shape))) if pair == kept), None)
        message = f"the scales of input run along axis {quantization.axis}, which shape {list(shape)} does not keep"
        field = "inputs.input.quantization.axis"
        rules.require(axis is not None, "scales_moved", field, message, code=Code.UNSUPPORTED)
        quantization = quantization.replace(axis=axis)
    return source.replace(shape=shape, layout=layout, quantization=quantization)


def permuted(source: TensorInfo, order: tuple[int, ...], layout: Layout | None) -> TensorInfo:
    quantization = source.quantization
    if quantization and quantization.per_channel and quantization.axis is not None:
        quantization = quantization.replace(axis=order.index(quantization.axis % source.rank))
    return source.replace(shape=tuple(source.shape[axis] for axis in order), layout=layout, quantization=quantization)


class Reshape(Operator[ReshapeParams]):
    """Keeps the elements' row-major order under a new shape. A dense input is not copied."""

    name = "reshape"
    aliases = ("ReshapeLayer", "view")
    params = ReshapeParams
    inputs = (INPUT, value_port("shape"))
    is_view = True
    example = Example({"shape": [3, -1]}, {"input": {"shape": [2, 3, 4], "dtype": "float32"}})

    def infer(self, rules: Rules, params: ReshapeParams) -> tuple[ReshapeParams, Infos]:
        source = rules.inputs["input"]
        given = rules.stated().shape if params.shape is None else params.shape
        rules.require(given is not None, "required", "params.shape", "give params.shape, or the output's shape")
        message = f"a shape has at most {MAX_RANK} sizes, not {len(given or ())}"
        rules.require(len(given or ()) <= MAX_RANK, "rank", "params.shape", message, MAX_RANK, len(given or ()))
        rules.stop_if_broken()
        shape = list(given or ())
        for axis, size in enumerate(shape):
            rules.at_least(f"shape[{axis}]", size, -1)
            if size == 0 and params.zero_copies_size:
                message = f"shape[{axis}] is 0, which copies a size, but input has only {source.rank} axes"
                if rules.require(axis < source.rank, "copied_axis", f"params.shape[{axis}]", message):
                    shape[axis] = source.shape[axis]
        message = f"only one size may be -1, not {shape.count(-1)}"
        rules.require(shape.count(-1) <= 1, "one_free_size", "params.shape", message, 1, shape.count(-1))
        rules.stop_if_broken()

        known = math.prod(size for size in shape if size != -1)
        message = f"input {list(source.shape)} has {source.size} elements, but shape {shape} holds "
        if -1 in shape:
            fits, message = known and source.size % known == 0, f"{message}multiples of {known}"
            shape[shape.index(-1)] = source.size // max(known, 1)
        else:
            fits, message = known == source.size, f"{message}{known}"
        rules.require(fits, "element_count", "params.shape", message, source.size, known)
        rules.stop_if_broken()
        explicit = params.replace(shape=tuple(shape), zero_copies_size=False)
        return explicit, {"output": reshaped(rules, source, tuple(shape))}

    def reference(self, node: Node[ReshapeParams], inputs: Arrays) -> Arrays:
        return {"output": inputs["input"].reshape(node.output.shape)}


class Permute(Operator[PermuteParams]):
    """Reorders the axes. The layout tag follows them where they still spell a layout."""

    name = "permute"
    aliases = ("Transpose",)
    params = PermuteParams
    example = Example({"order": [2, 0, 1]}, {"input": {"shape": [2, 3, 4], "dtype": "float32"}})

    def infer(self, rules: Rules, params: PermuteParams) -> tuple[PermuteParams, Infos]:
        source = rules.inputs["input"]
        order = tuple(axis + source.rank if axis < 0 else axis for axis in params.order)
        message = f"order {quote(list(params.order))} must name each of the {source.rank} axes of input once"
        complete = sorted(order) == list(range(source.rank))
        rules.require(complete, "permutation", "params.order", message, f"a permutation of 0 to {source.rank - 1}")
        rules.stop_if_broken()
        layout = rules.stated().layout
        if not layout and source.layout and len(source.layout) == source.rank:
            letters = "".join(source.layout[axis] for axis in order)
            layout = Layout(letters) if letters in tuple(Layout) else None
        return params.replace(order=order), {"output": permuted(source, order, layout)}

    def reference(self, node: Node[PermuteParams], inputs: Arrays) -> Arrays:
        return {"output": inputs["input"].transpose(node.params.order)}

    def acl_refusals(self, node: Node[PermuteParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        outer = node.params.order[:-4]
        if outer != tuple(range(len(outer))):
            yield "permuting any but the 4 innermost axes"


def layout_order(source: TensorInfo, target: Layout) -> tuple[int, ...]:
    """The `transpose` order from a tensor's layout to another with the same dimensions."""
    return tuple(source.axes[letter] for letter in target.dimensions(source.rank))


class ConvertLayout(Operator[ConvertLayoutParams]):
    """Moves the channels first or last, and changes the layout tag to match."""

    name = "convert_layout"
    params = ConvertLayoutParams
    example = Example({"layout": "NHWC"}, {"input": {"shape": [1, 3, 4, 5], "dtype": "float32", "layout": "NCHW"}})

    def infer(self, rules: Rules, params: ConvertLayoutParams) -> tuple[ConvertLayoutParams, Infos]:
        source = rules.image("input", len(params.layout.spatial))
        return params, {"output": permuted(source, layout_order(source, params.layout), params.layout)}

    def reference(self, node: Node[ConvertLayoutParams], inputs: Arrays) -> Arrays:
        return {"output": inputs["input"].transpose(layout_order(node.input, node.params.layout))}


register("reshaping", Reshape(), Permute(), ConvertLayout())
