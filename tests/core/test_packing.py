"""Narrow types in npy files, in JSON and packed in words."""

import io

import numpy as np
import pytest

import opwright
from opwright.core.dtypes import NARROW_FLOATS, NARROW_INTEGERS
from opwright.files.inspection import inspect
from opwright.files.npy import npy_bytes, read_npy
from tests.service.helpers import npy
from tests.support import assert_refused, random_array

AWQ = [0, 2, 4, 6, 1, 3, 5, 7]


def read(payload, **fields):
    return opwright.compute("copy", {"inputs": {"input": fields}}, input=payload)


def write(values, **fields):
    return opwright.compute("copy", {"outputs": {"output": fields}}, input=values)


@pytest.mark.parametrize("dtype", NARROW_FLOATS + NARROW_INTEGERS)
def test_an_npy_file_holds_a_narrow_type_as_numpy_saves_it_or_as_bits(dtype):
    values = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)
    assert np.load(io.BytesIO(npy_bytes(values))).tobytes() == values.tobytes()
    for file in (npy(values), npy(values.view(np.uint8)), npy_bytes(values)):
        result = read(read_npy(file), dtype=dtype)
        assert (result.dtype, result.tobytes()) == (values.dtype, values.tobytes())
        assert inspect(file, {"dtype": dtype}).statistics.max == dtype.limits[1]
    assert_refused(inspect(npy_bytes(values)).status, "dtype_needed")


def test_int4_may_come_as_int8_or_as_json():
    assert read(np.int8([-8, -1, 7]), dtype="int4").tobytes() == bytes([8, 15, 7])
    assert read(None, dtype="int4", data=[-8, -1, 7]).tolist() == [-8, -1, 7]
    assert read(None, dtype="int4", shape=[3], packing={}, data=[0xF8, 7]).tolist() == [-8, -1, 7]


@pytest.mark.parametrize(
    ("packing", "words"),
    [
        ({}, np.uint8([0x10, 0x32, 0x54, 0x76])),
        ({"order": "high_first"}, np.uint8([0x01, 0x23, 0x45, 0x67])),
        ({"order": "HIGH_FIRST", "word_dtype": "uint16"}, np.uint16([0x0123, 0x4567])),
        ({"word_dtype": "int32"}, np.int32([0x76543210])),
        ({"order": AWQ}, np.uint32([0x75316420])),
    ],
)
def test_the_order_of_the_fields(packing, words):
    values = np.arange(8).astype("uint4")
    written = write(values, packing=packing)
    assert (written.dtype, written.tolist()) == (words.dtype, words.tolist())
    for payload in (words, words.astype(words.dtype.newbyteorder())):
        assert read(payload, dtype="uint4", packing={"order": packing.get("order")}).tolist() == values.tolist()
    call = {"outputs": {"output": {"packing": {"order": packing.get("order")}}}}
    assert opwright.explain("copy", call, actual=words, input=values).verdict == "match"
    assert opwright.explain("copy", call, actual=words ^ 1, input=values).verdict != "match"


@pytest.mark.parametrize("dtype", ["int4", "uint2", "float4_e2m1fn"])
@pytest.mark.parametrize(
    "buffer",
    [
        {},
        {"encoding": "raw", "byte_order": "big"},
        {"encoding": "hex"},
        {"padding": {"right": 1}},
        {"file_layout": "NHWC"},
    ],
)
def test_packing_combines_with_every_kind_of_buffer(dtype, buffer):
    values = random_array(np.random.default_rng(0), (2, 3, 5, 37), dtype)
    for axis, word in enumerate(("uint8", "int16", "int32", "int64")):
        fields = {"dtype": dtype, "shape": values.shape, "packing": {"axis": axis, "word_dtype": word}, **buffer}
        payload = write(values, **fields)
        assert read(payload, **fields).tobytes() == values.tobytes()
        assert (
            opwright.explain("copy", {"outputs": {"output": fields}}, actual=payload, input=values).verdict == "match"
        )


@pytest.mark.parametrize(
    ("payload", "fields", "rule", "says"),
    [
        (np.uint8([0x21]), {"dtype": "uint4"}, "spare_bits", "packing"),
        (np.int8([9 - 32]), {"dtype": "int4"}, "spare_bits", "no int4"),
        (np.uint8([1]), {"dtype": "uint4", "shape": [2]}, "shape_matches", "packing"),
        (np.int32([1]), {"dtype": "uint4"}, "dtype_matches", "packing"),
        (np.uint8([1]), {"packing": {}}, "packed_dtype", "uint8"),
        (np.uint8([1]), {"dtype": "uint4", "shape": [4], "packing": {}}, "shape_matches", "[2] words"),
        (np.uint8([1]), {"dtype": "uint4", "packing": {"order": AWQ}}, "packing_order", "2 values of uint8"),
        (np.uint8([1]), {"dtype": "uint4", "packing": {"axis": 1}}, "axis_in_rank", "rank 1"),
        (np.float32([1]), {"dtype": "uint4", "packing": {}}, "word_dtype", "float32"),
        (np.int8([-8, 9]), {"dtype": "int4"}, "spare_bits", "byte 9"),
        (None, {"dtype": "int4", "data": [8]}, "data_values", "8"),
        (None, {"dtype": "float4_e2m1fn", "data": [7]}, "data_values", "7"),
        (None, {"dtype": "float8_e4m3fn", "data": [500]}, "data_values", "500"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(payload, fields, rule, says):
    with pytest.raises(opwright.OpwrightError) as caught:
        read(payload, **fields)
    assert_refused(caught.value.status, rule, says=says)
