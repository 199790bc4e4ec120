"""One time step of a float RNN or LSTM, with the tensors that ACL and TFLite give them."""

from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from opwright.core.dtypes import Array
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.numerics.activations import FusedActivation, logistic
from opwright.numerics.bounds import Bands
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import OUTPUT, Arity, Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.recurrent.shapes import TANH, check_floats, check_ranks, check_shapes, optional, product_work
from opwright.ops.registry import register

P = TypeVar("P", bound=Params)
GATES = ("input", "forget", "cell", "output")
_LAYER_NORM_EPSILON = 1e-8


def bias_of(gate: str) -> str:
    return "cell_bias" if gate == "cell" else f"{gate}_gate_bias"


def _gate_shapes(gate: str) -> dict[str, str]:
    return {
        f"input_to_{gate}_weights": "units, inputs",
        f"recurrent_to_{gate}_weights": "units, outputs",
        bias_of(gate): "units",
    }


PLAIN_SHAPES = {
    "input": "batch, inputs",
    **{port: shape for gate in GATES for port, shape in _gate_shapes(gate).items()},
    "output_state_in": "batch, outputs",
    "cell_state_in": "batch, units",
}
_OPTION_SHAPES = {
    **{f"cell_to_{gate}_weights": "units" for gate in GATES if gate != "cell"},
    **{f"{gate}_layer_norm_weights": "units" for gate in GATES},
    "projection_weights": "outputs, units",
    "projection_bias": "outputs",
}


def lstm_example(fields_of: Any) -> dict[str, dict[str, Any]]:
    sizes = {"batch": 2, "inputs": 5, "units": 3, "outputs": 3}
    return {
        port: {"shape": [sizes[name] for name in names.split(", ")], **fields_of(port)}
        for port, names in PLAIN_SHAPES.items()
    }


class LstmStep(Operator[P]):
    inputs = tuple(
        Port(port, f"[{names}].", Arity.OPTIONAL if port in _OPTION_SHAPES | _gate_shapes("input") else Arity.REQUIRED)
        for port, names in (PLAIN_SHAPES | _OPTION_SHAPES).items()
    )
    outputs = (Port("output", "The next output_state_in."), Port("cell_state", "The next cell_state_in."))

    def step_outputs(self, rules: Rules) -> Infos:
        """Checks the shapes, and that each option has all of its tensors. The outputs are like the states."""
        inputs = rules.inputs
        check_ranks(rules, 2, "input", "input_to_forget_weights", "projection_weights")
        units = inputs["input_to_forget_weights"].shape[0]
        outputs = inputs["projection_weights"].shape[0] if "projection_weights" in inputs else units
        sizes = dict(zip(("batch", "inputs"), inputs["input"].shape), units=units, outputs=outputs)
        check_shapes(rules, sizes, PLAIN_SHAPES | _OPTION_SHAPES)
        gates = GATES if any(port in inputs for port in _gate_shapes("input")) else GATES[1:]
        options = {
            "the input gate": list(_gate_shapes("input")),
            "peepholes": [f"cell_to_{gate}_weights" for gate in gates if gate != "cell"],
            "layer norm": [f"{gate}_layer_norm_weights" for gate in gates],
            "the projection": ["projection_weights", *["projection_bias"] * ("projection_bias" in inputs)],
        }
        for option, ports in options.items():
            for port in ports if any(port in inputs for port in ports) else ():
                rules.require(port in inputs, "missing_input", f"inputs.{port}", f"{port} is needed for {option}")
        for port in ("cell_to_input_weights", "input_layer_norm_weights"):
            message = f"{port} is given, but there is no input gate"
            rules.require("input" in gates or port not in inputs, "unused_input", f"inputs.{port}", message)
        return {"output": inputs["output_state_in"], "cell_state": inputs["cell_state_in"]}

    def work(self, node: Node[P]) -> int:
        return product_work(node.inputs, node.input.shape[0])


class ClipParams(Params):
    cell_clip: Annotated[float, Field(ge=0)] = 0.0
    """The cell state is clamped to plus or minus this; 0 is off."""
    projection_clip: Annotated[float, Field(ge=0)] = 0.0
    """The same for the projected output."""


class LstmParams(ClipParams):
    activation: FusedActivation = TANH
    """Of the cell gate and of the cell state."""


def _clipped(values: Array, limit: float) -> Array:
    return np.clip(values, -limit, limit) if limit else values


