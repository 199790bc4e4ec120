"""Arithmetic on two tensors that broadcast."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import EIGHT_BIT, NUMERIC, Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.status import Code
from opwright.core.tensor import TensorInfo
from opwright.numerics.activations import NO_ACTIVATION, FusedActivation
from opwright.numerics.bounds import FUNCTION_ROUNDINGS, Band, Bands
from opwright.numerics.conversion import converted, real_values
from opwright.numerics.quantized import check_real, requantized
from opwright.ops.contract import bounds
from opwright.ops.contract.bounds import real_steps, unit_of
from opwright.ops.contract.operator import Arrays, Infos, Node, P
from opwright.ops.elementwise import tflite_steps
from opwright.ops.elementwise.base import (
    Binary,
    NoParams,
    Overflow,
    QuantizedParams,
    broadcast,
    check_alike,
    follows_tflite,
)
from opwright.ops.elementwise.fused import activated, clamped, fused_activation, with_resolved_activation
from opwright.ops.registry import register

_WRAP = Overflow.WRAP
_BY_255 = float(np.float32(1 / 255))


class DivParams(QuantizedParams):
    activation: FusedActivation = NO_ACTIVATION
    """Applied to the result. Integer results fuse only the ReLUs."""


class AddParams(DivParams):
    overflow: Overflow = by_convention(Overflow.SATURATE, onnx=_WRAP, pytorch=_WRAP, tflite=_WRAP)
    """For plain integers; quantised tensors always saturate."""


class MulParams(AddParams):
    scale: float = 1.0
    """A further factor. For plain integers it is 2^-n with n from 0 to 15 (truncated), or 1/255 (to nearest)."""


class ModParams(Params):
    fmod: bool = False
    """Whether the result has the sign of a, as in C, rather than that of b, as in Python."""


class ArithmeticOperator(Binary[P]):
    """The output has the type of `a`. Quantised tensors are worked on by their real values."""

    tflite: Callable[[Array, Array, tuple[float, ...], int], Array] | None = None
    roundings = 1
    """How many a float32 result may have been through; 0 for one that is exact."""

    def real(self, a: Array, b: Array, params: P) -> Array:
        """On float64 operands."""
        raise NotImplementedError

    def integer(self, a: Array, b: Array, node: Node[P]) -> Array:
        """On plain integers, in their own type."""
        return self.real(a, b, node.params)

    def check_types(self, rules: Rules) -> DType:
        """Gives the output's type."""
        check_alike(rules, "b", "a")
        return rules.inputs["a"].dtype

    def infer(self, rules: Rules, params: P) -> tuple[P, Infos]:
        check_real(rules, "a", NUMERIC)
        check_real(rules, "b", NUMERIC)
        dtype = self.check_types(rules)
        output = requantized(rules, broadcast(rules, ("a", "b")).replace(dtype=dtype))
        return with_resolved_activation(rules, params, output), {"output": output}

    def reference(self, node: Node[P], inputs: Arrays) -> Arrays:
        (a, b), output = (node.inputs[port] for port in "ab"), node.output
        activation = fused_activation(node.params)
        if output.dtype.is_integer and not output.quantization:
            return {"output": clamped(self.integer(inputs["a"], inputs["b"], node), activation, output)}
        if self.tflite and follows_tflite(node):
            scales = (a.scale, b.scale, output.scale / getattr(node.params, "scale", 1.0))
            centred = tflite_steps.centred(inputs["a"], a), tflite_steps.centred(inputs["b"], b)
            steps = self.tflite(*centred, scales, 8 * output.dtype.itemsize) + output.zero_point
            return {"output": clamped(converted(steps, output.dtype), activation, output)}
        real = self.real(real_values(inputs["a"], a), real_values(inputs["b"], b), node.params)
        return {"output": activated(real, activation, output)}

    def matters(self, node: Node[P], parameter: str) -> bool:
        quantized = node.output.quantization is not None
        return node.output.dtype.is_integer and not quantized if parameter == "overflow" else quantized

    def unrounded(self, node: Node[P], inputs: Arrays) -> Array | None:
        return real_steps(node, inputs)

    def error_bound(self, node: Node[P], inputs: Arrays) -> Bands:
        if not (self.roundings and node.output.dtype.is_float):
            return {}
        a, b = (real_values(inputs[port], node.inputs[port]) for port in "ab")
        exact = np.asarray(self.real(a, b, node.params))
        band = Band(exact, self.roundings * unit_of(node) * np.abs(exact))
        return {"output": bounds.activated(node, band, fused_activation(node.params))}


def _overflowing(function: np.ufunc, a: Array, b: Array, node: Node[Any]) -> Array:
    dtype = node.output.dtype
    wrapped = np.asarray(function(a.astype(dtype.numpy), b.astype(dtype.numpy)))
    if node.params.overflow is Overflow.WRAP:
        return wrapped
    # Wrapping moves a value by at least 2^bits, far more than float64 errs by.
    excess = function(a.astype(np.float64), b.astype(np.float64)) - wrapped
    low, high = (dtype.numpy.type(limit) for limit in dtype.limits)
    return np.where(np.abs(excess) > 2.0 ** (8 * dtype.itemsize - 1), np.where(excess > 0, high, low), wrapped)


