"""Layers that run together a row at a time give the same bits as when they run apart."""

from types import SimpleNamespace

import numpy as np
import pytest

from opwright.runtime import chains, cpu_program, schedule
from tests.graph.support import Net
from tests.support import random_array


@pytest.fixture
def lengths(monkeypatch):
    """Makes small layers worth chaining and sharing, and gives the length of each chain that is made."""
    found = []

    def chained(layers, stages):
        found.append(len(layers))
        return chains.chained(layers, stages)

    monkeypatch.setattr(cpu_program, "chained", chained)
    monkeypatch.setattr(chains, "_LEAST_TENSOR_BYTES", 0)
    monkeypatch.setattr(chains, "_MOST_REPEATED_ROWS", 99)
    monkeypatch.setattr(schedule, "_LEAST_SHARED_COST", 0)
    monkeypatch.setattr(schedule, "_LEAST_PIECE_COST", 1)
    return found


def add_layer(net, source, channels, outputs, window, dtype, **params):
    """Depthwise if `outputs` is None."""
    operator, shape = ("conv2d", (outputs, *window, channels)) if outputs else ("depthwise_conv2d", (*window, channels))
    params["weights_layout"] = "OHWI" if outputs else "HWO"
    if dtype == "float32":
        return net.node(operator, params, input=source, weights=net.random(*shape))
    weights = net.constant(net.rng.integers(-99, 99, shape), "int8", quantization={"scale": 0.002})
    stated = {"output": {"quantization": {"scale": 0.5, "zero_point": 100}}}
    return net.node(operator, params, stated, input=source, weights=weights)


def random_net(rng, dtype):
    channels = int(rng.choice([3, 16, 21]))
    shape = [int(rng.integers(1, 4)), int(rng.integers(20, 40)), int(rng.integers(60, 70)), channels]
    info = {"shape": shape, "dtype": dtype, "layout": "NHWC"}
    net = Net(x=info | ({"quantization": {"scale": 0.5, "zero_point": 7}} if dtype == "uint8" else {}))
    source = add_layer(net, "x", channels, channels := 19, (3, 3), dtype, padding=1, strides=int(rng.integers(1, 3)))
    for index in range(rng.integers(1, 6)):
        if rng.random() < 0.4:
            source = add_layer(net, source, channels, channels := int(rng.choice([5, 16, 35])), (1, 1), dtype)
            continue
        window = [(3, 3), (3, 3), (5, 5), (1, 2), (2, 3)][rng.integers(5)]
        geometry = {
            "strides": [int(rng.choice([1, 2, 3])) if index < 2 else 1, 1],
            "dilations": [int(rng.choice([1, 1, 2])), 1],
            "padding": [rng.integers(window[0] - 1, window[0] + 2, 2).tolist(), [1, 1]],
        }
        source = add_layer(net, source, channels, None, window, dtype, **geometry)
    return net


def same_as_apart(model):
    inputs = {name: random_array(np.random.default_rng(1), it.shape, it.dtype) for name, it in model.inputs.items()}
    together, apart = model.run(inputs), model.compute(inputs, profile=True)
    for name, array in apart.arrays.items():
        assert np.ptp(array) > 0
        np.testing.assert_array_equal(together[name], array)
    return apart


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("threads", [1, 3])
def test_random_chains(dtype, threads, lengths, monkeypatch):
    for module in (chains, schedule):
        monkeypatch.setattr(module, "settings", lambda: SimpleNamespace(threads=threads))
    rng = np.random.default_rng(threads)
    for _ in range(20):
        same_as_apart(random_net(rng, dtype).load())
    assert len(lengths) >= 15
    assert max(lengths) >= 5


def bottleneck():
    net = Net(x={"shape": [2, 20, 20, 8], "dtype": "float32", "layout": "NHWC"})
    wide = add_layer(net, "x", 8, 48, (1, 1), "float32")
    mixed = add_layer(net, wide, 48, None, (3, 3), "float32", padding=1)
    return net, wide, net.binary("add", add_layer(net, mixed, 48, 8, (1, 1), "float32"), "x")


def test_a_bottleneck_is_one_chain_and_needs_no_arena(lengths):
    model = bottleneck()[0].load()
    profile = same_as_apart(model).profile
    assert lengths == [3]
    assert [row.seconds > 0 for row in profile] == [True, True, True, False]
    assert model.memory({"x": np.zeros((2, 20, 20, 8), np.float32)}) == (0, 0)


def test_a_long_run_of_layers_is_cut_into_chains_that_fit_the_table(lengths):
    net, source = Net(x={"shape": [1, 12, 12, 4], "dtype": "float32", "layout": "NHWC"}), "x"
    for _ in range(18):
        source = add_layer(net, source, 4, 4, (1, 1), "float32")
    same_as_apart(net.load())
    assert lengths == [9, 9]


def test_a_tensor_that_is_asked_for_ends_a_chain(lengths):
    net, wide, last = bottleneck()
    same_as_apart(net.load(wide, last))
    assert lengths == [2]
