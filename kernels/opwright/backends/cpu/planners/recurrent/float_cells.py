"""Plans float RNNs, GRUs and LSTMs."""

import math
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.kernels.recurrent.float_cells import (
    FUNCTIONS,
    Coupling,
    Function,
    GruArgs,
    LstmArgs,
    RnnArgs,
    gru_steps,
    lstm_steps,
    rnn_steps,
)
from opwright.backends.cpu.kernels.recurrent.sequence import SequenceArgs
from opwright.backends.cpu.plan import NOWHERE, Kernel, Plan
from opwright.backends.cpu.planners.recurrent.sequence import (
    NO_MATRIX,
    Recurrence,
    Weights,
    lstm_recurrence,
    start_lstm_cell,
    supports_lstm_cell,
)
from opwright.core.dtypes import Array
from opwright.numerics.activations import Activation, ActivationFunction
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.recurrent.sequences import Direction
from opwright.ops.recurrent.shapes import LOGISTIC

_GATE_ORDERS = {"rnn_sequence": "h", "gru_sequence": "zrn", "lstm_sequence": "ifco"}
"""As the kernels have them."""


def _is_offered(activation: Activation) -> bool:
    return activation.function in FUNCTIONS or activation.clamp() is not None


def _function(activation: Activation) -> Function:
    if limits := activation.clamp():
        return Function(FUNCTIONS.index(ActivationFunction.LU_BOUNDED_RELU), limits[1], limits[0])
    return Function(FUNCTIONS.index(activation.function), *activation.constants)


def _sequence_recurrence(node: Node[Any]) -> Recurrence:
    params, (directions, _, units) = node.params, node.inputs["recurrent_weights"].shape
    steps, batch = node.input.shape[1::-1] if params.batch_first else node.input.shape[:2]
    first_reversed, gates = int(params.direction is not Direction.REVERSE), len(_GATE_ORDERS[node.operator.name])
    return Recurrence(node, gates, steps, batch, units, units, directions, first_reversed, params.batch_first)


def _supports_sequence(node: Node[Any]) -> bool:
    layer, activations = _sequence_recurrence(node), node.params.activations
    alike = activations == activations[: len(activations) // layer.directions] * layer.directions
    return node.input.dtype in WIDENED and alike and all(map(_is_offered, activations)) and layer.is_worth_padding


def _start_sequence(layer: Recurrence, plan: Plan, cell: str = "") -> SequenceArgs:
    ours, rows = _GATE_ORDERS[layer.node.operator.name], layer.gate_count * layer.units
    order = [getattr(layer.node.params, "gate_order", ours).index(gate) for gate in ours]

    def by_gate(matrix: Array, bias: Array | None) -> list[tuple[Array, Array | int]]:
        cuts = [slice(at * layer.units, (at + 1) * layer.units) for at in order]
        return [(matrix[:, cut], 0 if bias is None else bias[:, cut]) for cut in cuts]

    def recurrent_bias(given: Arrays) -> Array | None:
        is_joined = "bias" in given and given["bias"].shape[1] > rows
        return given["bias"][:, rows:] if is_joined else given.get("recurrent_bias")

    from_input = Weights(("weights", "bias"), lambda given: by_gate(given["weights"], given.get("bias")))
    ports = ("recurrent_weights", "bias", "recurrent_bias")
    from_state = Weights(ports, lambda given: by_gate(given["recurrent_weights"], recurrent_bias(given)))
    return layer.start(plan, from_input, from_state, "initial_hidden", cell)


def _plan_rnn_sequence(node: Node[Any], plan: Plan) -> None:
    layer, params = _sequence_recurrence(node), node.params
    arguments = RnnArgs(_start_sequence(layer, plan), _function(params.activations[0]), params.clip or math.inf)
    layer.finish(plan, rnn_steps(node.input.dtype), arguments)


def _plan_gru_sequence(node: Node[Any], plan: Plan) -> None:
    layer, params = _sequence_recurrence(node), node.params
    gates, candidate = map(_function, params.activations[:2])
    sequence, clip = _start_sequence(layer, plan), params.clip or math.inf
    layer.finish(
        plan, gru_steps(node.input.dtype), GruArgs(sequence, gates, candidate, clip, params.linear_before_reset)
    )


def _joined_peepholes(given: Arrays) -> list[Array | int]:
    admit, emit, forget = np.split(given["peepholes"], 3, 1)
    return [admit, forget, 0, emit]


def _plan_lstm_sequence(node: Node[Any], plan: Plan) -> None:
    layer, params = _sequence_recurrence(node), node.params
    gates, candidate, cell = map(_function, params.activations[:3])
    arguments = LstmArgs(
        sequence=_start_sequence(layer, plan, "initial_cell"),
        gates=gates,
        candidate=candidate,
        clip=params.clip or math.inf,
        cell=cell,
        cell_clip=math.inf,
        coupling=Coupling.FORGET if params.input_forget else Coupling.NONE,
        peepholes=layer.peepholes(plan, ["peepholes"], _joined_peepholes),
        has_peepholes="peepholes" in node.inputs,
        projection=NO_MATRIX,
        projection_clip=math.inf,
    )
    layer.finish(plan, lstm_steps(node.input.dtype), arguments)


def _supports_lstm(node: Node[Any]) -> bool:
    return node.input.dtype in WIDENED and _is_offered(node.params.activation) and supports_lstm_cell(node)


def _plan_lstm(node: Node[Any], plan: Plan) -> None:
    layer, params = lstm_recurrence(node), node.params
    buffers, activation = start_lstm_cell(layer, plan), _function(params.activation)
    arguments = LstmArgs(
        **buffers._asdict(),
        gates=_function(LOGISTIC),
        candidate=activation,
        clip=math.inf,
        cell=activation,
        cell_clip=params.cell_clip or math.inf,
        coupling=Coupling.NONE if "input_gate_bias" in node.inputs else Coupling.INPUT,
        has_peepholes=buffers.peepholes != NOWHERE,
        projection_clip=params.projection_clip or math.inf,
    )
    layer.finish(plan, lstm_steps(node.input.dtype), arguments)


def _rnn_recurrence(node: Node[Any]) -> Recurrence:
    return Recurrence.of_cell(node, 1, node.output.shape[-1])


def _supports_rnn(node: Node[Any]) -> bool:
    fits = node.input.dtype in WIDENED and _is_offered(node.params.activation)
    return fits and _rnn_recurrence(node).is_worth_padding


def _plan_rnn(node: Node[Any], plan: Plan) -> None:
    layer, order = _rnn_recurrence(node), (0, 1) if node.params.transpose_recurrent else (1, 0)
    from_input = Weights(("weights", "bias"), lambda given: [(given["weights"], given.get("bias", 0))])
    from_state = Weights(["recurrent_weights"], lambda given: [(given["recurrent_weights"].transpose(order), 0)])
    sequence = layer.start(plan, from_input, from_state, "hidden_state")
    layer.finish(plan, rnn_steps(node.input.dtype), RnnArgs(sequence, _function(node.params.activation), math.inf))


KERNELS = [
    Kernel("rnn_steps", ("rnn_sequence",), _supports_sequence, _plan_rnn_sequence),
    Kernel("rnn_steps", ("rnn",), _supports_rnn, _plan_rnn),
    Kernel("gru_steps", ("gru_sequence",), _supports_sequence, _plan_gru_sequence),
    Kernel("lstm_steps", ("lstm_sequence",), _supports_sequence, _plan_lstm_sequence),
    Kernel("lstm_steps", ("lstm",), _supports_lstm, _plan_lstm),
]
