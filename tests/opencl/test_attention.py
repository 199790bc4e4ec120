"""Fused attention, in its portable form and on tensor cores by both kinds of instruction."""

import numpy as np
import pytest

import opwright
from tests.graph.support import Net
from tests.opencl.harness import check, draw, rng


@pytest.fixture(params=["portable", "own", "mma.sync"])
def form(request, device, traits):
    """The type to test, and the kernel that should run it."""
    if request.param == "portable":
        return "float32", "opencl_attention"
    if not device.traits.has_tensor_cores:
        pytest.skip("the device has no tensor cores")
    traits(**({} if request.param == "own" else {"capability": 8}))
    return "float16", "opencl_attention_tensor_cores"


def operands(dtype, queries, keys, depth=24, value_depth=72):
    shapes = {"query": (2, 4, queries, depth), "key": (2, 2, keys, depth), "value": (2, 2, keys, value_depth)}
    return {port: draw(dtype, *shape) for port, shape in shapes.items()}


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 129), (17, 64), (150, 70), (131, 400)])
def test_hidden_keys_and_tails(form, queries, keys):
    dtype, kernel = form
    for params in (
        {},
        {"causal": True, "log_sum_exp": True},
        {"causal": True, "alignment": "bottom_right", "masked_rows": "nan"},
        {"window_left": 9, "window_right": 40, "diagonal": -3, "scale": -0.2},
        {"softcap": 1.5},
    ):
        check("attention", params, None, kernel, **operands(dtype, queries, keys))


def test_depths(form, device):
    for depths in ((8, 8), *([(64, 64), (128, 128), (104, 40)] if device.traits.is_gpu else ())):
        check("attention", {"causal": True}, None, form[1], **operands(form[0], 70, 300, *depths))


def test_masks_and_sinks(form):
    dtype, kernel = form
    inputs = operands(dtype, 19, 140)
    kept = rng.random((2, 1, 19, 140)) < 0.5
    kept[0, 0, 3] = kept[1, 0, :, :130] = False
    added = np.where(kept[1, 0, 0], draw(dtype, 4, 1, 140), -np.inf).astype(dtype)
    check("attention", {"log_sum_exp": True}, None, kernel, mask=kept, **inputs)
    check("attention", {"masked_rows": "uniform"}, None, kernel, mask=kept, **inputs)
    check("attention", {"log_sum_exp": True}, None, kernel, mask=added, sinks=draw(dtype, 4), **inputs)


def test_a_hidden_keys_nan_reaches_no_output(form):
    dtype, kernel = form
    inputs = operands(dtype, 40, 40)
    inputs["value"][0, 0, 30, 5] = inputs["key"][1, 1, 35, 0] = np.nan
    check("attention", {"causal": True}, None, kernel, **inputs)


@pytest.mark.parametrize("depth", [24, 260])
def test_a_models_attention_is_fused_where_there_is_a_kernel(depth):
    net = Net(x=[2, 5, depth])
    weights = net.unary("softmax", net.node("matmul", {"transpose_b": True}, a="x", b="x"))
    net.node("matmul", a=weights, b="x")
    x = draw("float32", 2, 5, depth) / 4
    found, wanted = (net.load(backend=it).compute(x) for it in ("opencl", "reference"))
    assert found.kernels == (["opencl_attention"] if depth == 24 else ["opencl_product", "opencl_softmax"])
    np.testing.assert_allclose(*found.arrays.values(), *wanted.arrays.values(), atol=1e-5)


def test_what_has_no_kernel_is_refused():
    inputs = {port: {"shape": [1, 1, 2, 8], "dtype": "float32"} for port in ("query", "key", "value")}
    lengths = {"key_lengths": {"shape": [1], "dtype": "int32"}}
    for call in ({"inputs": inputs | lengths}, {"inputs": inputs, "params": {"scores": "masked"}}):
        assert opwright.validate("attention", {**call, "backend": "opencl"}).code == "UNSUPPORTED"
