"""Inputs with the encoding image."""

import numpy as np
import pytest

import opwright
from opwright.files.payloads import Files
from opwright.graph.model_payloads import model_inputs
from opwright.runtime.operator_payloads import OperatorRun
from tests.graph.test_pictures import PIXELS, saved, taking
from tests.support import assert_refused


def call(**fields):
    return {"backend": "reference", "inputs": {"input": {"encoding": "image", **fields}}}


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({}, PIXELS.transpose(2, 0, 1)[None]),
        ({"layout": "NHWC", "dtype": "float16"}, PIXELS[None].astype(np.float16)),
        ({"shape": [4, 6, 4], "layout": "NHWC"}, np.dstack([PIXELS, np.full((4, 6), 255, np.uint8)])),
    ],
)
def test_an_operator_gets_the_pixels(fields, wanted):
    sent = OperatorRun.plan("copy", call(**fields), Files(bare=[memoryview(saved(PIXELS))])).compute().arrays["output"]
    for found in (sent, opwright.compute("copy", call(**fields), input=saved(PIXELS))):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_two_files_of_one_length_may_differ_in_shape():
    prepared = opwright.prepare("copy", call(layout="NHWC"))
    for pixels in (PIXELS, PIXELS.reshape(6, 4, 3)):
        file = saved(pixels, "PPM")
        for found in (prepared(input=file), opwright.compute("copy", call(layout="NHWC"), input=file)):
            np.testing.assert_array_equal(found, pixels[None], strict=True)


def test_a_model_preprocesses_the_picture():
    model, files = taking(dtype="float32", std=2), Files(bare=[memoryview(saved(PIXELS))])
    found = model_inputs(model, {"inputs": {"x": {"encoding": "image"}}}, files).arrays["x"]
    np.testing.assert_array_equal(found, PIXELS[None] / 2)


@pytest.mark.parametrize(
    ("document", "rule", "says"),
    [
        (call(shape=[1, 3, 6, 4]), "shape_matches", "[4, 6]"),
        (call(shape=[2, 3, 4, 6]), "picture", "one picture"),
        (call(dtype="int8"), "picture", "int8"),
        (call(file_layout="NHWC"), "picture", "file_layout"),
        (call() | {"outputs": {"output": {"encoding": "image"}}}, "picture", "only an input"),
    ],
)
def test_what_is_no_such_picture_is_refused(document, rule, says):
    with pytest.raises(opwright.OpwrightError) as caught:
        opwright.compute("copy", document, input=saved(PIXELS))
    assert_refused(caught.value.status, rule, says=says)
