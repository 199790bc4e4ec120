"""Operators that fold whole axes: reduce, argmax, argmin and cumsum."""

import math
from collections.abc import Iterator

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import NUMERIC, WIDE_TYPES, Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Int, Ints, OneInt
from opwright.core.tensor import TensorInfo
from opwright.numerics.bounds import FUNCTION_ROUNDINGS, Bands
from opwright.numerics.conversion import converted, real_values, stored_values
from opwright.numerics.formula import Formula
from opwright.numerics.quantized import check_real, requantized
from opwright.ops.contract.bounds import magnitudes, real_steps, same_sign_band, sum_band, wide_results
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, Part, Region, value_port
from opwright.ops.contract.parts import apart_from, following
from opwright.ops.elementwise import tflite_steps
from opwright.ops.elementwise.arithmetic import truncated_quotient
from opwright.ops.elementwise.base import QuantizedParams, follows_tflite
from opwright.ops.elementwise.logic import MASKS
from opwright.ops.indexing.indices import index_dtype
from opwright.ops.reduction.sums import cumsum_formula, reduce_formula
from opwright.ops.registry import register

_TENSOR = {"input": {"shape": [2, 3, 4], "dtype": "float32"}}


class ReduceKind(Choice):
    SUM = "sum"
    MEAN = "mean"
    PROD = "prod"
    SUM_SQUARE = "sum_square"
    MIN = "min"
    MAX = "max"
    L1 = "l1"
    L2 = "l2"
    LOG_SUM = "log_sum"
    LOG_SUM_EXP = "log_sum_exp"
    ANY = "any"
    ALL = "all"


class ReduceParams(QuantizedParams):
    kind: ReduceKind
    axes: Ints | None = None
    """Left out, all of them. One that is repeated counts once."""
    keep_dims: bool = by_convention(True, pytorch=False, tflite=False)
    """Whether the reduced axes stay, with size 1."""
    empty_axes_mean_all: bool = by_convention(False, onnx=True, pytorch=True)
    """Whether an empty list of axes reduces all of them, rather than none."""


class ArgParams(Params):
    axis: OneInt = by_convention(-1, onnx=0)
    keep_dims: bool = by_convention(False, onnx=True)
    """Whether the axis stays, with size 1."""
    flatten: bool | None = None
    """Whether the index counts through the whole tensor. Left out, it does so only under pytorch without an axis."""
    last_index: bool = False
    """Whether the last of equal extremes wins, rather than the first."""
    index_dtype: DType = by_convention(DType.INT32, onnx=DType.INT64, pytorch=DType.INT64, tflite=DType.INT64)
    """The output's type, unless the output states it."""


class CumsumParams(Params):
    axis: OneInt = 0
    exclusive: bool = False
    """Whether each sum leaves out the element at its own position."""
    reverse: bool = False
    """Whether the sums run from the end."""


def _reduced(source: TensorInfo, axes: tuple[Int, ...], keep_dims: bool) -> TensorInfo:
    shape = tuple(
        1 if axis in axes else size for axis, size in enumerate(source.shape) if keep_dims or axis not in axes
    )
    return source.replace(shape=shape, layout=source.layout if len(shape) == source.rank else None)


def _fold(kind: ReduceKind, values: Array, axes: tuple[int, ...]) -> Array:
    """In the type of `values`, but kinds that are not whole by nature need float64."""
    dtype = DType.of(values.dtype)
    low, high = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    count = math.prod(values.shape[axis] for axis in axes)

    def total(terms: Array) -> Array:
        return np.asarray(np.sum(terms, axes, keepdims=True))

    match kind:
        case ReduceKind.SUM:
            result = total(values)
        case ReduceKind.MEAN:
            result = total(values) / count if dtype.is_float else truncated_quotient(total(values), count)
        case ReduceKind.PROD:
            result = np.prod(values, axes, keepdims=True)
        case ReduceKind.SUM_SQUARE:
            result = total(values * values)
        case ReduceKind.MIN:
            result = np.min(values, axes, keepdims=True, initial=high)
        case ReduceKind.MAX:
            result = np.max(values, axes, keepdims=True, initial=low)
        case ReduceKind.L1:
            result = total(np.abs(values))
        case ReduceKind.L2:
            result = np.sqrt(total(values * values))
        case ReduceKind.LOG_SUM:
            result = np.log(total(values))
        case ReduceKind.LOG_SUM_EXP:
            peak = np.max(values, axes, keepdims=True, initial=low)
            peak = np.where(np.isfinite(peak), peak, 0)
            result = np.log(total(np.exp(values - peak))) + peak
        case ReduceKind.ANY:
            result = np.asarray(np.any(values, axes, keepdims=True))
        case ReduceKind.ALL:
            result = np.asarray(np.all(values, axes, keepdims=True))
    return np.asarray(result)


