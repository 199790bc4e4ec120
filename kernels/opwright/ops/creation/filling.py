"""Operators that make a tensor from a few numbers: fill, range and one_hot."""

import math

import numpy as np

from opwright.core.dtypes import NUMERIC, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Int, Ints, Number, OneInt
from opwright.core.tensor import TensorInfo
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import check_fits, constant, converted, stored_values
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arity, Arrays, Example, Infos, Node, Operator, Port, value_port
from opwright.ops.movement.base import check_rank, check_sizes
from opwright.ops.registry import register


class TypedParams(Params):
    dtype: DType | None = None
    """The output's type. Left out, it is the stated output's, or else float32."""


class FillParams(TypedParams):
    value: Number = 0
    """The stored value."""
    shape: Ints | None = None
    """Left out, it is that of the input or of the stated output."""


class RangeParams(TypedParams):
    start: Number = 0
    end: Number
    """Exclusive."""
    step: Number = 1
    allow_empty: bool = by_convention(False, onnx=True, pytorch=True, tflite=True)
    """Whether a step that does not lead from start towards end gives no values, rather than a refusal."""


class OneHotParams(TypedParams):
    depth: OneInt
    """The size of the new axis."""
    axis: Int = -1
    """Where the output has the new axis."""
    on_value: Number = 1
    off_value: Number = 0
    negative_indices: bool = by_convention(False, onnx=True)
    """Whether a negative index counts from the end, rather than being out of range."""


def _made(rules: Rules, params: TypedParams, shape: tuple[int, ...], like: TensorInfo | None = None) -> TensorInfo:
    stated = rules.stated()
    rules.whole_tensor_quantization(stated.quantization, "outputs.output")
    dtype = params.dtype or stated.dtype or (like.dtype if like else DType.FLOAT32)
    layout, quantization = stated.layout, stated.quantization
    if like and (like.shape, like.dtype) == (shape, dtype):
        layout, quantization = layout or like.layout, quantization or like.quantization
    return TensorInfo.model_construct(shape=shape, dtype=dtype, layout=layout, quantization=quantization)


class Fill(Operator[FillParams]):
    """A tensor in which every element is one value."""

    name = "fill"
    aliases = ("ConstantOfShape", "full")
    params = FillParams
    inputs = (
        Port("input", "A tensor whose shape and type the output takes. Its values are not read.", Arity.OPTIONAL),
        value_port("shape"),
        value_port("value"),
    )
    example = Example({"value": 1.5}, {"input": {"shape": [2, 3], "dtype": "float32"}})

    def infer(self, rules: Rules, params: FillParams) -> tuple[FillParams, Infos]:
        like = rules.inputs.get("input")
        shape = params.shape if params.shape is not None else like.shape if like else rules.stated().shape
        rules.require(
            shape is not None, "required", "params.shape", "give params.shape, an input, or the output's shape"
        )
        check_sizes(rules, "shape", shape or ())
        output = _made(rules, params, shape or (), like)
        check_fits(rules, "value", params.value, output.dtype)
        return params.replace(shape=shape, dtype=output.dtype), {"output": output}

    def reference(self, node: Node[FillParams], inputs: Arrays) -> Arrays:
        return {"output": np.full(node.output.shape, constant(node.params.value, node.output.dtype))}


def _range_count(rules: Rules, params: RangeParams) -> int:
    start, end, step = params.start, params.end, params.step
    rules.require(step != 0, "step_not_zero", "params.step", "step must not be 0")
    rules.stop_if_broken()
    whole = all(isinstance(number, int) for number in (start, end, step))
    steps = 0 if whole else (end - start) / step
    message = f"from {start} to {end} in steps of {step} is no finite range"
    rules.require(math.isfinite(steps) and math.isfinite(step), "range_finite", "params.end", message)
    rules.stop_if_broken()
    count = math.floor(-((start - end) // step)) if whole else math.ceil(steps)
    message = f"steps of {step} do not lead from {start} towards {end}"
    rules.require(count > 0 or params.allow_empty, "range_not_empty", "params.step", message)
    return max(count, 0)


class Range(Operator[RangeParams]):
    """start + i * step, for as long as that is short of end. A quantised output holds these as real values."""

    name = "range"
    aliases = ("arange",)
    params = RangeParams
    inputs = (value_port("start"), value_port("end"), value_port("step"))
    example = Example({"start": 1, "end": 4, "step": 0.5}, {})

    def infer(self, rules: Rules, params: RangeParams) -> tuple[RangeParams, Infos]:
        output = _made(rules, params, (_range_count(rules, params),))
        rules.require(output.dtype in NUMERIC, "dtype_supported", "params.dtype", "a range cannot be of bool")
        if output.size and not output.quantization:
            last, (low, high) = params.start + (output.size - 1) * params.step, output.dtype.limits
            message = f"{output.dtype} cannot hold the values from {params.start} to {last}"
            rules.require(low <= params.start <= high and low <= last <= high, "value_fits", "params.end", message)
        return params.replace(dtype=output.dtype), {"output": output}

    def reference(self, node: Node[RangeParams], inputs: Arrays) -> Arrays:
        start, step, output = node.params.start, node.params.step, node.output
        if isinstance(start, int) and isinstance(step, int) and output.dtype.is_integer and not output.quantization:
            wrapped = np.arange(output.size, dtype=np.uint64) * np.uint64(step % 2**64) + np.uint64(start % 2**64)
            return {"output": wrapped.astype(output.dtype.numpy)}
        return {"output": stored_values(float(start) + np.arange(output.size) * float(step), output)}

    def matters(self, node: Node[RangeParams], parameter: str) -> bool:
        return False

    def error_bound(self, node: Node[RangeParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 4)


class OneHot(Operator[OneHotParams]):
    """A new axis that holds on_value at each index and off_value elsewhere. An index out of range sets nothing."""

    name = "one_hot"
    params = OneHotParams
    inputs = (Port("indices", "Classes. Floats are truncated."), *map(value_port, ("depth", "on_value", "off_value")))
    example = Example({"depth": 4}, {"indices": {"shape": [3], "dtype": "int32", "data": [2, 0, 3]}})

    def infer(self, rules: Rules, params: OneHotParams) -> tuple[OneHotParams, Infos]:
        shape = rules.inputs["indices"].shape
        rules.dtype("indices", NUMERIC)
        rules.at_least("depth", params.depth, 0)
        check_rank(rules, len(shape) + 1, "inputs.indices.shape")
        axis = rules.axis("axis", params.axis, len(shape) + 1)
        output = _made(rules, params, (*shape[:axis], params.depth, *shape[axis:]))
        check_fits(rules, "on_value", params.on_value, output.dtype)
        check_fits(rules, "off_value", params.off_value, output.dtype)
        return params.replace(axis=axis, dtype=output.dtype), {"output": output}

    def reference(self, node: Node[OneHotParams], inputs: Arrays) -> Arrays:
        params, dtype = node.params, node.output.dtype
        indices = np.where(np.isnan(inputs["indices"]), params.depth, converted(inputs["indices"], DType.INT64))
        indices = np.where(indices < 0, indices + params.depth, indices) if params.negative_indices else indices
        hot = np.moveaxis(indices[..., None] == np.arange(params.depth), -1, params.axis)
        return {"output": np.where(hot, constant(params.on_value, dtype), constant(params.off_value, dtype))}

    def matters(self, node: Node[OneHotParams], parameter: str) -> bool:
        return False


register("generating", Fill(), Range(), OneHot())