def _saturating_if_quantized(rules: Rules, params: Any, output: TensorInfo) -> Any:
    if not output.quantization:
        return params
    # Only under acl does wrap come from the caller and not from the convention.
    refused = params.overflow is Overflow.WRAP and rules.convention is Convention.ACL and rules.operator != "add"
    message = "quantised tensors cannot wrap"
    rules.require(not refused, "quantized_saturates", "params.overflow", message, Overflow.SATURATE, params.overflow)
    return params.replace(overflow=Overflow.SATURATE)


class _Sum(ArithmeticOperator[AddParams]):
    params = AddParams
    function: np.ufunc

    def infer(self, rules: Rules, params: AddParams) -> tuple[AddParams, Infos]:
        params, outputs = super().infer(rules, params)
        return _saturating_if_quantized(rules, params, outputs["output"]), outputs

    def real(self, a: Array, b: Array, params: AddParams) -> Array:
        return np.asarray(self.function(a, b))

    def integer(self, a: Array, b: Array, node: Node[AddParams]) -> Array:
        return _overflowing(self.function, a, b, node)


class Add(_Sum):
    """a + b."""

    name = "add"
    aliases = ("ArithmeticAddition", "ElementwiseOperations", "ADD_N")
    function = np.add
    tflite = staticmethod(tflite_steps.add)


class Sub(_Sum):
    """a - b."""

    name = "sub"
    aliases = ("ArithmeticSubtraction", "subtract")
    function = np.subtract
    tflite = staticmethod(tflite_steps.sub)


class Mul(ArithmeticOperator[MulParams]):
    """a * b * scale. As in ACL, plain uint8 and int16 may be mixed, and uint8 may give an int16 output.

    With the arithmetic tflite, quantised int16 may give an 8-bit output, as in an LSTM cell. LiteRT then takes the
    inputs' scales for 2^-15 and the output's for 2^-7, whatever they are.
    """

    name = "mul"
    aliases = ("PixelWiseMultiplication", "multiply")
    roundings = 2
    params = MulParams
    tflite = staticmethod(tflite_steps.mul)

    def check_types(self, rules: Rules) -> DType:
        dtypes = {info.dtype for info in rules.inputs.values()} | {rules.stated().dtype or rules.inputs["a"].dtype}
        plain = not any(info.quantization for info in rules.inputs.values())
        return DType.INT16 if plain and dtypes == {DType.UINT8, DType.INT16} else super().check_types(rules)

    def infer(self, rules: Rules, params: MulParams) -> tuple[MulParams, Infos]:
        scale = params.scale
        message = f"scale must be a positive float32 number, not {scale}"
        rules.require(2.0**-149 <= scale <= DType.FLOAT32.limits[1], "scale_positive", "params.scale", message)
        params, outputs = super().infer(rules, params)
        output = outputs["output"]
        narrows = output.quantization and output.dtype is DType.INT16 and rules.stated().dtype in EIGHT_BIT
        if narrows and params.quantized_arithmetic == "tflite" and scale == 1:
            outputs = {"output": output.replace(dtype=rules.stated().dtype)}
        if scale != 1 and output.dtype.is_integer and not output.quantization:
            scale = _BY_255 if abs(scale - _BY_255) < 1e-5 else scale
            message = f"for integers, scale must be 1/255 or 2^-n with n from 0 to 15, not {scale}"
            known = scale in (_BY_255, *(2.0**-n for n in range(16)))
            rules.require(known, "integer_scale", "params.scale", message)
            message = f"products of {output.dtype} cannot be scaled"
            narrow = output.dtype.limits[1] < 2**31
            rules.require(narrow, "scaled_dtype", "params.scale", message, code=Code.UNSUPPORTED)
        return _saturating_if_quantized(rules, params.replace(scale=scale), output), outputs

    def reference(self, node: Node[MulParams], inputs: Arrays) -> Arrays:
        output = node.output
        if output.dtype.itemsize >= node.inputs["a"].dtype.itemsize:
            return super().reference(node, inputs)
        steps = tflite_steps.narrowing_mul(inputs["a"], inputs["b"]) + output.zero_point
        return {"output": clamped(converted(steps, output.dtype), fused_activation(node.params), output)}

    def real(self, a: Array, b: Array, params: MulParams) -> Array:
        return np.asarray(a * b if params.scale == 1 else a * b * params.scale)

    def integer(self, a: Array, b: Array, node: Node[MulParams]) -> Array:
        params, dtype = node.params, node.output.dtype
        if params.scale == 1:
            return _overflowing(np.multiply, a, b, node)
        product = a.astype(np.int64) * b
        divisor = round(1 / params.scale)
        scaled = np.asarray(
            (product + 127) // 255 if divisor == 255 else truncated_quotient(product, np.int64(divisor))
        )
        return scaled.astype(dtype.numpy) if params.overflow is Overflow.WRAP else converted(scaled, dtype)


