"""Element-wise operators on narrow types, from the reference's own answer to every possible input."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.broadcasting import Constants
from opwright.backends.cpu.kernels.quantization import bilinear, map_bilinear, map_pair_table, map_table
from opwright.backends.cpu.plan import Kernel, Plan
from opwright.backends.cpu.planners.broadcasting import add_map, ports, unsigned
from opwright.core.dtypes import EIGHT_BIT, Array
from opwright.numerics.conversion import every_stored_value
from opwright.ops.contract.operator import Arrays, Node

_UNARY = (
    *("activation", "cast", "quantize", "clip", "abs", "neg", "sign", "square", "floor", "ceil", "round"),
    *("reciprocal", "sqrt", "rsqrt", "exp", "log", "erf", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "logical_not", "bitwise_not"),
)
_BINARY = (
    *("add", "sub", "mul", "div", "floor_div", "mod", "pow", "squared_difference", "prelu", "maximum", "minimum"),
    *("equal", "not_equal", "greater", "greater_equal", "less", "less_equal"),
)
_WIDE_TABLE = 1 << 16


def _answers(node: Node[Any], inputs: Arrays) -> Array:
    shape = np.broadcast_shapes(*(values.shape for values in inputs.values()))
    infos = {port: node.inputs[port].replace(shape=values.shape, layout=None) for port, values in inputs.items()}
    everything = replace(node, inputs=infos, outputs={"output": node.output.replace(shape=shape, layout=None)})
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(node.operator.reference(everything, inputs)["output"], node.output.dtype.numpy)


def _supports_unary(node: Node[Any]) -> bool:
    one_scale = not any(info.quantization and info.quantization.per_channel for info in (node.input, node.output))
    # A wide table is not worth filling for fewer elements than it has.
    narrow = node.input.dtype.itemsize == 1 or (node.input.dtype.itemsize == 2 and node.input.size >= _WIDE_TABLE)
    return narrow and one_scale and len(node.inputs) == 1


def _plan_unary(node: Node[Any], plan: Plan) -> None:
    table = _answers(node, {"input": every_stored_value(node.input.dtype)})
    code = map_table(unsigned(node.input.dtype), unsigned(node.output.dtype))
    add_map(plan, code, node.output.shape, ports(node, "input"), table=table, cost=8)


def _supports_binary(node: Node[Any]) -> bool:
    return all(info.dtype in EIGHT_BIT and info.quantization for info in node.inputs.values())


def _real_terms(node: Node[Any]) -> Constants | None:
    """With which `bilinear` gives the real result, in steps of the output."""
    a, b, output, name = node.inputs["a"], node.inputs["b"], node.output, node.operator.name
    if name == "mul":
        both = a.scale * b.scale * node.params.scale / output.scale
        return Constants(both, -both * b.zero_point, -both * a.zero_point, both * a.zero_point * b.zero_point)
    if name in ("add", "sub"):
        first, second = a.scale / output.scale, b.scale / output.scale * (1 if name == "add" else -1)
        return Constants(0.0, first, second, -first * a.zero_point - second * b.zero_point)
    return None


def _plan_binary(node: Node[Any], plan: Plan) -> None:
    values, output = every_stored_value(node.inputs["a"].dtype), node.output
    table, sources = _answers(node, {"a": values[:, None], "b": values}), ports(node, "a", "b")
    # Arithmetic is faster than the table, and is used if it agrees with the table in every entry.
    if terms := _real_terms(node):
        wide, words = values.astype(np.float64), np.array([output.zero_point, table.min(), table.max()], np.int32)
        with np.errstate(all="ignore"):
            steps = np.rint(bilinear(wide[:, None], wide, terms))
        if np.abs(steps).max() < 2**30 and np.array_equal(np.clip(steps + words[0], *words[1:]), table):
            add_map(plan, map_bilinear(output.dtype), output.shape, sources, terms, table=words, cost=20)
            return
    add_map(plan, map_pair_table(), output.shape, sources, table=table, cost=40)


KERNELS = [
    Kernel("map_table", _UNARY, _supports_unary, _plan_unary),
    Kernel("map_quantized_pairs", _BINARY, _supports_binary, _plan_binary),
]
