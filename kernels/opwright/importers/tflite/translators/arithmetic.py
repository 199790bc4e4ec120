"""Element-wise builtins and reductions."""

import math
from functools import partial
from typing import Any

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.core.status import refusal
from opwright.core.tensor import UNIT_QUANTIZATION, Quantization
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.registry import builtin
from opwright.importers.tflite.translators.layers import activated
from opwright.importers.tflite.translators.weights import scaled

_UNARY = "ABS CEIL COS EXP FLOOR LOG LOGICAL_NOT ROUND RSQRT SIGN SIN SQRT SQUARE"
_BINARY = "BITWISE_XOR FLOOR_DIV LOGICAL_AND LOGICAL_OR POW SQUARED_DIFFERENCE"
_COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
_ACTIVATIONS: dict[str, dict[str, Any]] = {
    **{name: {"function": name} for name in ("RELU", "RELU6", "RELU_N1_TO_1", "ELU", "HARD_SWISH")},
    "RELU_0_TO_1": {"function": "bounded_relu", "a": 1},
}
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum"} | {f"REDUCE_{kind}": kind for kind in ("PROD", "MAX", "MIN", "ANY", "ALL")}


def _unary(operator: str, params: dict[str, Any], node: NodeContext) -> Tensor:
    return node.op(operator, params, input=node[0])


def _binary(operator: str, node: NodeContext) -> Tensor:
    return node.op(operator, a=node[0], b=node[1])


def _binary_activated(operator: str, node: NodeContext) -> Tensor:
    return activated(node, _binary(operator, node))


def _is_power_of_two(scale: float) -> bool:
    """Within LiteRT's own allowance."""
    return abs(math.log2(scale) - round(math.log2(scale))) < 1e-3


def _add_or_sub(operator: str, node: NodeContext) -> Tensor:
    """Where all scales of int16 tensors are powers of two, each operand is first rounded to the output's scale."""
    infos = (node[0].info, node[1].info, node.declared[0])
    are_powers = all(it.dtype is DType.INT16 and it.quantization and _is_power_of_two(it.scale) for it in infos)
    if not (are_powers and node.options["pot_scale_int16"]):
        return _binary_activated(operator, node)

    def shifted(index: int) -> Tensor:
        scale = 2.0 ** (round(math.log2(infos[index].scale)) - round(math.log2(infos[2].scale)))
        source = node[index].tagged(quantization=Quantization(scale=(scale,)))
        output = {"dtype": DType.INT16, "quantization": UNIT_QUANTIZATION}
        rounded = node.builder.op("quantize", {"requantization": "float64"}, output=output, input=source)
        return rounded.tagged(quantization=None)

    result = node.inner(operator, {"overflow": "saturate"}, a=shifted(0), b=shifted(1))
    return activated(node, result.tagged(quantization=infos[2].quantization))


def _on_stored_values(operator: str, node: NodeContext) -> Tensor:
    return node.inner(operator, a=node.stored(0), b=node.stored(1))


def _compare(operator: str, node: NodeContext) -> Tensor:
    """LiteRT heeds the scales of 8-bit tensors only."""
    return _binary(operator, node) if node[0].dtype in EIGHT_BIT else _on_stored_values(operator, node)


def _reduce(kind: str, node: NodeContext) -> Tensor:
    params = {"kind": kind, "axes": node.ints(1), "keep_dims": node.options["keep_dims"]}
    return node.op("reduce", params, input=node[0])


def _arg_extreme(operator: str, node: NodeContext) -> Tensor:
    return node.op(operator, {"axis": node.ints(1, 1)[0]}, input=node[0])


for _name in _UNARY.split():
    builtin(_name)(partial(_unary, _name.lower(), {}))
for _name, _params in _ACTIVATIONS.items():
    builtin(_name)(partial(_unary, "activation", _params))
for _name in _BINARY.split():
    builtin(_name)(partial(_binary, _name.lower()))
for _name in _COMPARISONS.split():
    builtin(_name)(partial(_compare, _name.lower()))
builtin("FLOOR_MOD")(partial(_binary, "mod"))
builtin("RIGHT_SHIFT")(partial(_binary, "shift_right"))
builtin("ADD", "AddOptions", "fused_activation_function pot_scale_int16")(partial(_add_or_sub, "add"))
builtin("SUB", "SubOptions", "fused_activation_function pot_scale_int16")(partial(_add_or_sub, "sub"))
builtin("MUL", "MulOptions", "fused_activation_function")(partial(_binary_activated, "mul"))
builtin("DIV", "DivOptions", "fused_activation_function")(partial(_binary_activated, "div"))
for _name in ("MAXIMUM", "MINIMUM"):
    builtin(_name)(partial(_on_stored_values, _name.lower()))
for _name, _kind in _REDUCTIONS.items():
    builtin(_name, "ReducerOptions", "keep_dims")(partial(_reduce, _kind))
