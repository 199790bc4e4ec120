"""A float RNN or LSTM with the tensors that ACL and TFLite give them, for one time step or several."""

import math
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from opwright.core.dtypes import Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.tensor import TensorInfo
from opwright.numerics.activations import FusedActivation, logistic
from opwright.numerics.bounds import Bands
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import OUTPUT, Arity, Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.recurrent.shapes import (
    TANH,
    WORK_PER_STEP,
    check_floats,
    check_ranks,
    check_shapes,
    optional,
    product_work,
)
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


def _input_sizes(rules: Rules) -> tuple[dict[str, int], dict[str, str]]:
    """The sizes that the input gives, and the names of its axes."""
    if not rules.rank("input", 2, 3):
        rules.stop_if_broken()
    names = ("steps", "batch", "inputs")[-rules.inputs["input"].rank :]
    return dict(zip(names, rules.inputs["input"].shape)), {"input": ", ".join(names)}


def _for_each_step(rules: Rules, state: str) -> TensorInfo:
    info = rules.inputs[state]
    return info.replace(shape=(*rules.inputs["input"].shape[:-2], *info.shape[-2:]))


class Cell(Operator[P]):
    """An input of [batch, inputs] is one step. One of [steps, batch, inputs] gives an output for each step."""

    states: dict[str, str]
    """The input that each output becomes in the next step."""

    def __init__(self) -> None:
        self.multiplied = ("input", *(port.name for port in self.inputs if port.name.endswith("weights")))

    def step(self, node: Node[P], given: Arrays) -> Arrays:
        """On float64 values, or on stored values in int64."""
        raise NotImplementedError

    def reference(self, node: Node[P], inputs: Arrays) -> Arrays:
        wide = np.float64 if node.input.dtype.is_float else np.int64
        given = {port: array.astype(wide) for port, array in inputs.items()}
        moments = given["input"] if node.input.rank == 3 else given["input"][None]
        output = np.empty((len(moments), *node.output.shape[-2:]), wide)
        for time, moment in enumerate(moments):
            results = self.step(node, given | {"input": moment})
            given |= {state: results[port] for port, state in self.states.items()}
            output[time] = results["output"]
        results = {port: given[state] for port, state in self.states.items()}
        results["output"] = output.reshape(node.output.shape)
        return {port: _stored(results[port], info.dtype) for port, info in node.outputs.items()}

    def work(self, node: Node[P]) -> int:
        *steps, batch, _ = node.input.shape
        return product_work(node.inputs, math.prod(steps) * batch) + sum(steps) * WORK_PER_STEP


def _stored(values: Array, dtype: DType) -> Array:
    return round_to_float(values, dtype) if dtype.is_float else values.astype(dtype.numpy)


class LstmStep(Cell[P]):
    states = {"output": "output_state_in", "cell_state": "cell_state_in"}
    inputs = tuple(
        Port(port, f"[{names}].", Arity.OPTIONAL if port in _OPTION_SHAPES | _gate_shapes("input") else Arity.REQUIRED)
        for port, names in (PLAIN_SHAPES | _OPTION_SHAPES).items()
    )
    outputs = (Port("output", "The next output_state_in."), Port("cell_state", "The next cell_state_in."))

    def step_outputs(self, rules: Rules) -> Infos:
        """Checks the shapes, and that each option has all of its tensors. The outputs are like the states."""
        inputs = rules.inputs
        check_ranks(rules, 2, "input_to_forget_weights", "projection_weights")
        sizes, names = _input_sizes(rules)
        units = inputs["input_to_forget_weights"].shape[0]
        outputs = inputs["projection_weights"].shape[0] if "projection_weights" in inputs else units
        check_shapes(rules, sizes | {"units": units, "outputs": outputs}, PLAIN_SHAPES | _OPTION_SHAPES | names)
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
        return {"output": _for_each_step(rules, "output_state_in"), "cell_state": inputs["cell_state_in"]}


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
    An input of [steps, batch, inputs] runs so many steps, and gives the output of each.
    """

    name = "lstm"
    aliases = ("LSTMLayer", "LSTMCell")
    params = LstmParams
    example = Example({}, lstm_example(lambda port: {"dtype": "float32"}))

    def infer(self, rules: Rules, params: LstmParams) -> tuple[LstmParams, Infos]:
        check_floats(rules)
        return params.replace(activation=params.activation.resolved(rules)), self.step_outputs(rules)

    def step(self, node: Node[LstmParams], given: Arrays) -> Arrays:
        params = node.params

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
        return {"output": hidden, "cell_state": cell}

    def error_bound(self, node: Node[LstmParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 128)


class RnnParams(Params):
    activation: FusedActivation = TANH
    transpose_recurrent: bool = by_convention(False, onnx=True, pytorch=True, tflite=True)
    """Whether the state is multiplied by the transpose of recurrent_weights, as the input is by that of weights."""


class Rnn(Cell[RnnParams]):
    """One step: act(input @ weights.T + bias + hidden_state @ recurrent_weights), which is also the next state.

    An input of [steps, batch, inputs] runs so many steps, and gives the output of each.
    """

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
    states = {"output": "hidden_state"}
    example = Example(
        {},
        {port: {"shape": shape, "dtype": "float32"} for port, shape in zip(_shapes, ([2, 5], [3, 5], [3, 3], [2, 3]))},
    )

    def infer(self, rules: Rules, params: RnnParams) -> tuple[RnnParams, Infos]:
        check_floats(rules)
        check_ranks(rules, 2, "weights")
        sizes, names = _input_sizes(rules)
        check_shapes(
            rules, sizes | {"units": rules.inputs["weights"].shape[0]}, self._shapes | names | {"bias": "units"}
        )
        explicit = params.replace(activation=params.activation.resolved(rules))
        return explicit, {"output": _for_each_step(rules, "hidden_state")}

    def step(self, node: Node[RnnParams], given: Arrays) -> Arrays:
        recurrent = given["recurrent_weights"].T if node.params.transpose_recurrent else given["recurrent_weights"]
        sums = given["input"] @ given["weights"].T + given.get("bias", 0) + given["hidden_state"] @ recurrent
        return {"output": node.params.activation.apply(sums)}

    def error_bound(self, node: Node[RnnParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 128)


register("recurrent", Lstm(), Rnn())
