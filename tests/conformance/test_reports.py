"""Disagreements from public bug reports: the right answer, and the other one through the parameter that gives it."""

import numpy as np
import pytest

import opwright
from support.reports import CASES, REPORTS, array_of

every_backend = pytest.mark.parametrize("backend", ["auto", "reference"])


def assert_gives(name, backend, changes, answer):
    operator, call, _, ports = CASES[name]
    given = REPORTS[name]["inputs"]
    arrays = {ours: array_of(given[theirs]) for ours, theirs in (ports or {"input": next(iter(given))}).items()}
    result = opwright.compute(operator, {**call, "params": call["params"] | changes, "backend": backend}, **arrays)
    np.testing.assert_allclose(result, array_of(REPORTS[name][answer]), rtol=2e-7, strict=True)


@every_backend
@pytest.mark.parametrize("name", REPORTS)
def test_the_expected_answer(name, backend):
    assert_gives(name, backend, {}, "expected")


@every_backend
@pytest.mark.parametrize("name", [name for name, report in REPORTS.items() if "other_answer" in report])
def test_the_other_answer_is_one_parameter_away(name, backend):
    assert_gives(name, backend, CASES[name][2], "other_answer")