builtin("ARG_MAX", "ArgMaxOptions", "output_type")(partial(_arg_extreme, "argmax"))
builtin("ARG_MIN", "ArgMinOptions", "output_type")(partial(_arg_extreme, "argmin"))
builtin("QUANTIZE")(partial(_unary, "quantize", {}))


@builtin("PRELU")
def _prelu(node: NodeContext) -> Tensor:
    slopes = node[1]
    if (node[0].dtype, slopes.dtype) == (DType.INT16, DType.INT8):
        slopes = node.cast(node.stored(1), DType.INT16).tagged(quantization=slopes.info.quantization)
    return node.op("prelu", a=node[0], b=slopes)


@builtin("NEG")
def _neg(node: NodeContext) -> Tensor:
    return node.inner("neg", input=node.stored(0))


def _squashing(function: str, node: NodeContext) -> Tensor:
    """In 8 bits LiteRT fills a table for whatever quantisation the output has."""
    params = {"function": function, "fixed_output_quantization": node[0].dtype is DType.INT16}
    return _unary("activation", params, node)


builtin("LOGISTIC")(partial(_squashing, "logistic"))
builtin("TANH")(partial(_squashing, "tanh"))


@builtin("LEAKY_RELU", "LeakyReluOptions", "alpha")
def _leaky_relu(node: NodeContext) -> Tensor:
    return _unary("activation", {"function": "leaky_relu", "a": node.options["alpha"]}, node)


@builtin("GELU", "GeluOptions", "approximate")
def _gelu(node: NodeContext) -> Tensor:
    return _unary("activation", {"function": "gelu_tanh" if node.options["approximate"] else "gelu"}, node)


@builtin("DEQUANTIZE")
def _dequantize(node: NodeContext) -> Tensor:
    return node.op("cast" if node[0].dtype.is_float else "dequantize", input=scaled(node[0]))


@builtin("CAST", "CastOptions", "in_data_type out_data_type")
def _cast(node: NodeContext) -> Tensor:
    return _unary("cast", {}, node)


@builtin("ADD_N")
def _add_n(node: NodeContext) -> Tensor:
    total = node[0]
    if total.info.quantization:
        raise unsupported("a sum of several quantised tensors is not supported", "inputs")
    for index in range(1, len(node.inputs)):
        total = node.op("add", a=total, b=node[index])
    return total


@builtin("CUMSUM", "CumsumOptions", "exclusive reverse")
def _cumsum(node: NodeContext) -> Tensor:
    return _unary("cumsum", {**node.options, "axis": node.ints(1, 1)[0]}, node)


def _select(by_rows: bool, node: NodeContext) -> Tensor:
    return node.inner("select", {"vector_picks_rows": by_rows}, condition=node[0], x=node.stored(1), y=node.stored(2))


builtin("SELECT")(partial(_select, True))
builtin("SELECT_V2")(partial(_select, False))


@builtin("BITCAST")
def _bitcast(node: NodeContext) -> Tensor:
    return node.inner("bit_cast", {"dtype": node.declared[0].dtype}, input=node.stored(0))


@builtin("FAKE_QUANT", "FakeQuantOptions", "min max num_bits")
def _fake_quant(node: NodeContext) -> Tensor:
    """The range is first moved so that a step falls on 0."""
    low, high, bits = np.float32(node.options["min"]), np.float32(node.options["max"]), node.options["num_bits"]
    if not (low < high and 1 < bits <= 16 and np.isfinite(high - low)):
        raise refusal("fake_quant_range", "options", f"{bits} bits cannot span {low} to {high}")
    steps = 2**bits - 1
    scale = (high - low) / steps
    zero_point = min(max(math.floor(float(-low / scale) + 0.5), 0), steps)
    low, high = -zero_point * scale, (steps - zero_point) * scale
    result = node.inner("clip", {"min": float(low), "max": float(high)}, input=node[0])
    for operator, number in (("sub", low), ("mul", 1 / scale), ("add", 0.5)):
        result = node.inner(operator, a=result, b=node.builder.constant(number, result.dtype))
    result = node.inner("mul", a=node.inner("floor", input=result), b=node.builder.constant(scale, result.dtype))
    return node.inner("add", a=result, b=node.builder.constant(low, result.dtype))


@builtin("ATAN2")
def _atan2(node: NodeContext) -> Tensor:
    dtype = node[0].dtype
    zero, half_turn = node.builder.constant(0, dtype), node.builder.constant(math.pi, dtype)
    # Two infinities then have a quotient.
    y, x = (node.inner("clip", dict(zip(("min", "max"), dtype.limits)), input=node[index]) for index in (0, 1))

    def has_sign_bit(tensor: Tensor) -> Tensor:
        return node.inner("less", a=node.inner("add", a=tensor, b=node.inner("reciprocal", input=tensor)), b=zero)

    slope = node.selected(node.inner("equal", a=y, b=zero), y, node.inner("div", a=y, b=x))
    turn = node.selected(has_sign_bit(y), node.inner("neg", input=half_turn), half_turn)
    return node.inner("add", a=node.inner("atan", input=slope), b=node.selected(has_sign_bit(x), turn, zero))
