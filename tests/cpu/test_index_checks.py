"""Kernels check indices without leaving the table of steps, and a bad one is still refused as the reference does it."""

import numpy as np
import pytest

import opwright
from opwright.backends.cpu.kernels.indices import PIECE
from opwright.runtime import schedule
from tests.cpu.comparison import check
from tests.graph.support import Net, refused

ROWS = np.arange(10, dtype=np.float32).reshape(5, 2)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("negative_indices", [False, True])
def test_every_index_lands_where_the_reference_puts_it(dtype, negative_indices):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, *range(max(limits.min, -7), 7)], dtype)
    for way in ("skip", "clamp"):
        call = {"params": {"out_of_range": way, "negative_indices": negative_indices}}
        check("gather", call, "take_rows", exact=True, input=ROWS, indices=np.resize(values, PIECE + 17))


@pytest.mark.parametrize("at", [0, 16, PIECE + 2])
@pytest.mark.parametrize("bad", [5, -6])
def test_a_bad_index_is_refused_and_the_next_call_is_not(at, bad):
    good, call = np.full(PIECE + 3, -5), {"convention": "onnx"}
    indices = np.where(np.arange(len(good)) == at, bad, good)
    status = refused(opwright.compute, "gather", call, input=ROWS, indices=indices)
    assert status == refused(opwright.compute, "gather", call | {"backend": "reference"}, input=ROWS, indices=indices)
    np.testing.assert_array_equal(opwright.compute("gather", call, input=ROWS, indices=good), ROWS[good])


def test_a_model_checks_against_each_runs_own_size_and_calls_numpy_only_for_a_fault(monkeypatch):
    calls, run_on_host = [], schedule._run_on_host
    monkeypatch.setattr(schedule, "_run_on_host", lambda *it: calls.append(it) or run_on_host(*it))
    net = Net(x={"shape": ["rows", 2], "dtype": "float32"}, ids={"shape": [1], "dtype": "int64"})
    name = net.node("gather", {"axis": 0}, input=net.unary("neg", "x"), indices="ids")
    model = net.load()
    for size in (5, 4, 3):
        result = model.run({"x": ROWS[:size], "ids": np.array([size - 1])})[name]
        np.testing.assert_array_equal(result, -ROWS[size - 1 : size])
    assert not calls
    assert "outside an axis of size 3" in refused(model.run, {"x": ROWS[:3], "ids": np.array([3])}).description
