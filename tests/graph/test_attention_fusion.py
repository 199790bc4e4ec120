"""Attention in primitives becomes one operation with the same results, and what only looks like it stays."""

import math

import numpy as np
import pytest

from tests.graph.support import Net

HEADS = {"q": [2, 3, 7, 8], "k": [2, 3, 9, 8], "v": [2, 3, 9, 5]}
# The second query of the first item sees no key.
KEEPS = np.arange(2 * 7 * 9).reshape(2, 1, 7, 9) % 4 * (np.arange(14).reshape(2, 1, 7, 1) != 1) > 0


def scores_of(net, query="q", key="k"):
    return net.binary("matmul", query, net.unary("permute", key, order=[0, 1, 3, 2]))


def attend(net, scores, value="v", **params):
    return net.binary("matmul", net.unary("softmax", scores, **params), value)


def lowest(net, fill):
    """JSON has no infinity."""
    return net.unary("log", net.constant(0.0)) if fill == -math.inf else net.constant(fill)


@pytest.mark.parametrize("mask", [[2, 1, 1, 9], [7, 9], [2, 3, 7, 9]])
def test_a_scale_and_an_added_mask(mask):
    net = Net(**HEADS, mask=mask)
    attend(net, net.binary("add", "mask", net.binary("div", scores_of(net), 2.8)))
    assert net.operators() == ["attention"]


def test_pytorchs_export_scales_both_operands_and_zeroes_rows_without_a_key():
    net = Net(**HEADS)
    key = net.binary("mul", net.unary("permute", "k", order=[0, 1, 3, 2]), 0.6)
    mask = net.node("select", condition=net.constant(KEEPS, "bool"), x=0.0, y=lowest(net, -math.inf))
    weights = net.unary("softmax", net.binary("add", net.binary("matmul", net.binary("mul", "q", 0.6), key), mask))
    net.binary("matmul", net.node("select", condition=net.unary("is_nan", weights), x=0.0, y=weights), "v")
    assert net.operators() == ["attention"]


@pytest.mark.parametrize(("fill", "fires"), [(-math.inf, True), (-3.4e38, True), (-5.0, False)])
@pytest.mark.parametrize("hides", [False, True])
def test_a_mask_that_selects(fill, fires, hides):
    net = Net(**HEADS)
    x, y = [scores_of(net), lowest(net, fill)][:: -1 if hides else 1]
    keeps = KEEPS | (np.arange(9) == 0) if fill == -math.inf else KEEPS
    attend(net, net.node("select", condition=net.constant(keeps ^ hides, "bool"), x=x, y=y))
    assert (net.operators() == ["attention"]) == fires


def test_a_softcap():
    net = Net(**HEADS)
    capped = net.unary("tanh", net.binary("div", net.binary("mul", scores_of(net), 0.4), 1.5))
    attend(net, net.binary("mul", capped, 1.5))
    assert net.operators() == ["attention"]


def test_grouped_heads_are_not_repeated():
    net = Net(q=[2, 6, 7, 8], k=[2, 2, 1, 9, 8], v=[2, 2, 1, 9, 8])
    k, v = (net.unary("reshape", net.unary("expand", it, shape=[2, 2, 3, 9, 8]), shape=[2, 6, 9, 8]) for it in "kv")
    attend(net, scores_of(net, key=k), v)
    assert net.operators() == ["attention"]


@pytest.mark.parametrize("batch", [[], [4]])
def test_fewer_axes(batch):
    net = Net(q=[*batch, 7, 8], k=[*batch, 9, 8], v=[*batch, 9, 5], mask=[*batch, 1, 9])
    attend(net, net.binary("add", net.binary("matmul", "q", "k", transpose_b=True), "mask"))
    assert net.operators() == ["attention"]


NEAR_MISSES = {
    "another axis": lambda net: attend(net, scores_of(net), axis=2),
    "a temperature": lambda net: attend(net, net.binary("add", scores_of(net), "mask"), beta=2),
    "a scale after the mask": lambda net: attend(
        net, net.binary("mul", net.binary("add", scores_of(net), "mask"), 0.5)
    ),
    "a scale for each key": lambda net: attend(net, net.binary("mul", scores_of(net), "mask")),
    "a number over the scores": lambda net: attend(net, net.binary("div", 1e-3, scores_of(net))),
    "a relu of the scores": lambda net: attend(net, net.act(scores_of(net))),
    "keys that the batch shares": lambda net: attend(net, scores_of(net, key="shared")),
    "a mask that widens the batch": lambda net: attend(net, net.binary("add", scores_of(net, *["shared"] * 2), "mask")),
    "the weights on the right": lambda net: net.binary(
        "matmul", "k", net.unary("softmax", net.binary("matmul", "k", "v", transpose_a=True))
    ),
}


@pytest.mark.parametrize("miss", NEAR_MISSES)
def test_near_misses(miss):
    net = Net(**HEADS, mask=[2, 1, 1, 9], shared=[1, 3, 9, 8])
    NEAR_MISSES[miss](net)
    assert "attention" not in net.operators()


def test_weights_that_are_asked_for_are_kept():
    net = Net(**HEADS)
    weights = net.unary("softmax", scores_of(net))
    output = net.binary("matmul", weights, "v")
    assert net.operators(output) == ["attention"]
    assert "attention" not in net.operators(output, weights)
