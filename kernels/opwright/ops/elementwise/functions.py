"""Mathematical functions of one tensor."""

from collections.abc import Callable
from functools import partial

import numpy as np

from opwright.core.dtypes import FLOATS, NUMERIC, Array, DType
from opwright.core.rules import Rules
from opwright.core.tensor import TensorInfo
from opwright.numerics.bounds import FUNCTION_ROUNDINGS, Bands
from opwright.numerics.conversion import converted, real_values, stored_values
from opwright.numerics.error_function import erf
from opwright.numerics.interpolated_tables import interpolate, make_table
from opwright.numerics.quantized import check_real, requantized
from opwright.numerics.rounding import Rounding, round_to_integer
from opwright.ops.contract.bounds import float_bands, real_steps
from opwright.ops.contract.operator import Arrays, Example, Infos, Node
from opwright.ops.elementwise import tflite_steps
from opwright.ops.elementwise.base import QuantizedParams, Unary, follows_tflite
from opwright.ops.registry import register

_EXACT = ("abs", "neg", "sign", "floor", "ceil", "round")
_WITHOUT_CANCELLATION = ("square", "reciprocal", "sqrt", "rsqrt", "exp", "expm1", "log1p", "cosh")
_ROUNDINGS_AT_ZERO = 4
_INTERPOLATED = ("exp", "log", "rsqrt")
"""In 16 bits, LiteRT reads these from a small table."""


class Function(Unary[QuantizedParams]):
    """The output has the input's type. Quantised tensors are worked on by their real values."""

    params = QuantizedParams
    example = Example({}, {"input": {"shape": [2, 2], "dtype": "float32", "data": [0.25, 0.5, 0.75, 1]}})

    def __init__(
        self,
        name: str,
        function: Callable[[Array], Array],
        description: str,
        dtypes: tuple[DType, ...] = FLOATS,
        tflite: Callable[[Array, float, float], Array] | None = None,
    ) -> None:
        self.name, self.function, self.__doc__, self.dtypes, self.tflite = name, function, description, dtypes, tflite

    def infer(self, rules: Rules, params: QuantizedParams) -> tuple[QuantizedParams, Infos]:
        check_real(rules, "input", self.dtypes)
        return params, {"output": requantized(rules, rules.inputs["input"])}

    def reference(self, node: Node[QuantizedParams], inputs: Arrays) -> Arrays:
        values, source, output = inputs["input"], node.input, node.output
        if source.dtype.is_integer and not source.quantization:
            return {"output": self.function(values)}
        if not follows_tflite(node):
            return {"output": stored_values(self.function(real_values(values, source)), output)}
        if self.name in _INTERPOLATED and source.dtype is DType.INT16:
            low, high = (np.float32(source.scale) * (limit - source.zero_point) for limit in source.dtype.limits)
            table = make_table(partial(self._table_entries, output), low, high, np.float32(output.scale))
            steps = interpolate(table, values.astype(np.int64))
        elif self.tflite:
            steps = self.tflite(tflite_steps.centred(values, source), source.scale, output.scale)
        else:
            real = self._table_entries(output, real_values(values, source).astype(np.float32))
            scaled = real * (np.float32(1) / np.float32(output.scale))
            steps = round_to_integer(np.nan_to_num(scaled), Rounding.HALF_AWAY).astype(np.float64)
        return {"output": converted(steps + output.zero_point, output.dtype)}

    def _table_entries(self, output: TensorInfo, values: Array) -> Array:
        """LiteRT fills its tables in float32. Where log and rsqrt have no value, it takes the end of the range."""
        # The two steps of rsqrt are each rounded. The others are one call of C's library.
        real = np.asarray(self.function(values if self.name == "rsqrt" else values.astype(np.float64)), np.float32)
        if self.name not in ("log", "rsqrt"):
            return real
        end = output.dtype.limits[self.name == "rsqrt"] - output.zero_point
        return np.where(values > 0, real, end * np.float32(output.scale))

    def matters(self, node: Node[QuantizedParams], parameter: str) -> bool:
        return node.input.quantization is not None

    def unrounded(self, node: Node[QuantizedParams], inputs: Arrays) -> Array | None:
        return real_steps(node, inputs) if node.output.quantization else None

    def error_bound(self, node: Node[QuantizedParams], inputs: Arrays) -> Bands:
        if self.name in _EXACT:
            return {}
        # Near a zero of a curve, usual approximations err relative to 1 rather than to the result.
        floor = _ROUNDINGS_AT_ZERO * (self.name not in _WITHOUT_CANCELLATION)
        return float_bands(node, inputs, lambda port, exact: FUNCTION_ROUNDINGS * np.abs(exact) + floor)


register(
    "elementwise",
    Function("abs", np.abs, "The absolute value. Plain integers wrap.", NUMERIC, tflite_steps.absolute).known_as(
        "ElementwiseUnaryLayer"
    ),
    Function("neg", np.negative, "The negative. Plain integers wrap.", NUMERIC).known_as("negative"),
    Function("sign", np.sign, "-1, 0 or 1. NaN stays NaN.", NUMERIC),
    Function("square", np.square, "The square. Plain integers wrap.", NUMERIC),
    Function("floor", np.floor, "The nearest whole number below."),
    Function("ceil", np.ceil, "The nearest whole number above."),
    Function("round", np.rint, "The nearest whole number; ties go to the even one."),
    Function("reciprocal", np.reciprocal, "1 / x."),
    Function("sqrt", np.sqrt, "The square root.", tflite=tflite_steps.sqrt),
    Function("rsqrt", lambda x: 1 / np.sqrt(x), "1 / sqrt(x).", tflite=tflite_steps.rsqrt),
    Function("exp", np.exp, "The exponential.").known_as("ElementwiseUnaryLayer"),
    Function("log", np.log, "The natural logarithm."),
    Function("expm1", np.expm1, "exp(x) - 1, which stays exact near 0."),
    Function("log1p", np.log1p, "log(1 + x), which stays exact near 0."),
    Function("erf", erf, "The error function."),
    Function("sin", np.sin, "The sine, of radians."),
    Function("cos", np.cos, "The cosine, of radians."),
    Function("tan", np.tan, "The tangent, of radians."),
    Function("asin", np.arcsin, "The inverse sine.").known_as("arcsin"),
    Function("acos", np.arccos, "The inverse cosine.").known_as("arccos"),
    Function("atan", np.arctan, "The inverse tangent.").known_as("arctan"),
    Function("sinh", np.sinh, "The hyperbolic sine."),
    Function("cosh", np.cosh, "The hyperbolic cosine."),
    Function("tanh", np.tanh, "The hyperbolic tangent."),
    Function("asinh", np.arcsinh, "The inverse hyperbolic sine."),
    Function("acosh", np.arccosh, "The inverse hyperbolic cosine."),
    Function("atanh", np.arctanh, "The inverse hyperbolic tangent."),
)
