"""Softmax and its logarithm."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import FiniteFloat

from opwright.core.dtypes import ACL_LAYER_TYPES, EIGHT_BIT, FLOATS, Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Int
from opwright.core.tensor import Quantization
from opwright.numerics import fixed_point
from opwright.numerics.accumulation import check_accumulator, is_half, narrowed
from opwright.numerics.bounds import FUNCTION_ROUNDINGS, LEAST_NORMAL, Band, Bands
from opwright.numerics.conversion import nearest_values, real_values
from opwright.numerics.fixed_point_functions import exp_of_negative, logarithm, reciprocal
from opwright.numerics.formula import Formula, FunctionRows, Index, KernelArithmetic, flat_sum, take_rows
from opwright.numerics.interpolated_tables import softmax16
from opwright.numerics.quantized import Arithmetic, quantized_output
from opwright.numerics.rounding import saturate
from opwright.ops.contract.alternatives import Change, narrow_accumulator, narrow_types, setting
from opwright.ops.contract.bounds import real_steps, same_sign_band, wide_results
from opwright.ops.contract.operator import Alternative, Arrays, CauseKind, Example, Infos, Node, Operator, Part, Region
from opwright.ops.contract.parts import apart_from
from opwright.ops.registry import register

# Integer bits of TFLite's fixed-point differences from the maximum, and of its sum of exponentials.
DIFFERENCE_BITS, SUM_BITS = 5, 12
_WIDENED_QUANTIZATION = Quantization.model_construct(scale=(2**-16,), zero_point=(-(2**15),))


class SoftmaxParams(Params):
    axis: Int = -1
    beta: FiniteFloat = 1.0
    """The inputs are multiplied by it first."""
    fixed_output_quantization: bool = by_convention(True, onnx=False, pytorch=False)
    """Whether an 8-bit output must have scale 1/256 from the type's lowest value (log_softmax: 1/16 to its highest)."""
    arithmetic: Arithmetic = by_convention(Arithmetic.EXACT, tflite=Arithmetic.TFLITE)
    accumulator: DType | None = None
    """The type of the sum. Only float16 and bfloat16 change anything: every term and step is then rounded."""


def difference_scaling(node: Node[SoftmaxParams]) -> tuple[Array, Array]:
    """The multiplier and shift that take a difference of stored values to Q5."""
    beta = float(np.float32(node.params.beta))
    return fixed_point.split_multiplier(beta * node.input.scale * 2.0 ** (31 - DIFFERENCE_BITS))


def _radius(node: Node[SoftmaxParams]) -> int:
    """The largest difference that is sure to fit Q5."""
    return math.floor(math.ldexp(2**DIFFERENCE_BITS - 1, 31 - DIFFERENCE_BITS - int(difference_scaling(node)[1])))


def fixed_point_exponentials(node: Node[SoftmaxParams]) -> Array:
    """For the arithmetic tflite: exp(-beta * scale * d) in Q0 for d = max - x from 0 to 255, or 0 if out of range."""
    distances = np.arange(256)
    scaled = fixed_point.scale_rounding_twice(-distances, *difference_scaling(node))
    return np.where(distances <= _radius(node), exp_of_negative(scaled, DIFFERENCE_BITS), 0)


