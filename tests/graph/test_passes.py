"""Each pass: where it fires, and a near miss. `Net.operators` also compares with the unfused graph."""

import math

import numpy as np
import pytest

from tests.graph.support import Net

LAST = {"shape": [2, 6, 5, 3], "dtype": "float32", "layout": "NHWC"}
FIRST = [2, 3, 6, 5]
ROWS = [2, 5, 8]


def last_conv(net, source="x", **params):
    return net.conv(source, 3, 4, weights_layout="OIHW", **params)


def test_constants_fold_and_dead_nodes_go():
    net = Net(x=[2, 3])
    net.unary("exp", "x")
    net.binary("add", "x", net.unary("sqrt", net.binary("mul", net.random(3, low=0), 2.0)))
    assert net.operators() == ["add"]
    assert [node.kernel for node in net.load().describe().nodes[:3]] == ["none"] * 3


def test_copies_go_but_a_real_cast_stays():
    net = Net(x=[2, 3])
    net.unary("cast", net.unary("cast", net.unary("copy", "x"), dtype="float32"), dtype="float64")
    assert net.operators() == ["cast"]


@pytest.mark.parametrize("layer", ["conv2d", "depthwise_conv2d", "fully_connected", "matmul", "conv_transpose2d"])
def test_batch_norm_and_arithmetic_fold_into_the_weights(layer):
    net = Net(x=LAST)
    if layer == "matmul":
        y = net.binary("matmul", "x", net.random(3, 6))
    elif layer == "fully_connected":
        y = net.node(layer, {"transpose_weights": False}, input="x", weights=net.random(3, 6))
    else:
        shape = (3, 3, 1 if layer == "depthwise_conv2d" else 3, 6)
        y = net.node(layer, {"weights_layout": "HWIO"}, input="x", weights=net.random(*shape))
    y = net.binary("mul", net.random(6), net.batch_norm(y, 6, axis=3))
    y = net.binary("div", net.binary("sub", net.random(1, 6), y), 3.0)
    net.act(net.binary("add", net.random(6), net.binary("sub", y, 0.5)), "relu6")
    assert net.operators() == [layer]


@pytest.mark.parametrize(
    "tail",
    [
        lambda net, y: net.binary("mul", y, net.random(5, 1)),
        lambda net, y: net.binary("div", net.constant(np.full(4, 1e-4)), net.binary("add", y, 50.0)),
        lambda net, y: net.batch_norm(y, 6, axis=1),
        lambda net, y: net.binary("mul", net.act(y), net.random(4)),
        lambda net, y: net.binary("add", y, net.random(3, 1, 1, 1, 4)),
    ],
    ids=["along the width", "divisor", "another axis", "after an activation", "broadcast up"],
)
def test_what_does_not_fold(tail):
    net = Net(x=LAST)
    tail(net, last_conv(net))
    assert len(net.operators()) == 2


def test_a_factor_that_overflows_half_precision_is_not_folded():
    net = Net(x={"shape": [1, 2], "dtype": "float16"})
    y = net.binary(
        "matmul", net.binary("mul", "x", net.constant(1e-4, "float16")), net.constant([[300.0], [1]], "float16")
    )
    net.binary("mul", y, net.constant(300.0, "float16"))
    assert net.operators(tolerance=4e-3) == ["mul", "matmul", "mul"]


def test_a_tensor_with_another_reader_is_kept():
    net = Net(x=LAST)
    y = last_conv(net)
    z = net.act(net.batch_norm(y, 4))
    assert net.operators(z) == ["conv2d"]
    assert net.operators(y, z) == ["conv2d", "batch_norm"]


def test_clips_and_activations_fuse_once():
    net = Net(x=LAST)
    y = net.unary("clip", last_conv(net), min=-0.5, max=1)
    y = net.act(net.binary("add", y, last_conv(net)))
    assert net.operators() == ["conv2d", "conv2d", "add"]
    net.act(y, "logistic")
    assert net.operators()[-1] == "activation"


@pytest.mark.parametrize(("scale", "count"), [(0.1, 1), (0.05, 2)])
def test_a_quantised_relu_fuses_only_if_it_keeps_the_scale(scale, count):
    def quantized(scale):
        return {"quantization": {"scale": scale, "zero_point": 3}}

    net = Net("tflite", x={"shape": [4, 8], "dtype": "int8", **quantized(0.02)})
    weights = net.constant(net.rng.integers(-99, 99, (5, 8)), "int8", quantization={"scale": 0.02})
    y = net.node("fully_connected", outputs={"output": quantized(0.1)}, input="x", weights=weights)
    net.node("activation", {"function": "relu6"}, {"output": quantized(scale)}, input=y)
    assert len(net.operators()) == count


