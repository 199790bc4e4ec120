import itertools

import ml_dtypes
import numpy as np
import pytest

from opwright import OpwrightError, TensorInfo
from opwright.core.call import TensorSpec
from opwright.files import storage
from opwright.files.values import array_from_data
from tests.support import assert_refused

X = np.arange(2 * 3 * 4 * 5, dtype=np.float32).reshape(2, 3, 4, 5)


def read(payload, **stated):
    return storage.tensor_in(payload, storage.describe_payload(TensorSpec(**stated), payload, False, "x"), "x")


def refused(function, *arguments, **keywords):
    with pytest.raises(OpwrightError) as caught:
        function(*arguments, **keywords)
    return caught.value.status


@pytest.mark.parametrize("letters", ["".join(order) for order in itertools.permutations("NCHW")])
def test_file_layout_is_undone_with_or_without_a_stated_shape(letters):
    in_file = np.ascontiguousarray(X.transpose(["NCHW".index(letter) for letter in letters]))
    np.testing.assert_array_equal(read(in_file, file_layout=letters.lower()), X)
    np.testing.assert_array_equal(
        read(in_file, file_layout=letters, layout="NHWC", shape=[2, 4, 5, 3]), X.transpose(0, 2, 3, 1)
    )


def test_a_picture_without_a_batch_axis():
    picture = X[0].transpose(1, 2, 0)
    np.testing.assert_array_equal(read(picture, file_layout="HWC"), X[0])
    np.testing.assert_array_equal(read(picture, file_layout="NHWC", shape=[1, 3, 4, 5]), X[:1])


def test_only_outer_ones_may_differ():
    assert read(np.zeros((1, 1, 3, 4)), shape=[3, 4]).shape == (3, 4)
    assert read(np.zeros((3, 4)), shape=[1, 3, 4]).shape == (1, 3, 4)
    assert_refused(refused(read, np.zeros((3, 4, 1)), shape=[3, 4]), "shape_matches", "x.shape", says="[3, 4, 1]")


def test_nothing_is_cast_but_bfloat16_may_come_as_its_bits():
    assert_refused(refused(read, X, dtype="float16"), "dtype_matches", "x.dtype", says="float32")
    halves = np.array([1.5, -2], ml_dtypes.bfloat16)
    for payload in (halves.view("V2"), halves.view(np.uint16), halves.view(np.uint16).astype(">u2")):
        assert read(payload, dtype="bfloat16").astype(float).tolist() == [1.5, -2]


def test_buffers_with_holes():
    padded = np.pad(X, [(0, 0), (0, 0), (1, 2), (3, 1)], constant_values=-1)
    stated = {"shape": X.shape, "dtype": "float32", "padding": {"top": 1, "bottom": 2, "left": 3, "right": 1}}
    np.testing.assert_array_equal(read(padded.ravel(), **stated), X)
    np.testing.assert_array_equal(read(padded.ravel().astype(">f4"), **stated), X)
    big = np.frombuffer(padded.astype(">f4").tobytes(), np.uint8)
    np.testing.assert_array_equal(read(big, **stated, encoding="raw", byte_order="big"), X)
    assert_refused(refused(read, padded.ravel()[:-20], **stated), "strides_in_buffer", "x.padding")

    payload = storage.payload_of(X, TensorInfo(**stated), np.full(padded.size, 9, np.float32))
    np.testing.assert_array_equal(payload, np.maximum(padded, 0).ravel())


@pytest.mark.parametrize(("strides", "overlaps"), [([12, 4], False), ([4, 8], False), ([8, 4], True), ([0, 4], True)])
def test_overlap(strides, overlaps):
    assert storage.overlaps_itself(TensorInfo(shape=[2, 3], dtype="int32", strides_in_bytes=strides)) is overlaps


def values(data, **stated):
    return array_from_data(TensorSpec(data=data, **stated), "x")


def test_values_nested_flat_and_not_finite():
    np.testing.assert_array_equal(
        values([1, 2, 3, 4], shape=[2, 2], dtype="int8"), np.int8([[1, 2], [3, 4]]), strict=True
    )
    np.testing.assert_array_equal(values(["NaN", "-Infinity", 0.1]), np.float32([np.nan, -np.inf, 0.1]), strict=True)
    assert values([2**64 - 1, 2.0], dtype="uint64").tolist() == [2**64 - 1, 2]
    assert [values(3).shape, values([], shape=[0, 2]).shape] == [(), (0, 2)]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1.5], "int32"),
        ([256], "uint8"),
        ([-1], "uint8"),
        ([2], "bool"),
        ([7e4], "float16"),
        (["x"], "float32"),
        ([None], "float32"),
        ([[1], [1, 2]], "float32"),
        ([[1], [1, 2]], "bool"),
        ({"a": 1}, "int8"),
    ],
)
def test_values_that_do_not_fit(data, dtype):
    assert_refused(refused(values, data, dtype=dtype), "data_values", "x.data")


def test_too_few_values():
    assert_refused(refused(values, [1, 2, 3], shape=[2, 2]), "data_count", says="needs 4")
