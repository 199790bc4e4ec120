"""Element-wise operators and reductions, worked by hand."""

import math

import numpy as np
from numpy import bool_, float16, float32, float64, inf, int8, int16, int32, int64, nan, uint8, uint32, uint64

import opwright
from tests.ops.worked import Quantized, call_of, check_refusal, check_value, computed, table, zeros

ONNX = {"convention": "onnx"}
WRAP = {"overflow": "wrap"}
TOP = 2**63 - 1
HALVES = {"outputs": {"output": {"quantization": {"scale": [0.5], "zero_point": [10]}}}}


def ab(a, b):
    return {"a": a, "b": b}


def one(array):
    return {"input": array}


VALUES = [
    ("add", {}, ab(float32([[1], [2]]), float32([10, 20])), float32([[11, 21], [12, 22]])),
    ("add", {}, ab(uint8([200, 1]), uint8([100, 1])), uint8([255, 2])),
    ("add", WRAP, ab(uint8([200]), uint8([100])), uint8([44])),
    ("add", {}, ab(int64([TOP, -TOP, TOP - 1]), int64([1, -5, 1])), int64([TOP, -TOP - 1, TOP])),
    ("add", {"activation": "relu6"}, ab(float32([-3, 2, 9]), float32(1)), float32([0, 3, 6])),
    ("add", {"activation": "relu"}, ab(int32([-3, 2**31 - 2]), int32(1)), int32([0, 2**31 - 1])),
    # 1.25 and 1.75 are 2.5 and 3.5 steps: ties go to even, and then the zero point is added.
    ("add", HALVES, ab(Quantized(uint8([1, 3]), 0.25), Quantized(uint8([6, 6]), 1, 5)), uint8([12, 14])),
    ("add", HALVES | {"activation": "relu6"}, ab(*[Quantized(int8([-9, 9]), 1)] * 2), int8([10, 22])),
    ("sub", {}, ab(uint64([1, 2**64 - 1]), uint64([2, 1])), uint64([0, 2**64 - 2])),
    ("sub", ONNX, ab(int8([-128]), int8([1])), int8([127])),
    ("mul", {}, ab(uint32([2**31, 65535]), uint32([2, 65537])), uint32([2**32 - 1, 2**32 - 1])),
    ("mul", {"scale": 0.25}, ab(int16([7, -7]), int16([1, 1])), int16([1, -1])),
    ("mul", {"scale": 1 / 255}, ab(uint8([255, 127, 128]), uint8([255, 1, 1])), uint8([255, 0, 1])),
    ("mul", {"outputs": {"output": {"dtype": "S16"}}}, ab(uint8([100, 255]), uint8([3, 255])), int16([300, 32767])),
    ("div", {}, ab(int32([7, -7, 7, -(2**31)]), int32([2, 2, 0, -1])), int32([3, -3, 0, -(2**31)])),
    ("div", {}, ab(float16([1, 0]), float16(0)), float16([inf, nan])),
    ("floor_div", {}, ab(int32([7, -7]), int32(2)), int32([3, -4])),
    ("mod", {}, ab(int32([-7, 7, 7]), int32([3, -3, 0])), int32([2, -2, 0])),
    ("mod", {"fmod": True}, ab(float32([-7.5]), float32([2])), float32([-1.5])),
    ("pow", {}, ab(int64([3, 2, -1, 0]), int32([39, -1, -3, 0])), int64([3**39, 0, -1, 1])),
    ("pow", {}, ab(int32([2, 9]), float32([1.5, 0.5])), int32([2, 3])),
    ("squared_difference", {}, ab(float32([1, 5]), float32([4, 4])), float32([9, 1])),
    ("prelu", {}, ab(float32([[-2, 2], [4, -4]]), float32([0.5, 0.25])), float32([[-1, 2], [4, -1]])),
    ("maximum", {}, ab(float32([nan, 1]), float32([0, 2])), float32([nan, 2])),
    ("minimum", {}, ab(int64([TOP]), int64([TOP - 1])), int64([TOP - 1])),
    ("greater", {}, ab(float32([1, 3, nan]), float32(2)), uint8([0, 255, 0])),
    ("less_equal", ONNX, ab(int64([TOP, 1]), int64([TOP - 1, 1])), bool_([False, True])),
    ("equal", {}, ab(Quantized(uint8([4, 2]), 0.5), Quantized(uint8([3, 3]), 1, 1)), uint8([255, 0])),
    ("logical_and", {}, ab(uint8([2, 255, 0]), uint8([4, 0, 0])), uint8([1, 0, 0])),
    ("logical_not", {}, one(uint8([0, 7])), uint8([1, 0])),
    ("bitwise_xor", {}, ab(uint8([12]), uint8([10])), uint8([6])),
    ("bitwise_not", {}, one(uint8([15])), uint8([240])),
    ("shift_left", {}, ab(int8([1, 1, 1]), int8([7, 8, -1])), int8([-128, 0, 0])),
    ("shift_right", {}, ab(int8([-8, -8, 8]), int8([1, 9, 9])), int8([-4, -1, 0])),
    ("is_inf", ONNX | {"detect_negative": False}, one(float32([inf, -inf, nan])), bool_([True, False, False])),
    ("round", {}, one(float32([0.5, 1.5, -2.5])), float32([0, 2, -2])),
    ("rsqrt", {}, one(Quantized(uint8([0, 16]), 0.25)), uint8([255, 2])),
    ("log", {}, one(Quantized(int8([0, 4]), 0.25)), int8([-128, 0])),
    ("clip", {"min": 3, "max": 1}, one(float32([0, 5, nan])), float32([1, 1, nan])),
    ("clip", {"min": "-Infinity", "max": TOP - 1}, one(int64([TOP, -TOP])), int64([TOP - 1, -TOP])),
    ("cast", {"dtype": "int8"}, one(float32([-1.9, 1.9, 300, -inf, nan])), int8([-1, 1, 127, -128, 0])),
    ("cast", {"dtype": "int64"}, one(float64([2.0**63, -(2.0**64)])), int64([TOP, -TOP - 1])),
    ("cast", {"dtype": "uint8"}, one(int16([-1, 300])), uint8([0, 255])),
    ("cast", WRAP | {"dtype": "uint8"}, one(int16([-1, 300])), uint8([255, 44])),
    ("cast", {"dtype": "float32"}, one(Quantized(uint8([7]), 0.5, 3)), float32([7])),
    ("select", {}, {"condition": uint8([9, 0]), "x": int8([[1, 2], [3, 4]]), "y": int8(0)}, int8([[1, 2], [0, 0]])),
    ("select", ONNX, {"condition": uint8([9, 0]), "x": int8([[1, 2], [3, 4]]), "y": int8(0)}, int8([[1, 0], [3, 0]])),
    (
        "add_mul_add",
        {"activation": "relu", "sum": True},
        {"x1": float32([[1, 2]]), "x2": float32([[3, 4]]), "mul": float32([2, -1]), "add": float32([1, 1])},
        [float32([[9, 0]]), float32([[4, 6]])],
    ),
    ("reduce", {"kind": "sum"}, one(np.ones((2, 2049), float16) / 2), float16([[2049]])),
    ("reduce", {"kind": "mean", "axes": [1]}, one(int8([[127, 127], [-3, 0]])), int8([[127], [-1]])),
    ("reduce", {"kind": "mean", "axes": 0, "keep_dims": False}, one(Quantized(uint8([1, 4]), 2, 1)), uint8(3)),
    ("reduce", {"kind": "sum_square", "axes": []}, one(float32([3, 4])), float32([9, 16])),
    ("reduce", {"kind": "max", "axes": [1]}, one(zeros(1, 0)), float32([[-inf]])),
    ("reduce", {"kind": "log_sum_exp"}, one(float32([1000, 1000, -inf])), float32([1000 + math.log(2)])),
    ("reduce", {"kind": "all", "axes": [0]}, one(bool_([[1, 1], [1, 0]])), bool_([[True, False]])),
    ("argmax", {}, one(float32([[1, 5, 5], [nan, 9, 0]])), int32([1, 0])),
    ("argmin", ONNX | {"last_index": True}, one(int8([[1], [0], [0]])), int64([[2]])),
    ("cumsum", {"exclusive": True, "reverse": True}, one(int32([1, 2, 3])), int32([5, 3, 0])),
]