@pytest.mark.parametrize(
    ("params", "merged"),
    [
        ({}, True),
        ({"value": 1}, False),
        ({"mode": "edge"}, False),
        ({"padding": [[1, 0], [1, 2], [0, 1], [0, 0]]}, False),
        ({"padding": [[0, 0], [-1, 2], [0, 1], [0, 0]]}, False),
    ],
)
def test_a_border_of_zeros_merges(params, merged):
    net = Net(x=LAST)
    last_conv(net, net.unary("pad", "x", **{"padding": [[0, 0], [1, 2], [0, 1], [0, 0]], **params}), strides=2)
    assert net.operators() == ["pad", "conv2d"][merged:]


@pytest.mark.parametrize(("alpha", "shape", "name"), [(1, (4,), "matmul"), (2, (4,), "gemm"), (1, (4, 1), "gemm")])
def test_gemm_becomes_matmul(alpha, shape, name):
    net = Net(x=[4, 3])
    net.node("gemm", {"alpha": alpha, "transpose_b": True}, a="x", b=net.random(4, 3), c=net.random(*shape))
    assert net.operators() == [name]


def erf_gelu(net, x, root=1.4142135, half_first=False):
    gate = net.binary("add", net.unary("erf", net.binary("div", x, root)), 1.0)
    if half_first:
        return net.binary("mul", net.binary("mul", x, 0.5), gate)
    return net.binary("mul", net.binary("mul", x, gate), 0.5)


def tanh_gelu(net, x, power=3.0):
    inner = net.binary("add", x, net.binary("mul", 0.044715, net.binary("pow", x, power)))
    gate = net.binary("add", 1.0, net.unary("tanh", net.binary("mul", inner, math.sqrt(2 / math.pi))))
    return net.binary("mul", net.binary("mul", 0.5, x), gate)


def hard_swish(net, x, top=6):
    return net.binary("div", net.binary("mul", x, net.unary("clip", net.binary("add", x, 3.0), min=0, max=top)), 6.0)


@pytest.mark.parametrize(
    ("build", "fires"),
    [
        (erf_gelu, True),
        (lambda net, x: erf_gelu(net, x, half_first=True), True),
        (lambda net, x: erf_gelu(net, x, root=1.41), False),
        (tanh_gelu, True),
        (lambda net, x: tanh_gelu(net, x, power=2.0), False),
        (hard_swish, True),
        (lambda net, x: hard_swish(net, x, top=5), False),
        (lambda net, x: net.binary("mul", net.act(x, "logistic"), x), True),
        (lambda net, x: net.binary("mul", net.act("other", "logistic"), x), False),
        (lambda net, x: net.binary("mul", x, net.act(x, "hard_sigmoid", a=1 / 6, b=0.5)), True),
        (lambda net, x: net.binary("mul", x, net.act(x, "hard_sigmoid", a=0.2, b=0.5)), False),
    ],
)
def test_gated_activations_are_recognised(build, fires):
    net = Net(x=ROWS, other=ROWS)
    build(net, "x")
    assert (net.operators() == ["activation"]) == fires


def test_a_feed_forward_block_is_one_product():
    net = Net(x=ROWS)
    erf_gelu(net, net.binary("add", net.random(6), net.binary("matmul", "x", net.random(8, 6))))
    assert net.operators() == ["matmul"]


@pytest.mark.parametrize(
    ("axes", "power", "gain", "left"),
    [
        ([-1], 2, (8,), []),
        ([1, 2], 2, (5, 8), []),
        ([-1], 2, (5, 1), ["mul"]),
        ([1], 2, (8,), None),
        ([-1], 4, (8,), None),
    ],
)
def test_layer_norm_is_recognised(axes, power, gain, left):
    net = Net(x=ROWS)
    centred = net.binary("sub", "x", net.unary("reduce", "x", kind="mean", axes=axes))
    variance = net.unary("reduce", net.binary("pow", centred, float(power)), kind="mean", axes=axes)
    y = net.binary("div", centred, net.unary("sqrt", net.binary("add", variance, 1e-3)))
    y = net.binary("mul", y, net.random(*gain))
    if not left:
        net.binary("add", y, net.random(*gain))
    operators = net.operators()
    assert "layer_norm" not in operators if left is None else operators == ["layer_norm", *left]


def test_permutes_merge_and_cancel():
    net = Net(x=[2, 3, 4])
    y = net.unary("permute", "x", order=[2, 0, 1])
    assert net.operators(net.unary("permute", y, order=[1, 2, 0])) == []
    assert net.operators(net.unary("permute", y, order=[0, 2, 1])) == ["permute"]


