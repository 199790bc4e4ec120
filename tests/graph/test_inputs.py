"""The types and names under which a model takes its inputs and gives its outputs."""

from dataclasses import replace

import numpy as np
import pytest

from opwright.graph.model import Model
from tests.graph.support import Net, refused
from tests.support import assert_refused


def copying(dtype, **fields):
    net = Net(x={"shape": [2], "dtype": dtype, **fields})
    net.unary("copy", "x")
    return net.load()


@pytest.mark.parametrize(
    ("wanted", "given"),
    [
        ("int64", np.int32([-5, 2**31 - 1])),
        ("int64", np.array([True, False])),
        ("int64", np.array([1, 2], ">u2")),
        ("int32", np.int64([-(2**31), 7])),
        ("bool", np.int64([0, 1])),
        ("float32", np.float16([0.1, np.inf])),
        ("float32", np.int64([2**24, -3])),
        ("float64", np.float32([0.1, np.nan])),
    ],
)
def test_what_converts_without_loss_is_taken(wanted, given):
    np.testing.assert_array_equal(copying(wanted).run(given)["copy0"], given.astype(wanted), strict=True)


@pytest.mark.parametrize(
    ("wanted", "given", "says"),
    [
        ("int32", np.int64([1, 2**31]), "holds 2147483648"),
        ("uint32", np.int32([1, -1]), "holds -1"),
        ("int64", np.uint64([1, 2**63]), "holds 9223372036854775808"),
        ("bool", np.int64([0, 2]), "holds 2"),
        ("float32", np.int64([1, 2**24 + 1]), "holds 16777217"),
        ("float16", np.int32([1, -(2**31)]), "holds -2147483648"),
        ("float32", np.float64([1, 2]), "is float64"),
        ("int64", np.float32([1, 2]), "is float32"),
    ],
)
def test_what_would_lose_something_is_refused(wanted, given, says):
    assert_refused(refused(copying(wanted).run, given), "dtype_matches", says=says)


def test_a_quantised_input_takes_no_bytes_of_the_other_sign():
    model = copying("int8", quantization={"scale": 0.5})
    assert model.run({"x": [3, -4]})["copy0"].tolist() == [3, -4]
    assert_refused(refused(model.run, np.uint8([3, 4])), "dtype_matches")


def test_inputs_and_outputs_answer_to_a_second_name():
    graph = replace(copying("int32").graph, input_aliases={"ids": "x"}, output_aliases={"logits": "copy0"})
    model, ids = Model(graph), np.int32([1, 2])
    assert list(model.run({"ids": ids})) == ["copy0"]
    assert model.run({"ids": ids}, "logits")["logits"].tolist() == [1, 2]
    assert_refused(refused(model.run, {"ids": ids, "x": ids}), "repeated_input")
    assert_refused(refused(model.run, {"idz": ids}), "unknown_input", says="did you mean 'ids'")


@pytest.mark.parametrize(
    "name", ["/layer/Relu_output_0", "call", "out", "*", "#0", "a,b", "\0t0.output", "input x", "é" * 250]
)
def test_any_name_is_a_name(name):
    net = Net(**{f"{name}\0": [2]})
    first = net.node("neg", outputs={"output": name}, input=f"{name}\0")
    model, x = net.load(net.unary("abs", name), name), np.float32([1, -2])
    assert first != name and model.run({f"{name}\0": x})[name].tolist() == [-1, 2]
    assert {key: it.tolist() for key, it in model.run(x, name).items()} == {name: [-1, 2]}
