"""The arena's layout: never an overlap, little waste, and work that grows with the number of buffers."""

import sys

import numpy as np
import pytest

from opwright.runtime.arena import Lifetime, pack

SHAPES = {
    "chain": lambda index, count, rng: index + 1,
    "branches": lambda index, count, rng: index + int(rng.integers(1, 7)),
    "fan": lambda index, count, rng: count,
    "nested skips": lambda index, count, rng: max(count - index, index + 1),
    "random skips": lambda index, count, rng: int(rng.integers(index, count)) + 1,
}


def lifetimes(shape, count, seed=0):
    rng = np.random.default_rng(seed)
    return {
        i: Lifetime(int(rng.integers(0, 6400)) * (i % 9 > 0), i, SHAPES[shape](i, count, rng)) for i in range(count)
    }


@pytest.mark.parametrize("shape", SHAPES)
def test_live_buffers_stay_apart_and_little_is_wasted(shape):
    for seed, count in enumerate([1, 2, *[25] * 20, 600]):
        lives = lifetimes(shape, count, seed)
        offsets, nbytes, peak = pack(lives)
        start, (size, first, last) = np.array(list(offsets.values())), np.array(list(lives.values())).T
        precedes = (start[:, None] + size[:, None] <= start) | (last[:, None] < first) | (size == 0)
        assert (precedes | precedes.T | np.eye(count, dtype=bool)).all()
        assert (start % 64 == 0).all() and (start + size).max() <= nbytes
        assert nbytes == peak if shape in ("chain", "fan") else peak <= nbytes <= 1.3 * peak


def lines_run(function):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_buffers_take_about_ten_times_the_work(shape):
    few, many = lifetimes(shape, 200), lifetimes(shape, 2000)
    assert lines_run(lambda: pack(many)) < 25 * lines_run(lambda: pack(few))