class Reduce(Operator[ReduceParams]):
    """Folds axes into one value each. NaN propagates. Plain integers wrap, and their means, roots and logarithms
    truncate. Over no elements, a mean is NaN and the other kinds give their identity."""

    name = "reduce"
    aliases = (
        *("ReductionOperation", "ReduceMean", "ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL1"),
        *("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare", "sum", "mean", "prod", "amax", "amin"),
        "logsumexp",
    )
    params = ReduceParams
    inputs = (INPUT, value_port("axes"))
    example = Example({"kind": "mean", "axes": [1, 2]}, _TENSOR)

    def infer(self, rules: Rules, params: ReduceParams) -> tuple[ReduceParams, Infos]:
        source = rules.inputs["input"]
        if params.kind in (ReduceKind.ANY, ReduceKind.ALL):
            rules.dtype("input", MASKS)
            source = source.replace(quantization=None)
        else:
            check_real(rules, "input", WIDE_TYPES if params.kind in (ReduceKind.MIN, ReduceKind.MAX) else NUMERIC)
        everything = params.axes is None or (not params.axes and params.empty_axes_mean_all)
        given = range(source.rank) if everything else params.axes or ()
        axes = tuple(sorted({rules.axis(f"axes[{index}]", axis, source.rank) for index, axis in enumerate(given)}))
        output = requantized(rules, _reduced(source, axes, params.keep_dims))
        return params.replace(axes=axes, empty_axes_mean_all=False), {"output": output}

    def reference(self, node: Node[ReduceParams], inputs: Arrays) -> Arrays:
        values, kind, axes = inputs["input"], node.params.kind, node.params.axes or ()
        source, output = node.input, node.output
        whole = kind not in (ReduceKind.L2, ReduceKind.LOG_SUM, ReduceKind.LOG_SUM_EXP)
        if whole and not (output.dtype.is_float or output.quantization):
            result = _fold(kind, values, axes).astype(output.dtype.numpy)
        elif follows_tflite(node) and self.matters(node, "quantized_arithmetic"):
            sums = _fold(ReduceKind.SUM, tflite_steps.centred(values, source), axes)
            count = max(source.size // output.size, 1) if kind is ReduceKind.MEAN else 1
            steps = tflite_steps.mean(sums, count, source.scale / output.scale)
            result = converted(steps + output.zero_point, output.dtype)
        else:
            result = stored_values(_fold(kind, real_values(values, source), axes), output)
        return {"output": result.reshape(output.shape)}

    def matters(self, node: Node[ReduceParams], parameter: str) -> bool:
        rounds = node.input.quantization is not None and node.params.kind in (ReduceKind.MEAN, ReduceKind.SUM)
        return parameter == "quantized_arithmetic" and rounds

    def unrounded(self, node: Node[ReduceParams], inputs: Arrays) -> Array | None:
        return None if node.params.kind in (ReduceKind.ANY, ReduceKind.ALL) else real_steps(node, inputs)

    def error_bound(self, node: Node[ReduceParams], inputs: Arrays) -> Bands:
        kind, terms = node.params.kind, node.input.size // max(node.output.size, 1)
        if not node.output.dtype.is_float or kind in (ReduceKind.MIN, ReduceKind.MAX):
            return {}
        if kind in (ReduceKind.SUM, ReduceKind.MEAN):
            exact, sizes = (wide_results(node, it)["output"] for it in (inputs, magnitudes(inputs)))
            return {"output": sum_band(node, exact, sizes, terms, roundings=2)}
        exact = wide_results(node, inputs)["output"]
        # A logarithm turns the sum's relative error into an absolute one.
        if kind in (ReduceKind.LOG_SUM, ReduceKind.LOG_SUM_EXP):
            band = same_sign_band(node, exact, 1.0, terms, FUNCTION_ROUNDINGS * (2 + np.abs(exact)))
        else:
            band = same_sign_band(node, exact, np.abs(exact), terms, 2)
        return {"output": band._replace(noise=None) if kind is ReduceKind.PROD else band}

    def part(self, node: Node[ReduceParams], region: Region) -> Part | None:
        kept = [axis for axis in range(node.input.rank) if axis not in (node.params.axes or ())]
        places = kept if node.params.keep_dims else range(len(kept))
        return following(node, region, {place: {"input": axis} for place, axis in zip(places, kept)})

    def formula(self, node: Node[ReduceParams], inputs: Arrays) -> Formula | None:
        without_sum = (ReduceKind.PROD, ReduceKind.MIN, ReduceKind.MAX, ReduceKind.ANY, ReduceKind.ALL)
        return None if node.params.kind in without_sum else reduce_formula(node, inputs["input"])

    def acl_refusals(self, node: Node[ReduceParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        if any(axis < node.input.rank - 4 and node.input.shape[axis] > 1 for axis in node.params.axes or ()):
            yield "reducing any but the 4 innermost axes"


class ArgExtreme(Operator[ArgParams]):
    params = ArgParams
    inputs = (INPUT, value_port("axis"))
    example = Example({"axis": 1}, _TENSOR)

    def __init__(self, name: str, extreme: str) -> None:
        self.name = name
        self.__doc__ = f"The index of the {extreme} value along an axis. A NaN counts as the extreme."

    def infer(self, rules: Rules, params: ArgParams) -> tuple[ArgParams, Infos]:
        source = rules.inputs["input"]
        rules.dtype("input", WIDE_TYPES)
        rules.whole_tensor_quantization(source.quantization, "inputs.input")
        flatten = params.flatten
        if flatten is None:
            flatten = rules.convention is Convention.PYTORCH and "axis" not in rules.stated_params
        axis = 0 if flatten else rules.axis("axis", params.axis, source.rank)
        axes = tuple(range(source.rank)) if flatten else (axis,)
        for index in axes:
            message, field = f"axis {index} of input is empty, so it has no extreme", f"inputs.input.shape[{index}]"
            rules.require(source.shape[index], "axis_not_empty", field, message, "at least 1", 0)
        dtype = index_dtype(rules, "output", params.index_dtype, source.size if flatten else source.shape[axis])
        output = _reduced(source, axes, params.keep_dims).replace(dtype=dtype, quantization=None)
        return params.replace(axis=axis, flatten=flatten, index_dtype=dtype), {"output": output}

    def needs_reference(self, node: Node[ArgParams]) -> bool:
        return bool(node.params.flatten) and node.input.rank != 1

    def reference(self, node: Node[ArgParams], inputs: Arrays) -> Arrays:
        values, axis = inputs["input"].ravel() if node.params.flatten else inputs["input"], node.params.axis
        values = values.astype(np.float32) if node.input.dtype is DType.BFLOAT16 else values
        find = np.argmax if self.name == "argmax" else np.argmin
        last = values.shape[axis] - 1
        indices = last - find(np.flip(values, axis), axis) if node.params.last_index else find(values, axis)
        return {"output": np.asarray(indices, node.output.dtype.numpy).reshape(node.output.shape)}

    def matters(self, node: Node[ArgParams], parameter: str) -> bool:
        return parameter != "index_dtype"


class Cumsum(Operator[CumsumParams]):
    """Running sums along an axis. Plain integers wrap."""

    name = "cumsum"
    params = CumsumParams
    inputs = (INPUT, value_port("axis"))
    example = Example({"axis": 1}, _TENSOR)

    def infer(self, rules: Rules, params: CumsumParams) -> tuple[CumsumParams, Infos]:
        source = rules.inputs["input"]
        check_real(rules, "input", NUMERIC)
        return params.replace(axis=rules.axis("axis", params.axis, source.rank)), {"output": requantized(rules, source)}

    def reference(self, node: Node[CumsumParams], inputs: Arrays) -> Arrays:
        params, source = node.params, node.input
        plain = source.dtype.is_integer and not source.quantization
        values = np.moveaxis(inputs["input"] if plain else real_values(inputs["input"], source), params.axis, 0)
        step = -1 if params.reverse else 1
        sums = np.cumsum(values[::step], 0, values.dtype)
        if params.exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return {"output": stored_values(np.moveaxis(sums[::step], 0, params.axis), node.output)}

    def unrounded(self, node: Node[CumsumParams], inputs: Arrays) -> Array | None:
        return real_steps(node, inputs)

    def error_bound(self, node: Node[CumsumParams], inputs: Arrays) -> Bands:
        if not node.output.dtype.is_float:
            return {}
        exact, sizes = (wide_results(node, it)["output"] for it in (inputs, magnitudes(inputs)))
        return {"output": sum_band(node, exact, sizes, node.input.shape[node.params.axis], roundings=0)}

    def part(self, node: Node[CumsumParams], region: Region) -> Part | None:
        return apart_from(node, region, [node.params.axis])

    def formula(self, node: Node[CumsumParams], inputs: Arrays) -> Formula | None:
        return cumsum_formula(node, inputs["input"])


register(
    "reductions",
    Reduce(),
    ArgExtreme("argmax", "largest").known_as("ArgMinMaxLayer"),
    ArgExtreme("argmin", "smallest").known_as("ArgMinMaxLayer"),
    Cumsum(),
)
