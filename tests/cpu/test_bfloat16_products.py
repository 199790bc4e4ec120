"""With precision bfloat16, products with constant weights round their operands, and do nothing else differently."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import opwright
from opwright.backends.cpu.planners.gemm import steps
from tests.cpu.harness import run_prepared_guarded
from tests.graph.support import Net
from tests.support import random_array, reference


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    """One that lacks the instruction runs its portable form."""
    monkeypatch.setattr(steps, "HAS_BFLOAT16_DOT", True)


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype(array.dtype)


def check(operator, call, x, weights):
    result = run_prepared_guarded(operator, call | {"precision": "bfloat16"}, {"weights": weights}, input=x)
    wanted = reference(operator, call, input=rounded(x), weights=rounded(weights))
    np.testing.assert_allclose(result, wanted, atol=2**-22 * weights[0].size)


@pytest.mark.parametrize("activation", ["none", "hard_swish"])
def test_fully_connected(activation):
    rng = np.random.default_rng(0)
    for rows, depth, columns in itertools.product((1, 7, 13), (16, 17, 33, 64, 3301), (16, 65)):
        x, weights = random_array(rng, (rows, depth), "float32"), random_array(rng, (columns, depth), "float32")
        check("fully_connected", {"params": {"activation": activation}}, x, weights)


def test_convolution_with_an_odd_depth_keeps_a_nan_in_its_windows():
    rng = np.random.default_rng(1)
    for channels, window, padding in itertools.product((3, 17), ((3, 3), (1, 7)), (0, 1)):
        x, weights = (
            random_array(rng, (2, 5, 9, channels), "float32"),
            random_array(rng, (20, *window, channels), "float32"),
        )
        x[0, 2, 7, 0] = np.nan
        check("conv2d", {"params": {"padding": padding}, "inputs": {"input": {"layout": "NHWC"}}}, x, weights)


@pytest.mark.parametrize("precision", [None, "tf32", "float16"])
def test_other_precisions_do_not_round_to_bfloat16(precision):
    x, weights = np.full((1, 32), 1 + 2**-9, np.float32), np.ones((32, 32), np.float32)
    run = opwright.prepare("fully_connected", {"precision": precision}, constants={"weights": weights})
    np.testing.assert_array_equal(run(input=x), 32 + 2**-4)


@pytest.mark.parametrize("residual", [False, True])
def test_a_model_rounds_only_under_that_precision(residual):
    net = Net(x=[3, 32])
    layer = net.binary("matmul", "x", net.constant(np.ones((32, 32))))
    name = net.binary("add", layer, net.binary("sub", "x", "x")) if residual else layer
    x = np.full((3, 32), 1 + 2**-9, np.float32)
    np.testing.assert_array_equal(net.load().run(x)[name], 32 + 2**-4)
    np.testing.assert_array_equal(net.load(precision="bfloat16").run(x)[name], 32)


def test_a_bfloat16_tensor_that_is_asked_for_keeps_its_subnormals():
    net = Net(x={"shape": [1, 32], "dtype": "bfloat16"})
    layer = net.binary("matmul", "x", net.constant(np.full((32, 32), 2.0**100), "bfloat16"))
    last = net.unary("neg", layer)
    tiny, ones = (np.full((1, 32), value, ml_dtypes.bfloat16) for value in (2.0**-130, 1))
    np.testing.assert_array_equal(net.load(layer, last).run(tiny)[layer].astype(float), 2.0**-25)
    np.testing.assert_array_equal(net.load().run(ones)[last].astype(float), -(2.0**105))
