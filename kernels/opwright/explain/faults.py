"""The alternatives for a node: the operator's own, then those that any tensor invites."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.core.layouts import Layout
from opwright.core.tensor import Quantization, TensorInfo
from opwright.explain.readings import channel_axes, other_half, other_orders, other_sign, strides_for, swap_bytes
from opwright.ops.contract.alternatives import Change, editing, from_parameters, owner_of
from opwright.ops.contract.operator import Alternative, CauseKind, Node

_ROW_ALIGNMENTS, _MOST_ROW_GROWTH = (2, 4, 8, 16, 32, 64), 6
MOVING_FAMILIES = ("movement", "reshaping", "blocks")
"""Their operators only move values."""
_OPERANDS = 2
"""How many of the first inputs may have been misread. Later ones are biases, scales and the like."""


def alternatives(node: Node[Any]) -> list[Alternative]:
    found = [*node.operator.alternatives(node), *from_parameters(node)]
    for side, infos in (("inputs", node.inputs), ("outputs", node.outputs)):
        for port, info in infos.items():
            found += _quantization_faults(node, side, port, info)
    ports = [name for port in node.operator.inputs for name in node.inputs if port.matches(name)]
    for port in ports[:_OPERANDS]:
        # The operator knows better than this module which axis of its weights is which.
        if port == ports[0] or (node.inputs[port].shape == node.inputs[ports[0]].shape and port != "weights"):
            found += _order_faults(port, node.inputs[port])
        elif node.inputs[port].rank > 1:
            found += _misread_orders(port, node.inputs[port].replace(layout=None), only_fortran=True)
        found += _pitch_faults(port, node.inputs[port]) if port == ports[0] else ()
        found += _element_faults(node, port, node.inputs[port])
    return found


def requantized(node: Node[Any], side: str, port: str, phrase: str, detail: str, **changes: Any) -> Alternative:
    """Other scales or zero points for one tensor. An output that merely follows an input keeps its own."""
    old: Quantization = getattr(node, side)[port].quantization
    fields = {
        "inputs": {},
        "outputs": {name: {"quantization": info.quantization} for name, info in node.outputs.items()},
    }
    fields[side][port] = {"quantization": old.replace(**changes)}
    name = f"{owner_of(port)} {phrase}"
    return Alternative(
        CauseKind.QUANTIZATION, name, f"{name} ({detail})", inputs=fields["inputs"], outputs=fields["outputs"]
    )


def moved_zero_point(node: Node[Any], side: str, port: str, step: int) -> Alternative:
    points = getattr(node, side)[port].quantization.zero_point
    detail = f"{points[0] + step}, not {points[0]}"
    return requantized(node, side, port, "zero point was off", detail, zero_point=tuple(it + step for it in points))


def _quantization_faults(node: Node[Any], side: str, port: str, info: TensorInfo) -> Iterator[Alternative]:
    if not (ours := info.quantization):
        return
    change = partial(requantized, node, side, port)
    if any(ours.zero_point):
        yield change("zero point was ignored", f"0, not {info.zero_point}", zero_point=(0,))
        negated = tuple(-point for point in ours.zero_point)
        # ACL keeps negated zero points as offsets, and an unsigned type cannot say one.
        if info.dtype.limits[0] <= min(negated) and max(negated) <= info.dtype.limits[1]:
            yield change("zero point had the wrong sign", f"{negated[0]}, not {info.zero_point}", zero_point=negated)
    yield from (moved_zero_point(node, side, port, step) for step in (1, -1))
    yield change("scale was ignored", "taken as 1", scale=(1.0,) * len(ours.scale))
    for factor in (2, 0.5):
        yield change("scale was off", f"by a factor of {factor}", scale=tuple(it * factor for it in ours.scale))
    if ours.per_channel:
        yield change("scales were one for all channels", "the first", scale=ours.scale[:1] * len(ours.scale))
    source = next(iter(node.inputs.values()), info).quantization
    if side == "outputs" and source and not (source.per_channel or ours.per_channel):
        yield change("quantization was the input's", "not its own", scale=source.scale, zero_point=source.zero_point)
        yield change("scale was the input's", "not its own", scale=source.scale)


def _read_as(order: tuple[int, ...], values: Array) -> Array:
    return values.reshape([values.shape[axis] for axis in order]).transpose(np.argsort(order))


def _written_as(order: tuple[int, ...], values: Array) -> Array:
    return values.transpose(order).reshape(values.shape)


def _misread_orders(port: str, info: TensorInfo, *, only_fortran: bool = False) -> Iterator[Alternative]:
    for words, order, _, is_fortran, turned in other_orders(info):
        if only_fortran and not is_fortran:
            continue
        misread = editing(
            CauseKind.LAYOUT, f"{owner_of(port)} bytes were read in {words}", port, partial(_read_as, order)
        )
        fields = {"shape": info.shape, "dtype": info.dtype, "strides_in_bytes": strides_for(info, order)}
        yield replace(misread, read_with={port: fields}, rare=turned)
        phrase = f"the {port} lay in {words}, and went unconverted"
        unconverted = editing(CauseKind.LAYOUT, phrase, port, partial(_written_as, order))
        yield replace(unconverted, rare=turned or is_fortran)


def _order_faults(port: str, info: TensorInfo) -> Iterator[Alternative]:
    yield from _misread_orders(port, info)
    if info.layout:
        other = Layout.of(len(info.layout.spatial), channels_last=not info.layout.channels_last)
        phrase = f"{owner_of(port)} shape was taken as {other}, not {info.layout}"
        yield Alternative(
            CauseKind.LAYOUT, phrase, phrase, inputs={port: {"layout": other}}, outputs={"output": {"layout": None}}
        )
    for axis in channel_axes(info):
        phrase = f"{owner_of(port)} channels were reversed"
        yield editing(CauseKind.CHANNEL_ORDER, phrase, port, partial(np.flip, axis=axis))


def _lay_padded(length: int, pitch: int, values: Array) -> Array:
    rows = np.zeros((values.size // length, pitch), values.dtype)
    rows[:, :length] = values.reshape(-1, length)
    return rows.reshape(-1)[: values.size].reshape(values.shape)


def _read_padded(length: int, pitch: int, values: Array) -> Array:
    buffer = np.zeros(values.size // length * pitch, values.dtype)
    buffer[: values.size] = values.reshape(-1)
    return buffer.reshape(-1, pitch)[:, :length].reshape(values.shape)


def _pitch_faults(port: str, info: TensorInfo) -> Iterator[Alternative]:
    """A row is the last axis or, with channels last, a row of pixels. What the call does not hold is taken as 0."""
    pixels = info.layout is not None and info.layout.channels_last
    lengths = {math.prod(info.shape[-inner:]) for inner in range(1, min(info.rank, 2 + pixels))} if info.size else ()
    name = f"{owner_of(port)} rows were read further apart than they lie"
    for length in sorted(set(lengths) - {info.size}):
        for pitch in sorted({-(-length // step) * step for step in _ROW_ALIGNMENTS} - {length}):
            if pitch > _MOST_ROW_GROWTH * length:
                break
            for change, edit, how in (
                (
                    Change.STRIDES_IGNORED,
                    _lay_padded,
                    f"were padded with zeros from {length} to {pitch} values, but read as dense",
                ),
                (name, _read_padded, f"of {length} values were read {pitch} apart, with zeros after the last"),
            ):
                edits = {port: partial(edit, length, pitch)}
                yield Alternative(CauseKind.LAYOUT, change, f"{owner_of(port)} rows {how}", edits=edits, rare=True)


def _element_faults(node: Node[Any], port: str, info: TensorInfo) -> Iterator[Alternative]:
    dtype = info.dtype
    if dtype.itemsize > 1:
        swapped = editing(CauseKind.BYTE_ORDER, f"{owner_of(port)} bytes were swapped", port, swap_bytes)
        yield replace(swapped, pointwise=True)
    if dtype not in (*EIGHT_BIT, DType.FLOAT16, DType.BFLOAT16):
        return
    other = other_half(dtype) if dtype.is_float else other_sign(dtype)
    phrase = f"{owner_of(port)} {dtype} bits were read as {other}"

    def misread(values: Array) -> Array:
        return values.view(other.numpy)

    def as_numbers(values: Array) -> Array:
        # NumPy cannot mix float16 with bfloat16.
        return misread(values).astype(np.float32) if dtype.is_float else misread(values)

    # First with everything else as it was called, then as a kernel that was built for the other type.
    if not (node.operator.reads_bits or node.operator.family in MOVING_FAMILIES):
        yield replace(editing(CauseKind.DTYPE, phrase, port, as_numbers), pointwise=True)
    if dtype.is_integer and node.outputs.get("output", info).dtype is dtype:

        def retyped(tensor: TensorInfo) -> dict[str, Any]:
            if not (old := tensor.quantization):
                return {"dtype": other}
            points = np.array(old.zero_point, dtype.numpy).view(other.numpy)
            return {"dtype": other, "quantization": old.replace(zero_point=tuple(points.tolist()))}

        whole = editing(CauseKind.DTYPE, phrase, port, misread, **retyped(info))
        outputs = {name: retyped(it) for name, it in node.outputs.items() if it.dtype is dtype}
        yield replace(whole, description=f"{phrase}, and the output is {other} too", outputs=outputs)
    elif dtype.is_float and len(node.inputs) == 1:
        whole = editing(CauseKind.DTYPE, phrase, port, misread, dtype=other)
        yield replace(whole, description=f"{phrase}, and the output is {other} too")
