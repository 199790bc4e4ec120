"""Attention, rotary embedding and the gated activations."""

import math

from onnx import TensorProto

from opwright.core.dtypes import DType
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, require, require_rank
from opwright.importers.onnx.registry import ANY, FLAG, translates

_SCORES = ("scaled", "capped", "masked", "probabilities")
# The softmax is never worked out in less than float32.
_SOFTMAX_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def with_heads(node: NodeContext, tensor: Tensor, heads: int | None) -> Tensor:
    """From [batch, tokens, heads * depth] to [batch, tokens, heads, depth]."""
    require_rank(tensor, "a tensor of packed heads", 3, 3)
    width = tensor.shape[2]
    require(heads and heads > 0 and width % heads == 0, f"the number of heads, {heads}, does not divide {width}")
    assert heads
    return node.reshape(tensor, (*tensor.shape[:2], heads, width // heads))


def split_heads(node: NodeContext, tensor: Tensor, heads: int | None) -> Tensor:
    """To [batch, heads, tokens, depth], unless it has four axes already."""
    return tensor if tensor.rank == 4 else node.permute(with_heads(node, tensor, heads), (0, 2, 1, 3))


def join_heads(node: NodeContext, tensor: Tensor) -> Tensor:
    batch, heads, tokens, depth = tensor.shape
    return node.reshape(node.permute(tensor, (0, 2, 1, 3)), (batch, tokens, heads * depth))


def _whole_mask(node: NodeContext, mask: Tensor, keys: int) -> Tensor:
    """The keys past the end of a short mask are masked."""
    mask = mask if mask.dtype is DType.BOOL else node.cast(mask, node[0].dtype)
    if not mask.rank or mask.shape[-1] >= keys:
        return mask
    padding = {"padding": [(0, keys - mask.shape[-1])], "axes": [-1]}
    return node.op("pad", {**padding, "value": 0 if mask.dtype is DType.BOOL else -math.inf}, input=mask)


@translates(
    "Attention",
    is_causal=FLAG,
    q_num_heads=ANY,
    kv_num_heads=ANY,
    scale=ANY,
    softcap=ANY,
    left_window_size=ANY,
    right_window_size=ANY,
    qk_matmul_output_mode=range(len(_SCORES)),
    softmax_precision=_SOFTMAX_TYPES,
)
def attention(node: NodeContext) -> list[Tensor | None]:
    query = split_heads(node, node[0], node.get("q_num_heads"))
    key, value = (split_heads(node, node[index], node.get("kv_num_heads")) for index in (1, 2))
    mask, past_key, past_value, lengths = map(node.optional, range(3, 7))
    if past_key:
        require_rank(past_key, "past_key", 4, 4)
    left, right = (node.get(f"{side}_window_size", -1) for side in ("left", "right"))
    params = {
        "causal": node.flag("is_causal"),
        "alignment": "bottom_right" if lengths and not past_key else "top_left",
        "scale": node.get("scale"),
        "softcap": node.get("softcap"),
        "window_left": None if left < 0 else left,
        "window_right": None if right < 0 else right,
        "masked_rows": "zero",
        "present": node.wants(1) or node.wants(2),
        "scores": _SCORES[node.get("qk_matmul_output_mode")] if node.wants(3) else None,
    }
    mask = mask and _whole_mask(node, mask, key.shape[2] + (past_key.shape[2] if past_key else 0))
    inputs = {"query": query, "key": key, "value": value, "mask": mask, "key_lengths": lengths}
    results = node.emit("attention", params, {**inputs, "past_key": past_key, "past_value": past_value})
    output = node.cast(results["output"], query.dtype)
    others = map(results.get, ("present_key", "present_value", "scores"))
    return [output if node[0].rank == 4 else join_heads(node, output), *others]


def rotate(
    node: NodeContext, source: Tensor, heads: int | None, cos: Tensor, sin: Tensor, positions: Tensor | None
) -> Tensor:
    """Reads the attributes `interleaved` and `rotary_embedding_dim`."""
    packed = source.rank != 4
    params = {
        "interleaved": node.flag("interleaved"),
        "rotary_depth": node.get("rotary_embedding_dim") or None,
        "token_axis": 1 if packed else 2,
    }
    tensor = with_heads(node, source, heads) if packed else source
    result = node.op("rotary_embedding", params, input=tensor, cos=cos, sin=sin, position_ids=positions)
    return node.reshape(result, source.shape)


@translates("RotaryEmbedding", interleaved=FLAG, num_heads=ANY, rotary_embedding_dim=ANY)
def rotary_embedding(node: NodeContext) -> Tensor:
    return rotate(node, node[0], node.get("num_heads"), node[1], node[2], node.optional(3))


@translates("SwiGLU", alpha=ANY)
@translates("GeGLU", approximate=("none", "tanh"))
def gated_activation(node: NodeContext) -> Tensor:
    return node.op(node.op_type.lower(), node.attributes, input=node[0], up=node[1])
