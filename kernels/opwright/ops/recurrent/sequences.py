"""RNN, GRU and LSTM over whole sequences, in one direction or both."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field, StringConstraints

from opwright.core.dtypes import INTEGERS, Array
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Choice, quote
from opwright.numerics.activations import Activation, FusedActivation
from opwright.numerics.bounds import Bands
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.recurrent.shapes import (
    LOGISTIC,
    TANH,
    WORK_PER_STEP,
    check_floats,
    check_ranks,
    check_shapes,
    optional,
    product_work,
)
from opwright.ops.registry import register

GateOrder = Annotated[str, StringConstraints(to_lower=True, max_length=8)]


class Direction(Choice):
    FORWARD = "forward"
    REVERSE = "reverse"
    BIDIRECTIONAL = "bidirectional"


class SequenceParams(Params):
    direction: Direction = Direction.FORWARD
    batch_first: bool = False
    """Whether the batch is the first axis of the input, the output and the states, as in ONNX's layout 1."""
    activations: tuple[FusedActivation, ...] | None = None
    """For one direction, or for each in turn: RNN has one, GRU two (gates, candidate), and LSTM three (gates,
    candidate, cell state). Left out: logistic gates, and tanh elsewhere."""
    clip: Annotated[float, Field(gt=0)] | None = None
    """Every gate's sum is clamped to plus or minus this."""


class GruParams(SequenceParams):
    gate_order: GateOrder = by_convention("zrn", pytorch="rzn")
    """The order of the update (z), reset (r) and new (n) gates in weights and biases."""
    linear_before_reset: bool = by_convention(False, pytorch=True)
    """Whether the reset gate multiplies the recurrent product and its bias, rather than the state."""


class LstmSequenceParams(SequenceParams):
    gate_order: GateOrder = by_convention("iofc", pytorch="ifco", tflite="ifco")
    """The order of the input, output, forget and cell gates in weights and biases."""
    input_forget: bool = False
    """Whether the forget gate is 1 less the input gate."""


S = TypeVar("S", bound=SequenceParams)


@dataclass(frozen=True)
class _Pass:
    """One direction's tensors, by gate."""

    recurrent: Arrays
    recurrent_bias: Arrays
    peepholes: Arrays
    activations: tuple[Activation, ...]
    clip: float

    def from_state(self, gate: str, hidden: Array) -> Array:
        return np.asarray(hidden @ self.recurrent[gate].T + self.recurrent_bias[gate])

    def activate(self, which: int, sums: Array) -> Array:
        return self.activations[which].apply(np.clip(sums, -self.clip, self.clip))


_INPUTS = (
    Port("input", "[steps, batch, inputs]."),
    Port("weights", "[directions, gates * units, inputs]."),
    Port("recurrent_weights", "[directions, gates * units, units]."),
    optional("bias", "[directions, gates * units]; or twice as long, with recurrent_bias after it."),
    optional("recurrent_bias", "[directions, gates * units]."),
    optional("sequence_lengths", "[batch] integers. Past an item's length its output is 0, and its state stays."),
    optional("initial_hidden", "[directions, batch, units]; left out, zeros."),
)
_OUTPUTS = (Port("output", "[steps, directions, batch, units]."), Port("hidden", "The last hidden state."))


def _example(gates: int) -> Example:
    shapes = {"input": [4, 2, 5], "weights": [1, gates * 3, 5], "recurrent_weights": [1, gates * 3, 3]}
    return Example({}, {port: {"shape": shape, "dtype": "float32"} for port, shape in shapes.items()})


