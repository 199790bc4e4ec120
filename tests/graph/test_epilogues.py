"""Layers that take on a residual, a scale and a mask, or Winograd's transform, against the unfused reference."""

import numpy as np
import pytest

from tests.graph.support import Net
from tests.support import random_array

WINOGRAD = "convolution_winograd"


def kernels(net, *outputs, tolerance=1e-5):
    net.operators(*outputs, tolerance=tolerance)
    return [node.kernel for node in net.load(*outputs).describe().nodes]


def picture(*shape, dtype="float32"):
    return {"shape": shape, "dtype": dtype, "layout": "NHWC"}


def conv(net, source, inputs, outputs, window=3, **params):
    return net.conv(source, inputs, outputs, window, weights_layout="OIHW", **params)


@pytest.mark.parametrize("activation", ["identity", "relu", "hard_swish"])
@pytest.mark.parametrize(("side", "inputs", "outputs", "window"), [(7, 5, 3, 3), (5, 70, 83, 1), (3, 900, 21, 1)])
def test_a_residual_is_added_by_the_convolution(side, inputs, outputs, window, activation):
    net = Net(x=picture(2, side, side, inputs), r=picture(2, side, side, outputs))
    net.act(net.binary("add", "r", conv(net, "x", inputs, outputs, window)), activation)
    assert kernels(net)[:2] == ["convolution_tiles", "fused"]


def test_the_other_branch_may_be_computed_after_the_layer():
    net = Net(x=picture(1, 6, 6, 9))
    first = conv(net, "x", 9, 9)
    net.binary("add", first, net.act(conv(net, "x", 9, 9, 1), "tanh"))
    assert kernels(net) == ["convolution_tiles", "convolution_tiles", "fused", "fused"]


def test_two_additions_in_a_row():
    net = Net(x=picture(1, 6, 6, 9))
    net.binary("add", net.binary("add", conv(net, "x", 9, 9), conv(net, "x", 9, 9)), "x")
    assert kernels(net) == ["convolution_tiles", "convolution_tiles", "fused", "map_floats"]


def test_a_layer_that_is_asked_for_or_read_twice_is_not_joined():
    net = Net(x=picture(1, 6, 6, 9))
    layer = conv(net, "x", 9, 9)
    assert kernels(net, layer, net.binary("add", layer, "x"))[1] == "map_floats"
    assert kernels(net, net.binary("add", layer, layer))[2] == "map_floats"


@pytest.mark.parametrize(("rows", "depth", "dtype"), [(3, 0, "float32"), (0, 4, "float32"), (3, 4, "float64")])
def test_a_layer_without_a_kernel_is_not_joined(rows, depth, dtype):
    shapes = {"a": [rows, depth], "b": [depth, 5], "r": [rows, 5]}
    net = Net(**{name: {"shape": shape, "dtype": dtype} for name, shape in shapes.items()})
    name = net.binary("add", net.binary("matmul", "a", "b"), "r")
    inputs = {port: np.ones(shape, dtype) for port, shape in shapes.items()}
    np.testing.assert_array_equal(net.load().run(inputs)[name], np.full((rows, 5), depth + 1))


def test_a_broadcast_picture_is_not_joined():
    net = Net(x=picture(2, 6, 6, 9), r=picture(2, 1, 1, 9))
    net.binary("add", conv(net, "x", 9, 9), "r")
    assert kernels(net)[1] == "map_floats"


@pytest.mark.parametrize("b", [[2, 3, 8, 19], [8, 19]])
@pytest.mark.parametrize("mask", [[2, 1, 1, 19], [2, 1, 7, 19], [7, 1], [3, 1, 1], [19], [], [2, 3, 7, 19]])
@pytest.mark.parametrize("scaling", ["div", "mul"])
def test_attention_scales_and_masks_in_its_product(b, mask, scaling):
    net = Net(q=[2, 3, 7, 8], k=b, mask=mask)
    net.binary("add", net.binary(scaling, net.binary("matmul", "q", "k"), 2.8), "mask")
    assert kernels(net) == ["gemm_tiles", "fused", "fused"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_residual_after_a_fully_connected_layer(dtype):
    shapes = {"x": [13, 40], "w": [21, 40], "r": [13, 21]}
    net = Net(**{name: {"shape": shape, "dtype": dtype} for name, shape in shapes.items()})
    net.binary("add", net.node("fully_connected", input="x", weights="w"), "r")
    assert kernels(net, tolerance=1e-3 if dtype == "float16" else 1e-5) == ["gemm_tiles", "fused"]


@pytest.mark.parametrize(
    ("shape", "outputs", "padding", "activation"),
    [
        ((1, 10, 10, 32), 32, 1, "relu"),
        ((3, 7, 9, 37), 70, 1, "leaky_relu"),
        ((1, 29, 18, 33), 35, 0, "identity"),
        ((2, 9, 8, 48), 33, [[0, 3], [2, 0]], "relu"),
    ],
)
@pytest.mark.parametrize("residual", [False, True])
def test_winograd(shape, outputs, padding, activation, residual):
    sides = np.array(shape[1:3]) + np.broadcast_to(padding, (2, 2)).sum(1) - 2
    net = Net(x=picture(*shape), r=picture(shape[0], *sides.tolist(), outputs))
    layer = conv(net, "x", shape[-1], outputs, padding=padding)
    net.unary("neg", net.act(net.binary("add", layer, "r") if residual else layer, activation))
    assert kernels(net, tolerance=1e-6)[0] == WINOGRAD


def test_a_tensor_that_is_asked_for_is_summed_plainly():
    net = Net(x=picture(1, 12, 12, 32))
    layer = conv(net, "x", 32, 32)
    last = net.unary("neg", layer)
    assert [kernels(net, *outputs)[0] for outputs in ([last], [layer, last])] == [WINOGRAD, "convolution_tiles"]


def test_winograd_keeps_a_nan_and_a_huge_value_inside_their_windows():
    net = Net(x=picture(1, 12, 12, 32))
    name = net.unary("neg", conv(net, "x", 32, 32))
    x = random_array(np.random.default_rng(0), (1, 12, 12, 32), "float32")
    clean = net.load().run(x)[name]
    x[0, 2, 3, 5], x[0, 9, 8, 7] = np.nan, 1e30
    spoilt = net.load().run(x)[name]
    reached = np.zeros((12, 12), bool)
    reached[1:4, 2:5] = True
    np.testing.assert_array_equal(np.isnan(spoilt[0]).all(-1), reached)
    reached[8:11, 7:10] = True
    np.testing.assert_array_equal(spoilt[0, ~reached], clean[0, ~reached])
