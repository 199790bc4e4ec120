"""Honest noise matches, and an error well above it does not, however long the sums are."""

import numpy as np
import pytest

import opwright
from support import arithmetic_kernels as kernels
from support.arithmetic_kernels import Machine, cut_to
from support.trials import arithmetic
from support.trials.arithmetic import HONEST, TENSOR_CORES, explained

TF32, CUT_TO_TF32, BFLOAT16 = (
    Machine(cut_to(bits, nearest=near)) for bits, near in ((11, True), (11, False), (8, True))
)


def product(terms, draw="standard_normal", side=4):
    random = np.random.default_rng(terms)
    inputs = {
        "a": getattr(random, draw)((side, terms), np.float32),
        "b": getattr(random, draw)((terms, side), np.float32),
    }
    return kernels.matmul(random, np.float32, 1)._replace(inputs=inputs)


def matches(kernel, machine, **call):
    return bool(explained(kernel, kernel.run(machine), 0, **call))


@pytest.mark.parametrize("family", kernels.FAMILIES)
def test_honest_orders_match(family):
    for dtype in (np.float32, np.float16):
        kernel = family(np.random.default_rng(0), dtype, 300)
        assert [name for name, machine in HONEST.items() if not matches(kernel, machine)] == []


def test_right_kernels_on_terms_of_every_kind():
    for kernel in ("NumPy", "a plain loop in C"):
        assert [what for right, what in arithmetic.long_sums(kernel, 1, 24) if not right] == []


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
@pytest.mark.parametrize("terms", [4096, 32768])
def test_tensor_cores_match_and_what_hid_under_the_bound_does_not(terms, draw):
    kernel = product(terms, draw)
    assert matches(kernel, TENSOR_CORES)
    assert not matches(kernel, CUT_TO_TF32)
    for offset in (4, -4):
        assert not matches(kernel, Machine(result=lambda it, offset=offset: it + offset * (1 + (terms > 16384))))
    assert not matches(kernel, Machine(total=lambda it: it[..., :-8].sum(-1)))
    if draw == "standard_normal":
        assert not matches(kernel, TF32)
        assert not matches(kernel, Machine(TF32.operand, TENSOR_CORES.total))


def test_terms_that_are_all_alike_have_a_floor_of_their_own():
    inputs = {"a": np.full((3, 16384), 0.1, np.float32), "b": np.ones((16384, 3), np.float32)}
    kernel = product(1)._replace(inputs=inputs)
    in_order = explained(kernel, kernel.run(HONEST["in order"]), 0)
    assert in_order
    assert in_order.comparisons[0].noise_floor > 5e-5
    ones = kernel._replace(inputs=inputs | {"a": np.ones_like(inputs["a"])})
    assert not matches(ones, Machine(total=lambda it: it[..., 1:].sum(-1)))


def test_the_error_the_floor_and_the_counts():
    kernel = product(4096, side=8)
    actual = kernel.run(TF32)
    found = explained(kernel, actual, 0).comparisons[0]
    assert (found.error, found.noise_floor) == (pytest.approx(3e-4, rel=0.3), pytest.approx(1.2e-6, rel=0.5))
    assert found.ratio == pytest.approx(found.error / found.noise_floor)
    actual[0], actual[1, :2], actual[2, 0] = 0, np.nan, np.inf
    assert "The dump holds 2 NaNs, 1 infinite value and 1 all-zero row." in explained(kernel, actual, 0).summary


@pytest.mark.parametrize("family", kernels.PRODUCTS)
@pytest.mark.parametrize("terms", [20, 900])
def test_a_precision_allows_its_own_noise_and_no_more(family, terms):
    kernel = family(np.random.default_rng(2), np.float32, terms)
    for machine in (Machine(), TF32, CUT_TO_TF32):
        assert matches(kernel, machine, precision="tf32")
    assert matches(kernel, BFLOAT16, precision="bfloat16")
    assert not matches(kernel, BFLOAT16, precision="tf32")
    assert not matches(kernel, Machine(BFLOAT16.operand, result=lambda it: it * 1.02), precision="bfloat16")


def test_a_precision_is_only_for_products_and_leaves_other_causes_in_sight():
    assert not matches(kernels.softmax(np.random.default_rng(0), np.float32, 50), BFLOAT16, precision="bfloat16")
    kernel = product(200, side=12)
    actual = kernel.run(Machine(TF32.operand, lambda it: it[..., :-8].sum(-1)))
    assert "the last 8 of the 200 terms" in explained(kernel, actual, precision="tf32").causes[0].description
    assert "bfloat16" in explained(kernel, kernel.run(BFLOAT16), precision="tf32").causes[0].description


def test_an_empty_optional_input_leaves_the_bound_in_place():
    kernel = kernels.attention(np.random.default_rng(0), np.float32, 40)
    past = dict.fromkeys(("past_key", "past_value"), np.zeros((1, 2, 0, 16), np.float32))
    assert opwright.explain("attention", kernel.call, actual=kernel.run(Machine()), **kernel.inputs, **past)


def test_right_answers_recorded_from_a_gpu():
    assert [what for right, what in arithmetic.recorded(right=True) if not right] == []


@pytest.mark.parametrize(("slope", "verdict"), [(0.01, "match"), (0.01002, "explained")])
def test_a_float16_kernel_may_hold_its_slope_in_float16(slope, verdict):
    x = (np.random.default_rng(0).standard_normal(500) * 100).astype(np.float16)
    call = {"params": {"function": "leaky_relu", "a": 0.01}}
    actual = np.where(x > 0, x, x * np.float16(slope))
    assert opwright.explain("activation", call, actual=actual, input=x).verdict == verdict