class _Softmax(Operator[SoftmaxParams]):
    params = SoftmaxParams
    fitted = ("beta",)
    example = Example({"axis": -1}, {"input": {"shape": [2, 10], "dtype": "float32"}})

    dtypes: tuple[DType, ...] = FLOATS + EIGHT_BIT
    wider_outputs: tuple[DType, ...] = ()
    """What the arithmetic tflite may give for an 8-bit input."""

    def usual_quantization(self, dtype: DType) -> Quantization:
        raise NotImplementedError

    def infer(self, rules: Rules, params: SoftmaxParams) -> tuple[SoftmaxParams, Infos]:
        source = rules.inputs["input"]
        supported = rules.dtype("input", self.dtypes)
        check_accumulator(rules, params.accumulator, source.dtype)
        explicit = params.replace(axis=rules.axis("axis", params.axis, source.rank))
        if source.dtype.is_float or not supported:
            return explicit, {"output": source}
        is_fixed_point = params.arithmetic is Arithmetic.TFLITE
        message = f"the arithmetic tflite needs a positive beta, not {params.beta}"
        rules.require(params.beta > 0 or not is_fixed_point, "beta_positive", "params.beta", message)
        fixed = params.fixed_output_quantization or is_fixed_point
        widens = is_fixed_point and source.dtype in EIGHT_BIT and rules.stated().dtype in self.wider_outputs
        usual = _WIDENED_QUANTIZATION if widens else self.usual_quantization(source.dtype)
        output = quantized_output(rules, source, usual, fixed=fixed)
        return explicit, {"output": output.replace(dtype=DType.INT16) if widens else output}

    def matters(self, node: Node[SoftmaxParams], parameter: str) -> bool:
        return parameter == "arithmetic" and node.input.dtype.is_integer

    def needs_reference(self, node: Node[SoftmaxParams]) -> bool:
        return is_half(node.params.accumulator)

    def unrounded(self, node: Node[SoftmaxParams], inputs: Arrays) -> Array | None:
        return real_steps(node, inputs)

    def error_bound(self, node: Node[SoftmaxParams], inputs: Arrays) -> Bands:
        if not node.output.dtype.is_float:
            return {}
        axis, beta = node.params.axis, node.params.beta
        # Rounding an exponent moves its exponential by the exponent's own size.
        roundings = 2 * np.abs(np.nan_to_num(_below_maximum(node, inputs["input"]), neginf=0)) + 2 * FUNCTION_ROUNDINGS
        if beta != 1:
            scaled = np.nan_to_num(real_values(inputs["input"], node.input) * beta, neginf=0)
            roundings += 2 * (np.abs(scaled) + np.abs(scaled.max(axis, keepdims=True)))
        terms = 1 if is_half(node.params.accumulator) else node.input.shape[axis]
        return {"output": self.band(node, wide_results(node, inputs)["output"], terms, roundings)}

    def band(self, node: Node[SoftmaxParams], exact: Array, terms: int, roundings: Array) -> Band:
        """From the roundings of a probability."""
        raise NotImplementedError

    def formula(self, node: Node[SoftmaxParams], inputs: Arrays) -> Formula | None:
        if _uses_fixed_point(node) or is_half(node.params.accumulator):
            return None
        axes, size = (node.params.axis,), node.input.shape[node.params.axis]
        denominator, row = flat_sum("the denominator", size), flat_sum("each row", size, "values")

        def gather(index: Index) -> FunctionRows:
            scores = real_values(take_rows(inputs["input"], axes, index), node.input) * node.params.beta

            def evaluate(arithmetic: KernelArithmetic) -> Array:
                terms, shift = arithmetic.exponentials(scores, row)
                result = self.from_sums(arithmetic, scores - shift, terms, arithmetic.sum(terms, denominator)[:, None])
                return result if node.output.dtype.is_float else nearest_values(result, node.output).astype(np.float64)

            return FunctionRows(evaluate)

        return Formula(node.input.shape, axes, (denominator, row), gather)

    def from_sums(self, arithmetic: KernelArithmetic, exponents: Array, terms: Array, sums: Array) -> Array:
        raise NotImplementedError

    def alternatives(self, node: Node[SoftmaxParams]) -> Iterator[Alternative]:
        yield setting(node, "beta was ignored", beta=1.0)
        if node.params.beta:
            yield setting(node, "beta divided the inputs, as a temperature does", beta=1 / node.params.beta)
        for axis in range(node.input.rank):
            yield setting(node, "it ran along another axis", axis=axis)
        for dtype in narrow_types(node.input.dtype):
            yield narrow_accumulator(node, dtype)

    def can_change(self, node: Node[SoftmaxParams], parameter: str) -> bool:
        return node.input.dtype.is_integer

    def part(self, node: Node[SoftmaxParams], region: Region) -> Part | None:
        return apart_from(node, region, [node.params.axis])


def _below_maximum(node: Node[SoftmaxParams], stored: Array) -> Array:
    scaled = real_values(stored, node.input) * node.params.beta
    return np.asarray(scaled - scaled.max(node.params.axis, keepdims=True))


def _narrow_sums(node: Node[SoftmaxParams], exponentials: Array) -> Array:
    axis, dtype = node.params.axis, node.params.accumulator
    assert dtype
    sums = np.zeros(())
    for term in np.moveaxis(narrowed(exponentials, dtype), axis, 0):
        sums = narrowed(sums + term, dtype)
    return np.expand_dims(sums, axis)


def _all_narrow(dtype: DType, node: Node[SoftmaxParams], inputs: Arrays) -> Arrays:
    exponentials = narrowed(np.exp(_below_maximum(node, inputs["input"])), dtype)
    sums = _narrow_sums(replace(node, params=node.params.replace(accumulator=dtype)), exponentials)
    return {"output": nearest_values(narrowed(exponentials / sums, dtype), node.output)}


def _uses_fixed_point(node: Node[SoftmaxParams]) -> bool:
    return node.params.arithmetic is Arithmetic.TFLITE and node.input.dtype.is_integer


def _fixed_point_terms(node: Node[SoftmaxParams], stored: Array) -> tuple[Array, Array, Array]:
    """Each element's distance from the maximum, its exponential in Q0, and their sums in Q12."""
    axis = node.params.axis
    distances = stored.max(axis, keepdims=True).astype(np.int64) - stored
    exponentials = fixed_point_exponentials(node)[distances]
    sums = fixed_point.rounding_shift_right(exponentials, SUM_BITS).sum(axis, keepdims=True)
    return distances, exponentials, np.minimum(sums, fixed_point.HIGHEST)


