"""A long run stops for Ctrl-C and for a time limit, and is otherwise none the worse for being cut into segments."""

import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import opwright
from opwright.backends.cpu import compiler
from opwright.core import deadline
from opwright.core.deadline import check_deadline, time_limit
from opwright.core.settings import settings
from opwright.runtime import schedule
from opwright.runtime.thread_pool import thread_pool
from tests.support import assert_refused, random_array

rng = np.random.default_rng(0)
A, B = random_array(rng, (301, 64), "float32"), random_array(rng, (64, 200), "float32")


@pytest.fixture
def after_each_segment(monkeypatch):
    """Makes segments short. Gives a list of functions, of which one is called after each segment while they last."""
    pool, actions = thread_pool(), []
    run = pool.run
    monkeypatch.setattr(schedule, "_MOST_SEGMENT_COST", 5000)
    monkeypatch.setattr(pool, "run", lambda *job: (run(*job), actions and actions.pop(0)()))
    return actions


@pytest.mark.parametrize("threads", [1, 3])
def test_one_long_step_is_cut_into_segments_that_cover_it(threads, after_each_segment, monkeypatch):
    monkeypatch.setattr(settings(), "threads", threads)
    after_each_segment += [lambda: None] * 4
    out = np.full((301, 200), np.nan, np.float32)
    opwright.prepare("matmul")(a=A, b=B, out=out)
    assert not after_each_segment
    np.testing.assert_allclose(out, A @ B, atol=1e-4)


def test_ctrl_c_stops_a_step_half_way_and_the_next_run_is_right(after_each_segment):
    run, out = opwright.prepare("matmul", constants={"b": B}), np.full((301, 200), np.nan, np.float32)
    run(a=A)
    after_each_segment.append(lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(a=A, out=out)
    finally:
        signal.signal(signal.SIGINT, before)
    assert 0.5 < np.isnan(out).mean() < 1
    np.testing.assert_allclose(run(a=A), A @ B, atol=1e-4)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_run_past_its_time_limit_is_refused_and_the_limit_ends_with_its_block(backend):
    with time_limit(0), pytest.raises(opwright.OpwrightError) as error:
        opwright.compute("matmul", {"backend": backend}, a=A, b=B)
    assert_refused(error.value.status, "time_limit", code="LIMIT_EXCEEDED")
    np.testing.assert_allclose(opwright.compute("matmul", {"backend": backend}, a=A, b=B), A @ B, atol=1e-4)


@pytest.mark.parametrize("limits", [(0, 1000), (1000, 0), (0, None)])
def test_the_sooner_of_two_limits_holds(limits):
    with time_limit(limits[0]), time_limit(limits[1]), pytest.raises(opwright.OpwrightError, match="limit of 0 s"):
        check_deadline()


def test_compiling_does_not_count_against_a_time_limit(monkeypatch):
    clock = [0.0]
    variant = compiler.Variant("slow()", lambda: None)
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(variant, "_machine_code", lambda: clock.insert(0, 100.0))
    monkeypatch.setattr(compiler, "_link", id)
    with time_limit(10):
        assert variant.address
        check_deadline()
        clock[0] += 11
        with pytest.raises(opwright.OpwrightError, match="time limit of 10 s"):
            check_deadline()
