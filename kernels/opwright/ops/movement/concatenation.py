"""Operators that join several tensors into one, or part one into several."""

from collections.abc import Iterator

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Ints, OneInt, quote
from opwright.core.tensor import TensorInfo
from opwright.numerics.conversion import converted, real_values, stored_values
from opwright.numerics.quantized import check_real, requantized
from opwright.numerics.rounding import Rounding, round_to_integer
from opwright.ops.contract.operator import (
    INPUT,
    Arity,
    Arrays,
    Example,
    Infos,
    Node,
    Operator,
    Port,
    value_port,
    variadic,
)
from opwright.ops.elementwise.base import QuantizedParams, check_alike, follows_tflite
from opwright.ops.movement.base import TENSOR, check_output_count, check_rank, movable, with_shape
from opwright.ops.registry import register

_PARTS_IN = Port("input", "The tensors to join: input_0, input_1, ...", Arity.VARIADIC)
_PARTS_OUT = Port("output", "The parts: output_0, output_1, ...", Arity.VARIADIC)


class JoinParams(QuantizedParams):
    axis: OneInt = 0
    """Counted in the output."""


class SplitParams(Params):
    axis: OneInt = 0
    sizes: Ints | None = None
    """Of each part; one may be -1, for whatever is left. Without sizes or count, those of the stated outputs."""
    count: OneInt | None = None
    """How many equal parts."""
    uneven: bool = by_convention(False, onnx=True, pytorch=True)
    """Whether a count need not divide the axis: the size is then rounded up, and the end is smaller."""


class UnstackParams(Params):
    axis: OneInt = 0


def same_quantization(first: TensorInfo, second: TensorInfo) -> bool:
    return (first.scale, first.zero_point) == (second.scale, second.zero_point)


class _Join(Operator[JoinParams]):
    params = JoinParams
    inputs = (_PARTS_IN,)
    example = Example({"axis": 1}, {"input_0": TENSOR, "input_1": TENSOR})

    def check_parts(self, rules: Rules, free_axis: int | None) -> TensorInfo:
        """Gives the first part, with the output's quantisation and the first layout that any part has."""
        parts = variadic(rules.inputs)
        first = parts[0]
        for index, part in enumerate(parts):
            port = f"input_{index}"
            check_real(rules, port, tuple(DType))
            check_alike(rules, port, "input_0")
            pairs = enumerate(zip(part.shape, first.shape))
            fits = part.rank == first.rank and all(
                axis == free_axis or ours == theirs for axis, (ours, theirs) in pairs
            )
            message = f"{port} is {list(part.shape)} and input_0 is {list(first.shape)}, but they "
            message += "must be equal" if free_axis is None else f"may differ only along axis {free_axis}"
            rules.require(fits, "same_shape", f"inputs.{port}.shape", message, list(first.shape), list(part.shape))
        rules.stop_if_broken()
        return requantized(rules, first.replace(layout=next((part.layout for part in parts if part.layout), None)))

    def parts(self, node: Node[JoinParams], inputs: Arrays) -> list[Array]:
        """In the output's quantisation."""
        return [_rescaled(node, *part) for part in zip(variadic(inputs), variadic(node.inputs))]

    def matters(self, node: Node[JoinParams], parameter: str) -> bool:
        return not all(same_quantization(part, node.output) for part in node.inputs.values())


def _rescaled(node: Node[JoinParams], values: Array, source: TensorInfo) -> Array:
    output = node.output
    if same_quantization(source, output):
        return values
    if output.dtype.is_narrow or not follows_tflite(node):
        return stored_values(real_values(values, source), output)
    ratio = np.float32(source.scale) * (np.float32(1) / np.float32(output.scale))
    scaled = values.astype(np.float32) * ratio + np.float32(-source.zero_point) * ratio
    return converted(round_to_integer(scaled, Rounding.HALF_AWAY) + output.zero_point, output.dtype)