class _Sequence(Operator[S]):
    multiplied = ("input", "weights", "recurrent_weights")
    inputs: tuple[Port, ...] = _INPUTS
    outputs: tuple[Port, ...] = _OUTPUTS
    gates: str
    usual_activations: tuple[Activation, ...]

    def step(self, params: S, run: _Pass, from_input: Arrays, states: list[Array]) -> list[Array]:
        raise NotImplementedError

    def infer(self, rules: Rules, params: S) -> tuple[S, Infos]:
        check_floats(rules, "sequence_lengths")
        if "sequence_lengths" in rules.inputs:
            rules.dtype("sequence_lengths", INTEGERS)
        check_ranks(rules, 3, "input", "recurrent_weights")
        source, units = rules.inputs["input"], rules.inputs["recurrent_weights"].shape[2]
        directions, rows = 1 + (params.direction is Direction.BIDIRECTIONAL), len(self.gates) * units
        sizes = dict(zip(("batch", "steps") if params.batch_first else ("steps", "batch"), source.shape))
        sizes |= {"inputs": source.shape[2], "directions": directions, "units": units, "3 * units": 3 * units}
        sizes |= {"gates * units": rows, "2 * gates * units": 2 * rows}
        state, bias = (
            "batch, directions, units" if params.batch_first else "directions, batch, units",
            rules.inputs.get("bias"),
        )
        joined = bias and bias.shape[-1:] == (2 * rows,) and "recurrent_bias" not in rules.inputs
        shapes = {
            "weights": "directions, gates * units, inputs",
            "recurrent_weights": "directions, gates * units, units",
            "bias": f"directions, {'2 * ' if joined else ''}gates * units",
            "recurrent_bias": "directions, gates * units",
            "sequence_lengths": "batch",
            "initial_hidden": state,
            "initial_cell": state,
            "peepholes": "directions, 3 * units",
        }
        check_shapes(rules, sizes, shapes)
        order, count = getattr(params, "gate_order", self.gates), len(self.usual_activations)
        message = f"gate_order must be an order of the letters {self.gates}, not {quote(order)}"
        rules.require(sorted(order) == sorted(self.gates), "gate_order", "params.gate_order", message)
        activations = params.activations or self.usual_activations
        message = f"there are {len(activations)} activations, but each of {directions} directions has {count}"
        if not rules.require(
            len(activations) in (count, count * directions), "activation_count", "params.activations", message
        ):
            rules.stop_if_broken()
        resolved = tuple(each.resolved(rules) for each in activations) * (count * directions // len(activations))
        sequence = "batch, steps, directions, units" if params.batch_first else "steps, directions, batch, units"
        return params.replace(activations=resolved), {
            port.name: source.replace(shape=tuple(sizes[name] for name in names.split(", ")), layout=None)
            for port, names in zip(self.outputs, (sequence, state, state))
        }

    def _pass(self, params: S, given: Arrays, direction: int) -> _Pass:
        recurrent, count = given["recurrent_weights"][direction], len(self.usual_activations)
        bias = given["recurrent_bias"][direction] if "recurrent_bias" in given else np.zeros(len(recurrent))
        if "bias" in given and given["bias"].shape[1] > len(recurrent):
            bias = given["bias"][direction, len(recurrent) :]
        peepholes = dict(zip("iof", np.split(given["peepholes"][direction], 3))) if "peepholes" in given else {}
        activations = (params.activations or ())[direction * count :][:count]
        by_gate = self._by_gate(params, recurrent, 0), self._by_gate(params, bias, 0)
        return _Pass(*by_gate, peepholes, activations, params.clip or np.inf)

    def _by_gate(self, params: S, joined: Array, axis: int) -> Arrays:
        return dict(zip(getattr(params, "gate_order", self.gates), np.split(joined, len(self.gates), axis)))

    def reference(self, node: Node[S], inputs: Arrays) -> Arrays:
        params, given = node.params, {name: array.astype(np.float64) for name, array in inputs.items()}
        for port in ("input", "initial_hidden", "initial_cell"):
            if params.batch_first and port in given:
                given[port] = given[port].swapaxes(0, 1)
        (steps, batch, _), (directions, rows, units) = given["input"].shape, given["recurrent_weights"].shape
        lengths = given.get("sequence_lengths", np.full(batch, steps))[:, None]
        output, names = np.zeros((steps, directions, batch, units)), list(node.outputs)[1:]
        finals = [given.get(f"initial_{name}", np.zeros((directions, batch, units))) for name in names]
        for direction in range(directions):
            run, states = self._pass(params, given, direction), [final[direction] for final in finals]
            bias = given["bias"][direction, :rows] if "bias" in given else 0
            from_input = self._by_gate(params, given["input"] @ given["weights"][direction].T + bias, 2)
            for time in range(steps)[:: -1 if direction or params.direction is Direction.REVERSE else 1]:
                stepped = self.step(params, run, {gate: sums[time] for gate, sums in from_input.items()}, states)
                states = [np.where(time < lengths, new, old) for new, old in zip(stepped, states)]
                output[time, direction] = np.where(time < lengths, states[0], 0)
            for final, state in zip(finals, states):
                final[direction] = state
        results = {"output": output, **dict(zip(names, finals))}
        return {
            name: round_to_float(np.moveaxis(array, -2, 0) if params.batch_first else array, node.input.dtype)
            for name, array in results.items()
        }

    def work(self, node: Node[S]) -> int:
        shape = node.input.shape
        return product_work(node.inputs, shape[0] * shape[1]) + shape[node.params.batch_first] * WORK_PER_STEP

    def error_bound(self, node: Node[S], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 128)


class RnnSequence(_Sequence[SequenceParams]):
    """h' = act(x @ W.T + h @ R.T + biases) at each step of a sequence."""

    name = "rnn_sequence"
    aliases = ("UNIDIRECTIONAL_SEQUENCE_RNN",)
    params = SequenceParams
    gates, usual_activations, example = "h", (TANH,), _example(1)

    def step(self, params: Any, run: _Pass, from_input: Arrays, states: list[Array]) -> list[Array]:
        return [run.activate(0, from_input["h"] + run.from_state("h", states[0]))]


class GruSequence(_Sequence[GruParams]):
    """h' = (1 - z) * n + z * h at each step of a sequence, where the new gate n sees h through the reset gate r."""

    name = "gru_sequence"
    aliases = ("GRU",)
    params = GruParams
    gates, usual_activations, example = "zrn", (LOGISTIC, TANH), _example(3)

    def step(self, params: GruParams, run: _Pass, from_input: Arrays, states: list[Array]) -> list[Array]:
        hidden = states[0]
        update, reset = (run.activate(0, from_input[gate] + run.from_state(gate, hidden)) for gate in "zr")
        seen = (
            reset * run.from_state("n", hidden) if params.linear_before_reset else run.from_state("n", reset * hidden)
        )
        return [(1 - update) * run.activate(1, from_input["n"] + seen) + update * hidden]


class LstmSequence(_Sequence[LstmSequenceParams]):
    """c' = f * c + i * act(cell gate) and h' = o * act(c') at each step of a sequence."""

    name = "lstm_sequence"
    aliases = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
    params = LstmSequenceParams
    inputs = (
        *_INPUTS,
        optional("initial_cell", "Like initial_hidden."),
        optional("peepholes", "[directions, 3 * units], for the input, output and forget gates in that order."),
    )
    outputs = (*_OUTPUTS, Port("cell", "The last cell state."))
    gates, usual_activations, example = "iofc", (LOGISTIC, TANH, TANH), _example(4)

    def step(self, params: LstmSequenceParams, run: _Pass, from_input: Arrays, states: list[Array]) -> list[Array]:
        def gate(name: str, cell: Array) -> Array:
            sums = from_input[name] + run.from_state(name, states[0])
            return run.activate(int(name == "c"), sums + cell * run.peepholes[name] if name in run.peepholes else sums)

        admit = gate("i", states[1])
        cell = (1 - admit if params.input_forget else gate("f", states[1])) * states[1] + admit * gate("c", states[1])
        return [gate("o", cell) * run.activations[2].apply(cell), cell]


register("recurrent", RnnSequence(), GruSequence(), LstmSequence())