@pytest.mark.parametrize(("order", "left"), [([1, 0, 3, 2], []), ([3, 1, 2, 0], ["permute"])])
def test_a_permute_of_ones_is_a_view(order, left):
    net = Net(x=[2, 1, 1, 4])
    net.unary("permute", "x", order=order)
    assert net.operators() == left


def network(net):
    y = net.unary("pool2d", net.act(net.batch_norm(net.conv("x", 3, 4), 4)), kind="max", window=2)
    y = net.act(net.binary("add", net.conv(y, 4, 4), y))
    squeezed = net.unary("reduce", y, kind="mean", axes=[2, 3], keep_dims=False)
    gate = net.act(net.binary("matmul", squeezed, net.random(4, 4)), "logistic")
    y = net.binary("mul", y, net.unary("reshape", gate, shape=[-1, 4, 1, 1]))
    y = net.node("concat", {"axis": 1}, input_0=y, input_1=net.conv(y, 4, 2, window=1))
    y = net.binary("prelu", net.batch_norm(y, 6), net.random(6, 1, 1))
    y = net.unary("slice", net.unary("softmax", y, axis=1), starts=[1, 0], ends=[5, 3], axes=[1, 3])
    y = net.unary("pad", y, padding=[[1, 0]], axes=[2], mode="edge")
    y = net.node("instance_norm", input=net.unary("resize", y, mode="linear", scales=[1, 1, 2, 3]))
    y = net.unary("depth_to_space", net.act(y), block_size=2, mode="CRD")
    return net.unary("flatten", net.unary("pool2d", net.conv(y, 1, 3), kind="avg", window="global"))


def test_a_channels_first_network_needs_one_conversion():
    net = Net(x=FIRST)
    network(net)
    operators = net.operators(tolerance=1e-4)
    assert operators[0] == "permute"
    assert operators.count("permute") == 1


def test_every_inner_tensor_comes_in_its_own_layout():
    net = Net(x=FIRST)
    network(net)
    net.operators(*(node["name"] for node in net.document["nodes"]), tolerance=1e-4)


@pytest.mark.parametrize(
    ("tail", "permutes"),
    [
        (lambda net, y: net.unary("reduce", y, kind="max", axes=[2], keep_dims=False), 2),
        (lambda net, y: net.unary("argmax", y, axis=1, keep_dims=False), 1),
        (lambda net, y: net.binary("add", y, "x"), 2),
        (lambda net, y: net.binary("mul", y, net.random(5)), 2),
        (lambda net, y: net.node("pool2d", {"kind": "max", "window": 2, "indices": True}, input=y), 2),
    ],
    ids=["reduce", "argmax", "a channels-first operand", "a row", "indices"],
)
def test_results_return_to_channels_first(tail, permutes):
    net = Net(x=FIRST)
    tail(net, net.conv("x", 3, 3))
    assert net.operators().count("permute") == permutes


@pytest.mark.parametrize(
    ("dtype", "weight", "factor", "value"),
    [("float32", 1e30, 1e20, 1e-30), ("float32", 1e-30, 1e-20, 1e30), ("float16", 1e-2, 1e-5, 3e4)],
)
def test_a_scale_stays_out_of_weights_that_it_would_take_out_of_range(dtype, weight, factor, value):
    net = Net(x={"shape": [2, 1], "dtype": dtype})
    product = net.binary("matmul", "x", net.constant([[weight, 1]], dtype))
    name, x = net.binary("mul", product, net.constant([factor, 1], dtype)), np.full((2, 1), value, dtype)
    np.testing.assert_allclose(net.load().run(x)[name], net.load(backend="reference").run(x)[name], rtol=2e-3)


def test_a_shift_stays_out_of_a_bias_that_it_would_overflow():
    net = Net(x=[2, 1])
    product = net.node("matmul", a="x", b=net.constant([[-1.0, 1]]), bias=net.constant([3e38, 0]))
    name = net.binary("add", product, net.constant([3e38, 0]))
    assert np.isfinite(net.load().run(np.full((2, 1), 3e38, np.float32))[name]).all()


def test_constants_must_match_a_pattern_as_closely_as_their_type_allows():
    net = Net(x={"shape": [4], "dtype": "float64"})
    root, one, half = (net.constant(it, "float64") for it in (1.414214, 1, 0.5))
    gate = net.binary("add", net.unary("erf", net.binary("div", "x", root)), one)
    net.binary("mul", net.binary("mul", "x", gate), half)
    assert "erf" in net.operators(tolerance=1e-14)


def test_an_operation_that_repeats_another_is_dropped():
    net = Net(x=[2, 3], y=[2, 3])
    net.binary("sub", net.binary("add", net.unary("exp", "x"), net.unary("exp", "y")), net.unary("exp", "x"))
    assert net.operators() == ["exp", "exp", "add", "sub"]
