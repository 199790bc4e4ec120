"""Pooling's meaning, on values worked out by hand, and its refusals."""

import numpy as np
import pytest

import opwright
from tests.support import assert_refused

every_backend = pytest.mark.parametrize("backend", ["cpu", "reference"])
IMAGE = {"shape": [1, 2, 5, 5], "dtype": "float32"}


def pool_row(backend, values, dtype="float32", convention="acl", info=None, outputs=None, **params):
    params = {name: [1, value] if name in ("window", "strides") else value for name, value in params.items()}
    params["padding"] = [[0, 0], params.get("padding", [0, 0])]
    call = {"backend": backend, "convention": convention, "params": params, "outputs": outputs}
    call["inputs"] = {"input": {"layout": "NCHW", **(info or {})}}
    result = opwright.compute("pool2d", call, input=np.array(values, dtype).reshape(1, 1, 1, -1))
    return {name: x.ravel().tolist() for name, x in result.items()} if "indices" in params else result.ravel().tolist()


def validate(params, info=IMAGE, **rest):
    return opwright.validate("pool2d", {"params": params, "inputs": {"input": info}, **rest})


@every_backend
@pytest.mark.parametrize(
    ("convention", "expected"),
    [("acl", [1, 5, 9, 0]), ("onnx", [2, 5, 9]), ("pytorch", [1, 5, 9]), ("tflite", [2, 5, 9])],
)
def test_padding_and_the_last_window(backend, convention, expected):
    geometry = {"window": 2, "strides": 2, "padding": [1, 1], "rounding": "ceil"}
    assert pool_row(backend, [2, 4, 6, 8, 10], convention=convention, kind="avg", **geometry) == expected


@every_backend
def test_the_overhang_counts_only_when_asked(backend):
    geometry = {"kind": "avg", "window": 2, "strides": 2, "rounding": "ceil"}
    assert pool_row(backend, [2, 4, 6], **geometry) == [3, 6]
    assert pool_row(backend, [2, 4, 6], count_overhang=True, **geometry) == [3, 3]


@every_backend
def test_max_ignores_padding_and_propagates_nan(backend):
    result = pool_row(backend, [-3, -2, np.nan, -1], kind="max", window=2, padding=[2, 1])
    np.testing.assert_array_equal(result, [-np.inf, -3, -2, np.nan, np.nan, -1])


@every_backend
def test_float16_accumulates_in_float32_unless_asked(backend):
    values = [2048, 1, 1, 1, 1, 0, 0, 0]
    assert pool_row(backend, values, "float16", kind="avg", window=8) == [256.5]
    assert pool_row(backend, values, "float16", kind="avg", window=8, accumulator="float16") == [256]


@every_backend
def test_counted_padding_is_the_zero_point(backend):
    given = {"kind": "avg", "window": 2, "padding": [1, 0], "info": {"quantization": {"scale": 1, "zero_point": 100}}}
    assert pool_row(backend, [120], "uint8", **given) == [110]
    assert pool_row(backend, [120], "uint8", pad_with_stored_zero=True, **given) == [60]


@every_backend
def test_requantisation_saturates(backend):
    info, stated = {"quantization": {"scale": 1}}, {"output": {"quantization": {"scale": 0.5, "zero_point": -10}}}
    assert pool_row(backend, [3, 100], "int8", info=info, outputs=stated, kind="max", window=1) == [-4, 127]


@every_backend
@pytest.mark.parametrize(("scope", "expected"), [("item", [1, 2]), ("window", [1, 0])])
def test_the_first_maximum_gives_the_index(backend, scope, expected):
    result = pool_row(backend, [1, 7, 5, 5], kind="max", window=2, strides=2, indices=True, index_scope=scope)
    assert result == {"output": [7, 5], "indices": expected}


def test_a_warning_comes_only_where_the_result_would_differ_and_nothing_was_chosen():
    params = {"kind": "avg", "window": 3, "strides": 1, "padding": 1}
    (warning,) = validate(params).warnings
    assert "exclude_padding" in warning and "onnx" in warning
    assert not validate({**params, "exclude_padding": False}).warnings
    assert not validate(params, convention="acl").warnings
    assert not validate({**params, "padding": 0}).warnings
    assert not validate({**params, "kind": "max"}).warnings


def test_every_broken_rule_is_listed():
    status = validate({"kind": "max", "window": [0, -1], "strides": [1, 0], "padding": [[0, 0], [-1, 0]]})
    fields = ["params.window[0]", "params.window[1]", "params.strides[1]", "params.padding[1]"]
    assert [violation.field for violation in status.violations] == fields


@pytest.mark.parametrize(
    ("params", "info", "rule", "code", "says"),
    [
        ({"window": [2, 6]}, {}, "window_fits", "INVALID_ARGUMENT", "width (6)"),
        ({"window": 3, "dilations": 3}, {}, "window_fits", "INVALID_ARGUMENT", "7, dilated"),
        ({"window": [2, 2, 2]}, {}, "axis_count", "INVALID_ARGUMENT", "3 entries"),
        ({"window": "global", "padding": 1}, {}, "global_unpadded", "INVALID_ARGUMENT", "no padding"),
        ({"window": 2, "stride": 2}, {}, "unknown_field", "INVALID_ARGUMENT", "'strides'"),
        ({"window": 2**64}, {}, "less_than", "INVALID_ARGUMENT", str(2**64)),
        ({"window": 2}, {"shape": [5, 5]}, "rank", "INVALID_ARGUMENT", "rank 2"),
        ({"window": 2}, {"layout": "NDHWC"}, "layout", "INVALID_ARGUMENT", "NDHWC"),
        ({"window": 2}, {"dtype": "int32"}, "dtype_supported", "UNSUPPORTED", "int32"),
        ({"window": 2, "kind": "l2"}, {"dtype": "uint8"}, "l2_float", "UNSUPPORTED", "uint8"),
        ({"window": 2, "kind": "avg", "indices": True}, {}, "indices_max", "INVALID_ARGUMENT", "avg"),
        ({"window": 1, "padding": 10**5}, {}, "max_output_bytes", "LIMIT_EXCEEDED", "OPWRIGHT_MAX_OUTPUT_BYTES"),
        ({"window": 4000}, {"shape": [1, 1, 8000, 8000]}, "max_work", "LIMIT_EXCEEDED", "OPWRIGHT_MAX_WORK"),
    ],
)
def test_refusals(params, info, rule, code, says):
    assert_refused(validate({"kind": "max", **params}, IMAGE | info), rule, code=code, says=says)
