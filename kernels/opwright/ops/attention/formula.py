"""Attention for a few queries: as a node of their own, and as a formula in another arithmetic."""

from dataclasses import replace

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.formula import Formula, FunctionRows, Index, KernelArithmetic, flat_sum
from opwright.ops.attention.params import (
    Alignment,
    AttentionParams,
    AttentionSizes,
    MaskedRows,
    ScoreStage,
    visible_keys,
)
from opwright.ops.attention.reference import checked_key_lengths, staged_scores, with_past
from opwright.ops.contract.operator import Arrays, Node, Part, Region
from opwright.ops.contract.parts import broadcast_followers, cut_info, following


def attention_part(node: Node[AttentionParams], region: Region) -> Part:
    """With all keys. Query heads of several key heads are taken in whole groups."""
    sizes, (items, heads, queries, _) = AttentionSizes.of(node), region
    group = sizes.heads // sizes.key_heads
    key_heads = slice(heads.start // group, -(-heads.stop // group))
    if key_heads.stop - key_heads.start > 1:
        heads = slice(key_heads.start * group, key_heads.stop * group)
    followers = broadcast_followers(node, range(3), ("query", "mask"))
    followers[0]["key_lengths"] = followers[1]["sinks"] = 0
    part = following(node, (items, heads, queries), followers)
    for port in node.inputs.keys() & {"key", "value", "past_key", "past_value"}:
        part.node.inputs[port], part.inputs[port] = cut_info(node.inputs[port], {0: items, 1: key_heads})
    moved = queries.stop - sizes.queries if node.params.alignment is Alignment.BOTTOM_RIGHT else queries.start
    return part._replace(node=replace(part.node, params=node.params.replace(diagonal=node.params.diagonal + moved)))


def attention_formula(node: Node[AttentionParams], inputs: Arrays) -> Formula | None:
    params, sizes = node.params, AttentionSizes.of(node)
    if params.masked_rows is MaskedRows.UNIFORM:
        return None
    softmax, weighted, denominator = (
        flat_sum(name, sizes.keys, "keys")
        for name in ("the softmax", "the weighted sum of the values", "the softmax's denominator")
    )
    products = flat_sum("each score", sizes.depth, "channels")
    keys, values = with_past(inputs, "key"), with_past(inputs, "value")
    lengths = checked_key_lengths(inputs.get("key_lengths", np.full(sizes.batch, sizes.keys)), sizes.keys)
    ends = np.array([visible_keys(node, length) for length in lengths.tolist()])

    def gather(index: Index) -> FunctionRows:
        item, head, token = index
        query, columns = inputs["query"][index].astype(np.float64)[:, None], np.arange(sizes.keys)
        key, value = (it[item, head // (sizes.heads // sizes.key_heads)].astype(np.float64) for it in (keys, values))
        visible = (columns >= ends[item, 0, token, None]) & (columns < ends[item, 1, token, None])
        value = np.ascontiguousarray(np.where(visible[..., None], value, 0).swapaxes(1, 2))
        shape = (sizes.batch, sizes.heads, sizes.queries, sizes.keys)
        mask = np.broadcast_to(inputs["mask"], shape)[index] if "mask" in inputs else None
        sinks = inputs["sinks"][head, None].astype(np.float64) if "sinks" in inputs else -np.inf

        def evaluate(arithmetic: KernelArithmetic) -> Array:
            scores = staged_scores(params, arithmetic.dot(query, key, products), visible, mask)[ScoreStage.MASKED]
            terms, shift = arithmetic.exponentials(scores, softmax)
            total = arithmetic.sum(terms, denominator)[:, None] + np.exp(sinks - shift)
            if arithmetic.divides_last:
                output = arithmetic.dot(terms[:, None], value, weighted) / total
            else:
                output = arithmetic.dot((terms / total)[:, None], value, weighted)
            empty = np.isneginf(scores).all(1, keepdims=True)
            return np.where(empty, np.nan if params.masked_rows is MaskedRows.NAN else 0, output)

        return FunctionRows(evaluate)

    return Formula(node.output.shape, (3,), (softmax, weighted, products, denominator), gather, multiplies=True)
