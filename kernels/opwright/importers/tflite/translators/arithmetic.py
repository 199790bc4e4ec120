"""Element-wise builtins and reductions."""

from functools import partial
from typing import Any

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.table import builtin
from opwright.importers.tflite.translators.layers import activated, scaled

_UNARY = "ABS CEIL COS EXP FLOOR LOG LOGICAL_NOT NEG ROUND RSQRT SIGN SIN SQRT SQUARE"
_BINARY = """BITWISE_XOR EQUAL FLOOR_DIV GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR NOT_EQUAL
POW PRELU SQUARED_DIFFERENCE"""
_ACTIVATIONS: dict[str, dict[str, Any]] = {
    **{name: {"function": name} for name in ("RELU", "RELU6", "RELU_N1_TO_1", "LOGISTIC", "TANH", "ELU", "HARD_SWISH")},
    "RELU_0_TO_1": {"function": "bounded_relu", "a": 1},
}
# In 16 bits LiteRT interpolates these from small tables, which our exact results do not match bit for bit.
_INTERPOLATED = ("COS", "ELU", "EXP", "GELU", "HARD_SWISH", "LOG", "RSQRT", "SIN", "SQRT")
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum"} | {f"REDUCE_{kind}": kind for kind in ("PROD", "MAX", "MIN", "ANY", "ALL")}


def _unary(operator: str, params: dict[str, Any], node: NodeContext) -> Tensor:
    return node.op(operator, params, input=node[0])


def _function(name: str, operator: str, params: dict[str, Any], node: NodeContext) -> Tensor:
    if name in _INTERPOLATED and node[0].dtype is DType.INT16:
        raise unsupported("its 16-bit form is not supported", "inputs[0]")
    return _unary(operator, params, node)


def _binary(operator: str, node: NodeContext) -> Tensor:
    return node.op(operator, a=node[0], b=node[1])


def _binary_activated(operator: str, node: NodeContext) -> Tensor:
    return activated(node, _binary(operator, node))


def _on_stored_values(operator: str, node: NodeContext) -> Tensor:
    return node.inner(operator, a=node.stored(0), b=node.stored(1))


def _reduce(kind: str, node: NodeContext) -> Tensor:
    params = {"kind": kind, "axes": node.ints(1), "keep_dims": node.options["keep_dims"]}
    return node.op("reduce", params, input=node[0])


def _arg_extreme(operator: str, node: NodeContext) -> Tensor:
    return node.op(operator, {"axis": node.ints(1, 1)[0]}, input=node[0])


for _name in _UNARY.split():
    builtin(_name)(partial(_function, _name, _name.lower(), {}))
for _name, _params in _ACTIVATIONS.items():
    builtin(_name)(partial(_function, _name, "activation", _params))
for _name in _BINARY.split():
    builtin(_name)(partial(_binary, _name.lower()))
builtin("FLOOR_MOD")(partial(_binary, "mod"))
builtin("RIGHT_SHIFT")(partial(_binary, "shift_right"))
for _name in ("ADD", "SUB", "MUL", "DIV"):
    _handled = "fused_activation_function pot_scale_int16"
    builtin(_name, f"{_name.title()}Options", _handled)(partial(_binary_activated, _name.lower()))
for _name in ("MAXIMUM", "MINIMUM"):
    builtin(_name)(partial(_on_stored_values, _name.lower()))
for _name, _kind in _REDUCTIONS.items():
    builtin(_name, "ReducerOptions", "keep_dims")(partial(_reduce, _kind))
builtin("ARG_MAX", "ArgMaxOptions", "output_type")(partial(_arg_extreme, "argmax"))
builtin("ARG_MIN", "ArgMinOptions", "output_type")(partial(_arg_extreme, "argmin"))
builtin("QUANTIZE")(partial(_unary, "quantize", {}))


@builtin("LEAKY_RELU", "LeakyReluOptions", "alpha")
def _leaky_relu(node: NodeContext) -> Tensor:
    return _unary("activation", {"function": "leaky_relu", "a": node.options["alpha"]}, node)


@builtin("GELU", "GeluOptions", "approximate")
def _gelu(node: NodeContext) -> Tensor:
    return _function("GELU", "activation", {"function": "gelu_tanh" if node.options["approximate"] else "gelu"}, node)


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