class Concat(_Join):
    """Joins tensors along an axis. Those with another quantisation are requantised to the output's."""

    name = "concat"
    aliases = ("ConcatenateLayer", "CONCATENATION", "cat")

    def infer(self, rules: Rules, params: JoinParams) -> tuple[JoinParams, Infos]:
        axis = rules.axis("axis", params.axis, rules.inputs["input_0"].rank)
        first = self.check_parts(rules, axis)
        total = sum(part.shape[axis] for part in rules.inputs.values())
        shape = (*first.shape[:axis], total, *first.shape[axis + 1 :])
        return params.replace(axis=axis), {"output": with_shape(first, shape)}

    def reference(self, node: Node[JoinParams], inputs: Arrays) -> Arrays:
        return {"output": np.concatenate(self.parts(node, inputs), node.params.axis)}

    def acl_refusals(self, node: Node[JoinParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        if node.params.axis < node.output.rank - 4:
            yield "joining along any but the 4 innermost axes"


class Stack(_Join):
    """Joins tensors of one shape along a new axis."""

    name = "stack"
    acl_rank = 4
    aliases = ("StackLayer", "PACK")

    def infer(self, rules: Rules, params: JoinParams) -> tuple[JoinParams, Infos]:
        first = self.check_parts(rules, None)
        check_rank(rules, first.rank + 1, "inputs.input_0.shape")
        axis = rules.axis("axis", params.axis, first.rank + 1)
        shape = (*first.shape[:axis], len(rules.inputs), *first.shape[axis:])
        return params.replace(axis=axis), {"output": with_shape(first, shape)}

    def reference(self, node: Node[JoinParams], inputs: Arrays) -> Arrays:
        return {"output": np.stack(self.parts(node, inputs), node.params.axis)}


def _numbered(parts: list[Array]) -> Arrays:
    return {f"output_{index}": part for index, part in enumerate(parts)}


def _equal_sizes(rules: Rules, params: SplitParams, count: int, length: int) -> list[int]:
    check_output_count(rules, count, "params.count")
    message = f"{count} equal parts do not divide an axis of size {length}"
    rules.require(params.uneven or length % count == 0, "split_divisible", "params.count", message)
    size = -(-length // count)
    return [min(size, max(length - index * size, 0)) for index in range(count)]


def _split_sizes(rules: Rules, params: SplitParams, source: TensorInfo, axis: int) -> list[int]:
    length, stated = source.shape[axis], variadic(rules.stated_outputs, "output")
    if params.sizes is None:
        if params.count is not None:
            return _equal_sizes(rules, params, params.count, length)
        rules.require(stated, "required", "params.sizes", "give params.sizes, params.count, or the outputs' shapes")
        rules.stop_if_broken()
        if any(part.shape is None for part in stated):
            return _equal_sizes(rules, params, len(stated), length)
    # A stated shape may lack outer 1s, so its axes are counted from the end.
    sizes = list(params.sizes or (((1,) * source.rank + (part.shape or ()))[axis - source.rank] for part in stated))
    check_output_count(rules, len(sizes), "params.sizes")
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = length - sum(sizes) - 1
    message = f"sizes {quote(sizes)} must be at least 0 and add up to the {length} indices of axis {axis}"
    rules.require(min(sizes) >= 0 and sum(sizes) == length, "split_sizes", "params.sizes", message, length, sum(sizes))
    message = f"count is {params.count}, but there are {len(sizes)} sizes"
    rules.require(params.count in (None, len(sizes)), "split_count", "params.count", message, len(sizes), params.count)
    return sizes


class Split(Operator[SplitParams]):
    """Cuts an axis into consecutive parts."""

    name = "split"
    aliases = ("SPLIT_V", "chunk")
    params = SplitParams
    inputs = (INPUT, value_port("sizes"), value_port("axis"))
    outputs = (_PARTS_OUT,)
    example = Example({"axis": 2, "sizes": [1, 3]}, {"input": TENSOR})

    def infer(self, rules: Rules, params: SplitParams) -> tuple[SplitParams, Infos]:
        source = movable(rules)
        axis = rules.axis("axis", params.axis, source.rank)
        sizes = _split_sizes(rules, params, source, axis)
        shapes = ((*source.shape[:axis], size, *source.shape[axis + 1 :]) for size in sizes)
        outputs = {f"output_{index}": with_shape(source, shape) for index, shape in enumerate(shapes)}
        return params.replace(axis=axis, sizes=tuple(sizes), count=None), outputs

    def reference(self, node: Node[SplitParams], inputs: Arrays) -> Arrays:
        return _numbered(np.split(inputs["input"], np.cumsum(node.params.sizes or ())[:-1], node.params.axis))

    def matters(self, node: Node[SplitParams], parameter: str) -> bool:
        return False


class Unstack(Operator[UnstackParams]):
    """One output for each index of an axis, which is removed."""

    name = "unstack"
    aliases = ("UNPACK", "unbind")
    params = UnstackParams
    outputs = (_PARTS_OUT,)
    example = Example({"axis": 1}, {"input": TENSOR})

    def infer(self, rules: Rules, params: UnstackParams) -> tuple[UnstackParams, Infos]:
        source = movable(rules)
        axis = rules.axis("axis", params.axis, source.rank)
        check_output_count(rules, source.shape[axis], f"inputs.input.shape[{axis}]")
        part = with_shape(source, source.shape[:axis] + source.shape[axis + 1 :])
        return params.replace(axis=axis), {f"output_{index}": part for index in range(source.shape[axis])}

    def reference(self, node: Node[UnstackParams], inputs: Arrays) -> Arrays:
        return _numbered(list(np.moveaxis(inputs["input"], node.params.axis, 0)))


register("movement", Concat(), Stack(), Split(), Unstack())
