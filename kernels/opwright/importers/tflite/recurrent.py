"""Recurrent builtins over whole sequences, one step after another. Each run starts from a state of zeros."""

from collections.abc import Callable
from typing import Any

from opwright.core.call import Convention
from opwright.core.status import refusal
from opwright.graph.form import Tensor
from opwright.importers.tflite.layers import fused_activation, ranked, real_weights
from opwright.importers.tflite.site import Site, builtin, unsupported

STATEFUL = {"UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19), "UNIDIRECTIONAL_SEQUENCE_RNN": (4,)}
"""The inputs that hold each builtin's state."""

_TANH = 4
_GATES = ("input", "forget", "cell", "output")
_LSTM_PORTS = (
    *(f"{source}_to_{gate}_weights" for source in ("input", "recurrent") for gate in _GATES),
    *(f"cell_to_{gate}_weights" for gate in _GATES if gate != "cell"),
    *("input_gate_bias", "forget_gate_bias", "cell_bias", "output_gate_bias", "projection_weights", "projection_bias"),
    *("output_state_in", "cell_state_in"),
    *(f"{gate}_layer_norm_weights" for gate in _GATES),
)
_HANDLED = "fused_activation_function time_major asymmetric_quantize_inputs"


def _activation(site: Site) -> str:
    return "tanh" if site.options["fused_activation_function"] == _TANH else fused_activation(site)


def _time_axis(site: Site) -> int:
    return 0 if site.options["time_major"] else 1


def _first_state(site: Site, index: int) -> Tensor:
    if given := site.optional(index):
        return given
    info = site.declared_inputs[index] if index < len(site.declared_inputs) else None
    if info is None or not info.rank:
        raise refusal("missing_input", f"inputs[{index}]", f"input {index}, a state, is missing")
    shape = (ranked(site, 0, 3)[1 - _time_axis(site)], info.shape[-1])
    zeros = site.inner("expand", {"shape": shape}, input=site.builder.constant(info.zero_point, info.dtype))
    return zeros.tagged(quantization=info.quantization)


def _over_time(site: Site, step: Callable[[Tensor], Tensor]) -> Tensor:
    params = {"axis": _time_axis(site)}
    moments = site.builder.emit("unstack", params, {"input": site[0]}).values()
    return site.inner("stack", params, **{f"input_{index}": step(moment) for index, moment in enumerate(moments)})


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions", _HANDLED)
def _rnn(site: Site) -> Tensor:
    params, state = {"activation": _activation(site)}, _first_state(site, 4)
    weights = {
        "weights": real_weights(site, site[0], site[1]),
        "recurrent_weights": real_weights(site, site[0], site[2]),
    }

    def step(moment: Tensor) -> Tensor:
        nonlocal state
        state = site.inner("rnn", params, input=moment, hidden_state=state, bias=site[3], **weights)
        return state

    return _over_time(site, step)


def _integer_params(site: Site) -> dict[str, Any]:
    if len(site.intermediates) != len(_GATES) + 1 or _activation(site) != "tanh":
        raise unsupported("an int8 LSTM needs tanh and five intermediate tensors", "options")
    *gates, hidden = site.intermediates
    scales = {f"{gate}_intermediate_scale": info.scale for gate, info in zip(_GATES, gates) if info.quantization}
    return {**scales, "hidden_state_scale": hidden.scale, "hidden_state_zero_point": hidden.zero_point}


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions", f"{_HANDLED} cell_clip proj_clip")
def _lstm(site: Site) -> Tensor:
    is_float = site[0].dtype.is_float
    params = {"activation": _activation(site)} if is_float else _integer_params(site)
    params |= {"cell_clip": site.options["cell_clip"], "projection_clip": site.options["proj_clip"]}
    ports = {port: real_weights(site, site[0], tensor) for port, tensor in zip(_LSTM_PORTS, site.inputs[1:]) if tensor}
    ports |= {"output_state_in": _first_state(site, 18), "cell_state_in": _first_state(site, 19)}

    def step(moment: Tensor) -> Tensor:
        given = {"input": moment, **ports}
        states = site.builder.emit("lstm" if is_float else "qlstm", params, given, None, Convention.TFLITE)
        ports.update(output_state_in=states["output"], cell_state_in=states["cell_state"])
        return states["output"]

    return _over_time(site, step)
