"""Random graphs give the same tensors with all the passes as without any."""

import numpy as np
import pytest

import opwright
from opwright.graph.model import Model
from tests.graph.support import Net


def grow(net, rng, shapes):
    """Adds one node, which may be invalid. It mostly reads the newest tensor, so that patterns form."""
    names = list(shapes)
    x, other = names[-1] if rng.random() < 0.7 else rng.choice(names), rng.choice(names)
    shape = shapes[x]
    axis, channels = int(rng.integers(len(shape))), shape[min(1, len(shape) - 1)]
    varying = [size if index == axis else 1 for index, size in enumerate(shape)][rng.integers(axis + 1) :]
    operands = [x, other if rng.random() < 0.4 else net.random(*varying, low=0.5)][:: rng.choice([1, -1])]
    choices = [
        lambda: net.conv(x, channels, int(rng.integers(1, 4)), int(rng.choice([1, 3])), weights_layout="OIHW"),
        lambda: net.node("depthwise_conv2d", {"padding": 1}, input=x, weights=net.random(channels, 1, 3, 3)),
        lambda: net.binary("matmul", x, net.random(shape[-1], 3)),
        lambda: net.binary(rng.choice(["add", "sub", "mul"]), *operands),
        lambda: net.binary(rng.choice(["add", "mul", "maximum"]), *operands),
        lambda: net.batch_norm(x, shape[axis], axis=axis),
        lambda: net.batch_norm(x, channels),
        lambda: net.act(x, rng.choice(["relu", "logistic", "hard_swish"])),
        lambda: net.unary("clip", x, min=-0.3),
        lambda: net.unary("permute", x, order=rng.permutation(len(shape)).tolist()),
        lambda: net.unary("permute", x, order=[[0, 3, 1, 2], [0, 2, 3, 1], [2, 0, 1]][rng.integers(3)]),
        lambda: net.unary("convert_layout", x, layout=rng.choice(["NCHW", "NHWC"])),
        lambda: net.unary("pad", x, padding=[[1, 0]], axes=[axis]),
        lambda: net.unary("reduce", x, kind="mean", axes=[axis], keep_dims=bool(rng.integers(2))),
        lambda: net.unary(rng.choice(["softmax", "cumsum"]), x, axis=axis),
        lambda: net.unary("slice", x, starts=[-1], ends=[-9], steps=[-2], axes=[axis]),
        lambda: net.unary("reverse", x, axes=[axis]),
        lambda: net.unary("pool2d", x, kind="avg", window=2, padding="same_upper"),
        lambda: net.unary("local_response_norm", x, size=3, alpha=0.5),
        lambda: net.node("concat", {"axis": axis}, input_0=x, input_1=other),
    ]
    return choices[rng.choice([0, *range(len(choices))])]()


@pytest.mark.parametrize("seed", range(40))
def test_passes_keep_results(seed, monkeypatch):
    # The passes are under test, not the kernels, so both sides run on the references.
    monkeypatch.setattr("opwright.backends.cpu.backend.kernels_for", lambda operator: [])
    rng, shapes = np.random.default_rng(seed), {"x": (2, 3, 3, 3)}
    net = Net(x=shapes["x"])
    while len(shapes) < 11:
        name = grow(net, rng, shapes)
        status = opwright.validate_graph(net.document)
        if status.ok and status.outputs[name].rank >= 3:
            shapes[name] = status.outputs[name].shape
        else:
            net.document["nodes"].pop()
    model = net.load(name, *rng.choice(list(shapes), 2))
    x = rng.standard_normal(shapes["x"]).astype(np.float32)
    fused, plain = model.compute(x), Model(model.graph, passes=()).compute(x)
    assert fused.infos == plain.infos
    for name, wanted in plain.arrays.items():
        np.testing.assert_allclose(fused.arrays[name], wanted, atol=1e-5 * max(np.abs(wanted).max(), 1), strict=True)
