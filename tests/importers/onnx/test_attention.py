"""ONNX Runtime's attention operators, against ONNX Runtime."""

import numpy as np
import pytest

from tests.importers.onnx.building import assert_agrees, integers, normal

BATCH, TOKENS, HEADS, DEPTH, PAST = 2, 3, 2, 16, 4
WIDTH = HEADS * DEPTH
TENSORS = {
    **{name: normal(BATCH, TOKENS, WIDTH, seed=seed) for seed, name in enumerate("qkv")},
    **{name: normal(BATCH, HEADS, PAST, DEPTH, seed=seed) for seed, name in enumerate(("past_k", "past_v"))},
    "past": normal(2, BATCH, HEADS, PAST, DEPTH),
    "w": normal(WIDTH, 3 * WIDTH) / 6,
    "b": normal(3 * WIDTH),
    "lengths": np.int32([2, 3]),
    "ends_and_starts": np.int32([3, 2, 1, 0]),
    "keys_mask": np.int32([[0, 1, 1], [1, 1, 0]]),
    "long_mask": np.int32([[1] * 7, [0, 0, 1, 1, 1, 1, 1]]),
    "square_mask": np.int32([np.tri(3), np.eye(3)]),
    "added": normal(1, HEADS, TOKENS, TOKENS),
    "cos": np.cos(normal(20, DEPTH // 2)),
    "sin": np.sin(normal(20, DEPTH // 2)),
    "short_cos": np.cos(normal(20, 4)),
    "first": np.array([5]),
    "positions": integers(0, 20, BATCH, TOKENS),
    "bytes_q": integers(0, 256, BATCH, TOKENS, WIDTH, dtype=np.uint8),
    "bytes_w": integers(0, 100, WIDTH, 3 * WIDTH, dtype=np.uint8),
    "step": np.array(0.005, np.float32),
    "point": np.array(50, np.uint8),
}


def check(outputs, op_type, attributes, inputs, tensors):
    used = {name: tensors[name] for name in inputs.replace(",", " ").split()}
    assert_agrees(f"{outputs} = com.microsoft.{op_type} <{attributes}> ({inputs})", tolerance=2e-5, **used)


@pytest.mark.parametrize(
    ("outputs", "op_type", "attributes", "inputs"),
    [
        ("y", "Attention", "scale = 0.1", "q, w, b, lengths"),
        ("y", "Attention", "unidirectional = 0", "q, w, b, ends_and_starts"),
        ("y", "Attention", "qkv_hidden_sizes = [40,40,16]", "q, w, b, square_mask, , added"),
        ("y, y1", "Attention", "unidirectional = 1", "q, w, b, long_mask, past"),
        ("y", "QAttention", "unidirectional = 0", "bytes_q, bytes_w, b, step, step, keys_mask, point, point"),
        ("y", "MultiHeadAttention", "mask_filter_value = -2.0", "q, k, v, b, keys_mask, added"),
        ("y", "MultiHeadAttention", "scale = 0.5", "q, past_k, past_v, b"),
        ("y, y1, y2", "MultiHeadAttention", "unidirectional = 1", "q, k, v, , long_mask, , past_k, past_v"),
        ("y, y1, y2", "MultiHeadAttention", "unidirectional = 1", "q, k, v, b, lengths"),
        ("y", "RotaryEmbedding", "interleaved = 1", "q, first, cos, sin"),
        ("y", "RotaryEmbedding", "interleaved = 0", "past_k, first, cos, sin"),
        ("y", "RotaryEmbedding", "rotary_embedding_dim = 8", "q, positions, short_cos, short_cos"),
    ],
)
def test_agrees_with_onnx_runtime(outputs, op_type, attributes, inputs):
    check(outputs, op_type, f"num_heads = {HEADS}, {attributes}", inputs, TENSORS)


@pytest.mark.parametrize(
    ("tokens", "cached", "lengths"),
    [
        pytest.param(5, 0, [5, 5], id="prompt"),
        pytest.param(1, 6, [7], id="next token"),
        pytest.param(1, 6, [7, 3], id="next tokens after prompts of two lengths"),
        pytest.param(3, 4, [7], id="second prompt"),
        pytest.param(1, 9, [4, 6], id="cache of fixed size"),
        pytest.param(4, 9, [4], id="prompt into a cache of fixed size"),
    ],
)
def test_group_query_attention(tokens, cached, lengths):
    batch = len(lengths)
    tensors = TENSORS | {
        "q": normal(batch, tokens, 2 * WIDTH),
        "packed": normal(batch, tokens, 4 * WIDTH),
        **{name: normal(batch, tokens, WIDTH, seed=seed) for seed, name in enumerate("kv")},
        **{name: normal(batch, HEADS, cached, DEPTH, seed=seed) for seed, name in enumerate(("past_k", "past_v"))},
        "last": np.int32(lengths) - 1,
        "total": np.array(max(lengths), np.int32),
        "positions": integers(0, 20, batch, tokens),
        "added": normal(batch, 1, tokens, max(lengths)),
        "sinks": normal(2 * HEADS),
    }
    cache = "past_k, past_v, last, total"
    for attributes, inputs in [
        ("scale = 0.3, softcap = 2.0", f"q, k, v, {cache}"),
        ("do_rotary = 1, local_window_size = 2", f"packed, , , {cache}, cos, sin"),
        ("do_rotary = 1, rotary_interleaved = 1, smooth_softmax = 1", f"q, k, v, {cache}, cos, sin, positions"),
        ("scale = 0.0", f"q, k, v, {cache}, , , , added, sinks"),
    ]:
        heads = f"num_heads = {2 * HEADS}, kv_num_heads = {HEADS}"
        check("y, y1, y2", "GroupQueryAttention", f"{heads}, {attributes}", inputs, tensors)
