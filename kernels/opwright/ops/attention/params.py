"""Attention's parameters, and what a reference or a kernel needs to know of a Node."""

from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.params import Params
from opwright.core.schema import Choice, Int, Real
from opwright.ops.contract.operator import Node


class Alignment(Choice):
    """Where the queries stand among the keys. top_left: the first query at the first key that is not a past one.
    bottom_right: the last query at the last key, which with key_lengths is each batch item's own."""

    TOP_LEFT = "top_left"
    BOTTOM_RIGHT = "bottom_right"


class MaskedRows(Choice):
    """What a query gives if it may see no key: zeros, NaN as a plain softmax does, or the mean of all values, as
    where a mask is the lowest finite number."""

    ZERO = "zero"
    NAN = "nan"
    UNIFORM = "uniform"


class ScoreStage(Choice):
    """The scores after the scale, after the softcap, after the masks, or after the softmax."""

    SCALED = "scaled"
    CAPPED = "capped"
    MASKED = "masked"
    PROBABILITIES = "probabilities"


class AttentionParams(Params):
    causal: bool = False
    """Whether a query sees no key after its own position."""
    alignment: Alignment | None = None
    """For causal and the window. Left out, it is top_left; under onnx, bottom_right if there are key_lengths."""
    diagonal: Int = 0
    """Moves every query's position by this many keys. With causal, -1 hides a query's own key."""
    window_left: Int | None = None
    """How many keys before its own position a query sees. Left out, all. A window of n keys has n - 1 here."""
    window_right: Int | None = None
    """How many keys after its own position a query sees. Left out, all."""
    scale: Real | None = None
    """Multiplies the products of queries and keys. Left out, 1 / sqrt(depth)."""
    softcap: Real = 0.0
    """Unless it is 0, each score becomes softcap * tanh(score / softcap) before any mask."""
    masked_rows: MaskedRows = MaskedRows.ZERO
    log_sum_exp: bool = False
    """Whether the output log_sum_exp is given too."""
    present: bool = False
    """Whether the outputs present_key and present_value are given too."""
    scores: ScoreStage | None = None
    """If stated, the output scores is given too."""


class AttentionSizes(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    past: int
    keys: int
    """With the past ones."""
    depth: int
    value_depth: int

    @classmethod
    def of(cls, node: Node[AttentionParams]) -> "AttentionSizes":
        batch, heads, queries, depth = node.inputs["query"].shape
        _, key_heads, new, value_depth = node.inputs["value"].shape
        past = node.inputs["past_key"].shape[2] if "past_key" in node.inputs else 0
        return cls(batch, heads, key_heads, queries, past, past + new, depth, value_depth)


def visible_keys(node: Node[AttentionParams], length: int) -> tuple[Array, Array]:
    """For each query of a batch item with `length` keys: the first that it may see, and one past the last."""
    params, sizes = node.params, AttentionSizes.of(node)
    first_position = length - sizes.queries if params.alignment is Alignment.BOTTOM_RIGHT else sizes.past
    positions = np.arange(sizes.queries) + first_position + params.diagonal
    right = 0 if params.causal else params.window_right
    start = np.zeros_like(positions) if params.window_left is None else positions - params.window_left
    stop = np.full_like(positions, length) if right is None else positions + right + 1
    return np.clip(start, 0, length), np.clip(stop, 0, length)
