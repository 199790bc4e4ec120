"""GroupQueryAttention: attention over a cache in which each batch item has a length of its own."""

from functools import partial

from opwright.core.dtypes import DType
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, require, require_rank
from opwright.importers.onnx.registry import FLAG, contributed
from opwright.importers.onnx.translators.attention import join_heads, with_heads
from opwright.importers.onnx.translators.microsoft.attention import split_widths

_DEFAULTS = {
    "num_heads": int,
    "kv_num_heads": int,
    "causal": 1,
    "scale": 0.0,
    "softcap": 0.0,
    "local_window_size": -1,
    "smooth_softmax": -1,
    "do_rotary": 0,
    "rotary_interleaved": 0,
    "qk_norm_epsilon": 1e-6,
    "q_norm_epsilon": float,
    "k_norm_epsilon": float,
    "qk_output": 0,
    "sliding_window_cache": 0,
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
}


def _positions(node: NodeContext, starts: Tensor, is_prompt: bool) -> Tensor:
    """Of the new tokens. For a first prompt, ONNX Runtime reads only the very first of position_ids."""
    if given := node.optional(9):
        if not is_prompt:
            return given
        starts = node.cast(node.slice(node.reshape(given, [given.info.size]), 0, 0, 1), DType.INT64)
    return node.op("add", a=starts, b=node.positions(node[0].shape[1]))


def _operands(node: NodeContext, positions: Tensor) -> list[Tensor]:
    """The query and the new keys and values as [batch, heads, tokens, depth], normalised and rotated."""
    heads = [node.get("num_heads"), *[node.get("kv_num_heads")] * 2]
    if node.optional(1):
        parts = [node[0], node[1], node[2]]
    else:
        parts = split_widths(node, node[0], [count * (node[0].shape[2] // sum(heads)) for count in heads])
    parts = [with_heads(node, part, count) for part, count in zip(parts, heads)]
    for index, letter in enumerate("qk"):
        if weight := node.optional(14 + index):
            epsilon = node.get(f"{letter}_norm_epsilon", node.get("qk_norm_epsilon"))
            parts[index] = node.op("rms_norm", {"axes": [-1], "epsilon": epsilon}, input=parts[index], gamma=weight)
        if node.flag("do_rotary"):
            params = {"interleaved": node.flag("rotary_interleaved"), "token_axis": 1}
            tables = {"cos": node[7], "sin": node[8], "position_ids": positions}
            parts[index] = node.op("rotary_embedding", params, input=parts[index], **tables)
    return [node.permute(part, (0, 2, 1, 3)) for part in parts]


@contributed(
    "GroupQueryAttention",
    (7, 17),
    _DEFAULTS,
    outputs=(1, 4),
    required=("num_heads", "kv_num_heads"),
    refused_inputs={12: "k_scale", 13: "v_scale", 16: "query_seqlens"},
    refused_outputs={3: "output_qk"},
    causal=FLAG,
    do_rotary=FLAG,
    rotary_interleaved=FLAG,
    smooth_softmax=(-1, 0, 1),
    qk_output=(0,),
    sliding_window_cache=(0,),
    k_quant_type=("NONE",),
    v_quant_type=("NONE",),
)
def group_query_attention(node: NodeContext) -> list[Tensor]:
    require_rank(node[0], "its query", 3, 3)
    (batch, tokens, _), total, past = node[0].shape, node.number(6, 0), node.optional(3)
    if past:
        require_rank(past, "past_key", 4, 4)
    cached = past.shape[2] if past else 0
    fits = tokens <= total <= cached + tokens
    require(fits, f"total_sequence_length is {total}, for {tokens} new tokens and a cache of {cached}")
    require(node[5].info.size == batch, f"seqlens_k must have one entry for each of the {batch} batch items")
    last = node.reshape(node.cast(node[5], DType.INT64), (batch, 1))
    lengths = node.op("add", a=last, b=node.constant(1, DType.INT64))
    # A first prompt starts at 0, and is padded at its end. Later tokens end at each item's own length.
    if is_prompt := tokens == total:
        starts = node.op("fill", {"shape": (batch, 1), "value": 0, "dtype": DType.INT64})
    else:
        starts = node.op("sub", a=lengths, b=node.constant(tokens, DType.INT64))
    query, key, value = _operands(node, _positions(node, starts, is_prompt))
    if past and cached:
        update = partial(node.op, "update_cache", {"length": max(total, cached)}, starts=node.reshape(starts, [batch]))
        key, value = update(cache=past, update=key), update(cache=node[4], update=value)

    sinks, window = node.optional(11), node.get("local_window_size")
    if sinks is None and node.get("smooth_softmax") == 1:
        sinks = node.op("fill", {"shape": query.shape[1:2], "value": 0, "dtype": query.dtype})
    if (bias := node.optional(10)) and bias.rank and bias.shape[-1] < key.shape[2]:
        bias = node.op("pad", {"padding": [(0, key.shape[2] - bias.shape[-1])], "axes": [-1]}, input=bias)
    params = {
        "causal": node.flag("causal"),
        "alignment": "top_left" if is_prompt else "bottom_right",
        "scale": node.get("scale") or None,
        "softcap": node.get("softcap"),
        "window_left": window - 1 if window > 0 else None,
    }
    extras = {"mask": bias, "sinks": sinks, "key_lengths": node.reshape(lengths, [batch])}
    return [join_heads(node, node.op("attention", params, query=query, key=key, value=value, **extras)), key, value]
