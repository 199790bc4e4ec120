"""Faults in a kernel's arithmetic, each with its number."""

import ml_dtypes
import numpy as np
import pytest

import opwright
from opwright.testing.drawing import draw_cases
from support import arithmetic_kernels as kernels
from support.arithmetic_kernels import Machine, running_sum, to_float16
from support.planted_faults import KERNELS
from support.trials import arithmetic
from support.trials.arithmetic import FAULTS, explained
from tests.support import reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def first_cause(operator, call, actual, **inputs):
    diagnosis = opwright.explain(operator, call, actual=actual, budget=60, **inputs)
    assert diagnosis.causes, diagnosis.summary
    return diagnosis.causes[0]


def missed(outcomes):
    return [what for right, what in outcomes if not right]


def test_the_kernel_reports():
    assert not missed(arithmetic.kernel_reports())


def test_wrong_answers_recorded_from_a_gpu():
    assert not missed(arithmetic.recorded(right=False))


@pytest.mark.parametrize(
    ("family", "fault", "says", "evidence"),
    [
        (kernels.conv2d, "TF32 operands", "input and weights were rounded to TF32", "residual"),
        (kernels.attention, "bfloat16 operands", "rounded to bfloat16", "residual"),
        (kernels.conv_transpose2d, "a float16 sum in blocks of 16", "float16, in blocks of 16 terms", "exact"),
        (kernels.pool2d, "a truncating sum of 14 bits", "14 significant bits", "exact"),
        (kernels.rms_norm, "a float16 sum in a random order", "float16", "statistical"),
        (kernels.fully_connected, "a tile of terms dropped", "16 of the 100 terms (numbers 32 to 47)", "residual"),
        (
            kernels.conv2d,
            "the last 5 terms dropped",
            "the last 5 of the 99 terms, counted with the input channels in",
            "residual",
        ),
        (kernels.softmax, "the last 5 terms dropped", "last 5 of the 100 terms were left out of the denom", "residual"),
        (kernels.layer_norm, "the first term dropped", "the first 1 of the 100 terms", "residual"),
        (kernels.reduce, "a scale", "multiplied by 1.07", "residual"),
        (kernels.matmul, "an offset", "an offset of 0.3 was added", "residual"),
    ],
)
def test_planted_faults(family, fault, says, evidence):
    kernel = family(np.random.default_rng(0), np.float32, 100)
    cause = explained(kernel, kernel.run(FAULTS[fault].machine)).causes[0]
    assert (cause.changes, cause.evidence) == ([FAULTS[fault].change], evidence)
    assert says in cause.description


def test_noise_of_the_same_size_stays_unexplained():
    assert not missed(arithmetic.same_sized_noise(0, 6))


def test_a_short_accumulator_in_unknown_blocks_and_its_own_errors_shuffled():
    inputs = {"a": normal(32, 120, dtype=np.float16), "b": normal(120, 32, dtype=np.float16)}
    kernel = kernels.matmul(np.random.default_rng(0), np.float16, 1)._replace(inputs=inputs)
    actual, right = kernel.run(Machine(total=running_sum(to_float16, 7))), kernel.run(Machine())
    cause = explained(kernel, actual).causes[0]
    assert (cause.changes, cause.evidence) == (["short_accumulator"], "statistical")
    assert cause.numbers[0].low <= 11 <= cause.numbers[0].high
    assert explained(kernel, right + np.random.default_rng(0).permuted(actual - right)).verdict == "unexplained"


@pytest.mark.parametrize("terms", [40, 2000])
def test_which_five_terms(terms):
    a, b, dropped = normal(20, terms), normal(terms, 20), [3, 4, 17, 29, 31]
    cause = first_cause("matmul", {}, np.delete(a, dropped, 1) @ np.delete(b, dropped, 0), a=a, b=b)
    assert f"5 of the {terms} terms (numbers 3, 4, 17, 29 and 31)" in cause.description


