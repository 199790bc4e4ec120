"""What element-wise operators share: broadcasting, and the base classes that passes and planners recognise."""

from collections.abc import Sequence
from typing import Any

from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.tensor import TensorInfo
from opwright.numerics.quantized import Arithmetic
from opwright.numerics.rounding import Overflow as Overflow
from opwright.ops.contract.operator import Example, Node, Operator, P, Part, Port, Region
from opwright.ops.contract.parts import across


class NoParams(Params):
    pass


class QuantizedParams(Params):
    quantized_arithmetic: Arithmetic = by_convention(Arithmetic.EXACT, tflite=Arithmetic.TFLITE)
    """How quantised tensors are worked on."""


def follows_tflite(node: Node[Any]) -> bool:
    quantized = any(info.quantization for info in node.inputs.values())
    return quantized and getattr(node.params, "quantized_arithmetic", None) is Arithmetic.TFLITE


class Elementwise(Operator[P]):
    """An output element depends only on the input elements that broadcast to its position.

    No parameter names an axis and no tensor has several scales, so permuting all tensors alike changes nothing.
    """

    def part(self, node: Node[P], region: Region) -> Part | None:
        return across(node, region, range(node.output.rank), node.inputs)


class Unary(Elementwise[P]):
    """From `input` to an `output` of the same shape and layout."""

    example = Example({}, {"input": {"shape": [2, 3], "dtype": "float32"}})


class Binary(Elementwise[P]):
    """From `a` and `b` to an `output` of their broadcast shape."""

    inputs = (Port("a", "The first operand."), Port("b", "The second operand. The two broadcast as in NumPy."))
    example = Example({}, {"a": {"shape": [2, 3], "dtype": "float32"}, "b": {"shape": [3], "dtype": "float32"}})


def broadcast_shape(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None:
    """None if they do not broadcast. Unlike NumPy's function, this takes sizes of any magnitude."""
    rank = max(len(first), len(second))
    pairs = list(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second))
    if any(ours != theirs and 1 not in (ours, theirs) for ours, theirs in pairs):
        return None
    return tuple(theirs if ours == 1 else ours for ours, theirs in pairs)


def broadcast(rules: Rules, ports: Sequence[str]) -> TensorInfo:
    """The first port, with the shape that all broadcast to and their layout. Stops the rule if there is none."""
    first = rules.inputs[ports[0]]
    shape = first.shape
    for index, port in enumerate(ports[1:], 1):
        other = rules.inputs[port].shape
        joined = broadcast_shape(shape, other)
        message = f"{port} {list(other)} does not broadcast with {' and '.join(ports[:index])} {list(shape)}"
        rules.require(joined is not None, "broadcast", f"inputs.{port}.shape", message, list(shape), list(other))
        shape = shape if joined is None else joined
    rules.stop_if_broken()
    layouts = [info.layout for port in ports if (info := rules.inputs[port]).layout and info.rank == len(shape)]
    if len(set(layouts)) > 1:
        rules.warnings.append("The inputs have different layouts. They are paired by position, not by dimension.")
    return first.replace(shape=shape, layout=layouts[0] if layouts else None)


def check_alike(rules: Rules, port: str, other: str) -> None:
    """Two inputs have one type, and both or neither are quantised."""
    if rules.same_dtype(port, other):
        quantized = [name for name in (port, other) if rules.inputs[name].quantization]
        plain = port if other in quantized else other
        message = f"{plain} has no quantization, but {' '.join(quantized)} has"
        rules.require(len(quantized) != 1, "both_quantized", f"inputs.{plain}.quantization", message)
