"""Loops and sequences, as translators use them."""

import numpy as np
import pytest

from opwright.core.deadline import time_limit
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.graph.control_flow import loop
from opwright.graph.form import Constant, Graph, GraphInput, GraphNode
from opwright.graph.interpreter import run_emitted, traced
from opwright.graph.model import Model
from opwright.graph.sequences import TensorSequence
from tests.graph.support import counted_templates, refused
from tests.support import assert_refused

ROW = TensorInfo(shape=(3,), dtype="float32")
X, WEIGHTS = np.float32([1, 2, 3]), np.float32([[0, 1, 0], [0, 0, 1], [2, 0, 0]])


def model_of(translate, outputs):
    inputs = {"x": GraphInput(ROW), "count": GraphInput(TensorInfo(shape=(), dtype="int64"))}
    node = GraphNode("repeat", "Loop", ["x", "count", "w"], outputs, lambda builder, given: translate(builder, *given))
    return Model(Graph("test", inputs, {"w": Constant.of(WEIGHTS)}, [node], outputs))


def multiplying(builder, x, count, weights):
    def body(inner, iteration, carried, captured):
        product = inner.op("matmul", a=carried[0], b=captured[1])
        return None, [product], [inner.op("add", a=product, b=captured[2])]

    last, stacked = loop(builder, body, [x], [None, weights, x], trip_count=count, stacked=[ROW])
    return [builder.op("neg", input=last), builder.op("neg", input=stacked)]


@pytest.mark.parametrize("count", [0, 1, 5])
def test_carried_captured_and_stacked_tensors(count):
    model, inputs = model_of(multiplying, ["last", "all"]), {"x": X, "count": np.array(count)}
    powers = np.float32([X @ np.linalg.matrix_power(WEIGHTS, power) for power in range(count + 1)])
    result = model.compute(inputs, profile=True)
    np.testing.assert_array_equal(result.arrays["last"], -powers[-1], strict=True)
    np.testing.assert_array_equal(result.arrays["all"], -(powers[1:] + X), strict=True)
    assert "loop" in result.kernels
    trace, values = traced(model.graph, inputs)
    run_emitted(trace, values)
    np.testing.assert_array_equal(values[trace.tensors["all"].key], result.arrays["all"], strict=True)


def test_a_tensor_that_grows_is_not_planned_again_for_each_length(monkeypatch):
    def growing(builder, x, count, weights):
        def body(inner, iteration, carried, captured):
            longer = inner.op("concat", {"axis": 0}, input_0=carried[0], input_1=captured[0])
            length = inner.constant(longer.shape[0], DType.INT64)
            return inner.op("less", a=length, b=captured[1]), [longer], []

        return loop(builder, body, [x], [x, count])

    model, templates = model_of(growing, ["y"]), counted_templates(monkeypatch)
    np.testing.assert_array_equal(model.run({"x": X, "count": np.array(120)})["y"], np.tile(X, 40))
    assert len(templates) <= 4


def test_a_sequence_is_built_in_a_loop_and_read_after_it(monkeypatch):
    def collecting(builder, x, count, weights):
        def body(inner, iteration, carried, captured):
            [rows] = inner.numbers(iteration)
            return None, [carried[0].appended(inner.op("expand", {"shape": [rows, 3]}, input=captured[0]))], []

        [sequence] = loop(builder, body, [TensorSequence.of(DType.FLOAT32, [weights])], [x], trip_count=count)
        parts = {f"input_{at}": part for at, part in enumerate(sequence.items(builder))}
        return [builder.op("concat", {"axis": 0}, **parts), sequence.item(builder, -1)]

    model, templates = model_of(collecting, ["joined", "last"]), counted_templates(monkeypatch)
    result = model.run({"x": X, "count": np.array(30)})
    np.testing.assert_array_equal(result["joined"], np.vstack([WEIGHTS, np.tile(X, (435, 1))]), strict=True)
    np.testing.assert_array_equal(result["last"], np.tile(X, (29, 1)), strict=True)
    assert len(templates) < 15


def test_an_endless_loop_ends_at_the_time_limit_and_the_model_still_runs():
    def spinning(builder, x, count, weights):
        def body(inner, iteration, carried, captured):
            return inner.op("not_equal", a=iteration, b=captured[0]), carried, []

        return loop(builder, body, [x], [count])

    model = model_of(spinning, ["y"])
    with time_limit(0.2):
        assert_refused(refused(model.run, {"x": X, "count": np.array(-1)}), "time_limit", code="LIMIT_EXCEEDED")
    np.testing.assert_array_equal(model.run({"x": X, "count": np.array(3)})["y"], X)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("loop_types", lambda inner, iteration, carried, _: (None, [iteration], [iteration])),
        ("loop_scalar", lambda inner, iteration, carried, _: (carried[0], carried, carried)),
        (
            "loop_shapes",
            lambda inner, _, carried, __: (None, [inner.op("tile", {"multiples": 2}, input=carried[0])], carried),
        ),
    ],
)
def test_a_faulty_body_is_refused_with_its_node(rule, body):
    model = model_of(lambda builder, x, count, _: loop(builder, body, [x], trip_count=count, stacked=[ROW]), ["y", "z"])
    assert_refused(refused(model.run, {"x": X, "count": np.array(2)}), rule, says="'repeat'")
