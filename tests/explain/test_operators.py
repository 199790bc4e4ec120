"""explain on one operator: its verdicts, its causes and its report."""

from importlib import import_module

import ml_dtypes
import numpy as np
import pytest

import opwright
from opwright.core.dtypes import DType
from opwright.numerics.accumulation import narrowed
from opwright.numerics.rounding import round_to_float
from opwright.ops.registry import operators
from opwright.testing import assert_matches
from support.trials import explaining
from tests.support import reference

X = np.random.default_rng(0).standard_normal((2, 8, 8, 11)).astype(np.float32)
POOL = {"convention": "tflite", "params": {"kind": "avg", "window": 3, "strides": 2, "padding": 1}}
POOLED = reference("pool2d", POOL, input=X)


def changed(call, **params):
    return call | {"params": call["params"] | params}


def explain_pool(actual, call=POOL, **options):
    return opwright.explain("pool2d", call, actual=actual, input=X, **{"budget": 60, **options})


def missed(outcomes):
    return [what for right, what in outcomes if not right]


def test_public_reports_get_their_own_cause_first():
    assert not missed(explaining.reported())


def test_kernels_written_apart_match_until_a_fault_is_injected():
    assert not missed(explaining.faultless(0, 16))
    assert not missed(explaining.injected(0, 16, 1, budget=60))


def test_corruption_is_never_explained():
    assert not missed(explaining.corrupted(0, 8, budget=0.3))


def test_every_operator_accepts_its_own_output_and_no_other():
    for name, operator in operators().items():
        call, inputs = operator.example.call(), operator.example.arrays()
        result = reference(name, call, **inputs)
        assert opwright.explain(name, call, actual=result, budget=0, **inputs), name
        first = np.array(next(iter(result.values())) if isinstance(result, dict) else result)
        first.flat[0] = not first.flat[0] if first.dtype == bool else np.nan_to_num(first.flat[0]) // 2 + 17
        assert not opwright.explain(name, call, actual=first, budget=0, **inputs), name


def test_a_cause_comes_with_the_call_that_reproduces_it():
    actual = reference("pool2d", changed(POOL, exclude_padding=False), input=X)
    diagnosis = explain_pool(actual)
    assert diagnosis.summary.startswith("explained: padding was counted in the divisor (exclude_padding=false")
    assert "all 352 values match. As called, 154 differ, all on the top and left borders." in diagnosis.summary
    np.testing.assert_array_equal(reference("pool2d", diagnosis.causes[0].call, input=X), actual)


@pytest.mark.parametrize("misread", [False, True])
def test_layouts_come_with_a_call_too(misread):
    source = X.reshape(2, 11, 8, 8).transpose(0, 2, 3, 1) if misread else X
    actual = reference("pool2d", POOL, input=source).transpose(0, 3, 1, 2)
    [cause] = explain_pool(actual).causes
    assert cause.kinds == ["layout"]
    np.testing.assert_array_equal(reference("pool2d", cause.call, input=X), actual, strict=True)


def test_two_causes_and_another_shape():
    actual = reference("pool2d", changed(POOL, rounding="ceil", exclude_padding=False), input=X)
    call = explain_pool(actual).causes[0].call
    assert (call["params"]["rounding"], call["params"]["exclude_padding"]) == ("ceil", False)


def test_float32_in_any_order_matches_but_a_float16_sum_does_not():
    values = np.random.default_rng(1).uniform(0, 1, (40, 300)).astype(np.float16)
    inputs = {"input": values, "weights": np.ones((1, 300), np.float16)}
    for terms in (values, values[:, ::-1], np.sort(values)):
        assert_matches("fully_connected", actual=terms.cumsum(1, np.float32)[:, -1:].astype(np.float16), **inputs)
    actual = values.cumsum(1)[:, -1:]
    cause = opwright.explain("fully_connected", actual=actual, budget=60, **inputs).causes[0]
    assert cause.kinds == ["accumulator"]
    np.testing.assert_array_equal(opwright.compute("fully_connected", cause.call, **inputs), actual)


def test_one_float16_step_is_no_match_unless_the_tolerance_says_so():
    x, call = np.float16([[[[1, 2], [3, 4]]]]), {"params": {"kind": "avg", "window": 2}}
    actual = np.nextafter(np.float16([[[[2.5]]]]), np.float16(9))
    assert opwright.explain("pool2d", call, actual=actual, input=x).verdict == "unexplained"
    assert opwright.explain("pool2d", call | {"tolerance": {"ulp": 1}}, actual=actual, input=x)


@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.BFLOAT16])
def test_the_fast_narrowing_is_exact(dtype):
    random = np.random.default_rng(0)
    values = np.ldexp(random.integers(-8192, 8192, 20000), random.integers(-40, 2, 20000))
    np.testing.assert_array_equal(narrowed(values, dtype), round_to_float(values, dtype).astype(np.float64))


def test_bfloat16_bits_in_a_float16_file():
    x = X.astype(ml_dtypes.bfloat16)
    actual = reference("pool2d", POOL, input=x).view(np.float16)
    assert opwright.explain("pool2d", POOL, actual=actual, budget=60, input=x).causes[0].kinds == ["dtype"]


@pytest.mark.parametrize(
    ("where", "kind", "says"),
    [
        (np.s_[..., 8:], "channel_tail", "the last 3 of 11 channels (C mod 4 or C mod 8)"),
        (np.s_[1:], "later_batches", "after the first"),
        (np.s_[:, -1], "borders", "the bottom border"),
    ],
)
def test_regions(where, kind, says):
    actual = POOLED.copy()
    actual[where] += 1
    diagnosis = explain_pool(actual, budget=0)
    assert (diagnosis.verdict, [finding.kind for finding in diagnosis.findings]) == ("unexplained", [kind])
    assert says in diagnosis.summary


