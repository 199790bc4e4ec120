"""Data movement, indexing, generated tensors and Fourier transforms, worked by hand."""

import numpy as np
import pytest
from numpy import float32, int8, int32, int64, nan, uint8, uint32, uint64

import opwright
from tests.ops.worked import Quantized, check_refusal, check_value, computed, table, zeros
from tests.support import assert_refused

ONNX = {"convention": "onnx"}
ROW = {"input": int32([1, 2, 3])}
GRID = {"input": int32([[0, 1, 2], [3, 4, 5]])}


def parts(*arrays):
    return {f"input_{index}": array for index, array in enumerate(arrays)}


def writing(indices, updates):
    return ROW | {"indices": int32(indices), "updates": int32(updates)}


VALUES = [
    ("flatten", {}, {"input": zeros(5, 2, 3, 4, 1)}, zeros(5, 2, 12)),
    ("flatten", {}, GRID, int32(range(6))),
    ("flatten", ONNX | {"axis": 0}, GRID, int32([range(6)])),
    ("squeeze", {}, {"input": zeros(1, 2, 1)}, zeros(2)),
    ("unsqueeze", {"axes": [-1, 0]}, ROW, int32([[[1], [2], [3]]])),
    ("concat", {}, parts(Quantized(uint8([4]), 1), Quantized(uint8([8, 255]), 2, 5)), uint8([4, 6, 255])),
    ("stack", {"axis": -1}, parts(int8([1, 2]), int8([3, 4])), int8([[1, 3], [2, 4]])),
    ("split", {"sizes": [-1, 1]}, ROW, [int32([1, 2]), int32([3])]),
    ("split", ONNX | {"count": 2}, ROW, [int32([1, 2]), int32([3])]),
    ("split", {"outputs": {"output_0": {"shape": [1]}, "output_1": {"shape": [2]}}}, ROW, [int32([1]), int32([2, 3])]),
    ("unstack", {"axis": 1}, GRID, [int32([0, 3]), int32([1, 4]), int32([2, 5])]),
    ("slice", {"starts": [1], "ends": [-2]}, ROW, int32([2, 3])),
    ("slice", ONNX | {"starts": [0], "ends": [-2]}, ROW, int32([1])),
    ("slice", ONNX | {"starts": [2**63 - 1], "ends": [-(2**63)], "steps": [-2]}, ROW, int32([3, 1])),
    ("slice", {"starts": [1, 1], "sizes": [1, -1]}, GRID, int32([[4, 5]])),
    (
        "strided_slice",
        {"begin": [-1, 0], "end": [0, 0], "strides": [1, -1], "shrink_axis_mask": 1, "begin_mask": 2},
        GRID,
        int32([5, 4]),
    ),
    (
        "strided_slice",
        {"begin": [0, 0, 1], "end": [0, 0, 2], "new_axis_mask": 1, "ellipsis_mask": 2},
        GRID,
        int32([[[1], [4]]]),
    ),
    ("reverse", {"axes": [1, -1]}, GRID, int32([[2, 1, 0], [5, 4, 3]])),
    ("pad", {"padding": [[1, 0]]}, {"input": Quantized(uint8([9]), 1, 7)}, uint8([0, 9])),
    ("pad", {"padding": [[1, 0]], "convention": "tflite"}, {"input": Quantized(uint8([9]), 1, 7)}, uint8([7, 9])),
    ("pad", {"padding": [[2, 1]], "mode": "reflect"}, ROW, int32([3, 2, 1, 2, 3, 2])),
    ("pad", {"padding": [[3, 1]], "mode": "SYMMETRIC"}, ROW, int32([3, 2, 1, 1, 2, 3, 3])),
    ("pad", {"padding": [[-1, 3]], "mode": "wrap"}, ROW, int32([2, 3, 2, 3, 2])),
    ("expand", {"shape": [2, 1]}, ROW, int32([[1, 2, 3], [1, 2, 3]])),
    ("tile", {"multiples": [2]}, GRID, int32([[0, 1, 2, 0, 1, 2], [3, 4, 5, 3, 4, 5]])),
    ("channel_shuffle", {"groups": 2, "layout": "NHWC"}, {"input": int8([[range(6)]])}, int8([[[0, 3, 1, 4, 2, 5]]])),
    ("triangular", {"diagonal": 1}, GRID, int32([[0, 1, 2], [0, 0, 5]])),
    (
        "col2im",
        {"image_shape": [3], "block_shape": [2]},
        {"input": float32([[[1, 2], [10, 20]]])},
        float32([[[1, 12, 20]]]),
    ),
    ("gather", {}, GRID | {"indices": int32([2, -1, 3])}, int32([[2, 0, 0], [5, 0, 0]])),
    ("gather", {}, ROW | {"indices": uint64([2**64 - 1])}, int32([0])),
    ("gather", ONNX, GRID | {"indices": int64(-1)}, int32([3, 4, 5])),
    ("gather", {"batch_dims": 1}, GRID | {"indices": int32([[2], [0]])}, int32([[2], [3]])),
    ("gather", {}, {"input": zeros(2, 0), "indices": int32([0])}, zeros(2, 1)),
    (
        "gather_elements",
        {"axis": 1, "out_of_range": "clamp"},
        GRID | {"indices": int32([[9], [-4]])},
        int32([[2], [3]]),
    ),
    ("gather_nd", {}, GRID | {"indices": int32([[1, 2], [2, 0]])}, int32([5, 0])),
    ("scatter", {}, writing([[0], [0], [-1], [3]], [7, 8, 9, 9]), int32([8, 2, 3])),
    ("scatter", {"reduction": "sub"}, writing([[1], [1]], [1, 5]), int32([1, -4, 3])),
    ("scatter", {"reduction": "add", "zero_initialization": True}, writing([[2], [2]], [1, 5]), int32([0, 0, 6])),
    ("scatter_elements", ONNX | {"reduction": "mean"}, writing([-1, 2], [4, 8]), int32([1, 2, 5])),
    ("top_k", {"k": 3}, {"input": float32([2, nan, 2, 1])}, [float32([nan, 2, 2]), int32([1, 0, 2])]),
    ("top_k", {"k": 2, "largest": False}, {"input": uint64([5, 0, 0])}, [uint64([0, 0]), int32([1, 2])]),
    (
        "in_top_k",
        {"k": 1},
        {"predictions": float32([[0.5, 0.50000006], [0.5, 0.6], [1, 0]]), "targets": uint32([0, 0, 2])},
        uint8([1, 0, 0]),
    ),
    ("fill", {"value": 7}, GRID, np.full((2, 3), 7, int32)),
    ("fill", {"value": 2**64 - 1, "shape": [], "dtype": "uint64"}, {}, uint64(2**64 - 1)),
    ("range", {"start": 1, "end": 2.1, "step": 0.5}, {}, float32([1, 1.5, 2])),
    ("range", {"start": 2**62 + 1, "end": 2**62 - 4, "step": -3, "dtype": "int64"}, {}, int64([2**62 + 1, 2**62 - 2])),
    ("range", ONNX | {"start": 3, "end": 3}, {}, zeros(0)),
    (
        "one_hot",
        {"depth": 2, "axis": 0, "off_value": -1},
        {"indices": int32([1, 2, -1])},
        float32([[-1, -1, -1], [1, -1, -1]]),
    ),
    ("one_hot", {"depth": 2}, {"indices": float32([1.9, nan])}, float32([[0, 1], [0, 0]])),
    ("fft", {}, {"input": float32([0, 1, 0, 0])}, float32([[1, 0], [0, -1], [-1, 0], [0, 1]])),
    ("fft", {"inverse": True}, {"input": float32([[4, 2], [0, 2]])}, float32([[2, 2], [2, 0]])),
    (
        "fft2d",
        {"last_axis_holds_parts": False},
        {"input": float32([[1, 2], [3, 4]])},
        float32([[[10, 0], [-2, 0]], [[-4, 0], [0, 0]]]),
    ),
]

