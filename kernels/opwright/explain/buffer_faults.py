"""Inputs whose buffers were read otherwise than the call says: without their strides, or in another packing order."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.packing import Packing, PackingOrder, pack, unpack
from opwright.core.tensor import TensorInfo
from opwright.files import storage
from opwright.ops.contract.alternatives import Change, listed, owner_of
from opwright.ops.contract.operator import Alternative, Arrays, CauseKind, Infos


def buffer_faults(stored: Infos, payloads: Arrays) -> list[Alternative]:
    """`stored` describes the payloads of a node's inputs."""
    found = [it for port, info in stored.items() for it in _stride_faults(port, info, payloads[port])]
    # A kernel that knows nothing of strides ignores those of all its inputs.
    if len(edits := {port: edit for it in reversed(found) for port, edit in it.edits.items()}) > 1:
        phrase = f"the strides of {listed(sorted(edits))} were ignored, and their buffers read as if they were dense"
        found.append(Alternative(CauseKind.LAYOUT, Change.STRIDES_IGNORED, phrase, edits=edits))
    return found + [it for port, info in stored.items() for it in _packing_faults(port, info)]


def dense_starts(info: TensorInfo) -> Iterator[tuple[int, str]]:
    """The bytes at which a kernel that ignores a tensor's strides may start, each with the end of a sentence."""
    yield info.offset, ""
    if info.offset:
        yield 0, ", from its first byte"


def read_densely(payload: Array, info: TensorInfo, start: int) -> Array | None:
    """None if the buffer is too short."""
    buffer = np.ascontiguousarray(payload).reshape(-1).view(np.uint8)[start : start + info.nbytes]
    return buffer.view(info.dtype.numpy).reshape(info.shape) if len(buffer) == info.nbytes else None


def _without_strides(payload: Array, info: TensorInfo, start: int, values: Array) -> Array:
    buffer = np.array(payload, order="C")
    storage.tensor_in(buffer, info, "input")[...] = values.reshape(info.shape)
    dense = read_densely(buffer, info, start)
    assert dense is not None
    return dense.reshape(values.shape)


def _buffer_of_view(view: Array) -> tuple[Array, TensorInfo] | None:
    """The memory that a transposed or sliced array lies in, as a kernel that takes its address sees it."""
    if view.flags.c_contiguous or min(view.strides) < 0 or any(stride % view.itemsize for stride in view.strides):
        return None
    count = sum((size - 1) * stride for size, stride in zip(view.shape, view.strides)) // view.itemsize + 1
    bits = np.lib.stride_tricks.as_strided(view.view(f"u{view.itemsize}"), (count,), (view.itemsize,), writeable=False)
    info = TensorInfo.model_validate({"shape": view.shape, "dtype": view.dtype.name, "strides_in_bytes": view.strides})
    return bits.view(view.dtype), info


def _stride_faults(port: str, info: TensorInfo, payload: Array) -> Iterator[Alternative]:
    if not payload.dtype.isnative or (payload.dtype.kind == "V" and payload.dtype != info.dtype.numpy):
        return
    if storage.is_plain(info) and payload.dtype == info.dtype.numpy and (buffer := _buffer_of_view(payload)):
        payload, info = buffer
    if not info.is_strided or info.packing or info.file_layout or info.encoding == "hex" or info.byte_order == "big":
        return
    for start, words in dense_starts(info):
        if start + info.nbytes <= payload.nbytes:
            phrase = f"{owner_of(port)} strides were ignored, and its buffer read as if it were dense{words}"
            edits = {port: partial(_without_strides, payload, info, start)}
            yield Alternative(CauseKind.LAYOUT, Change.STRIDES_IGNORED, phrase, edits=edits)


def other_packings(info: TensorInfo) -> Iterator[tuple[Packing, Packing, str]]:
    """The tensor's own packing, another that a kernel may have, and that one in words."""
    if info.dtype.bits not in (2, 4) or not info.rank:
        return
    ours = info.packing or Packing()
    ours = ours.replace(word_dtype=ours.word_type(info.dtype))
    per_byte, count = 8 // info.dtype.bits, len(ours.shifts(info.dtype))
    fields = np.arange(count)
    orders = {
        "lowest field first": fields,
        "highest field first": fields[::-1],
        "with the fields of each byte swapped": fields.reshape(-1, per_byte)[:, ::-1].reshape(-1),
        "with the bytes of each word swapped": fields.reshape(-1, per_byte)[::-1].reshape(-1),
        "with its even values before its odd ones, as in AWQ": np.concatenate([fields[::2], fields[1::2]]),
        "in the inverse of AWQ's order": np.argsort(np.concatenate([fields[::2], fields[1::2]])),
    }
    named = {tuple(fields.tolist()): PackingOrder.LOW_FIRST, tuple(fields[::-1].tolist()): PackingOrder.HIGH_FIRST}
    seen = {tuple(ours.shifts(info.dtype))}
    for words, listing in orders.items():
        order = tuple(listing.tolist())
        other = ours.replace(order=named.get(order, order))
        if (shifts := tuple(other.shifts(info.dtype))) not in seen:
            seen.add(shifts)
            yield ours, other, f"{words} (order={named.get(order, list(order))})"


def repacked(written: Packing, read: Packing, info: TensorInfo, values: Array) -> Array:
    words = pack(values.reshape(info.shape), written)
    return unpack(words, info.dtype, info.shape[read.axis], read).reshape(values.shape)


def _packing_faults(port: str, info: TensorInfo) -> Iterator[Alternative]:
    for ours, other, words in other_packings(info):
        phrase = f"each word of {port} was unpacked {words}"
        said = {port: {"packing": other.replace(word_dtype=None)}} if info.packing else {}
        edits = {port: partial(repacked, ours, other, info)}
        yield Alternative(CauseKind.LAYOUT, Change.PACKING_ORDER, phrase, edits=edits, read_with=said)
