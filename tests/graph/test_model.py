"""Running a model: its inputs, the tensors that can be asked for, plans and limits."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opwright.graph.builder import Builder
from tests.graph.support import Net, refused
from tests.support import assert_refused

X = np.random.default_rng(0).standard_normal((2, 3, 6, 5)).astype(np.float32)


def small_net():
    net = Net(x={"shape": ["batch", 3, 6, 5], "dtype": "float32", "layout": "NCHW"})
    net.act(net.batch_norm(net.conv("x", 3, 4), 4))
    return net


@pytest.fixture(scope="module")
def model():
    return small_net().load()


@pytest.mark.parametrize(
    "saved",
    [X[:1].astype(">f4"), np.asfortranarray(X[:1]), X[0], X[None, :1], X[:1].T, np.repeat(X[:1], 2, 3)[..., ::2]],
    ids=["big-endian", "Fortran", "no batch", "an outer 1", "as ACL reads Fortran order", "strided"],
)
def test_inputs_as_users_save_them(model, saved):
    np.testing.assert_array_equal(model.run(saved)["activation2"], model.run({"x": X[:1]})["activation2"], strict=True)


def test_wrong_inputs_are_all_named(model):
    status = refused(model.run, {"X": X})
    assert_refused(status, "unknown_input", says="did you mean 'x'")
    assert_refused(status, "missing_input")
    assert_refused(refused(model.run, X.astype(np.float64)), "dtype_matches", says="must be float32")
    assert_refused(refused(model.run, X.transpose(0, 2, 3, 1)), "shape_matches", says="has its channels last")


def test_the_batch_is_free(model):
    whole = model.run(X)["activation2"]
    np.testing.assert_allclose(whole[1:], model.run(X[1:])["activation2"], atol=1e-6)
    assert model.run(X[:0])["activation2"].shape == (0, 4, 6, 5)
    free = [(it.tensor, it.axis, it.name) for it in model.describe().free_dimensions]
    assert free == [("x", 0, "batch"), ("activation2", 0, "batch")]


def test_inner_tensors_by_name_index_and_star(model):
    every = model.run(X, "*")
    assert list(every) == ["conv2d0", "batch_norm1", "activation2"]
    np.testing.assert_array_equal(every["activation2"], np.maximum(every["batch_norm1"], 0))
    picked = model.run(X, ["#0", "conv2d0", "x"])
    np.testing.assert_array_equal(picked["#0"], every["conv2d0"])
    np.testing.assert_array_equal(picked["x"], X)
    assert not np.shares_memory(picked["x"], X) and not np.shares_memory(picked["#0"], picked["conv2d0"])
    status = refused(model.run, X, ["#3", "conv2d"])
    assert_refused(status, "unknown_output", says="#0 to #2")
    assert_refused(status, "unknown_output", says="did you mean 'conv2d0'")


def test_out_is_filled_and_checked(model):
    out = {"activation2": np.empty((2, 4, 6, 5), np.float32)}
    assert model.run(X, out=out)["activation2"] is out["activation2"]
    np.testing.assert_array_equal(out["activation2"], model.run(X)["activation2"])
    assert_refused(refused(model.run, X[:1], out=out), "out_matches")
    assert_refused(refused(model.run, X, out={"y": X}), "unknown_output")


def test_the_profile_has_every_node(model):
    result = model.compute(X, profile=True)
    assert [(row.kernel, row.fused_into) for row in result.profile[1:]] == [("fused", 0)] * 2
    assert result.profile[0].seconds > 0
    assert set(result.profile[0].kernel.split("+")) == set(result.kernels)
    assert result.infos["activation2"].layout == "NCHW"


def test_concurrent_runs_each_get_their_own_answer():
    model = small_net().load()
    batches = [np.repeat(X[:1] * index, 1 + index % 3, 0) for index in range(24)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(model.run, batches * 4))
    for batch, result in zip(batches * 4, results):
        np.testing.assert_array_equal(result["activation2"], model.run(batch)["activation2"])


def test_folded_weights_are_made_once_for_all_shapes(monkeypatch):
    calls, derived = [], Builder.derived

    def counting(builder, label, info, function, *inputs):
        return derived(builder, label, info, lambda *arrays: calls.append(label) or function(*arrays), *inputs)

    monkeypatch.setattr(Builder, "derived", counting)
    model = small_net().load()
    model.run(X)
    gc.collect()
    model.run(X[:1])
    assert len(calls) == 1


def test_values_that_decide_shapes_may_be_inputs_or_computed():
    net = Net(x=[2, 6], sizes={"shape": [2], "dtype": "int64"})
    y = net.unary("neg", "x")
    first = net.node("reshape", input=y, shape="sizes")
    second = net.node("reshape", input=y, shape=net.unary("reverse", "sizes"))
    model = net.load(first, second, y)
    model.warm()
    x = np.arange(12, dtype=np.float32).reshape(2, 6)
    for sizes in ([3, 4], [12, 1], [3, 4]):
        result = model.compute({"x": x + sizes[1], "sizes": np.array(sizes)}, profile=True)
        for name, shape in ((first, sizes), (second, sizes[::-1]), (y, x.shape)):
            np.testing.assert_array_equal(result.arrays[name], -(x + sizes[1]).reshape(shape), strict=True)
    assert_refused(refused(model.run, {"x": x, "sizes": np.array([5, 5])}), "element_count", says="node 1 'reshape1'")


def test_planning_goes_on_after_an_output_whose_length_the_data_decides():
    net = Net(boxes=[1, 3, 4], scores=[1, 1, 3])
    params = {"iou_threshold": 0.5, "score_threshold": 0.5}
    kept = net.node("non_max_suppression", params, boxes="boxes", scores=net.unary("abs", "scores"))
    model = net.load(net.unary("neg", net.unary("slice", kept, starts=[2], ends=[3], axes=[1])))
    boxes = np.array([[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]], np.float32)
    for scores, wanted in (([0.6, 0.1, 0.9], [2, 0]), ([0, 0, 0], []), ([0.1, -0.7, 0.6], [1, 2])):
        [result] = model.run({"boxes": boxes, "scores": np.float32([[scores]])}).values()
        assert result.shape == (len(wanted), 1) and (-result).ravel().tolist() == wanted


def test_a_batch_too_large_is_refused_before_anything_is_allocated():
    net = Net(x=["batch", 1])
    parts = [net.unary("expand", net.binary("add", "x", float(index)), shape=[1, 2**20]) for index in range(2)]
    total = net.unary("reduce", net.binary("add", *parts), kind="sum")
    x = np.zeros((400, 1), np.float32)
    assert_refused(refused(net.load(total).run, x), "max_output_bytes", code="LIMIT_EXCEEDED", says="activations")
    assert_refused(refused(net.load(*parts).run, x), "max_output_bytes", code="LIMIT_EXCEEDED", says="outputs")


def test_a_named_back_end_that_cannot_serve_is_refused_at_load():
    net = Net(x={"shape": [2, 8], "dtype": "float64"})
    net.binary("matmul", "x", net.constant(np.ones((8, 2)), "float64"))
    assert_refused(refused(net.load, backend="cpu"), "backend_supports", code="UNSUPPORTED", says="'matmul0'")


def test_a_long_chain_needs_no_recursion():
    net = Net(x=[2])
    y, folded = "x", net.constant([1.0, 2.0])
    for _ in range(1100):
        y, folded = net.unary("neg", y), net.unary("neg", folded)
    [result] = net.load(net.binary("add", y, folded), backend="reference").run(np.float32([3, 5])).values()
    assert result.tolist() == [4, 7]


def test_a_constant_with_an_inputs_name_is_its_default():
    net = Net(x=[2], c0=[2])
    name = net.binary("add", "x", net.constant([10, 20]))
    model, x = net.load(), np.float32([1, 2])
    assert list(model.inputs) == ["x"]
    assert model.run(x)[name].tolist() == [11, 22]
    assert model.run({"x": x, "c0": x})[name].tolist() == [2, 4]
