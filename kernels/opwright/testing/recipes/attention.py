"""Cases for attention and rotary embedding. Beyond a mask, an optional input is drawn only if the call names it."""

from typing import Any

import numpy as np

from opwright.core.dtypes import DType
from opwright.ops.contract.operator import Node
from opwright.testing.recipes.draft import HALF_AND_SINGLE, Draft, constraint, recipe
from opwright.testing.recipes.values import plain, put

# One below, at and one above each size of tile.
_TOKENS = (1, 2, 3, 7, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 511, 513, 1023, 1025, 2049)


def _tokens(draft: Draft) -> int:
    most = max(round((draft.limits.max_size or 129) * draft.growth), min(draft.limits.max_size or 3, 3))
    return draft.pick(*(count for count in _TOKENS if count <= most))


def _depth(draft: Draft) -> int:
    usual = [it for it in (8, 16, 32, 64, 80, 128) if it <= draft.limits.max_channels * max(draft.growth, 0.1)]
    usual = [it for it in usual if it % draft.limits.channel_multiple == 0]
    return draft.pick(*usual) if usual and draft.chance(0.7) else draft.channels(2)


def _stated(draft: Draft, axis: int, *ports: str) -> int | None:
    return next((shape[axis] for port in ports if (shape := draft.stated(port).shape)), None)


@recipe("attention")
def attention(draft: Draft) -> None:
    dtype = draft.stated("key").dtype or draft.dtype("query", HALF_AND_SINGLE)
    batch, depth = (
        _stated(draft, 0, "query", "key") or draft.batch(),
        _stated(draft, 3, "query", "key") or _depth(draft),
    )
    heads, key_heads = _stated(draft, 1, "query"), _stated(draft, 1, "key", "value")
    key_heads = key_heads or (
        draft.pick(*(it for it in (1, 2, heads) if heads % it == 0)) if heads else draft.pick(1, 2, 3)
    )
    heads = heads or key_heads * draft.pick(1, 1, 2, 3)
    keys = _stated(draft, 2, "key", "value") or _tokens(draft)
    queries = _stated(draft, 2, "query") or draft.pick(1, keys, keys, _tokens(draft))
    past = _stated(draft, 2, "past_key") or _tokens(draft) * ("past_key" in draft.call.inputs)
    draft.param("causal", draft.chance(0.5))
    draft.prefer(batch * heads * queries * (past + keys) <= 3 * draft.most_elements)
    shapes = {"query": (heads, queries), "key": (key_heads, keys), "value": (key_heads, keys)}
    shapes |= dict.fromkeys(("past_key", "past_value") if past else (), (key_heads, past))
    spread = 1
    if draft.chance(0.2):
        draft.aims.append("the logits are large")
        spread = 6
    for port, sizes in shapes.items():
        draft.tensor(port, (batch, *sizes, depth), dtype)
        put(draft, port, plain(draft, port, 1 if "value" in port else spread))
    if "mask" in draft.call.inputs or draft.chance(0.25):
        _mask(draft, (draft.pick(1, batch), draft.pick(1, heads), queries, past + keys), dtype)
    if "key_lengths" in draft.call.inputs:
        draft.tensor("key_lengths", [batch], DType.INT32)
        put(draft, "key_lengths", draft.numbers.integers(1, past + keys, batch, endpoint=True))
    if "sinks" in draft.call.inputs:
        draft.tensor("sinks", [heads], DType.FLOAT32 if dtype.is_narrow else dtype)


def _mask(draft: Draft, shape: tuple[int, ...], dtype: DType) -> None:
    info = draft.tensor("mask", shape, draft.pick(DType.BOOL, DType.BOOL, DType.FLOAT32 if dtype.is_narrow else dtype))
    kept = np.array(draft.numbers.random(info.shape) < 0.7, ndmin=2)
    kept[..., 0] = True
    if draft.limits.special_values and draft.chance(0.4):
        draft.aims.append("a row is fully masked")
        kept[..., draft.between(0, kept.shape[-2] - 1), :] = False
    kept, hidden = kept.reshape(info.shape), -np.inf if draft.limits.special_values else -1e4
    values = kept if info.dtype is DType.BOOL else np.where(kept, plain(draft, "mask"), hidden)
    draft.arrays["mask"] = values.astype(info.dtype.numpy)


@constraint("attention")
def _has_one_depth(node: Node[Any]) -> bool:
    return node.inputs["value"].shape[3] == node.inputs["query"].shape[3]


@recipe("rotary_embedding")
def rotary_embedding(draft: Draft) -> None:
    axis, dtype = draft.given.get("token_axis", 2), draft.dtype(options=HALF_AND_SINGLE)
    turned = draft.given.get("rotary_depth") or 2 * (_stated(draft, -1, "cos") or 0)
    depth = _stated(draft, 3, "input") or max(turned, 2 * -(-_depth(draft) // 2))
    tokens, heads = _stated(draft, axis, "input") or _stated(draft, -2, "cos") or _tokens(draft), draft.pick(1, 2, 3)
    batch = draft.tensor(
        "input", (draft.batch(), *((heads, tokens) if axis % 4 == 2 else (tokens, heads)), depth), dtype
    ).shape[0]
    put(draft, "input", plain(draft, "input"))
    draft.param("interleaved", draft.chance(0.5))
    rows, pairs = tokens * (2 if "position_ids" in draft.call.inputs else 1), (turned or depth) // 2
    for port, function in (("cos", np.cos), ("sin", np.sin)):
        *_, rows, pairs = draft.tensor(port, (rows, pairs), draft.stated("cos").dtype or dtype).shape
        put(draft, port, function(np.arange(1, rows + 1)[:, None] * 10_000.0 ** -(np.arange(pairs) / pairs)))
    if "position_ids" in draft.call.inputs:
        info = draft.tensor("position_ids", (batch, tokens), DType.INT64)
        put(draft, "position_ids", draft.numbers.integers(0, rows, info.shape))


@constraint("rotary_embedding")
def _turns_every_channel(node: Node[Any]) -> bool:
    return bool(node.params.rotary_depth == node.input.shape[3])


@recipe("update_cache")
def update_cache(draft: Draft) -> None:
    dtype = draft.stated("cache").dtype or draft.stated("update").dtype or draft.dtype(options=HALF_AND_SINGLE)
    batch = _stated(draft, 0, "cache", "update", "starts") or draft.batch()
    heads = _stated(draft, 1, "cache", "update") or draft.pick(1, 2, 3)
    depth = _stated(draft, 3, "cache", "update") or _depth(draft)
    cached = draft.tensor("cache", (batch, heads, _tokens(draft), depth), dtype).shape[2]
    tokens = draft.tensor("update", (batch, heads, draft.pick(1, 1, 3), depth), dtype).shape[2]
    for port in ("cache", "update"):
        put(draft, port, plain(draft, port))
    length = draft.param("length", draft.pick(cached, cached + tokens))
    draft.tensor("starts", (batch,), DType.INT64)
    put(draft, "starts", draft.numbers.integers(0, max(length - tokens, 0) + 1, batch))
