"""Channel blocks and hex text, against bytes that are spelt out or laid by plain loops."""

import numpy as np
import pytest

import opwright
from opwright import OpwrightError, TensorInfo
from opwright.files import storage
from tests.support import assert_refused, random_array

SIX = {"shape": [6], "dtype": "int16", "encoding": "hex"}
VALUES = [1, -2, 0x1AB, 0, 0x7FFF, -0x8000]
CLEAN = "0001\nfffe\n01ab\n0000\n7fff\n8000\n"


def copied(spec, payload, output=None):
    call = {"backend": "reference", "inputs": {"input": spec}, "outputs": {"output": output or {}}}
    return opwright.compute("copy", call, input=payload)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode(),
        CLEAN.upper().rstrip().encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", " // é\r").encode("latin-1"),
        CLEAN.encode("utf-16"),
        b"// 0x00000000\n1 ff_fe\t1ab/* a // b\n @9 */0\n\n\f7fff 00008000 // /* end",
        b"@3 0 7fff 8000\n@0 5 fffe 1ab @0000_0000 1",
    ],
)
def test_hex_as_people_and_simulators_write_it(text):
    assert copied(SIX, text).tolist() == VALUES


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({}, CLEAN),
        ({"byte_order": "big"}, CLEAN),
        ({"word_bytes": 8}, "000001abfffe0001\n0000000080007fff\n"),
        ({"word_bytes": 8, "byte_order": "big"}, "0001fffe01ab0000\n7fff800000000000\n"),
        ({"word_bytes": 1}, "01 00 fe ff ab 01 00 00 ff 7f 00 80 ".replace(" ", "\n")),
    ],
)
def test_how_a_word_holds_elements(fields, text):
    assert copied({}, np.int16(VALUES), SIX | fields).tobytes().decode() == text
    assert copied(SIX | fields, text.encode()).tolist() == VALUES


@pytest.mark.parametrize(
    ("text", "rule", "says"),
    [
        ("1 2\n/*\n*/ 3g 4 5 6", "hex_character", "line 3: 'g' is no hex digit"),
        ("1 2 3\n4 5\n", "hex_length", "line 2: int16 [6] takes 6 words of 2 bytes, but the dump has 5"),
        ("1 2 3 4 5 6\n7\n8", "hex_length", "line 2: int16 [6] takes 6 words of 2 bytes, but the dump has 8"),
        ("", "hex_length", "the dump has 0"),
        ("@100 1 2 3 4 5 6", "hex_length", "offset_in_bytes 512"),
        ("@fffffffffff 1", "hex_length", "starts at @fffffffffff"),
        ("1 2 3\n12345678 5 6", "hex_word", "line 2: a word has 8 digits"),
        ("1 2 3\n@x 4 5 6", "hex_character", "line 2: an address"),
        ("1 2 3 4 5 6@", "hex_character", "line 1: an address"),
        ("1 2 3\n/* 4 5 6", "hex_character", "line 2: a comment"),
        ("0x01 0x02 0x03 0x04 0x05 0x06", "hex_character", "starts with 0x"),
        ("1 2\n3 0x04 5 X", "hex_unwritten", "2 of 6 values were never written; the first, [3], has an x on line 2"),
        ("1 2 @4 5 6", "hex_unwritten", "skipped by an @ address"),
    ],
)
def test_a_bad_dump_is_refused_with_its_line(text, rule, says):
    with pytest.raises(OpwrightError) as caught:
        copied(SIX, text.encode())
    assert_refused(caught.value.status, rule, "inputs.input", says=says)


def test_a_tensor_high_in_memory_is_read_without_the_memory_below():
    assert copied(SIX | {"offset_in_bytes": 2**41}, f"@{2**40:x}\n{CLEAN}".encode()).tolist() == VALUES


def test_only_the_tensors_own_values_count_as_unwritten():
    info = TensorInfo(
        shape=[1, 1, 2, 3], dtype="uint8", layout="NHWC", file_layout="NCHW4c", encoding="hex", word_bytes=4
    )
    assert storage.read_dump(np.array("xx030201 xx060504"), info, "actual")[1] is None
    tensor, unwritten = storage.read_dump(np.array("xx030201 xx06z504"), info, "actual")
    assert tensor.ravel().tolist() == [1, 2, 3, 4, 0, 6]
    assert np.flatnonzero(unwritten).tolist() == [4]


@pytest.mark.parametrize("encoding", ["npy", "raw", "hex"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("name", "stated", "steps"),
    [
        ("NCHW16c", None, (384, 192, 64, 16)),
        ("nc/16hw16", None, (384, 192, 64, 16)),
        ("NHCW16c", None, (384, 64, 128, 16)),
        ("NHCWB16", [512, 160, 80, 16], (512, 80, 160, 16)),
        ("NHCWB16", [512, 160, 80, 16, 1], (512, 80, 160, 16)),
    ],
)
def test_channel_blocks(name, stated, steps, layout, encoding):
    planes = random_array(np.random.default_rng(0), (2, 19, 3, 4), "int8")
    buffer = np.zeros(2 * steps[0], np.int8)
    places = {}
    for n, c, h, w in np.ndindex(2, 32, 3, 4):
        places[n, c, h, w] = place = np.dot((n, c // 16, h, w), steps) + c % 16
        buffer[place] = planes[n, c, h, w] if c < 19 else -7
    tensor = planes if layout == "NCHW" else planes.transpose(0, 2, 3, 1)
    plain = {"shape": tensor.shape, "dtype": "int8", "layout": layout, "quantization": {"scale": 1, "zero_point": -7}}
    dumped = plain | {"file_layout": name, "strides_in_bytes": stated, "encoding": encoding}
    written = copied(plain, tensor, dumped)
    assert (bytes.fromhex(written.tobytes().decode()) if encoding == "hex" else written.tobytes()) == buffer.tobytes()
    np.testing.assert_array_equal(copied(dumped, written), tensor)
    index = (1, 17, 2, 3) if layout == "NCHW" else (1, 2, 3, 17)
    assert TensorInfo(**dumped).offset_of(index) == places[1, 17, 2, 3]


@pytest.mark.parametrize("shape", [(), (5,), (2, 5), (3, 2, 5), (1, 0, 2, 5)])
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float64"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_any_rank_and_type_comes_back(shape, dtype, layout):
    tensor = random_array(np.random.default_rng(0), shape, dtype)
    dump = {"file_layout": "NHCW4c", "encoding": "hex", "word_bytes": 16, "byte_order": "big", "padding": {"left": 1}}
    info = TensorInfo(shape=shape, dtype=dtype, layout=layout, **dump)
    np.testing.assert_array_equal(storage.tensor_in(storage.payload_of(tensor, info), info, "file"), tensor)


def test_blocks_need_a_shape_and_a_size():
    with pytest.raises(OpwrightError, match="needs its shape"):
        copied({"file_layout": "NCHW4c"}, np.zeros((1, 1, 2, 2, 4), "f"))
    call = {"inputs": {"input": SIX | {"file_layout": "NCHW0c"}}}
    assert_refused(opwright.validate("copy", call), "file_layout", says="1 to 4096 channels")
