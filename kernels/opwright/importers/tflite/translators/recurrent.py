"""Recurrent builtins. Each run starts from a state of zeros."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opwright.core.status import refusal
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.registry import builtin
from opwright.importers.tflite.translators.layers import fused_activation
from opwright.importers.tflite.translators.weights import real_weights
from opwright.ops.recurrent.cells import GATES, bias_of

_RNN_PORTS = ("weights", "recurrent_weights", "bias", "hidden_state")
_LSTM_WEIGHTS = (
    *(f"{source}_to_{gate}_weights" for source in ("input", "recurrent") for gate in GATES),
    *(f"cell_to_{gate}_weights" for gate in GATES if gate != "cell"),
    *map(bias_of, GATES),
    *("projection_weights", "projection_bias"),
)
_LSTM_STATES = ("output_state_in", "cell_state_in")
_LSTM_PORTS = (*_LSTM_WEIGHTS, *_LSTM_STATES, *(f"{gate}_layer_norm_weights" for gate in GATES))
_RNN = "fused_activation_function asymmetric_quantize_inputs"
_LSTM = f"{_RNN} cell_clip proj_clip"

Layer = Callable[[NodeContext, Tensor], Tensor]
"""From [batch, inputs] or [steps, batch, inputs] to the output."""


def _activation(node: NodeContext) -> str:
    return "tanh" if node.options["fused_activation_function"] == "TANH" else fused_activation(node)


def _first_state(node: NodeContext, index: int, batch: int) -> Tensor:
    if given := node.optional(index):
        return given
    info = node.declared_inputs[index] if index < len(node.declared_inputs) else None
    if info is None or not info.rank:
        raise refusal("missing_input", f"inputs[{index}]", f"input {index}, a state, is missing")
    return node.full((batch, info.shape[-1]), info.zero_point, info.dtype).tagged(quantization=info.quantization)


def _ports(node: NodeContext, source: Tensor, names: Sequence[str], indices: Sequence[int]) -> dict[str, Tensor]:
    ports = {"input": source}
    for port, index in zip(names, indices):
        if port in (*_LSTM_STATES, "hidden_state"):
            ports[port] = _first_state(node, index, source.shape[-2])
        elif weights := node.optional(index):
            ports[port] = real_weights(node, weights, source.dtype)
    return ports


def _rnn(node: NodeContext, source: Tensor, indices: Sequence[int] = range(1, 5)) -> Tensor:
    return node.inner("rnn", {"activation": _activation(node)}, **_ports(node, source, _RNN_PORTS, indices))


def _integer_params(node: NodeContext) -> dict[str, Any]:
    if len(node.intermediates) != len(GATES) + 1 or _activation(node) != "tanh":
        raise unsupported("an int8 LSTM needs tanh and five intermediate tensors", "options")
    *gates, hidden = node.intermediates
    scales = {f"{gate}_intermediate_scale": info.scale for gate, info in zip(GATES, gates) if info.quantization}
    return {**scales, "hidden_state_scale": hidden.scale, "hidden_state_zero_point": hidden.zero_point}


def _lstm(node: NodeContext, source: Tensor, indices: Sequence[int] = range(1, 24)) -> Tensor:
    is_float = source.dtype.is_float
    params = {"activation": _activation(node)} if is_float else _integer_params(node)
    params |= {"cell_clip": node.options["cell_clip"], "projection_clip": node.options["proj_clip"]}
    return node.several("lstm" if is_float else "qlstm", params, **_ports(node, source, _LSTM_PORTS, indices))[0]


def _one_step(layer: Layer, node: NodeContext) -> Tensor:
    node.ranked(0, 2)
    return layer(node, node[0])


def _over_time(layer: Layer, node: NodeContext) -> Tensor:
    node.ranked(0, 3)
    order = (0, 1, 2) if node.options["time_major"] else (1, 0, 2)
    return node.builder.permute(layer(node, node.builder.permute(node[0], order)), order)


def _both_ways(layer: Callable[..., Tensor], forward: Sequence[int], backward: Sequence[int], node: NodeContext) -> Any:
    def backwards(node: NodeContext, source: Tensor) -> Tensor:
        turned = node.inner("reverse", {"axes": [0]}, input=source)
        return node.inner("reverse", {"axes": [0]}, input=layer(node, turned, backward))

    auxiliary = [index for index in range(max(backward) + 1, len(node.inputs)) if node.optional(index)]
    if any(node[index].info.size for index in auxiliary):
        raise unsupported("an auxiliary input is not supported", f"inputs[{auxiliary[0]}]")
    first, second = _over_time(partial(layer, indices=forward), node), _over_time(backwards, node)
    merges = node.options["merge_outputs"]
    return node.inner("concat", {"axis": 2}, input_0=first, input_1=second) if merges else [first, second]


builtin("RNN", "RNNOptions", _RNN, states=(4,))(partial(_one_step, _rnn))
builtin("LSTM", "LSTMOptions", _LSTM, states=(18, 19))(partial(_one_step, _lstm))
builtin("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions", f"{_RNN} time_major", states=(4,))(
    partial(_over_time, _rnn)
)
builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions", f"{_LSTM} time_major", states=(18, 19))(
    partial(_over_time, _lstm)
)
builtin(
    "BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNNOptions", f"{_RNN} time_major merge_outputs", states=(4, 8)
)(partial(_both_ways, _rnn, range(1, 5), range(5, 9)))
builtin(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    "BidirectionalSequenceLSTMOptions",
    f"{_LSTM} time_major merge_outputs",
    states=(35, 36, 37, 38),
)(partial(_both_ways, _lstm, (*range(1, 18), 35, 36), (*range(18, 35), 37, 38)))