class Softmax(_Softmax):
    """exp(beta * x) over its sum along one axis. For an int16 input, the output has scale 2^-15.

    With the arithmetic tflite, an 8-bit input may have an output stated as int16, of scale 2^-16 from -32768.
    """

    name = "softmax"
    acl_rank = 4
    acl_dtypes = (*ACL_LAYER_TYPES, DType.BFLOAT16)
    aliases = ("SoftmaxLayer",)
    dtypes = (*FLOATS, *EIGHT_BIT, DType.INT16)
    wider_outputs = (DType.INT16,)

    def usual_quantization(self, dtype: DType) -> Quantization:
        if dtype is DType.INT16:
            return Quantization(scale=(2**-15,))
        return Quantization(scale=(1 / 256,), zero_point=(dtype.limits[0],))

    def reference(self, node: Node[SoftmaxParams], inputs: Arrays) -> Arrays:
        if _uses_fixed_point(node) and node.input.dtype is DType.INT16:
            stored, axis = inputs["input"].astype(np.int64), node.params.axis
            scale = float(np.float32(node.params.beta) * np.float32(node.input.scale))
            return {"output": softmax16(stored - stored.max(axis, keepdims=True), axis, scale).astype(np.int16)}
        if _uses_fixed_point(node):
            _, exponentials, sums = _fixed_point_terms(node, inputs["input"])
            inverse, shift = reciprocal(sums, SUM_BITS)
            shift = shift + 31 - 8 * node.output.dtype.itemsize
            steps = fixed_point.rounding_shift_right(fixed_point.high_multiply(inverse, exponentials), shift)
            return {"output": saturate(steps + node.output.zero_point, node.output.dtype)}
        exponentials = np.exp(_below_maximum(node, inputs["input"]))
        if is_half(node.params.accumulator):
            return {"output": nearest_values(exponentials / _narrow_sums(node, exponentials), node.output)}
        return {"output": nearest_values(exponentials / exponentials.sum(node.params.axis, keepdims=True), node.output)}

    def band(self, node: Node[SoftmaxParams], exact: Array, terms: int, roundings: Array) -> Band:
        # Fast exponentials stop at about the least normal number.
        return same_sign_band(node, exact, exact + LEAST_NORMAL * 2**24 / FUNCTION_ROUNDINGS, terms, roundings)

    def from_sums(self, arithmetic: KernelArithmetic, exponents: Array, terms: Array, sums: Array) -> Array:
        return np.asarray(terms / arithmetic.statistic(sums, divisor=True))

    def alternatives(self, node: Node[SoftmaxParams]) -> Iterator[Alternative]:
        yield from super().alternatives(node)
        for dtype in narrow_types(node.input.dtype):
            how = f"the running sum was kept in {dtype}, as were the exponentials and quotients"
            yield Alternative(
                CauseKind.ACCUMULATOR, Change.SHORT_ACCUMULATOR, how, reference=partial(_all_narrow, dtype)
            )


class LogSoftmax(_Softmax):
    """The logarithm of softmax."""

    name = "log_softmax"
    acl_rank = 4
    acl_dtypes = (*ACL_LAYER_TYPES, DType.BFLOAT16)
    aliases = ("LogSoftmaxLayer",)

    def usual_quantization(self, dtype: DType) -> Quantization:
        return Quantization(scale=(1 / 16,), zero_point=(dtype.limits[1],))

    def reference(self, node: Node[SoftmaxParams], inputs: Arrays) -> Arrays:
        if _uses_fixed_point(node):
            distances, _, sums = _fixed_point_terms(node, inputs["input"])
            below = fixed_point.scale_rounding_twice(-distances, *difference_scaling(node))
            logarithms = below - logarithm(sums, SUM_BITS, DIFFERENCE_BITS)
            steps = fixed_point.rounding_shift_right(logarithms, 31 - DIFFERENCE_BITS - 4)
            steps = np.where(distances <= _radius(node), steps, -256)
            return {"output": saturate(steps + node.output.zero_point, node.output.dtype)}
        below, axis = _below_maximum(node, inputs["input"]), node.params.axis
        if is_half(node.params.accumulator):
            return {"output": nearest_values(below - np.log(_narrow_sums(node, np.exp(below))), node.output)}
        # Leaving one maximum out of the sum keeps a logarithm near 0 accurate.
        others = np.where(below == 0, 0, np.exp(below)).sum(axis, keepdims=True)
        logarithms = below - np.log1p(others + ((below == 0).sum(axis, keepdims=True) - 1))
        return {"output": nearest_values(logarithms, node.output)}

    def band(self, node: Node[SoftmaxParams], exact: Array, terms: int, roundings: Array) -> Band:
        return same_sign_band(node, exact, 1.0, terms, roundings + 2 * np.abs(exact))

    def from_sums(self, arithmetic: KernelArithmetic, exponents: Array, terms: Array, sums: Array) -> Array:
        return arithmetic.choose(
            lambda: exponents - arithmetic.statistic(np.log(arithmetic.statistic(sums))),
            lambda rounded: np.log(rounded(terms / sums)),
        )


register("softmax", Softmax(), LogSoftmax())