BYTES = Quantized(uint8([1]), 0.5)
REFUSALS = [
    ("add", {}, ab(zeros(2, 3), zeros(4)), "broadcast", "b [4] does not broadcast with a [2, 3]"),
    ("add", {}, ab(zeros(2), zeros(2, dtype="int32")), "same_dtype", "b is int32, but a is float32"),
    ("add", {}, ab(BYTES, uint8([1])), "both_quantized", "b has no quantization, but a has"),
    ("add", {}, ab(bool_([1]), bool_([1])), "dtype_supported", "a is bool", "UNSUPPORTED"),
    ("add", {"activation": "gelu"}, ab(BYTES, BYTES), "fused_activation", "only the ReLUs", "UNSUPPORTED"),
    ("sub", WRAP, ab(BYTES, BYTES), "quantized_saturates", "cannot wrap"),
    ("mul", {"scale": 0.3}, ab(uint8([1]), uint8([1])), "integer_scale", "not 0.3"),
    ("mul", {"scale": -1}, ab(zeros(1), zeros(1)), "scale_positive", "not -1.0"),
    ("mul", {"scale": 1e308}, ab(BYTES, BYTES), "scale_positive", "float32 number"),
    ("equal", {"mask_dtype": "int32"}, ab(zeros(1), zeros(1)), "mask_dtype", "not int32"),
    ("bitwise_and", {}, ab(BYTES, BYTES), "not_quantized", "stored values", "UNSUPPORTED"),
    ("exp", {}, one(int32([1])), "dtype_supported", "input is int32", "UNSUPPORTED"),
    ("cast", {}, one(zeros(1)), "required", "params.dtype"),
    ("clip", {"min": [1, 2]}, one(zeros(1)), "number_type", "one number"),
    (
        "select",
        {},
        {"condition": uint8([1, 0, 1]), "x": zeros(2, 3), "y": zeros(2, 3)},
        "condition_rows",
        "2 indices, not 3",
    ),
    ("add_mul_add", {}, dict.fromkeys(("x1", "x2", "mul", "add"), zeros(2, 3)), "shape", "mul must be [3]"),
    ("reduce", {"kind": "sum", "axes": [0, 2]}, one(zeros(2, 3)), "axis_in_rank", "axes[1] is 2"),
    ("argmax", {}, one(zeros(2, 0)), "axis_not_empty", "axis 1 of input is empty"),
    ("argmax", {"index_dtype": "int8"}, one(zeros(129)), "indices_range", "int8 cannot count 129"),
]


@table(VALUES)
def test_a_worked_value(row):
    check_value(*row)


@table(REFUSALS)
def test_a_refusal(row):
    check_refusal(*row)


def test_erf_is_as_precise_as_the_c_library():
    x = np.concatenate([np.linspace(-6, 6, 1001), [1e-300, 0.2499, 0.25, inf]])
    np.testing.assert_allclose(computed("erf", {}, input=x), list(map(math.erf, x)), rtol=1e-14)


def test_the_layout_tag_comes_from_whichever_operand_has_the_full_rank():
    inputs = ab({"shape": [3], "dtype": "float32"}, {"shape": [1, 2, 2, 3], "dtype": "float32", "layout": "NHWC"})
    assert opwright.validate("mul", {"inputs": inputs}).outputs["output"].layout == "NHWC"


def test_overflow_is_warned_of_only_for_plain_integers():
    def warnings(operand):
        return opwright.validate("add", call_of({}, ab(operand, operand))[0]).warnings

    assert not warnings(zeros(1))
    assert [warning.split()[0] for warning in warnings(int8([1]))] == ["overflow"]
    assert [warning.split()[0] for warning in warnings(BYTES)] == ["quantized_arithmetic"]
