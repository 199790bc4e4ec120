"""A batch for a model whose file has a batch of 1 gives what separate runs give."""

import numpy as np
import pytest

import opwright
from opwright.graph.batching import ItemByItem
from tests.graph.support import Net, refused
from tests.support import assert_refused

X = (
    np.random.default_rng(0).standard_normal((3, 4, 6, 6)).astype(np.float32)
    * np.float32([1, 30, 0.1])[:, None, None, None]
)

MIXING = {
    "a mean of rows": lambda net: net.binary(
        "sub", "x", net.unary("reduce", "x", kind="mean", axes=[0, 2], keep_dims=True)
    ),
    "a softmax of all": lambda net: net.unary("softmax", net.unary("reshape", "x", shape=[-1]), axis=0),
    "a transposed matrix": lambda net: net.unary("permute", net.unary("reshape", "x", shape=[-1, 6]), order=[1, 0]),
    "a fixed shape": lambda net: net.unary("reshape", "x", shape=[1, 144]),
    "a flip": lambda net: net.unary("reverse", "x", axes=[0, 1]),
    "a scalar": lambda net: net.unary("reduce", "x", kind="max", keep_dims=False),
    "one scale for the tensor": lambda net: net.binary(
        "div", "x", net.unary("reduce", "x", kind="max", keep_dims=True)
    ),
}


@pytest.mark.parametrize("build", MIXING.values(), ids=MIXING)
def test_items_never_mix(build):
    net = Net(x=[1, 4, 6, 6])
    name = build(net)
    model = net.load(name)
    wanted = np.concatenate([np.atleast_1d(model.run(item[None])[name]) for item in X])
    result = model.compute(X, profile=True)
    np.testing.assert_array_equal(result.arrays[name], wanted, strict=True)
    assert result.infos[name].shape == wanted.shape
    out = {name: np.empty_like(wanted)}
    assert model.run(X, out=out)[name] is out[name] and (out[name] == wanted).all()


def test_layers_that_keep_items_apart_run_as_one_batch(monkeypatch):
    net = Net(x=[1, 4, 6, 6])
    name = net.unary("softmax", net.act(net.conv("x", 4, 5)), axis=1)
    model = net.load()
    wanted = np.concatenate([model.run(item[None])[name] for item in X])
    monkeypatch.delattr(ItemByItem, "run")
    np.testing.assert_array_equal(model.run(X)[name], wanted, strict=True)


def test_an_input_without_a_batch_serves_every_item():
    net = Net(x=[1, 4, 6, 6], y=[1, 4, 6, 6], gain=[6])
    name = net.binary("mul", net.binary("add", "x", "y"), "gain")
    model, gain = net.load(), np.arange(6, dtype=np.float32)
    np.testing.assert_array_equal(model.run({"x": X, "y": X[:1], "gain": gain})[name], (X + X[:1]) * gain)
    assert_refused(refused(model.run, {"x": X, "y": X[:2], "gain": gain}), "batch_matches", says="3 for 'x', 2 for 'y'")


def test_explain_never_judges_by_mixed_items():
    net = Net(x=[1, 4, 6, 6])
    name = MIXING["a mean of rows"](net)
    mixed = X - X.mean((0, 2), keepdims=True)
    status = refused(opwright.explain, net.load(name), None, actual={name: mixed}, x=X)
    assert_refused(status, "batch_matches", says="one item at a time")
