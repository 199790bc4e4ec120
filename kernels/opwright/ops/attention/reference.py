"""Attention in float64, a block of one head's queries at a time, so that memory grows with the tokens alone."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.status import refusal
from opwright.numerics.rounding import round_to_float
from opwright.ops.attention.params import AttentionParams, AttentionSizes, MaskedRows, ScoreStage, visible_keys
from opwright.ops.contract.operator import Arrays, Node

_SCORES_AT_ONCE = 1 << 18


class QueryBlock(NamedTuple):
    """Some queries of one head, and the keys and values among which are all that they may see."""

    rows: tuple[int, int, slice]
    """Its place in the output."""
    query: Array
    key: Array
    value: Array
    scores: dict[ScoreStage, Array]
    log_sum_exp: Array
    """A column."""
    output: Array


def with_past(inputs: Arrays, port: str) -> Array:
    past = inputs.get(f"past_{port}")
    return inputs[port] if past is None else np.concatenate([past, inputs[port]], 2)


def checked_key_lengths(lengths: Array, keys: int) -> Array:
    if (outside := lengths[(lengths < 0) | (lengths > keys)]).size:
        message = f"attention: key_lengths holds {outside[0]}, but there are {keys} keys"
        raise refusal("index_in_range", "inputs.key_lengths", message, f"0 to {keys}", int(outside[0]))
    return lengths


def query_blocks(node: Node[AttentionParams], inputs: Arrays) -> Iterator[QueryBlock]:
    params, sizes = node.params, AttentionSizes.of(node)
    keys, values = with_past(inputs, "key"), with_past(inputs, "value")
    lengths = checked_key_lengths(inputs.get("key_lengths", np.full(sizes.batch, sizes.keys)), sizes.keys).tolist()
    shape = (sizes.batch, sizes.heads, sizes.queries, sizes.keys)
    masks = np.broadcast_to(inputs["mask"], shape) if "mask" in inputs else None
    step = max(_SCORES_AT_ONCE // max(sizes.keys, 1), 1)
    for item, head in itertools.product(range(sizes.batch), range(sizes.heads)):
        key, value = (it[item, head // (sizes.heads // sizes.key_heads)].astype(np.float64) for it in (keys, values))
        value[lengths[item] :] = 0
        uniform = (np.arange(sizes.keys) < lengths[item]) / max(lengths[item], 1)
        start, stop = visible_keys(node, lengths[item])
        sink = float(inputs["sinks"][head]) if "sinks" in inputs else -np.inf
        for first in range(0, sizes.queries, step):
            rows = slice(first, first + step)
            whole = params.scores or params.masked_rows is MaskedRows.UNIFORM
            seen = slice(0, sizes.keys) if whole else slice(start[rows].min(), stop[rows].max())
            columns, query = np.arange(sizes.keys)[seen], inputs["query"][item, head, rows].astype(np.float64)
            visible = (columns >= start[rows, None]) & (columns < stop[rows, None])
            scores = staged_scores(
                params, query @ key[seen].T, visible, None if masks is None else masks[item, head, rows, seen]
            )
            weights, log_sum_exp = _softmax(scores[ScoreStage.MASKED], sink)
            empty, hidden = np.isneginf(log_sum_exp[:, 0]), np.isneginf(scores[ScoreStage.MASKED])
            if params.masked_rows is MaskedRows.UNIFORM:
                weights[empty], hidden[empty] = uniform, False
            output = _weighted_values(weights, value[seen], hidden)
            if params.masked_rows is MaskedRows.NAN:
                weights[empty] = output[empty] = np.nan
            scores[ScoreStage.PROBABILITIES] = weights
            yield QueryBlock((item, head, rows), query, key[seen], value[seen], scores, log_sum_exp, output)


def staged_scores(
    params: AttentionParams, products: Array, visible: Array, mask: Array | None
) -> dict[ScoreStage, Array]:
    scaled = products * params.scale
    biased = capped = params.softcap * np.tanh(scaled / params.softcap) if params.softcap else scaled
    if mask is not None and mask.dtype == bool:
        visible = visible & mask
    elif mask is not None:
        added = mask.astype(np.float64)
        biased, visible = capped + added, visible & ~np.isneginf(added)
    return {ScoreStage.SCALED: scaled, ScoreStage.CAPPED: capped, ScoreStage.MASKED: np.where(visible, biased, -np.inf)}


def _softmax(scores: Array, sink: float) -> tuple[Array, Array]:
    """The weights, which are 0 in a row without a key, and each row's log-sum-exp."""
    highest = scores.max(1, keepdims=True, initial=sink)
    highest[np.isneginf(highest)] = 0
    terms = np.exp(scores - highest)
    total = terms.sum(1, keepdims=True) + np.exp(sink - highest)
    return terms / np.where(total == 0, 1, total), highest + np.log(total)


def _weighted_values(weights: Array, value: Array, hidden: Array) -> Array:
    """A hidden key never counts, although a weight of 0 would not silence its NaN or infinity."""
    finite = np.isfinite(value)
    output: Array = weights @ np.where(finite, value, 0)
    for key in np.flatnonzero(~finite.all(1)):
        output += np.where(hidden[:, key, None] | finite[key], 0, weights[:, key, None] * value[key])
    return output


def block_outputs(node: Node[AttentionParams], block: QueryBlock) -> Arrays:
    """A block's rows of each output that is computed, in float64."""
    rows = {"output": block.output}
    if node.params.log_sum_exp:
        rows["log_sum_exp"] = block.log_sum_exp[:, 0]
    if node.params.scores:
        rows["scores"] = block.scores[node.params.scores]
    return rows


def attention(node: Node[AttentionParams], inputs: Arrays) -> Arrays:
    outputs = {name: np.empty(info.shape, info.dtype.numpy) for name, info in node.outputs.items()}
    if node.params.present:
        outputs |= {f"present_{port}": with_past(inputs, port) for port in ("key", "value")}
    for block in query_blocks(node, inputs):
        for name, rows in block_outputs(node, block).items():
            outputs[name][block.rows] = round_to_float(rows, node.outputs[name].dtype)
    return outputs
