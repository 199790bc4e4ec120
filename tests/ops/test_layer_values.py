"""Answers that no framework at hand can give: ACL's own layers and defaults, and the integer output stages."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import opwright
from opwright.numerics.error_function import erfc
from opwright.ops.registry import find_operator
from tests.support import random_array

INT32_LIMITS = [-(2**31), 2**31 - 1]


def run(operator, params=None, described=None, output=None, **inputs):
    call = {"params": params or {}, "inputs": described or {}, "outputs": {"output": output} if output else {}}
    return opwright.compute(operator, call, **inputs)


def floats(values):
    return np.array(values, np.float32)


def randoms(*shapes):
    return [random_array(np.random.default_rng(seed), shape, "float32") for seed, shape in enumerate(shapes)]


def quantized(scale, zero_point=0):
    return {"quantization": {"scale": [scale], "zero_point": [zero_point]}}


def half_up(value):
    return math.floor(value + Fraction(1, 2))


def rounded_twice(total, multiplier, shift):
    value = Fraction(half_up(Fraction(total * multiplier << max(shift, 0), 2**31)), 1 << max(-shift, 0))
    return half_up(value) if value >= 0 else -half_up(-value)


@pytest.mark.parametrize(
    "multiplier, shift", [(2**30, -1), (1583594044, -2), (3, 28), (5, 31), (2**31 - 1, -31), (0, 0)]
)
@pytest.mark.parametrize("mode", ["double_rounding", "half_up", "truncate"])
def test_a_given_multiplier_and_shift_against_exact_fractions(mode, multiplier, shift):
    sums = [*range(-300, 300), *INT32_LIMITS]
    exact = [Fraction(total * multiplier, 2 ** (31 - shift)) for total in sums]
    expected = {
        "double_rounding": [rounded_twice(total, multiplier, shift) for total in sums],
        "half_up": list(map(half_up, exact)),
        "truncate": list(map(math.floor, exact)),
    }[mode]
    params = {"requantization": mode, "multiplier": multiplier, "shift": shift}
    operands = {"input": np.zeros((1, 1), np.int8), "weights": np.ones((len(sums), 1), np.int8)}
    result = run("fully_connected", params, output=quantized(1, 5), **operands, bias=np.array(sums, np.int32))
    assert result[0].tolist() == np.clip(np.array(expected) + 5, -128, 127).tolist()


def test_validate_echoes_the_multiplier_and_shift_in_use():
    inputs = {port: {"shape": [1, 1], "dtype": "int8", **quantized(scale)} for port, scale in (("a", 0.1), ("b", 0.3))}
    call = {"inputs": inputs, "outputs": {"output": quantized(0.7)}}
    acl, tflite, onnx = (
        opwright.validate("matmul", {**call, "convention": name}).params for name in ("acl", "tflite", "onnx")
    )
    scales = floats([0.1, 0.3, 0.7])
    assert (acl["multiplier"], acl["shift"]) == ([int(float(scales[0] * scales[1] / scales[2]) * 2**35)], [-4])
    assert tflite["multiplier"] == [round(float(scales[0]) * float(scales[1]) / float(scales[2]) * 2**35)]
    assert tflite["multiplier"] != acl["multiplier"]
    assert "multiplier" not in onnx
    assert any("requantization was left out" in warning for warning in opwright.validate("matmul", call).warnings)


def test_raw_sums_wrap_as_int32_does():
    one = np.ones((1, 1), np.int8)
    result = run("matmul", output={"dtype": "int32"}, a=one, b=one, bias=np.array(INT32_LIMITS[1:], np.int32))
    assert result.tolist() == [INT32_LIMITS[:1]]


def test_an_activation_that_is_no_clamp_is_a_second_pass_over_the_stored_output():
    a, b = (random_array(np.random.default_rng(seed), (9, 9), "int8") for seed in (0, 1))
    described, output = {"a": quantized(0.02), "b": quantized(0.01)}, quantized(0.05, -7)
    fused = run("matmul", {"activation": "hard_swish"}, described, output, a=a, b=b)
    plain = run("matmul", {}, described, output, a=a, b=b)
    np.testing.assert_array_equal(fused, run("activation", {"function": "hard_swish"}, {"input": output}, input=plain))


@pytest.mark.parametrize(
    "function, expected",
    [
        ("LINEAR", [-3.5, 0.5, 8.5]),
        ("BOUNDED_RELU", [0, 0, 2]),
        ("LU_BOUNDED_RELU", [0.5, 0.5, 2]),
        ("LEAKY_RELU", [-4, 0, 4]),
        ("TANH", [2 * math.tanh(-1), 0, 2 * math.tanh(2)]),
        ("SWISH", [-2 / (1 + math.exp(4)), 0, 4 / (1 + math.exp(-8))]),
        ("ABS", [2, 0, 4]),
        ("SQUARE", [4, 0, 16]),
        ("SQRT", [math.nan, 0, 2]),
    ],
)
def test_acls_constants(function, expected):
    result = run("activation", {"function": function, "a": 2, "b": 0.5}, input=floats([-2, 0, 4]))
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_a_bare_tanh_is_zero_under_acl_and_says_so():
    call = {"params": {"function": "tanh"}, "inputs": {"input": {"shape": [1], "dtype": "float32"}}}
    assert opwright.compute("activation", call, input=floats([1])) == 0
    assert "0 everywhere" in opwright.validate("activation", call).warnings[0]
    assert not opwright.validate("activation", {**call, "convention": "onnx"}).warnings


def test_erfc_keeps_its_relative_precision_in_the_tail():
    values = np.append(np.random.default_rng(0).uniform(-7, 26, 3000), [0, np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(erfc(values), list(map(math.erfc, values)), rtol=2e-13)


@pytest.mark.parametrize("letters", ["OIHW", "OHWI", "HWIO", "IHWO"])
def test_any_order_of_the_weights_serves_either_layout(letters):
    x, weights = randoms((2, 4, 6, 5), (6, 2, 3, 2))
    expected = run("conv2d", {"groups": 2}, input=x, weights=weights)
    params, weights = {"groups": 2, "weights_layout": letters}, weights.transpose(list(map("OIHW".index, letters)))
    result = run("conv2d", params, {"input": {"layout": "NHWC"}}, input=x.transpose(0, 2, 3, 1), weights=weights)
    np.testing.assert_allclose(result.transpose(0, 3, 1, 2), expected, atol=1e-5)


def test_acls_orders_for_transposed_and_three_dimensional_weights():
    x, weights = randoms((1, 3, 4, 4), (2, 3, 2, 3))
    expected = run("conv_transpose2d", {"weights_layout": "IOHW"}, input=x, weights=weights.swapaxes(0, 1))
    np.testing.assert_allclose(run("conv_transpose2d", input=x, weights=weights), expected, atol=1e-5)
    x, weights = randoms((1, 2, 2, 2, 3), (2, 2, 2, 3, 4))
    result = run("conv3d", {}, {"input": {"layout": "NDHWC"}}, input=x, weights=weights)
    np.testing.assert_allclose(result.ravel(), x.ravel() @ weights.reshape(-1, 4), atol=1e-5)


def test_fully_connected_flattens_in_the_layout_that_it_was_trained_on():
    x, weights = randoms((2, 3, 4, 5), (6, 60))
    result = run("fully_connected", {}, {"input": {"layout": "NHWC"}}, input=x, weights=weights)
    np.testing.assert_allclose(result, x.transpose(0, 3, 1, 2).reshape(2, 60) @ weights.T, atol=1e-5)
    result = run("fully_connected", {"transpose_weights": False}, input=x[0], weights=weights.T)
    np.testing.assert_allclose(result, weights @ x[0].ravel(), atol=1e-5, strict=True)


@pytest.mark.parametrize("operator, shape", [("conv2d", (4, 3, 3, 4)), ("depthwise_conv2d", (3, 2, 4))])
def test_fused_weights_equal_convolution_then_batch_norm(operator, shape):
    x, weights, bias, mean, variance, gamma, beta = randoms((1, 5, 5, 4), shape, *[(4,)] * 5)
    statistics, nhwc = {"mean": mean, "variance": abs(variance), "gamma": gamma, "beta": beta}, {"layout": "NHWC"}
    convolved = run(operator, {}, {"input": nhwc}, input=x, weights=weights, bias=bias)
    fused = run(
        "fuse_batch_norm", {"depthwise": len(shape) == 3}, {"weights": nhwc}, weights=weights, bias=bias, **statistics
    )
    result = run(operator, {}, {"input": nhwc}, input=x, weights=fused["fused_weights"], bias=fused["fused_bias"])
    np.testing.assert_allclose(result, run("batch_norm", {}, {"input": nhwc}, input=convolved, **statistics), atol=1e-4)


def test_reordered_weights():
    weights = floats([[1, 2], [3, 4], [5, 6]])
    assert run("reorder_weights", {"block": 2}, input=weights).tolist() == [[[1, 3], [2, 4]], [[5, 0], [6, 0]]]
    result = run("reorder_weights", {"transposed_bytes": True}, input=weights)
    assert result.tolist() == [[[1, 2, 3, 0], [4, 5, 6, 0]]]
    result = run("reorder_weights", {"block": 2}, output={"dtype": "bfloat16"}, input=weights[:2])
    np.testing.assert_array_equal(result, np.array([[[[1, 2, 0, 0], [3, 4, 0, 0]]]], ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize(
    "params, size, expected",
    [
        ({}, 8, [0, 1, 3, 5, 7, 9, 11, 12]),
        ({"border": "constant", "border_value": 4}, 8, [1, 1, 3, 5, 7, 9, 11, 10]),
        ({"coordinates": "TOP_LEFT"}, 8, [0, 2, 4, 6, 8, 10, 12, 12]),
        ({"mode": "nearest"}, 2, [4, 12]),
        ({"mode": "nearest", "coordinates": "top_left"}, 2, [0, 8]),
        ({"mode": "nearest", "coordinates": "align_corners"}, 3, [0, 8, 12]),
        ({"mode": "area"}, 2, [2, 10]),
        ({"mode": "area"}, 6, [0, 4, 4, 8, 12, 12]),
    ],
)
def test_acls_scale_takes_its_size_from_the_output(params, size, expected):
    result = run("resize", params, output={"shape": [1, 1, 1, size]}, input=floats([[[[0, 4, 8, 12]]]]))
    np.testing.assert_allclose(result.ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("scope", ["plane", "item", "tensor"])
def test_unpooling_puts_each_maximum_back(layout, scope):
    (x,), described = randoms((2, 4, 4, 4)), {"input": {"layout": layout}}
    params = {"window": 2, "strides": 2, "index_scope": scope}
    pooled = run("pool2d", params | {"kind": "max", "indices": True}, described, input=x)
    result = run("max_unpool2d", params, described, input=pooled["output"], indices=pooled["indices"])
    np.testing.assert_array_equal(result, np.where(np.isin(x, pooled["output"]), x, 0))


def test_acls_normalisations():
    x = floats([[[[1, 3], [5, 7]]]])
    np.testing.assert_allclose(run("instance_norm", {"gamma": 5**0.5, "beta": 4}, input=x), x, rtol=1e-6)
    np.testing.assert_allclose(run("mean_stddev_norm", input=x).ravel(), [-1, 1, -1, 1], rtol=1e-6)
    np.testing.assert_allclose(
        run("l2_normalize", input=floats([[3, 4], [1e-4, 0]])), [[0.6, 0.8], [0.1, 0]], rtol=1e-6
    )
    assert run("normalize_planar_yuv", input=x, mean=floats([1]), std=floats([2])).ravel().tolist() == [0, 1, 2, 3]
    for kind, sums in (("in_map_1d", np.array([[10], [74]]) / 3), ("in_map_2d", 84 / 9)):
        result = run("local_response_norm", {"kind": kind, "size": 3, "alpha": 1}, input=x)
        np.testing.assert_allclose(result, x / np.sqrt(1 + sums), rtol=1e-6)


def test_layer_norm_takes_gamma_in_the_order_of_its_axes():
    x, gamma = randoms((2, 3, 4), (4, 2))
    expected = run("layer_norm", {"axes": [0, 2]}, input=x) * gamma.T[:, None]
    np.testing.assert_allclose(run("layer_norm", {"axes": [2, 0]}, input=x, gamma=gamma), expected, atol=1e-6)


def test_acls_rnn_does_not_transpose_its_recurrent_weights():
    x, weights, recurrent, state = randoms((2, 5), (3, 5), (3, 3), (2, 3))
    result = run("rnn", input=x, weights=weights, recurrent_weights=recurrent, hidden_state=state)
    np.testing.assert_allclose(result, np.tanh(x @ weights.T + state @ recurrent), atol=1e-6)


@pytest.mark.parametrize("operator", ["lstm_quantized", "qlstm"])
def test_an_integer_lstm_is_within_a_step_of_the_float_one(operator):
    rng, described = np.random.default_rng(0), find_operator(operator).example.inputs
    arrays = {port: random_array(rng, info["shape"], info["dtype"]) for port, info in described.items()}
    arrays |= {port: array >> 18 for port, array in arrays.items() if port.endswith("bias")}

    def real(array, port):
        quantization = described[port].get("quantization", {"scale": [2.0**-14]})
        return (array.astype(np.float64) - quantization.get("zero_point", [0])[0]) * quantization["scale"][0]

    arrays["cell_state_in"] >>= 2
    expected = run("lstm", **{port: real(array, port) for port, array in arrays.items()})
    result = run(operator, {}, described, **arrays)
    np.testing.assert_allclose(real(result["output"], "output_state_in"), expected["output"], atol=2**-7)
    np.testing.assert_allclose(real(result["cell_state"], "cell_state_in"), expected["cell_state"], atol=2**-9)


def test_batch_first_only_moves_axes():
    x, weights, recurrent, state = randoms((4, 2, 5), (2, 9, 5), (2, 9, 3), (2, 2, 3))
    given, params = {"weights": weights, "recurrent_weights": recurrent}, {"direction": "bidirectional"}
    expected = run("gru_sequence", params, input=x, initial_hidden=state, **given)
    params["batch_first"] = True
    result = run("gru_sequence", params, input=x.swapaxes(0, 1), initial_hidden=state.swapaxes(0, 1), **given)
    for name, array in expected.items():
        np.testing.assert_allclose(result[name], np.moveaxis(array, -2, 0), atol=1e-6)
