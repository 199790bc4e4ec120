"""Two things wrong with the output's buffer at once."""

import numpy as np

import opwright

CALL = {"params": {"kind": "max", "window": 2}, "inputs": {"input": {"layout": "NHWC"}}}
X = np.random.default_rng(0).standard_normal((2, 6, 8, 3), np.float32)


def channels_first():
    return opwright.compute("pool2d", CALL, input=X).transpose(0, 3, 1, 2)


def test_the_other_layout_with_padded_rows_comes_with_a_call_that_matches():
    actual = np.pad(channels_first(), [(0, 0)] * 3 + [(0, 1)]).ravel()
    [cause] = opwright.explain("pool2d", CALL, input=X, actual=actual).causes
    assert "lies in NCHW" in cause.description
    assert "padded from 7 to 8" in cause.description
    assert opwright.explain("pool2d", cause.call, input=X, actual=actual).verdict == "match"


def test_the_other_layout_in_fortran_order():
    actual = channels_first().ravel("F").reshape(2, 3, 5, 7)
    [cause] = opwright.explain("pool2d", CALL, input=X, actual=actual).causes
    assert "lies in NCHW" in cause.description
    assert "Fortran order" in cause.description
