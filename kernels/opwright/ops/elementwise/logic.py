"""Comparisons, and operations on truth values and on bits."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from opwright.core.dtypes import INTEGERS, WIDE_TYPES, Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import OneInt
from opwright.core.status import Code
from opwright.core.tensor import TensorInfo
from opwright.numerics.conversion import check_fits, real_values
from opwright.numerics.quantized import check_real
from opwright.ops.contract.operator import Arrays, Example, Infos, Node
from opwright.ops.elementwise import tflite_steps
from opwright.ops.elementwise.base import (
    Binary,
    NoParams,
    QuantizedParams,
    Unary,
    broadcast,
    check_alike,
    follows_tflite,
)
from opwright.ops.registry import register

MASKS = (DType.BOOL, DType.UINT8)
_BITS = (DType.BOOL, *INTEGERS)
_BYTES = {"shape": [2, 3], "dtype": "uint8"}


class MaskParams(Params):
    mask_dtype: DType = by_convention(DType.UINT8, onnx=DType.BOOL, pytorch=DType.BOOL, tflite=DType.BOOL)
    """The output's type, bool or uint8, unless the output states it."""
    true_value: OneInt = by_convention(255, onnx=1, pytorch=1, tflite=1)
    """What stands for true in a uint8 output."""


class ComparisonParams(MaskParams, QuantizedParams):
    pass


class IsInfParams(MaskParams):
    detect_positive: bool = True
    detect_negative: bool = True


M = TypeVar("M", bound=MaskParams)


def _mask_output(rules: Rules, params: M, like: TensorInfo) -> tuple[M, Infos]:
    dtype = rules.stated().dtype or params.mask_dtype
    field = "outputs.output.dtype" if rules.stated().dtype else "params.mask_dtype"
    rules.require(dtype in MASKS, "mask_dtype", field, f"a mask is bool or uint8, not {dtype}", "bool or uint8", dtype)
    if rules.at_least("true_value", params.true_value, 1):
        check_fits(rules, "true_value", params.true_value, DType.UINT8)
    explicit = params.replace(mask_dtype=dtype, true_value=1 if dtype is DType.BOOL else params.true_value)
    return explicit, {"output": like.replace(dtype=dtype, quantization=None)}


def _mask(truth: Array, params: MaskParams) -> Arrays:
    return {"output": truth if params.mask_dtype is DType.BOOL else truth * np.uint8(params.true_value)}


class Comparison(Binary[ComparisonParams]):
    params = ComparisonParams

    def __init__(self, name: str, function: np.ufunc, symbol: str) -> None:
        self.name, self.function = name, function
        self.__doc__ = f"A mask of where a {symbol} b. Quantised tensors compare by real value."

    def infer(self, rules: Rules, params: ComparisonParams) -> tuple[ComparisonParams, Infos]:
        for port in "ab":
            check_real(rules, port, WIDE_TYPES)
        check_alike(rules, "b", "a")
        return _mask_output(rules, params, broadcast(rules, ("a", "b")))

    def reference(self, node: Node[ComparisonParams], inputs: Arrays) -> Arrays:
        def operand(port: str) -> Array:
            info = node.inputs[port]
            if follows_tflite(node):
                return tflite_steps.comparable(tflite_steps.centred(inputs[port], info), info.scale)
            return real_values(inputs[port], info) if info.quantization else inputs[port]

        return _mask(self.function(operand("a"), operand("b")), node.params)

    def matters(self, node: Node[ComparisonParams], parameter: str) -> bool:
        return parameter != "quantized_arithmetic" or node.inputs["a"].quantization is not None


class IsNan(Unary[MaskParams]):
    """A mask of the NaNs."""

    name = "is_nan"
    params = MaskParams

    def infer(self, rules: Rules, params: MaskParams) -> tuple[MaskParams, Infos]:
        check_real(rules, "input")
        return _mask_output(rules, params, rules.inputs["input"])

    def reference(self, node: Node[MaskParams], inputs: Arrays) -> Arrays:
        return _mask(np.isnan(inputs["input"]), node.params)


class IsInf(Unary[IsInfParams]):
    """A mask of the infinities."""

    name = "is_inf"
    params = IsInfParams

    def infer(self, rules: Rules, params: IsInfParams) -> tuple[IsInfParams, Infos]:
        check_real(rules, "input")
        return _mask_output(rules, params, rules.inputs["input"])

    def reference(self, node: Node[IsInfParams], inputs: Arrays) -> Arrays:
        values, params = inputs["input"], node.params
        return _mask(np.isinf(values) & np.where(values > 0, params.detect_positive, params.detect_negative), params)


