"""Prepared calls, ownership of results, and concurrent callers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwright
from opwright.core.settings import settings
from opwright.runtime.api import shared_plans
from tests.support import assert_refused, random_array, reference

POOL = {"params": {"kind": "max", "window": 3, "strides": 2}}


def test_a_prepared_call_takes_any_form_of_array_and_never_overwrites_a_result():
    run, rng = opwright.prepare("pool2d", POOL), np.random.default_rng(0)
    forms = [np.copy, np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x[..., ::-1], lambda x: x[:, :1]]
    inputs = [form(random_array(rng, (1, 2, 9, 9), "float32")) for form in forms * 3]
    for x, result in [(x, run(input=x)) for x in inputs]:
        np.testing.assert_array_equal(result, reference("pool2d", POOL, input=x))


def test_operands_go_by_name_and_constants_are_copied():
    a, b = np.float32([[1, 2], [3, 4]]), np.float32([[0, 1], [5, 0]])
    run, fixed, expected = opwright.prepare("matmul"), opwright.prepare("matmul", constants={"b": b}), a @ b
    for _ in range(2):
        np.testing.assert_array_equal([run(a=a, b=b), run(b=b, a=a)], [expected] * 2)
    b[...] = 0
    np.testing.assert_array_equal(fixed(a=a), expected)


def test_an_out_array_that_a_kernel_could_not_fill_is_refused():
    run, x = opwright.prepare("permute", {"params": {"order": [1, 0]}}), np.zeros((2, 2), np.float32)
    for out, rule in [(np.zeros((2, 2)), "out_matches"), (x.copy().T, "out_contiguous"), (x, "out_apart")]:
        with pytest.raises(opwright.OpwrightError) as error:
            run(input=x, out=out)
        assert_refused(error.value.status, rule)


def test_plans_are_remembered_within_a_bound():
    for size in range(settings().max_plans + 5):
        opwright.compute("reshape", {"params": {"shape": -1}}, input=np.zeros(size))
    assert len(shared_plans()) == settings().max_plans


def test_concurrent_callers_with_more_threads_than_cores(monkeypatch):
    monkeypatch.setattr(settings(), "threads", 5)
    rng = np.random.default_rng(1)
    weights = random_array(rng, (40, 24, 3, 3), "float32")
    run = opwright.prepare("conv2d", {"params": {"padding": 1}}, constants={"weights": weights})
    inputs = [random_array(rng, (1, 24, 30, 30), "float32") for _ in range(4)]
    expected = [reference("conv2d", {"params": {"padding": 1}}, input=x, weights=weights) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for index, result in enumerate(pool.map(lambda x: run(input=x), inputs * 40)):
            np.testing.assert_allclose(result, expected[index % 4], atol=1e-4)


def test_a_repeated_call_notices_every_change_in_its_inputs():
    subtract, x = opwright.prepare("sub"), np.arange(6, dtype=np.float32).reshape(2, 3)
    for other in (x[:1], x[::-1], np.asfortranarray(x), x.astype(">f4"), np.ma.array(x)):
        np.testing.assert_array_equal(subtract(a=x * 3, b=x), x * 2)
        np.testing.assert_array_equal(subtract(b=x, a=x * 3), x * 2)
        np.testing.assert_array_equal(subtract(a=x * 3, b=other), x * 3 - other)
    assert subtract(a=x, b=x) is not subtract(a=x, b=x)
    with pytest.raises(opwright.OpwrightError):
        subtract(a=x, b=x, c=x)


def test_a_repeated_call_reads_a_parameter_that_is_a_tensor_again():
    total, x = opwright.prepare("reduce", {"params": {"kind": "sum"}}), np.float32([[1, 2], [3, 4]])
    assert [total(input=x, axes=np.array([axis])).ravel().tolist() for axis in (0, 0, 1)] == [[4, 6], [4, 6], [3, 7]]
