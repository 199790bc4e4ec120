import numpy as np
import pytest

from opwright import OpwrightError, TensorInfo
from opwright.core.dtypes import DType
from opwright.core.layouts import Layout
from opwright.core.status import parse
from tests.support import assert_refused


def info(shape, dtype="float32", **fields):
    return parse(TensorInfo, {"shape": shape, "dtype": dtype, **fields})


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ("QASYMM8", "uint8"),
        ("qasymm8_signed", "int8"),
        ("F16", "float16"),
        ("BFLOAT16", "bfloat16"),
        (np.int32, "int32"),
    ],
)
def test_other_names_for_a_type(given, dtype):
    assert info([1], given).dtype is DType(dtype)


@pytest.mark.parametrize(
    ("layout", "acl"),
    [
        ("NCHW", {"N": 3, "C": 2, "H": 1, "W": 0}),
        ("NHWC", {"N": 3, "C": 0, "H": 2, "W": 1}),
        ("NCDHW", {"N": 4, "C": 3, "D": 2, "H": 1, "W": 0}),
        ("NDHWC", {"N": 4, "C": 0, "D": 3, "H": 2, "W": 1}),
    ],
)
def test_dimensions_map_both_ways(layout, acl):
    rank = len(layout)
    assert Layout(layout).acl_axes(rank) == acl
    assert {letter: index for index, letter in enumerate(Layout(layout).dimensions(rank))} == Layout(layout).axes(rank)


def test_a_tensor_of_lower_rank_lacks_the_outer_axes():
    image = info([4, 5, 3], layout="nhwc")
    assert (image.axes, image.extent("N"), image.extent("C")) == ({"H": 0, "W": 1, "C": 2}, 1, 3)
    assert [image.resized(H=2).shape, image.resized(N=2).shape] == [(2, 5, 3), (2, 4, 5, 3)]


@pytest.mark.parametrize(
    ("shape", "padding", "strides", "offset", "total", "holes"),
    [
        ([2, 3, 4], {"top": 1, "right": 2, "bottom": 1, "left": 1}, (140, 28, 4), 32, 280, True),
        ([5], {"top": 1, "right": 2, "bottom": 1, "left": 1}, (4,), 36, 96, False),
        ([3, 4], {"top": 2, "bottom": 1}, (16, 4), 32, 96, False),
        ([1, 3, 4], {"top": 2, "bottom": 1}, (96, 16, 4), 32, 96, False),
        ([2, 3, 4], {"top": 2, "bottom": 1}, (96, 16, 4), 32, 192, True),
        ([2, 3, 4], None, (48, 16, 4), 0, 96, False),
        ([], None, (), 0, 4, False),
        ([3, 0], None, (0, 4), 0, 0, False),
    ],
)
def test_padding_follows_acl(shape, padding, strides, offset, total, holes):
    padded = info(shape, padding=padding)
    assert (padded.strides, padded.offset, padded.total_size, padded.has_holes()) == (strides, offset, total, holes)


def test_holes_up_to_an_axis():
    planes = info([2, 3, 4], strides_in_bytes=[64, 16, 4])
    assert ([planes.has_holes(axis) for axis in (0, 1, 2, -3, -2)], planes.dense_axes) == ([1, 0, 0, 1, 0], 2)
    assert info([2, 1, 4], strides_in_bytes=[16, 20, 4]).has_holes(), "an inner 1 with an odd stride counts"


@pytest.mark.parametrize(
    ("fields", "rule", "field"),
    [
        ({"shape": [-1]}, "greater_than_equal", "shape[0]"),
        ({"shape": [True]}, "int_type", "shape[0]"),
        ({"shape": [1] * 9}, "too_long", "shape"),
        ({"shape": [2**32, 2**32, 0]}, "size_overflow", "shape"),
        ({"dtype": "complex64"}, "enum", "dtype"),
        ({"strides_in_bytes": [4]}, "stride_count", "strides_in_bytes"),
        ({"dtype": "int32", "strides_in_bytes": [13, 4]}, "stride_aligned", "strides_in_bytes"),
        ({"strides_in_bytes": [2**62, 2**62]}, "size_overflow", "strides_in_bytes"),
        ({"strides_in_bytes": [3, 1], "padding": {"left": 1}}, "padding_conflict", "padding"),
        ({"dtype": "float32", "quantization": {"scale": 1}}, "quantized_dtype", "quantization"),
        ({"quantization": {"scale": 0}}, "scale_positive", "quantization.scale"),
        ({"quantization": {"scale": 1e-60}}, "scale_positive", "quantization.scale"),
        ({"quantization": {"scale": 1, "zero_point": 256}}, "zero_point_range", "quantization.zero_point"),
        ({"quantization": {"scale": [1, 2]}}, "quantization_axis", "quantization.axis"),
        ({"quantization": {"scale": [1, 2], "axis": 1}}, "scale_count", "quantization.scale"),
        ({"file_layout": "NHHC"}, "file_layout", "file_layout"),
        ({"layout": "NCHW", "file_layout": "NDHWC"}, "file_layout", "file_layout"),
    ],
)
def test_refusals(fields, rule, field):
    with pytest.raises(OpwrightError) as caught:
        info(**{"shape": [2, 3], "dtype": "uint8", **fields})
    assert_refused(caught.value.status, rule, field)