def quantized(scale, zero_point=0):
    return {"quantization": {"scale": [scale], "zero_point": [zero_point]}}


INTEGERS = {
    "input": np.random.default_rng(0).integers(0, 256, (1, 6, 6, 8), np.uint8),
    "weights": np.random.default_rng(1).integers(-127, 128, (4, 3, 3, 8), np.int8),
}
CONVOLUTION = {
    "convention": "tflite",
    "inputs": {"input": quantized(0.5, 100), "weights": quantized(2**-7)},
    "outputs": {"output": quantized(4.0, 120)},
}
PATCHES = np.lib.stride_tricks.sliding_window_view(INTEGERS["input"], (3, 3), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
TERMS = PATCHES.reshape(1, 4, 4, 1, -1).astype(int) * INTEGERS["weights"].reshape(4, -1)
CORRECTION = 100 * INTEGERS["weights"].sum((1, 2, 3))


def test_a_row_of_taps_in_a_quantised_convolution():
    actual = reference(
        "conv2d", CONVOLUTION, **INTEGERS | {"weights": INTEGERS["weights"] * np.int8([[[1]], [[1]], [[0]]])}
    )
    assert "the last 1 of the 3 rows of taps" in first_cause("conv2d", CONVOLUTION, actual, **INTEGERS).description


def test_pairs_of_stored_products_that_saturate():
    call = CONVOLUTION | {"params": {"requantization": "float32"}}
    sums = TERMS.reshape(1, 4, 4, 4, -1, 2).sum(-1).clip(-32768, 32767).sum(-1) - CORRECTION
    actual = (np.rint(sums / 1024) + 120).clip(0, 255).astype(np.uint8)
    assert first_cause("conv2d", call, actual, **INTEGERS).changes == ["intermediate_overflow"]


def test_rounding_toward_zero_in_8_bit_outputs():
    actual = (np.trunc((TERMS.sum(-1) - CORRECTION) / 1024) + 120).clip(0, 255).astype(np.uint8)
    assert "toward zero" in first_cause("conv2d", CONVOLUTION, actual, **INTEGERS).description
    a, b = INTEGERS["weights"][:2]
    call = {"inputs": {"a": quantized(0.03), "b": quantized(0.05, 3)}, "outputs": {"output": quantized(0.09, -4)}}
    actual = ((a * np.float32(0.03) + (b - np.float32(3)) * np.float32(0.05)) / np.float32(0.09)).astype(np.int8) - 4
    assert "toward zero" in first_cause("add", call, actual, a=a, b=b).description


@pytest.mark.parametrize(
    ("ties", "rounded"), [("to even", np.rint), ("away from zero", lambda it: np.trunc(it + np.sign(it) / 2))]
)
def test_a_zero_point_that_is_added_before_rounding(ties, rounded):
    x, call = np.arange(-80, 80, dtype=np.float32) / 8, {"outputs": {"output": quantized(0.25, 15) | {"dtype": "int8"}}}
    cause = first_cause("quantize", call, rounded(x * 4 + 15).astype(np.int8), input=x)
    assert f"after the zero point was added, with ties {ties}" in cause.description


def test_the_rounding_of_an_integer_division():
    a, b = np.arange(-20, 20, dtype=np.int32), np.int32([3, -7] * 20)
    assert "rounded down" in first_cause("div", {}, a // b, a=a, b=b).description
    assert "toward zero" in first_cause("floor_div", {}, (a / b).astype(np.int32), a=a, b=b).description


def test_overflow_to_nan_against_saturation():
    x, call = normal(50) * 300, {"convention": "onnx", "params": {"dtype": "float8_e4m3fn"}}
    assert first_cause("cast", call, x.astype(ml_dtypes.float8_e4m3fn), input=x).kinds == ["overflow"]
    a = (normal(50) * 300).astype(np.float16)
    actual = (a.astype(np.float32) ** 2).clip(0, 65504).astype(np.float16)
    assert "saturated at 65504" in first_cause("mul", {}, actual, a=a, b=a).description


@pytest.mark.parametrize("scale", [120, 2000])
def test_squares_that_overflow_float16(scale):
    x = (normal(6, 64) * scale * np.linspace(0.1, 1, 6)[:, None] ** (scale < 1000)).astype(np.float16)
    actual = (x / np.sqrt((x * x).mean(-1, np.float32, keepdims=True) + 1e-5)).astype(np.float16)
    cause = first_cause("rms_norm", {}, actual, input=x)
    assert (cause.changes, cause.description) == (["intermediate_overflow"], "the squares overflowed float16")


@pytest.mark.parametrize(("operator", "axes"), [("instance_norm", (2, 3)), ("layer_norm", (3,))])
def test_a_variance_in_one_pass(operator, axes):
    x = normal(2, 3, 5, 20) + np.float32(300)
    mean = x.mean(axes, keepdims=True)
    actual = (x - mean) / np.sqrt((x * x).mean(axes, keepdims=True) - mean * mean + np.float32(1e-5))
    assert first_cause(operator, {"convention": "onnx"}, actual, input=x).changes == ["unstable_formula"]


def test_exponentials_without_their_maximum():
    x = normal(4, 30) * 50
    for operator, params, actual in (
        ("log_softmax", {}, np.log(np.exp(x) / np.exp(x).sum(-1, keepdims=True))),
        ("reduce", {"kind": "log_sum_exp", "axes": [1]}, np.log(np.exp(x).sum(-1, keepdims=True))),
        ("activation", {"function": "softplus"}, np.log(1 + np.exp(x))),
    ):
        assert first_cause(operator, {"params": params}, actual, input=x).changes == ["unstable_formula"]
    query, key = normal(1, 2, 9, 8) * 7, normal(1, 2, 11, 8) * 7
    powers = np.exp(query @ key.swapaxes(2, 3) / np.float32(8**0.5))
    actual = powers / powers.sum(-1, keepdims=True) @ key
    assert first_cause("attention", {}, actual, query=query, key=key, value=key).changes == ["unstable_formula"]


def test_known_scales():
    a, b = normal(9, 48), normal(48, 7)
    assert "1 / sqrt(48)" in first_cause("matmul", {}, a @ b / np.float32(48**0.5), a=a, b=b).description
    inputs = {"input": a, "weights": b.T.copy(), "bias": b[0]}
    cause = first_cause(
        "fully_connected", {"params": {"activation": "relu"}}, np.maximum(a @ b / 2 + b[0], 0), **inputs
    )
    assert cause.description.startswith("the sums were multiplied by 0.5")
    actual = (a - a.mean(-1, keepdims=True)) / np.sqrt(a.var(-1, ddof=1, keepdims=True) + 1e-5) + b[:, 0]
    assert "48 - 1" in first_cause("layer_norm", {}, actual, input=a, beta=b[:, 0]).description


HEADS = {"query": normal(2, 4, 10, 16), "key": normal(2, 2, 14, 16), "value": normal(2, 2, 14, 16, seed=1)}
MASK = normal(10, 14) > 0


@pytest.mark.parametrize(
    ("params", "mask", "says"),
    [
        ({"scale": 1.0}, MASK, "the factor 1 / sqrt(depth) is missing"),
        ({"scale": 0.31}, MASK, "scale=0.31"),
        ({"diagonal": -1}, MASK, "1 key too few"),
        ({"alignment": "bottom_right"}, MASK, "alignment=bottom_right"),
        ({}, ~MASK, "the mask had the opposite sense"),
    ],
)
def test_attention(params, mask, says):
    actual = reference("attention", {"params": {"causal": True} | params}, mask=mask, **HEADS)
    assert says in first_cause("attention", {"params": {"causal": True}}, actual, mask=MASK, **HEADS).description


def test_strides_that_were_ignored():
    buffer, strided = normal(70), {"shape": [6, 7], "dtype": "float32", "strides_in_bytes": [44, 4]}
    dense, b = buffer[:42].reshape(6, 7), normal(7, 7)
    assert first_cause("matmul", {"inputs": {"a": strided}}, dense @ b, a=buffer, b=b).changes == ["strides_ignored"]
    written = np.append(dense @ b, np.zeros(24, np.float32))
    assert first_cause("matmul", {"outputs": {"output": strided}}, written, a=dense, b=b).changes == ["strides_ignored"]
    for view in (buffer.reshape(7, 10)[:6, :7], buffer[:42].reshape(7, 6).T):
        assert first_cause("matmul", {}, dense @ b, a=view, b=b).changes == ["strides_ignored"]


def test_another_packing_order():
    words, x = np.random.default_rng(0).integers(0, 2**32, (8, 4), np.uint32), normal(3, 32)

    def call(order):
        return {"inputs": {"weights": {"dtype": "uint4", "shape": [8, 32], "packing": {"order": order}}}}

    inputs = {"input": x, "weights": words, "weights_scale": normal(8, 2)}
    actual = reference("fully_connected", call([0, 2, 4, 6, 1, 3, 5, 7]), **inputs)
    cause = first_cause("fully_connected", call("low_first"), actual, **inputs)
    assert cause.changes == ["packing_order"]
    np.testing.assert_array_equal(reference("fully_connected", cause.call, **inputs), actual)


def test_an_output_packed_in_another_order():
    def call(order):
        return {"outputs": {"output": {"dtype": "int4", "packing": {"order": order}, **quantized(0.4)}}}

    actual = reference("quantize", call("high_first"), input=normal(4, 16))
    assert first_cause("quantize", call("low_first"), actual, input=normal(4, 16)).changes == ["packing_order"]


def test_a_large_output_is_judged_on_a_sample_that_holds_its_worst_values():
    a, b = normal(200, 1024), normal(1024, 200)
    actual = a[:, :-24] @ b[:-24]
    assert first_cause("matmul", {}, actual, a=a, b=b).values_checked < actual.size
    actual[77, 3] += 1000
    assert opwright.explain("matmul", {}, actual=actual, budget=0.5, a=a, b=b).verdict == "unexplained"


def test_statistics_that_were_rounded_are_no_short_accumulator():
    x = normal(32, 80, dtype=np.float16) + np.float16(3)
    wide = x.astype(np.float32)
    mean, inverse = (
        it.astype(np.float16) for it in (wide.mean(-1, keepdims=True), (wide.var(-1, keepdims=True) + 1e-5) ** -0.5)
    )
    cause = first_cause("layer_norm", {}, ((wide - mean) * inverse).astype(np.float16), input=x)
    assert cause.changes == ["the statistics were rounded"]


def test_one_pass_and_overflowing_squares_in_float16_are_told_apart():
    x = normal(8, 256, dtype=np.float16) + np.float16(20)
    mean = x.mean(1, keepdims=True)
    actual = (x - mean) / np.sqrt((x * x).mean(1, keepdims=True) - mean * mean + np.float16(1e-5))
    assert first_cause("layer_norm", {}, actual, input=x).changes == ["unstable_formula"]
    large = normal(8, 256, dtype=np.float16) * np.float16(150)
    assert first_cause("layer_norm", {}, np.zeros_like(large), input=large).changes == ["intermediate_overflow"]


def test_a_fault_in_some_channels_is_no_short_accumulator():
    # Inputs of one sign make a stalled sum go with almost any large error.
    [case] = draw_cases("conv2d", {}, 200, 0, None, 193)
    actual = KERNELS["conv2d"](case.call, case.inputs, "groups all read the first")
    diagnosis = opwright.explain("conv2d", case.call, actual=actual, budget=60, **case.inputs)
    assert case.call["params"]["groups"] == 4
    assert diagnosis.verdict == "unexplained", diagnosis.summary
