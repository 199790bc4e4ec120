"""`opwright.check`, on Python functions."""

import os
import signal
import time

import numpy as np
import pytest

import opwright
from opwright.testing import assert_kernel
from support.language_model_faults import SUBJECTS
from support.planted_faults import KERNELS
from support.prerequisites import oracle
from support.trials.shrinking import PLANTED

MAXIMUM = {"params": {"kind": "max"}, "inputs": {"input": {"dtype": "float32", "layout": "NHWC"}}}


def wrong_past_41_channels(case):
    output = case.expected
    output[..., 41:] = 1e3
    return output


def test_a_failure_shrinks_to_one_pixel_of_42_channels_and_its_line_repeats_it():
    report = opwright.check("pool2d", wrong_past_41_channels, MAXIMUM, budget=0.3)
    assert not report.ok and report.passed + report.failed == 200 and not report.skipped
    [failure] = report.failures
    assert failure.case.inputs["input"].shape == (1, 1, 1, 42) and failure.diagnosis.verdict != "match"
    again = eval(failure.repeat.replace(")", ", budget=0, shrink=False)"))
    assert (again.passed, again.failed) == (0, 1)


def test_what_is_stated_and_the_limits_survive_shrinking():
    call, seen = MAXIMUM | {"params": {"kind": "max", "window": 3, "padding": "same_upper"}}, []
    limits = {"channel_multiple": 8, "value_range": {"input": [1, 2]}}

    def kernel(case):
        seen.append(case)
        return wrong_past_41_channels(case)

    report = opwright.check("pool2d", kernel, call, limits=limits, budget=0)
    assert report.failures[0].case.inputs["input"].shape == (1, 1, 1, 48)
    for case in seen:
        x = case.tensors["input"]
        assert case.params["window"] == [3, 3] and x.shape[3] % 8 == 0 and 1 <= x.min() <= x.max() <= 2
        assert case.expected.shape[1] == -(-x.shape[1] // case.params["strides"][0])


@pytest.mark.parametrize("planted", PLANTED[::4], ids=lambda it: it.fault)
def test_planted_faults_shrink_to_nearly_their_smallest(planted):
    assert planted.fewest_values <= planted.shrunk_values(budget=0) <= 4 * planted.fewest_values


@pytest.mark.parametrize("operator", SUBJECTS)
def test_the_right_kernels_of_language_models_pass(operator):
    assert_kernel(operator, SUBJECTS[operator].kernel(None), SUBJECTS[operator].call, count=130)


def test_two_faults_are_two_failures_whose_examples_agree_with_their_headings():
    def kernel(case):
        if case.call["inputs"]["input"]["shape"][0] == 3:
            raise IndexError("three items")
        return KERNELS["pool2d"](case.call, case.inputs, "padding always counted")

    call = {"params": {"kind": "avg"}, "inputs": {"input": {"dtype": "float32"}}}
    counted, raised = opwright.check("pool2d", kernel, call, count=40, budget=60).failures
    assert "exclude_padding" in counted.diagnosis.causes[0].description
    assert counted.reason.startswith(counted.diagnosis.causes[0].changes[0])
    assert "three items" in raised.diagnosis.summary and raised.case.inputs["input"].shape == (3, 1, 1, 1)


def test_skips_are_counted_and_nothing_checked_is_not_ok():
    def only_first(case):
        if case.name != "0000":
            raise NotImplementedError("not yet")
        return case.expected

    report = opwright.check("abs", only_first, count=20)
    assert report.ok and (report.passed, report.skipped) == (1, 19)
    assert "nearly every case was skipped" in str(report) and "19 x not yet" in str(report)
    with pytest.raises(AssertionError, match="nothing was checked"):
        assert_kernel("abs", only_first, only=5)


def test_the_assertion_gives_the_cause_and_the_line():
    def ties_up(case):
        return KERNELS["pool2d"](case.call, case.inputs, "ties round up")

    call = {"params": {"kind": "avg"}, "inputs": {"input": {"dtype": "int8"}}}
    with pytest.raises(AssertionError, match=r"(?s)rounding.*repeat it: opwright.check\(.pool2d., ties_up, .*only="):
        assert_kernel("pool2d", ties_up, call, count=10, budget=60)


def test_a_kernel_may_work_in_place_and_return_torch_tensors():
    torch = oracle("torch")

    def kernel(case):
        stored = case.inputs["input"].view(np.int16)
        return torch.from_numpy(stored).view(torch.bfloat16).neg_().requires_grad_()

    assert_kernel("neg", kernel, {"inputs": {"input": {"dtype": "bfloat16"}}}, count=20, limits={"holes": False})


@pytest.mark.parametrize(("answer", "says"), [(None, "returned None"), ("text", "cannot be used|no tensor")])
def test_an_answer_that_is_no_tensor_fails(answer, says):
    with pytest.raises(AssertionError, match=says):
        assert_kernel("abs", lambda case: answer, count=2)


@pytest.mark.parametrize(
    ("mishap", "says"),
    [(lambda: os.kill(os.getpid(), signal.SIGSEGV), "crashed (Segmentation fault)"), (lambda: time.sleep(60), "hung")],
)
def test_in_isolation_a_crash_or_a_hang_fails_one_case(mishap, says):
    def kernel(case):
        return mishap() if case.name == "0002" else case.expected

    report = opwright.check("abs", kernel, count=5, isolate=True, timeout=5, shrink=False)
    assert (report.passed, report.failed) == (4, 1) and says in report.failures[0].reason


def test_once_cuda_has_started_an_isolated_kernel_must_be_importable(monkeypatch):
    monkeypatch.setattr("opwright.testing.isolation._has_started_cuda", lambda: True)
    with pytest.raises(opwright.OpwrightError, match="define it at the top of a module"):
        opwright.check("abs", lambda case: case.expected, count=1, isolate=True)
