"""explain claims no more than a dump can show."""

from importlib import import_module

import numpy as np
import pytest

import opwright
from tests.support import reference


def test_an_output_of_nans_supports_only_what_these_inputs_bring_about():
    nans = np.full((1, 4), np.nan, np.float32)
    large = opwright.explain("layer_norm", actual=nans, input=np.float32([[40000, 40001, 40002, 40003]]))
    assert [cause.changes for cause in large.causes] == [["unstable_formula"]]
    assert "says little" in large.summary
    assert opwright.explain("layer_norm", actual=nans, input=np.float32([[0, 1, 2, 3]])).verdict == "unexplained"


@pytest.mark.parametrize(("deviation", "epsilon"), [(0.3, 1e-6), (0.003, 1e-6), (0.1, 3.3e-4)])
def test_a_fitted_epsilon_is_a_range_where_the_data_allows_no_more(deviation, epsilon):
    x = np.random.default_rng(0).normal(0, deviation, (8, 64)).astype(np.float32)
    actual = reference("layer_norm", {"params": {"epsilon": epsilon}}, input=x)
    [cause] = opwright.explain("layer_norm", actual=actual, input=x, budget=60).causes
    [number] = cause.numbers
    assert number.low <= epsilon <= number.high < number.low + 1e-5
    assert cause.call["params"]["epsilon"] == epsilon
    assert ("between" in cause.description) is (deviation == 0.3)


def test_causes_that_fit_equally_come_with_an_input_that_tells_them_apart():
    ones = {"a": np.ones((4, 37), np.float32), "b": np.ones((37, 4), np.float32)}
    diagnosis = opwright.explain("matmul", actual=np.full((4, 4), 32, np.float32), budget=60, **ones)
    assert ["last 5" in diagnosis.causes[0].description, "first 5" in diagnosis.causes[1].description] == [True] * 2
    assert "cannot tell those" in diagnosis.summary
    a, b = (np.float32(diagnosis.distinguishing_input.data[port]) for port in "ab")
    [cause] = opwright.explain("matmul", actual=a[:, 5:] @ b[5:], budget=60, a=a, b=b).causes
    assert "first 5" in cause.description


def test_a_trial_that_fails_in_an_unforeseen_way_is_not_passed_over(monkeypatch):
    def broken(values):
        raise TypeError("a bug")

    monkeypatch.setattr(import_module("opwright.explain.faults"), "swap_bytes", broken)
    with pytest.raises(TypeError, match="a bug"):
        opwright.explain("neg", actual=np.float32([1, 2]), input=np.float32([3, 4]))