def truncated_quotient(a: Array, b: Any) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b)


class Div(ArithmeticOperator[DivParams]):
    """a / b. Plain integers truncate, and give 0 where b is 0."""

    name = "div"
    aliases = ("ElementwiseDivision", "ElementwiseOperations", "divide")
    roundings = 3
    params = DivParams
    tflite = staticmethod(tflite_steps.div)

    def real(self, a: Array, b: Array, params: DivParams) -> Array:
        return np.asarray(a / b)

    def integer(self, a: Array, b: Array, node: Node[DivParams]) -> Array:
        return truncated_quotient(a, b)


class FloorDiv(ArithmeticOperator[NoParams]):
    """a / b, rounded down. A float quotient is first rounded to its type. Plain integers give 0 where b is 0."""

    name = "floor_div"
    aliases = ("floor_divide",)
    roundings = 0
    params = NoParams

    def reference(self, node: Node[NoParams], inputs: Arrays) -> Arrays:
        if node.output.dtype.is_float:
            return {"output": np.floor(inputs["a"] / inputs["b"])}
        return super().reference(node, inputs)

    def real(self, a: Array, b: Array, params: NoParams) -> Array:
        return np.asarray(np.floor(a / b))

    def unrounded(self, node: Node[NoParams], inputs: Arrays) -> Array | None:
        return None if node.output.quantization else np.asarray(inputs["a"].astype(np.float64) / inputs["b"])

    def integer(self, a: Array, b: Array, node: Node[NoParams]) -> Array:
        return np.asarray(a // b)


class Mod(ArithmeticOperator[ModParams]):
    """The remainder of a / b. Plain integers give 0 where b is 0."""

    name = "mod"
    aliases = ("FLOOR_MOD", "remainder", "fmod")
    params = ModParams

    def real(self, a: Array, b: Array, params: ModParams) -> Array:
        return np.asarray(np.fmod(a, b) if params.fmod else np.mod(a, b))


class Pow(ArithmeticOperator[NoParams]):
    """a to the power b, in the type of a; b may have another. Powers of two integers wrap; others truncate."""

    name = "pow"
    acl_dtypes = (DType.FLOAT32, DType.FLOAT16)
    aliases = ("ElementwisePower",)
    roundings = 2 * FUNCTION_ROUNDINGS
    params = NoParams

    def check_types(self, rules: Rules) -> DType:
        a, b = rules.inputs["a"], rules.inputs["b"]
        return super().check_types(rules) if a.quantization or b.quantization else a.dtype

    def real(self, a: Array, b: Array, params: NoParams) -> Array:
        return np.asarray(np.power(a, b))

    def integer(self, a: Array, b: Array, node: Node[NoParams]) -> Array:
        if node.inputs["b"].dtype.is_float:
            return converted(np.power(a.astype(np.float64), b.astype(np.float64)), node.output.dtype)
        # Modulo 2^64, a negative exponent keeps its parity, which is all that the powers of -1 need.
        powers = np.power(a.astype(np.uint64), b.astype(np.uint64))
        return np.where((b < 0) & (np.abs(a) != 1), 0, powers).astype(a.dtype)


class SquaredDifference(ArithmeticOperator[QuantizedParams]):
    """(a - b)^2. Plain integers wrap."""

    name = "squared_difference"
    aliases = ("ElementwiseSquaredDiff",)
    roundings = 3
    params = QuantizedParams
    tflite = staticmethod(tflite_steps.squared_difference)

    def real(self, a: Array, b: Array, params: QuantizedParams) -> Array:
        return np.asarray(np.square(a - b))


class Prelu(ArithmeticOperator[QuantizedParams]):
    """a where it is positive, else a * b: b holds the slopes."""

    name = "prelu"
    aliases = ("PReluLayer",)
    params = QuantizedParams
    tflite = staticmethod(tflite_steps.prelu)

    def real(self, a: Array, b: Array, params: QuantizedParams) -> Array:
        return np.where(a >= 0, a, a * b)


class Maximum(ArithmeticOperator[NoParams]):
    """The larger of a and b. NaN propagates."""

    name = "maximum"
    aliases = ("ElementwiseMax", "Max")
    roundings = 0
    params = NoParams

    def real(self, a: Array, b: Array, params: NoParams) -> Array:
        return np.asarray(np.maximum(a, b))


class Minimum(ArithmeticOperator[NoParams]):
    """The smaller of a and b. NaN propagates."""

    name = "minimum"
    aliases = ("ElementwiseMin", "Min")
    roundings = 0
    params = NoParams

    def real(self, a: Array, b: Array, params: NoParams) -> Array:
        return np.asarray(np.minimum(a, b))


register(
    "elementwise",
    Add(),
    Sub(),
    Mul(),
    Div(),
    FloorDiv(),
    Mod(),
    Pow(),
    SquaredDifference(),
    Prelu(),
    Maximum(),
    Minimum(),
)
