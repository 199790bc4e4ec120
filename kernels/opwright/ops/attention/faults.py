"""The usual faults in attention: its scale, its heads, its diagonal and its masks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.ops.attention.params import AttentionParams, AttentionSizes
from opwright.ops.contract.alternatives import editing, setting
from opwright.ops.contract.operator import Alternative, CauseKind, Node

_KEYS_AND_VALUES = ("key", "value", "past_key", "past_value")


def attention_faults(node: Node[AttentionParams]) -> Iterator[Alternative]:
    yield from _scale_faults(node)
    yield from _head_faults(node)
    yield from _diagonal_faults(node)
    yield from _mask_faults(node)


def _scale_faults(node: Node[AttentionParams]) -> Iterator[Alternative]:
    sizes, ours = AttentionSizes.of(node), node.params.scale or 0.0
    for scale, words in (
        (1.0, "left out: the factor 1 / sqrt(depth) is missing"),
        (1 / math.sqrt(sizes.depth), "1 / sqrt(depth)"),
        (1 / sizes.depth, "1 / depth, not its root"),
        (math.sqrt(sizes.depth), "sqrt(depth), not its reciprocal"),
        (1 / math.sqrt(sizes.depth * sizes.heads), "1 / sqrt(heads * depth)"),
        (ours * math.log(2), "too small by log2(e), as where exp2 stands for exp"),
        (ours / math.log(2), "too large by log2(e), as where exp stands for exp2"),
    ):
        yield replace(setting(node, f"the scale was {words}", scale=scale), name="another scale was used")
    if node.params.softcap:
        yield setting(node, "the softcap was left out", softcap=0.0)


def _head_faults(node: Node[AttentionParams]) -> Iterator[Alternative]:
    sizes = AttentionSizes.of(node)
    heads, group = np.arange(sizes.heads), sizes.heads // sizes.key_heads
    ports = [port for port in _KEYS_AND_VALUES if port in node.inputs]
    shapes = {port: {"shape": (sizes.batch, sizes.heads, *node.inputs[port].shape[2:])} for port in ports}
    for read, words in (
        (heads % sizes.key_heads, f"query head h read key head h mod {sizes.key_heads}, not h // {group}"),
        (heads * 0, "every query head read the first key head"),
    ):
        if (read != heads // group).any():
            edits = dict.fromkeys(ports, partial(np.take, indices=read, axis=1))
            yield Alternative(CauseKind.PARAMETER, "the heads were mapped otherwise", words, inputs=shapes, edits=edits)


def _diagonal_faults(node: Node[AttentionParams]) -> Iterator[Alternative]:
    params = node.params
    for step in (1, -1, 2, -2) if params.causal or params.window_right is not None else ():
        words = f"each query saw {abs(step)} key{'s' * (abs(step) > 1)} too {'many' if step > 0 else 'few'}"
        change = setting(node, f"the causal diagonal was off: {words}", diagonal=params.diagonal + step)
        yield replace(change, name="the causal diagonal was off")
    for step in (0, 1) if params.causal and params.window_left is None else ():
        phrase = "the causal mask had the opposite sense, so that each query saw the later keys"
        yield setting(node, phrase, causal=False, window_left=0, diagonal=params.diagonal + step)
    for name in ("window_left", "window_right"):
        if (size := getattr(params, name)) is not None:
            yield setting(node, "the window was ignored", **{name: None})
            yield from (setting(node, "the window was off by one", **{name: size + step}) for step in (1, -1))


def _as_added(dtype: DType, mask: Array) -> Array:
    return mask.astype(dtype.numpy)


def _mask_faults(node: Node[AttentionParams]) -> Iterator[Alternative]:
    kind, mask = CauseKind.PARAMETER, node.inputs.get("mask")
    if mask and mask.dtype is DType.BOOL:
        yield editing(kind, "the mask had the opposite sense: true hid a key", "mask", np.logical_not)
        yield editing(kind, "the mask was ignored", "mask", np.ones_like)
        phrase = "the mask was added to the scores as 0 and 1"
        yield editing(kind, phrase, "mask", partial(_as_added, DType.FLOAT32), dtype=DType.FLOAT32)
    elif mask:
        yield editing(kind, "the mask was ignored", "mask", np.zeros_like)
        yield editing(kind, "the mask was subtracted", "mask", np.negative)
        phrase = "the mask had the opposite sense: 0 hid a key"
        yield editing(kind, phrase, "mask", lambda it: it != 0, dtype=DType.BOOL)
    if mask and mask.rank > 1 and mask.shape[-1] == mask.shape[-2]:
        yield editing(kind, "the mask was transposed", "mask", lambda it: it.swapaxes(-1, -2))
    if "key_lengths" in node.inputs:
        keys = AttentionSizes.of(node).keys
        yield editing(
            kind, "key_lengths was ignored", "key_lengths", lambda it: np.full(it.shape, keys), dtype=DType.INT64
        )
    if "sinks" in node.inputs:
        yield editing(kind, "the sinks were left out", "sinks", lambda it: np.full_like(it, -np.inf))
