"""The W3C WebNN conformance cases, within the suite's own tolerances."""

import math

import numpy as np
import pytest

from tests.conformance.webnn.cases import WRONG_CASES, all_cases, array_of, distance, has_four_bit_type, run, verdict


@pytest.mark.parametrize("operator", all_cases())
def test_every_case_passes(operator):
    cases = [case for case in all_cases()[operator] if case["name"] not in WRONG_CASES]
    assert cases
    assert {case["name"]: problem for case in cases if (problem := verdict(case))} == {}


def test_the_cases_include_those_of_four_bits():
    cases = [case for cases in all_cases().values() for case in cases]
    assert (len(cases), sum(map(has_four_bit_type, cases))) == (2074, 14)


def test_the_wrong_gelu_case_misses_the_exact_answer_which_we_give():
    (case,) = (case for case in all_cases()["subgraph"] if case["name"] in WRONG_CASES)
    x, mean, variance = (array_of(case["inputs"][name]).astype(float) for name in ("bnInput", "bnMean", "bnVariance"))
    normalized = (x - mean[:, None, None]) / np.sqrt(variance[:, None, None] + 1e-5)
    exact = np.float32(normalized * np.vectorize(math.erfc)(-normalized / math.sqrt(2)) / 2)
    allowed = case["tolerance"]["value"]
    assert distance(array_of(case["expected"]["output"]), exact, "ULP") > allowed
    assert distance(run(case)["output"], exact, "ULP") <= allowed


def test_distances_count_across_zero_and_never_excuse_a_nan():
    tiny = np.float32([1e-45])
    assert distance(tiny, -tiny, "ULP") == 2
    assert distance(np.float16([1]), np.float16([1 + 2**-9]), "ULP") == 2
    assert distance(np.float32([np.nan]), tiny, "ATOL") == np.inf
    assert distance(np.uint64([0]), np.uint64([2**64 - 1]), "ULP") == 2**64 - 1
