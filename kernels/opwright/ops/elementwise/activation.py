"""An activation function as an operator of its own."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, FLOATS, INTEGERS, Array, DType
from opwright.core.params import by_convention
from opwright.core.rules import Rules
from opwright.core.status import Code
from opwright.core.tensor import Quantization, TensorInfo
from opwright.numerics.activations import Activation, ActivationFunction
from opwright.numerics.bounds import Band, Bands
from opwright.numerics.conversion import every_stored_value, nearest_values, real_values
from opwright.numerics.formula import Formula
from opwright.numerics.quantized import Arithmetic, quantized_output
from opwright.numerics.rounding import round_to_float
from opwright.numerics.tflite_activations import tflite_activation
from opwright.ops.contract.alternatives import setting
from opwright.ops.contract.bounds import activated, real_steps
from opwright.ops.contract.operator import Alternative, Arrays, CauseKind, Example, Infos, Node, Operator, Part, Region
from opwright.ops.contract.parts import across
from opwright.ops.elementwise.textbook_forms import activation_formula
from opwright.ops.registry import register

_TABULATED = (*EIGHT_BIT, DType.INT16, DType.UINT16)


class ActivationParams(Activation):
    fixed_output_quantization: bool = by_convention(True, onnx=False, pytorch=False)
    """Whether a quantised logistic or tanh must span its range: in 8 bits, scale 1/256 or 1/128."""
    arithmetic: Arithmetic = by_convention(Arithmetic.EXACT, tflite=Arithmetic.TFLITE)


def _range_quantization(function: ActivationFunction, dtype: DType) -> Quantization | None:
    if function not in (ActivationFunction.LOGISTIC, ActivationFunction.TANH):
        return None
    low, high = dtype.limits
    if function is ActivationFunction.LOGISTIC and dtype is not DType.INT16:
        return Quantization(scale=(1 / (high - low + 1),), zero_point=(low,))
    return Quantization(scale=(2 / (high - low + 1),), zero_point=((low + high + 1) // 2,))


def activation_table(
    activation: Activation, source: TensorInfo, output: TensorInfo, arithmetic: Arithmetic = Arithmetic.EXACT
) -> Array:
    """The output for every 8- or 16-bit input, indexed by the input's bits read as an unsigned number."""
    stored = every_stored_value(source.dtype)
    with np.errstate(all="ignore"):
        if arithmetic is Arithmetic.TFLITE:
            return tflite_activation(activation, stored, source, output)
        return nearest_values(activation.apply(real_values(stored, source)), output)


def look_up(table: Array, stored: Array) -> Array:
    return np.asarray(table[stored.view(f"u{stored.itemsize}")])


class ActivationLayer(Operator[ActivationParams]):
    """One activation function on every element. Integers of 32 and 64 bits take only the functions that clamp."""

    name = "activation"
    aliases = (
        *("ActivationLayer", "Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Celu", "Gelu", "Sigmoid", "Logistic"),
        *("HardSigmoid", "HardSwish", "Hardtanh", "Swish", "SiLU", "Mish", "Softplus", "Softsign"),
        *("ThresholdedRelu", "RELU_N1_TO_1"),
    )
    params = ActivationParams
    settled, fitted = ("function",), ("a",)
    example = Example({"function": "leaky_relu", "a": 0.1}, {"input": {"shape": [2, 8], "dtype": "float32"}})

    def infer(self, rules: Rules, params: ActivationParams) -> tuple[ActivationParams, Infos]:
        source, params = rules.inputs["input"], params.resolved(rules)
        if not rules.dtype("input", FLOATS + INTEGERS) or source.dtype.is_float:
            return params, {"output": source}
        if source.dtype not in _TABULATED:
            message = f"{source.dtype} takes only identity and the ReLUs, unquantised; cast or dequantise it first"
            fits = params.clamp() and not source.quantization
            rules.require(fits, "integer_activation", "params.function", message, code=Code.UNSUPPORTED)
            return params, {"output": source}
        usual = _range_quantization(params.function, source.dtype)
        return params, {"output": quantized_output(rules, source, usual, fixed=params.fixed_output_quantization)}

    def reference(self, node: Node[ActivationParams], inputs: Arrays) -> Arrays:
        stored, params, dtype = inputs["input"], node.params, node.input.dtype
        if dtype.is_float:
            return {"output": nearest_values(params.apply(real_values(stored, node.input)), node.output)}
        if dtype in _TABULATED:
            return {"output": look_up(activation_table(params, node.input, node.output, params.arithmetic), stored)}
        lowest, highest = dtype.limits
        low, high = (int(min(max(bound, lowest), highest)) for bound in params.clamp() or (-math.inf, math.inf))
        return {"output": np.clip(stored, low, high)}

    def matters(self, node: Node[ActivationParams], parameter: str) -> bool:
        if parameter != "arithmetic" or node.input.dtype not in _TABULATED:
            return False
        exact, other = (activation_table(node.params, node.input, node.output, way) for way in Arithmetic)
        return not np.array_equal(exact, other)

    def unrounded(self, node: Node[ActivationParams], inputs: Arrays) -> Array | None:
        return real_steps(node, inputs) if node.output.quantization else None

    def error_bound(self, node: Node[ActivationParams], inputs: Arrays) -> Bands:
        if not node.input.dtype.is_float:
            return {}
        values = inputs["input"].astype(np.float64)
        band = activated(node, Band(values, np.zeros_like(values)), node.params)
        if node.input.dtype.itemsize == 2:
            # ONNX's own definitions cast a and b to the tensor's type.
            a, b = round_to_float(np.array(node.params.constants), node.input.dtype).astype(float).tolist()
            effect = np.abs(node.params.replace(a=a, b=b).apply(values) - band.exact)
            band = band._replace(slack=band.slack + np.where(np.isfinite(effect), effect, 0))
        return {"output": band}

    def alternatives(self, node: Node[ActivationParams]) -> Iterator[Alternative]:
        yield setting(node, "the activation was left out", function="identity")
        for function in ("relu", "relu6", "gelu", "gelu_tanh", "hard_swish", "silu", "logistic"):
            usual = setting(node, "another activation was applied", function=function)
            yield replace(usual, params={"function": function, "a": None, "b": None})
        a, b = node.params.constants
        yield setting(node, "a and b were swapped", CauseKind.ACTIVATION, a=b, b=a)

    def part(self, node: Node[ActivationParams], region: Region) -> Part | None:
        return across(node, region, range(node.output.rank), node.inputs)

    def formula(self, node: Node[ActivationParams], inputs: Arrays) -> Formula | None:
        return activation_formula(node.params, inputs["input"]) if node.input.dtype.is_float else None


register("activation_layer", ActivationLayer())
