"""The two integer LSTMs."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from opwright.core.dtypes import Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Int
from opwright.core.tensor import TensorInfo
from opwright.numerics.activations import logistic
from opwright.numerics.fixed_point import divide_toward_zero, rounding_shift_right, scale_by, scale_rounding_twice
from opwright.numerics.fixed_point_functions import inverse_square_root, logistic16, tanh16
from opwright.numerics.rounding import saturate
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Port
from opwright.ops.recurrent.cells import GATES, PLAIN_SHAPES, ClipParams, LstmStep, bias_of, lstm_example
from opwright.ops.registry import register

_GATE_SUM_SCALE, _GATE_SCALE, _CELL_SCALE, _STATE_SCALE = 2.0**-12, 2.0**-15, 2.0**-11, 2.0**-7
GATE_INTEGER_BITS = 3
Scale = Annotated[float, Field(gt=1e-30, lt=1e30)]


def _int16(values: Array) -> Array:
    return np.asarray(np.clip(values, *DType.INT16.limits), np.int64)


def _sums(values: Array, weights: Array, bias: Array | int = 0) -> Array:
    """In int32, which wraps."""
    products = (values.astype(np.float64) @ weights.astype(np.float64).T).astype(np.int64)
    return np.asarray((products + bias).astype(np.int32), np.int64)


def _centred(node: Node[Any], inputs: Arrays) -> Arrays:
    return {name: array.astype(np.int64) - node.inputs[name].zero_point for name, array in inputs.items()}


def _check_type(rules: Rules, port: str, dtype: DType, scale: float | None = None, point: int | None = None) -> None:
    info, field = rules.inputs[port], f"inputs.{port}.quantization"
    if not rules.dtype(port, (dtype,)) or dtype is DType.INT32:
        return
    if rules.require(info.quantization, "quantization_needed", field, f"{port} needs a quantization"):
        rules.whole_tensor_quantization(info.quantization, f"inputs.{port}")
        for what, wanted, actual in (("scale", scale, info.scale), ("zero point", point, info.zero_point)):
            message = f"the {what} of {port} must be {wanted}, not {actual}"
            rules.require(wanted in (None, actual), "fixed_quantization", field, message, wanted, actual)


def _example_fields(port: str, dtype: str, zero_point: int) -> dict[str, Any]:
    if port.endswith("bias"):
        return {"dtype": "int32"}
    if port == "cell_state_in":
        return {"dtype": "int16", "quantization": {"scale": [_CELL_SCALE]}}
    return {"dtype": dtype, "quantization": {"scale": [_STATE_SCALE], "zero_point": [zero_point]}}


class LstmQuantizedParams(Params):
    """There are none."""


class LstmQuantized(LstmStep[LstmQuantizedParams]):
    """One step of a plain uint8 LSTM. input and the output state have scale 1/128 and zero point 128, the weights share
    one quantization, and the cell state is int16 at 2^-11.

    Gate sums are requantised to 2^-12 with double rounding; gates (2^-15) and products are each rounded to nearest.
    """

    name = "lstm_quantized"
    aliases = ("LSTMLayerQuantized",)
    params = LstmQuantizedParams
    inputs = tuple(Port(port, f"[{names}].") for port, names in PLAIN_SHAPES.items())
    example = Example({}, lstm_example(lambda port: _example_fields(port, "uint8", 128)))

    def infer(self, rules: Rules, params: LstmQuantizedParams) -> tuple[LstmQuantizedParams, Infos]:
        weights = rules.inputs["input_to_input_weights"]
        for port in rules.inputs:
            if port.endswith("weights"):
                _check_type(rules, port, DType.UINT8, weights.scale, weights.zero_point)
            elif port == "cell_state_in":
                _check_type(rules, port, DType.INT16, _CELL_SCALE, 0)
            else:
                _check_type(rules, port, DType.INT32 if port.endswith("bias") else DType.UINT8, _STATE_SCALE, 128)
        return params, self.step_outputs(rules)

    def step(self, node: Node[LstmQuantizedParams], given: Arrays) -> Arrays:
        given = _centred(node, given)
        multiplier = node.inputs["input_to_input_weights"].scale * _STATE_SCALE / _GATE_SUM_SCALE

        def held(real: Array, scale: float) -> Array:
            return _int16(np.rint(real / scale)) * scale

        def gate(name: str) -> Array:
            recurrent = _sums(given["output_state_in"], given[f"recurrent_to_{name}_weights"], given[bias_of(name)])
            sums = _sums(given["input"], given[f"input_to_{name}_weights"], recurrent)
            real = _int16(scale_by(sums, multiplier)) * _GATE_SUM_SCALE
            return held(np.tanh(real) if name == "cell" else logistic(real), _GATE_SCALE)

        admit, forget, candidate, emit = map(gate, GATES)
        kept = held(forget * given["cell_state_in"] * _CELL_SCALE, _CELL_SCALE)
        cell = held(kept + held(admit * candidate, _CELL_SCALE), _CELL_SCALE)
        hidden = held(emit * held(np.tanh(cell), _GATE_SCALE), _GATE_SCALE)
        return {
            "output": saturate(np.rint(hidden / _STATE_SCALE) + 128, DType.UINT8),
            "cell_state": saturate(cell / _CELL_SCALE, DType.INT16),
        }


class QlstmParams(ClipParams):
    input_intermediate_scale: Scale = _GATE_SUM_SCALE
    """The scale of the gate's sum before layer norm. Without layer norm, the four gates' sums are at 2^-12."""
    forget_intermediate_scale: Scale = _GATE_SUM_SCALE
    cell_intermediate_scale: Scale = _GATE_SUM_SCALE
    output_intermediate_scale: Scale = _GATE_SUM_SCALE
    hidden_state_scale: Scale | None = None
    """Of the int8 state before the projection. Left out: that of output_state_in."""
    hidden_state_zero_point: Annotated[Int, Field(ge=-128, le=127)] | None = None
    """Left out: that of output_state_in."""


def _layer_norm(sums: Array, gains: Array, bias: Array, scale: float) -> Array:
    """From any scale to 2^-12, with ten extra bits on the way."""
    count = max(sums.shape[1], 1)
    mean = divide_toward_zero(sums.sum(1, keepdims=True) * 1024, count)
    variance = divide_toward_zero(np.square(sums).sum(1, keepdims=True) * (2**20 // count) - mean * mean, 2**20)
    variance = np.where(variance < 1, min(max(int(10000 * scale), 1), 2**31 - 1), variance)
    normalized = scale_rounding_twice(1024 * sums - mean, *inverse_square_root(variance))
    steps = rounding_shift_right(normalized * gains + bias, 10).astype(np.int32).astype(np.int64)
    return _int16(scale_by(steps, scale / _GATE_SUM_SCALE))


def clip_limits(limit: float, info: TensorInfo) -> tuple[int, int]:
    """In stored values. A limit below one step is off."""
    steps = int(min(float(np.float32(limit) / np.float32(info.scale)), info.dtype.limits[1]))
    return (-steps, steps) if steps else (int(info.dtype.limits[0]), int(info.dtype.limits[1]))


def cell_fraction_bits(node: Node[QlstmParams]) -> int:
    return -round(math.log2(node.inputs["cell_state_in"].scale))


def real_multipliers(node: Node[QlstmParams]) -> dict[str, np.float32]:
    """What scales the products of each tensor of weights, by its port, and what scales the `hidden` state."""
    scales = {port: np.float32(info.scale) for port, info in node.inputs.items()}
    hidden = np.float32(node.params.hidden_state_scale)
    multipliers = {"hidden": np.float32(2**-30) / hidden}
    if "projection_weights" in scales:
        multipliers["projection_weights"] = scales["projection_weights"] * hidden / scales["output_state_in"]
    for gate in GATES:
        is_normalized = f"{gate}_layer_norm_weights" in scales
        sums = np.float32(getattr(node.params, f"{gate}_intermediate_scale") if is_normalized else _GATE_SUM_SCALE)
        for source, port in (("input", "input"), ("recurrent", "output_state_in"), ("cell", "cell_state_in")):
            if (weights := f"{source}_to_{gate}_weights") in scales:
                multipliers[weights] = scales[weights] * scales[port] / sums
    return multipliers


class Qlstm(LstmStep[QlstmParams]):
    """One step of an int8 LSTM with lstm's options, by the integer steps of TFLite's kernel.

    Weights are symmetric int8; peephole and layer norm weights and the cell state are symmetric int16, and the cell's
    scale is a power of two from 2^-15 to 2^-9. An input of [steps, batch, inputs] runs so many steps.
    """

    name = "qlstm"
    aliases = ("QLSTMLayer",)
    params = QlstmParams
    example = Example({}, lstm_example(lambda port: _example_fields(port, "int8", 0)))

    def infer(self, rules: Rules, params: QlstmParams) -> tuple[QlstmParams, Infos]:
        for port in rules.inputs:
            wide = port.startswith("cell_") or "layer_norm" in port
            dtype = DType.INT32 if port.endswith("bias") else DType.INT16 if wide else DType.INT8
            _check_type(rules, port, dtype, point=None if port in ("input", "output_state_in") else 0)
        scale, state = rules.inputs["cell_state_in"].scale, rules.inputs["output_state_in"]
        message = f"the scale of cell_state_in must be a power of two from 2^-15 to 2^-9, not {scale}"
        fits = scale in [2.0**-bits for bits in range(9, 16)]
        rules.require(fits, "cell_scale", "inputs.cell_state_in.quantization.scale", message)
        point = state.zero_point if params.hidden_state_zero_point is None else params.hidden_state_zero_point
        explicit = params.replace(
            hidden_state_scale=params.hidden_state_scale or state.scale, hidden_state_zero_point=point
        )
        return explicit, self.step_outputs(rules)

    def step(self, node: Node[QlstmParams], given: Arrays) -> Arrays:
        params, given, multipliers = node.params, _centred(node, given), real_multipliers(node)

        def product(values: Array, weights: str, bias: Array | int = 0) -> Array:
            return scale_by(_sums(values, given[weights], bias), multipliers[weights])

        def gate(name: str, cell: Array) -> Array:
            gains, bias = f"{name}_layer_norm_weights", given[bias_of(name)]
            sums = _int16(product(given["input"], f"input_to_{name}_weights", 0 if gains in given else bias))
            sums = _int16(sums + product(given["output_state_in"], f"recurrent_to_{name}_weights"))
            if (peephole := f"cell_to_{name}_weights") in given:
                sums = _int16(sums + scale_by(cell * given[peephole], multipliers[peephole]))
            if gains in given:
                sums = _layer_norm(sums, given[gains], bias, node.inputs[gains].scale)
            return tanh16(sums, GATE_INTEGER_BITS) if name == "cell" else logistic16(sums)

        cell, fraction_bits = given["cell_state_in"], cell_fraction_bits(node)
        forget = gate("forget", cell)
        admit = gate("input", cell) if "input_gate_bias" in given else 2**15 - 1 - forget
        added = rounding_shift_right(admit * gate("cell", cell), 30 - fraction_bits)
        cell = rounding_shift_right(forget * cell, 15) + added
        cell = np.clip(cell, *clip_limits(params.cell_clip, node.outputs["cell_state"]))
        hidden = scale_by(gate("output", cell) * tanh16(cell, 15 - fraction_bits), multipliers["hidden"])
        point = params.hidden_state_zero_point or 0
        output = np.clip(hidden + point, *DType.INT8.limits)
        if "projection_weights" in given:
            steps = product(output - point, "projection_weights", given.get("projection_bias", 0))
            output = np.clip(steps + node.output.zero_point, *clip_limits(params.projection_clip, node.output))
        return {"output": output, "cell_state": cell}


register("recurrent", LstmQuantized(), Qlstm())
