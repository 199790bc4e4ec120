"""Recurrent builtins over whole sequences, one step after another. Each run starts from a state of zeros."""

from collections.abc import Callable
from typing import Any

from opwright.core.call import Convention
from opwright.core.status import refusal
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.table import builtin
from opwright.importers.tflite.translators.layers import fused_activation, real_weights

_GATES = ("input", "forget", "cell", "output")
_LSTM_PORTS = (
    *(f"{source}_to_{gate}_weights" for source in ("input", "recurrent") for gate in _GATES),
    *(f"cell_to_{gate}_weights" for gate in _GATES if gate != "cell"),
    *("input_gate_bias", "forget_gate_bias", "cell_bias", "output_gate_bias", "projection_weights", "projection_bias"),
    *("output_state_in", "cell_state_in"),
    *(f"{gate}_layer_norm_weights" for gate in _GATES),
)
_HANDLED = "fused_activation_function time_major asymmetric_quantize_inputs"


def _activation(node: NodeContext) -> str:
    return "tanh" if node.options["fused_activation_function"] == "TANH" else fused_activation(node)


def _time_axis(node: NodeContext) -> int:
    return 0 if node.options["time_major"] else 1


def _first_state(node: NodeContext, index: int) -> Tensor:
    if given := node.optional(index):
        return given
    info = node.declared_inputs[index] if index < len(node.declared_inputs) else None
    if info is None or not info.rank:
        raise refusal("missing_input", f"inputs[{index}]", f"input {index}, a state, is missing")
    shape = (node.ranked(0, 3)[1 - _time_axis(node)], info.shape[-1])
    zeros = node.inner("expand", {"shape": shape}, input=node.builder.constant(info.zero_point, info.dtype))
    return zeros.tagged(quantization=info.quantization)


def _over_time(node: NodeContext, step: Callable[[Tensor], Tensor]) -> Tensor:
    params = {"axis": _time_axis(node)}
    moments = node.builder.emit("unstack", params, {"input": node[0]}).values()
    return node.inner("stack", params, **{f"input_{index}": step(moment) for index, moment in enumerate(moments)})


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions", _HANDLED, states=(4,))
def _rnn(node: NodeContext) -> Tensor:
    params, state = {"activation": _activation(node)}, _first_state(node, 4)
    weights = {
        "weights": real_weights(node, node[1], node[0].dtype),
        "recurrent_weights": real_weights(node, node[2], node[0].dtype),
    }

    def step(moment: Tensor) -> Tensor:
        nonlocal state
        state = node.inner("rnn", params, input=moment, hidden_state=state, bias=node[3], **weights)
        return state

    return _over_time(node, step)


def _integer_params(node: NodeContext) -> dict[str, Any]:
    if len(node.intermediates) != len(_GATES) + 1 or _activation(node) != "tanh":
        raise unsupported("an int8 LSTM needs tanh and five intermediate tensors", "options")
    *gates, hidden = node.intermediates
    scales = {f"{gate}_intermediate_scale": info.scale for gate, info in zip(_GATES, gates) if info.quantization}
    return {**scales, "hidden_state_scale": hidden.scale, "hidden_state_zero_point": hidden.zero_point}


@builtin(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "UnidirectionalSequenceLSTMOptions",
    f"{_HANDLED} cell_clip proj_clip",
    states=(18, 19),
)
def _lstm(node: NodeContext) -> Tensor:
    is_float = node[0].dtype.is_float
    params = {"activation": _activation(node)} if is_float else _integer_params(node)
    params |= {"cell_clip": node.options["cell_clip"], "projection_clip": node.options["proj_clip"]}
    ports = {
        port: real_weights(node, tensor, node[0].dtype) for port, tensor in zip(_LSTM_PORTS, node.inputs[1:]) if tensor
    }
    ports |= {"output_state_in": _first_state(node, 18), "cell_state_in": _first_state(node, 19)}

    def step(moment: Tensor) -> Tensor:
        given = {"input": moment, **ports}
        states = node.builder.emit("lstm" if is_float else "qlstm", params, given, None, Convention.TFLITE)
        ports.update(output_state_in=states["output"], cell_state_in=states["cell_state"])
        return states["output"]

    return _over_time(node, step)
