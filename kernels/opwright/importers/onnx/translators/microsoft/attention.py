"""ONNX Runtime's attention operators: BERT's with its projections, the plain one, and the decoders' grouped one."""

from itertools import accumulate, pairwise
from typing import Any

from opwright.core.dtypes import DType
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, require, require_rank, unsupported
from opwright.importers.onnx.registry import FLAG, contributed
from opwright.importers.onnx.translators.attention import join_heads, rotate, split_heads
from opwright.importers.onnx.translators.microsoft.quantized import scaled_sums
from opwright.importers.onnx.translators.quantization import integer_product

_SHARED = {"num_heads": int, "scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}
_PROJECTED = {**_SHARED, "do_rotary": 0, "past_present_share_buffer": 0}
_CHOICES: dict[str, Any] = {
    "required": ("num_heads",),
    "unidirectional": FLAG,
    "do_rotary": (0,),
    "past_present_share_buffer": (0,),
}


def split_widths(node: NodeContext, tensor: Tensor, widths: list[int]) -> list[Tensor]:
    """Along the last axis."""
    require(tensor.shape[-1:] == (sum(widths),), f"{list(tensor.shape)} does not split into widths of {widths}")
    return [node.slice(tensor, tensor.rank - 1, *ends) for ends in pairwise([0, *accumulate(widths)])]


def _kept_keys(node: NodeContext, mask: Tensor, batch: int, keys: int) -> Tensor:
    """[batch, 1, 1 or queries, keys], from a mask of ones and zeros, from lengths, or from ends and then starts."""
    if mask.rank in (2, 3):
        shape = (mask.shape[0], 1, mask.shape[1] if mask.rank == 3 else 1, mask.shape[-1])
        return node.op("greater", a=node.reshape(mask, shape), b=node.constant(0, mask.dtype))
    if mask.shape not in ((batch,), (2 * batch,)):
        raise unsupported(f"a mask of shape {list(mask.shape)} is not supported for a batch of {batch}")
    bounds, positions = node.reshape(node.cast(mask, DType.INT64), (mask.shape[0], 1, 1, 1)), node.positions(keys)
    kept = node.op("less", a=positions, b=node.slice(bounds, 0, 0, batch))
    if mask.shape == (batch,):
        return kept
    return node.op(
        "logical_and", a=kept, b=node.op("greater_equal", a=positions, b=node.slice(bounds, 0, batch, 2 * batch))
    )


def _attend(
    node: NodeContext, operands: list[Tensor], mask: Tensor | None, bias: Tensor | None, past: list[Tensor | None]
) -> list[Tensor | None]:
    """The output, and the present keys and values."""
    query, key, value = (split_heads(node, tensor, node.get("num_heads")) for tensor in operands)
    if past[0]:
        require_rank(past[0], "its past keys", 4, 4)
    if mask:
        kept = _kept_keys(node, mask, query.shape[0], key.shape[2] + (past[0].shape[2] if past[0] else 0))
        filtered = max(node.get("mask_filter_value"), query.dtype.limits[0])
        low, zero = (node.constant(it, query.dtype) for it in (filtered, 0))
        mask = node.op("select", condition=kept, x=zero, y=low)
    params = {
        "causal": node.flag("unidirectional") and (query.shape[2] > 1 or key.shape[2] == 1),
        "alignment": "top_left",
        "scale": node.get("scale") or None,
        "present": node.wants(1) or node.wants(2),
    }
    added = node.op("add", a=mask, b=bias) if mask and bias else mask or bias
    inputs = {"query": query, "key": key, "value": value, "mask": added, "past_key": past[0], "past_value": past[1]}
    results = node.emit("attention", params, inputs)
    return [join_heads(node, results["output"]), results.get("present_key"), results.get("present_value")]


def _self_attention(
    node: NodeContext, projected: Tensor, mask: Tensor | None, bias: Tensor | None, past: Tensor | None
) -> list[Tensor | None]:
    """The past and the present each stack their keys and values."""
    widths = list(node.get("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3)
    require(len(widths) == 3, f"qkv_hidden_sizes must have 3 entries, not {len(widths)}")
    pair: list[Tensor | None] = [None, None]
    if past:
        require_rank(past, "its past", 5, 5)
        pair = [node.reshape(node.slice(past, 0, index, index + 1), past.shape[1:]) for index in (0, 1)]
    output, key, value = _attend(node, split_widths(node, projected, widths), mask, bias, pair)
    return [output, key and value and node.stack([key, value], 0)]


@contributed(
    "Attention",
    (2, 7),
    {**_PROJECTED, "qkv_hidden_sizes": list[int]},
    outputs=(1, 2),
    refused_inputs={6: "past_sequence_length"},
    **_CHOICES,
)
def attention(node: NodeContext) -> list[Tensor | None]:
    projected, bias = node.op("matmul", a=node[0], b=node[1]), node.optional(2)
    projected = node.op("add", a=projected, b=bias) if bias else projected
    return _self_attention(node, projected, node.optional(3), node.optional(5), node.optional(4))


@contributed("QAttention", (5, 9), _PROJECTED, outputs=(1, 2), **_CHOICES)
def quantized_attention(node: NodeContext) -> list[Tensor | None]:
    sums = integer_product(node, node[0], node[1], node.optional(6), node.optional(7))
    return _self_attention(
        node, scaled_sums(node, sums, node[3], node[4], node[2]), node.optional(5), None, node.optional(8)
    )


def _unstacked(node: NodeContext, packed: Tensor) -> list[Tensor]:
    """From [batch, tokens, heads, parts, depth] to a [batch, tokens, heads * depth] for each part."""
    batch, tokens, heads, parts, depth = packed.shape
    return [node.reshape(node.slice(packed, 3, it, it + 1), (batch, tokens, heads * depth)) for it in range(parts)]


@contributed(
    "MultiHeadAttention",
    (1, 10),
    _SHARED,
    outputs=(1, 4),
    required=("num_heads",),
    refused_inputs={8: "past_sequence_length", 9: "cache_indirection"},
    refused_outputs={3: "qk"},
    unidirectional=FLAG,
)
def multi_head_attention(node: NodeContext) -> list[Tensor | None]:
    given = [tensor for tensor in map(node.optional, range(3)) if tensor]
    operands = [part for tensor in given for part in (_unstacked(node, tensor) if tensor.rank == 5 else [tensor])]
    require(len(operands) == 3, "it needs a query, a key and a value, apart or packed")
    if bias := node.optional(3):
        widths = [it.shape[1] * it.shape[3] if it.rank == 4 else it.shape[-1] for it in operands]
        # Keys and values with an axis of heads come from a cache, and have had their bias.
        biases = split_widths(node, bias, widths)
        operands = [it if it.rank == 4 else node.op("add", a=it, b=part) for it, part in zip(operands, biases)]
    return _attend(node, operands, node.optional(4), node.optional(5), [node.optional(6), node.optional(7)])


@contributed(
    "RotaryEmbedding",
    (4, 4),
    {"interleaved": 0, "num_heads": 0, "rotary_embedding_dim": 0, "scale": 1.0, "is_packed_batching": 0},
    interleaved=FLAG,
    scale=(1.0,),
    is_packed_batching=(0,),
)
def rotary_embedding(node: NodeContext) -> Tensor:
    source, positions, cos = node[0], node[1], node[2]
    require_rank(source, "its input", 3, 4)
    require_rank(cos, "cos_cache", 2, 2)
    if positions.rank < 2:
        require(positions.info.size == 1, "position_ids must be [batch, tokens], or the first position alone")
        positions = node.op("add", a=node.cast(positions, DType.INT64), b=node.positions(source.shape[-2]))
    heads = node.get("num_heads") or source.shape[-1] // (2 * cos.shape[1])
    return rotate(node, source, heads, cos, node[3], positions)