def _check_plain(rules: Rules, dtypes: tuple[DType, ...]) -> None:
    for port, info in rules.inputs.items():
        rules.dtype(port, dtypes)
        message = f"{port} is quantised, but this operator works on stored values; leave its quantization out"
        field = f"inputs.{port}.quantization"
        rules.require(not info.quantization, "not_quantized", field, message, code=Code.UNSUPPORTED)


class BinaryBits(Binary[NoParams]):
    params = NoParams
    example = Example({}, {"a": _BYTES, "b": _BYTES})

    def __init__(self, name: str, function: Callable[..., Any], dtypes: tuple[DType, ...], description: str) -> None:
        self.name, self.function, self.dtypes, self.__doc__ = name, function, dtypes, description

    def infer(self, rules: Rules, params: NoParams) -> tuple[NoParams, Infos]:
        _check_plain(rules, self.dtypes)
        rules.same_dtype("b", "a")
        return params, {"output": broadcast(rules, ("a", "b"))}

    def reference(self, node: Node[NoParams], inputs: Arrays) -> Arrays:
        return {"output": np.asarray(self.function(inputs["a"], inputs["b"]), node.output.dtype.numpy)}


class UnaryBits(Unary[NoParams]):
    params = NoParams
    example = Example({}, {"input": _BYTES})

    def __init__(self, name: str, function: np.ufunc, dtypes: tuple[DType, ...], description: str) -> None:
        self.name, self.function, self.dtypes, self.__doc__ = name, function, dtypes, description

    def infer(self, rules: Rules, params: NoParams) -> tuple[NoParams, Infos]:
        _check_plain(rules, self.dtypes)
        return params, {"output": rules.inputs["input"]}

    def reference(self, node: Node[NoParams], inputs: Arrays) -> Arrays:
        return {"output": np.asarray(self.function(inputs["input"]), node.output.dtype.numpy)}


_TRUTH = "Anything but 0 is true, and true comes out as 1."
_LONG_SHIFT = "A count that is negative or not below the type's width shifts every bit out."

register(
    "elementwise",
    Comparison("equal", np.equal, "==").known_as("Comparison", "ElementwiseComparison", "eq"),
    Comparison("not_equal", np.not_equal, "!=").known_as("Comparison", "ne"),
    Comparison("greater", np.greater, ">").known_as("Comparison", "gt"),
    Comparison("greater_equal", np.greater_equal, ">=").known_as("Comparison", "GreaterOrEqual", "ge"),
    Comparison("less", np.less, "<").known_as("Comparison", "lt"),
    Comparison("less_equal", np.less_equal, "<=").known_as("Comparison", "LessOrEqual", "le"),
    IsNan(),
    IsInf(),
    BinaryBits("logical_and", np.logical_and, MASKS, f"Whether both a and b are true. {_TRUTH}").known_as(
        "Logical", "And"
    ),
    BinaryBits("logical_or", np.logical_or, MASKS, f"Whether a or b is true. {_TRUTH}").known_as("Logical", "Or"),
    BinaryBits("logical_xor", np.logical_xor, MASKS, f"Whether exactly one of a and b is true. {_TRUTH}").known_as(
        "Xor"
    ),
    UnaryBits("logical_not", np.logical_not, MASKS, f"Whether the input is false. {_TRUTH}").known_as("Logical", "Not"),
    BinaryBits("bitwise_and", np.bitwise_and, _BITS, "The bits that both a and b have."),
    BinaryBits("bitwise_or", np.bitwise_or, _BITS, "The bits that a or b has."),
    BinaryBits("bitwise_xor", np.bitwise_xor, _BITS, "The bits in which a and b differ."),
    UnaryBits("bitwise_not", np.invert, _BITS, "Every bit inverted."),
    BinaryBits("shift_left", np.left_shift, INTEGERS, f"a shifted left by b bits. {_LONG_SHIFT}").known_as(
        "BitShift", "bitwise_left_shift"
    ),
    BinaryBits(
        "shift_right", np.right_shift, INTEGERS, f"a shifted right by b bits, keeping its sign. {_LONG_SHIFT}"
    ).known_as("BitShift", "bitwise_right_shift", "RIGHT_SHIFT"),
)