class Lstm(LstmStep[LstmParams]):
    """One step: c' = f * c + i * act(cell gate) and h' = o * act(c'), where i, f and o are logistic gates.

    The optional inputs switch on the input gate (without it i = 1 - f), peepholes, layer norm and a projection of h'.
    """

    name = "lstm"
    aliases = ("LSTMLayer", "LSTMCell")
    params = LstmParams
    example = Example({}, lstm_example(lambda port: {"dtype": "float32"}))

    def infer(self, rules: Rules, params: LstmParams) -> tuple[LstmParams, Infos]:
        check_floats(rules)
        return params.replace(activation=params.activation.resolved(rules)), self.step_outputs(rules)

    def reference(self, node: Node[LstmParams], inputs: Arrays) -> Arrays:
        params, given = node.params, {name: array.astype(np.float64) for name, array in inputs.items()}

        def gate(name: str, cell: Array) -> Array:
            sums = given["input"] @ given[f"input_to_{name}_weights"].T
            sums += given["output_state_in"] @ given[f"recurrent_to_{name}_weights"].T
            if (peephole := given.get(f"cell_to_{name}_weights")) is not None:
                sums += cell * peephole
            if (gain := given.get(f"{name}_layer_norm_weights")) is not None and sums.size:
                sums -= sums.mean(1, keepdims=True)
                sums *= gain / np.sqrt(sums.var(1, keepdims=True) + _LAYER_NORM_EPSILON)
            return np.asarray(sums + given[bias_of(name)])

        cell = given["cell_state_in"]
        forget = logistic(gate("forget", cell))
        admit = logistic(gate("input", cell)) if "input_gate_bias" in given else 1 - forget
        cell = _clipped(forget * cell + admit * params.activation.apply(gate("cell", cell)), params.cell_clip)
        hidden = logistic(gate("output", cell)) * params.activation.apply(cell)
        if "projection_weights" in given:
            projected = hidden @ given["projection_weights"].T + given.get("projection_bias", 0)
            hidden = _clipped(projected, params.projection_clip)
        return {
            "output": round_to_float(hidden, node.input.dtype),
            "cell_state": round_to_float(cell, node.input.dtype),
        }

    def error_bound(self, node: Node[LstmParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 128)


class RnnParams(Params):
    activation: FusedActivation = TANH
    transpose_recurrent: bool = by_convention(False, onnx=True, pytorch=True, tflite=True)
    """Whether the state is multiplied by the transpose of recurrent_weights, as the input is by that of weights."""


class Rnn(Operator[RnnParams]):
    """One step: act(input @ weights.T + bias + hidden_state @ recurrent_weights), which is also the next state."""

    name = "rnn"
    aliases = ("RNNLayer", "RNNCell")
    params = RnnParams
    _shapes = {
        "input": "batch, inputs",
        "weights": "units, inputs",
        "recurrent_weights": "units, units",
        "hidden_state": "batch, units",
    }
    inputs = (*(Port(port, f"[{names}].") for port, names in _shapes.items()), optional("bias", "[units]."))
    outputs = (OUTPUT,)
    example = Example(
        {},
        {port: {"shape": shape, "dtype": "float32"} for port, shape in zip(_shapes, ([2, 5], [3, 5], [3, 3], [2, 3]))},
    )

    def infer(self, rules: Rules, params: RnnParams) -> tuple[RnnParams, Infos]:
        check_floats(rules)
        check_ranks(rules, 2, "input", "weights")
        sizes = dict(zip(("batch", "inputs"), rules.inputs["input"].shape), units=rules.inputs["weights"].shape[0])
        check_shapes(rules, sizes, self._shapes | {"bias": "units"})
        return params.replace(activation=params.activation.resolved(rules)), {"output": rules.inputs["hidden_state"]}

    def reference(self, node: Node[RnnParams], inputs: Arrays) -> Arrays:
        given = {name: array.astype(np.float64) for name, array in inputs.items()}
        recurrent = given["recurrent_weights"].T if node.params.transpose_recurrent else given["recurrent_weights"]
        sums = given["input"] @ given["weights"].T + given.get("bias", 0) + given["hidden_state"] @ recurrent
        return {"output": round_to_float(node.params.activation.apply(sums), node.output.dtype)}

    def work(self, node: Node[RnnParams]) -> int:
        return product_work(node.inputs, node.input.shape[0])

    def error_bound(self, node: Node[RnnParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 128)


register("recurrent", Lstm(), Rnn())