REFUSALS = [
    ("squeeze", {"axes": [0]}, ROW, "size_one", "has size 3, not 1"),
    ("unsqueeze", {"axes": [0, -3]}, ROW, "axis_once", "axis 0 is named twice"),
    ("unsqueeze", {"axes": list(range(8))}, ROW, "rank", "9 axes"),
    ("concat", {"axis": 1}, parts(zeros(2, 3), zeros(3, 3)), "same_shape", "may differ only along axis 1"),
    ("stack", {}, parts(zeros(2), zeros(3)), "same_shape", "must be equal"),
    ("split", {"count": 2}, ROW, "split_divisible", "2 equal parts do not divide an axis of size 3"),
    ("split", {"sizes": [1, 1]}, ROW, "split_sizes", "add up to the 3 indices"),
    ("split", ONNX | {"count": 10**12}, ROW, "output_count", "limit of 4096", "LIMIT_EXCEEDED"),
    ("slice", {"starts": [-1]}, ROW, "at_least", "starts[0] must be at least 0"),
    ("slice", {"starts": [2], "sizes": [2]}, ROW, "slice_inside", "2 indices from 2"),
    ("slice", {"starts": [0], "ends": [1, 1]}, ROW, "axis_count", "ends has 2 entries"),
    ("strided_slice", {"begin": [0], "end": [1], "strides": [0]}, ROW, "step_not_zero", "strides[0]"),
    ("strided_slice", {"begin": [3], "end": [4], "shrink_axis_mask": 1}, ROW, "shrunk_index", "outside an axis"),
    ("pad", {"padding": [[3, 0]], "mode": "reflect"}, ROW, "mirror_size", "at most 2"),
    ("pad", {"padding": [[-2, -2]]}, ROW, "crop_inside", "more than the 3 indices"),
    ("pad", {"padding": 1, "mode": "edge"}, {"input": zeros(0)}, "pad_source", "nothing to repeat"),
    ("pad", {"padding": 1, "value": 0.5}, ROW, "value_fits", "int32 cannot hold"),
    ("expand", {"shape": [2]}, ROW, "broadcast", "input [3] does not broadcast with shape [2]"),
    ("tile", {"multiples": [2**40]}, ROW, "max_output_bytes", "above the limit", "LIMIT_EXCEEDED"),
    ("channel_shuffle", {"groups": 4}, {"input": zeros(1, 6, 1, 1)}, "groups_divide", "the 6 channels"),
    ("col2im", {"image_shape": [4], "block_shape": [2]}, {"input": zeros(1, 2, 2)}, "block_count", "holds 3"),
    ("gather", {}, ROW | {"indices": zeros(1)}, "dtype_supported", "indices is float32", "UNSUPPORTED"),
    ("gather_elements", {"axis": 1}, GRID | {"indices": zeros(3, 1, dtype="int32")}, "indices_inside", "only 2"),
    ("gather_nd", {}, ROW | {"indices": int32([[0, 0]])}, "index_depth", "2 coordinates"),
    ("scatter", {}, writing([[0]], [1, 2]), "updates_shape", "the indices address [1]"),
    ("scatter", {"zero_initialization": True}, writing([[0]], [1]), "zero_initialization", "add only"),
    ("top_k", {"k": 4}, ROW, "k_in_axis", "3, not 4"),
    ("range", {"start": 3, "end": 3}, {}, "range_not_empty", "from 3 towards 3"),
    ("range", {"end": 300, "dtype": "uint8"}, {}, "value_fits", "from 0 to 299"),
    ("fft", {"axis": -1}, {"input": zeros(4, 2)}, "signal_axis", "real and imaginary"),
    ("fft", {"onesided": True}, {"input": zeros(4, 2)}, "onesided_real", "real input"),
]


@table(VALUES)
def test_a_worked_value(row):
    check_value(*row)


@table(REFUSALS)
def test_a_refusal(row):
    check_refusal(*row)


def test_an_index_out_of_range_is_named_where_the_convention_refuses_it():
    with pytest.raises(opwright.OpwrightError) as raised:
        computed("gather", ONNX, indices=int64([[0, -4]]), **ROW)
    assert_refused(raised.value.status, "index_in_range", "inputs.indices", says="indices[0, 1] is -4")


def test_tensors_stand_for_parameters():
    padded = opwright.compute("pad", input=float32([1]), padding=int64([[1, 0]]), value=float32([5]))
    assert padded.tolist() == [5, 1]
    assert opwright.compute("range", start=int32(5), end=int32(1), step=int32(-3)).tolist() == [5, 2]