def test_values_never_written():
    diagnosis = explain_pool(np.ma.masked_array(POOLED, POOLED > 0.5))
    assert (diagnosis.verdict, diagnosis.findings[0].kind) == ("unexplained", "unwritten")


def test_zeros_are_only_zeros():
    diagnosis = explain_pool(np.zeros_like(POOLED))
    assert (diagnosis.verdict, diagnosis.findings[0].kind) == ("unexplained", "zeros")
    assert diagnosis.comparisons[0].zero_rows == 32
    assert "written" not in diagnosis.summary


def test_an_integer_result_shows_its_steps():
    inputs = {"input": np.int8([[1], [80]]), "weights": np.int8([[99]]), "bias": np.int32([64])}
    call = {"params": {"multiplier": 1583594044, "shift": -9}}
    first = (
        opwright.explain("fully_connected", call, actual=np.int8([[0], [50]]), budget=0, **inputs).comparisons[0].first
    )
    steps = {step.name: step.value for step in first.steps}
    assert (first.index, first.offset_in_bytes, first.expected, first.actual) == ([1, 0], 1, 12, 50)
    assert (steps["int32 sum"], steps["after the rounding high multiply"], steps["after the rounding shift"]) == (
        7984,
        5888,
        12,
    )


def test_the_search_says_when_it_was_cut_short():
    diagnosis = explain_pool(POOLED + 1, budget=1e-9)
    assert diagnosis.search.cut_short
    assert "cut short" in diagnosis.summary


def test_raw_dumps():
    call = POOL | {"outputs": {"output": {"encoding": "raw"}}}
    assert explain_pool(POOLED.tobytes(), call)
    assert explain_pool(POOLED.byteswap().tobytes(), call).causes[0].call["outputs"]["output"]["byte_order"] == "big"
    with pytest.raises(opwright.OpwrightError, match="1407 bytes"):
        explain_pool(POOLED.tobytes()[:-1], call, budget=0)


def test_assert_matches_fails_with_the_diagnosis():
    with pytest.raises(AssertionError, match="explained: the input's channels were reversed"):
        assert_matches("pool2d", POOL, actual=POOLED[..., ::-1], budget=60, input=X)


@pytest.mark.parametrize("tolerance", [None, {"rel": 1e-3}])
def test_changes_that_cancel_explain_nothing(tolerance):
    call, actual = {"params": {"kind": "avg", "window": 1}, "tolerance": tolerance}, X.copy()
    # With its bytes swapped, a float's exponent lies in the last places.
    actual.view(np.uint32)[0, 3, 3, :4] ^= 1 << 24
    assert explain_pool(actual, call, budget=4).verdict == "unexplained"


def quantized_convolution(scale=0.9, zero_point=3):
    return {
        "params": {"padding": 1},
        "inputs": {
            "input": {"layout": "NHWC", "quantization": {"scale": [0.05], "zero_point": [zero_point]}},
            "weights": {"quantization": {"scale": [0.07]}},
        },
        "outputs": {"output": {"quantization": {"scale": [scale], "zero_point": [-5]}}},
    }


INTEGERS = {"input": (X * 30).astype(np.int8), "weights": (X[0, :6, :3, None].repeat(3, 2) * 30).astype(np.int8)}


@pytest.mark.parametrize("wrong", [{"scale": 0.7391}, {"scale": 0.9043}, {"zero_point": 40}])
def test_any_scale_or_zero_point_is_fitted(wrong):
    actual = reference("conv2d", quantized_convolution(**wrong), **INTEGERS)
    cause = opwright.explain("conv2d", quantized_convolution(), actual=actual, budget=60, **INTEGERS).causes[0]
    assert (cause.kinds, len(cause.changes)) == (["quantization"], 1)
    np.testing.assert_array_equal(reference("conv2d", cause.call, **INTEGERS), actual)


def test_a_tolerance_does_not_make_a_cause_of_one_stray_value():
    call = quantized_convolution() | {"tolerance": {"abs": 1}}
    actual = reference("conv2d", call, **INTEGERS)
    actual.flat[np.abs(actual.astype(int)).argmin()] += 2
    assert opwright.explain("conv2d", call, actual=actual, budget=2, **INTEGERS).verdict == "unexplained"


def test_padded_rows_of_an_input():
    padded = np.pad(X, [(0, 0)] * 3 + [(0, 5)]).ravel()[: X.size].reshape(X.shape)
    [cause] = explain_pool(reference("pool2d", POOL, input=padded)).causes
    assert "rows were padded with zeros from 11 to 16 values" in cause.description


def test_likely_pairs_do_not_depend_on_the_time_for_unlikely_ones(monkeypatch):
    monkeypatch.setattr(import_module("opwright.explain.budget"), "_SHARE_OF_UNLIKELY", 0)
    actual = reference("conv2d", quantized_convolution(scale=1.8), **INTEGERS | {"input": INTEGERS["input"][..., ::-1]})
    diagnosis = opwright.explain("conv2d", quantized_convolution(), actual=actual, budget=60, **INTEGERS)
    assert set(diagnosis.causes[0].kinds) == {"channel_order", "quantization"}
    assert diagnosis.search.unlikely_left


def test_a_scale_is_fitted_beside_another_change():
    flipped = INTEGERS | {"input": INTEGERS["input"][..., ::-1]}
    actual = reference("conv2d", quantized_convolution(scale=0.7391), **flipped)
    cause = opwright.explain("conv2d", quantized_convolution(), actual=actual, budget=60, **INTEGERS).causes[0]
    assert cause.changes == ["the input's channels were reversed", "the output's scale was off"]
