"""Between a payload (an array as a file or buffer holds it) and the tensor that a call describes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.core.call import TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.layouts import Layout
from opwright.core.memory import aligned_empty
from opwright.core.packing import Packing, PackingOrder, pack, unpack
from opwright.core.status import parse, refusal
from opwright.core.tensor import ByteOrder, Encoding, TensorFields, TensorInfo, same_but_outer_ones
from opwright.files.element_types import payload_dtype, without_spare_bits
from opwright.files.hex import hex_length, read_hex, write_hex
from opwright.files.pictures import picture_tensor, read_pixels


def describe_payload(spec: TensorSpec, payload: Array, default_channels_last: bool, field: str) -> TensorInfo:
    """Completes what a call states with what only the payload can tell."""
    stated = spec.stated()
    if spec.encoding is Encoding.IMAGE:
        stated.setdefault("dtype", DType.UINT8)
        if spec.shape is None:
            layout = spec.layout or Layout.of(2, channels_last=default_channels_last)
            sizes = dict(zip("HWC", read_pixels(payload, 3, field).shape))
            stated["shape"] = [sizes.get(letter, 1) for letter in layout]
    elif spec.packing and spec.dtype and payload.dtype != spec.dtype.numpy:
        packing = stated["packing"] = _with_word_type(spec.packing, spec, payload, field)
        if spec.shape is None and not (spec.is_bytes or spec.is_strided):
            shape = _shape_in_layout(spec, payload.shape, default_channels_last, field)
            per_word, packed = 8 * payload.itemsize // spec.dtype.bits, packing.axis % max(len(shape), 1)
            stated["shape"] = [size * per_word if axis == packed else size for axis, size in enumerate(shape)]
    elif not spec.is_bytes:
        bare_bytes = spec.is_strided and spec.dtype and payload.dtype == np.uint8
        stated["dtype"] = spec.dtype if bare_bytes else payload_dtype(payload.dtype, spec.dtype, field)
        if spec.shape is None and not spec.is_strided:
            stated["shape"] = _shape_in_layout(spec, payload.shape, default_channels_last, field)
    return complete(stated, default_channels_last, field)


def _with_word_type(packing: Packing, fields: TensorFields, payload: Array, field: str) -> Packing:
    """Only bare bytes do not tell how wide their words are."""
    if packing.word_dtype or fields.is_bytes or (fields.is_strided and payload.dtype == np.uint8):
        return packing
    if payload.dtype.kind not in "iu":
        message = f"{field} is packed, so its data must be integer words, not {str(payload.dtype)[:80]}"
        raise refusal("word_dtype", f"{field}.dtype", message, "an integer type", str(payload.dtype)[:80])
    return packing.replace(word_dtype=DType.of(payload.dtype))


def complete(stated: dict[str, Any], default_channels_last: bool, field: str) -> TensorInfo:
    """A TensorInfo from stated fields. A file_layout or a picture needs a layout, so that is filled in."""
    if "layout" not in stated and ("file_layout" in stated or stated.get("encoding") is Encoding.IMAGE):
        stated = {**stated, "layout": _default_layout(stated.get("file_layout", ""), default_channels_last)}
    return parse(TensorInfo, stated, field)


def _default_layout(file_layout: str, channels_last: bool) -> Layout:
    return Layout.of(3 if "D" in file_layout else 2, channels_last=channels_last)


def _shape_in_layout(spec: TensorSpec, shape: tuple[int, ...], channels_last: bool, field: str) -> tuple[int, ...]:
    if not spec.file_layout:
        return shape
    if spec.lanes:
        message = f"{field} needs its shape, since {spec.file_layout} does not tell how many lanes hold channels"
        raise refusal("required", f"{field}.shape", message)
    layout = spec.layout or _default_layout(spec.file_layout, channels_last)
    dimensions = layout.dimensions(len(shape))
    letters = [letter for letter in spec.file_layout if letter in dimensions]
    extra = len(shape) - len(letters)
    if any(size != 1 for size in shape[:extra]):
        message = f"{field} has {len(shape)} axes, {list(shape)}, but file_layout {spec.file_layout} names fewer"
        raise refusal("file_layout_rank", f"{field}.file_layout", message, len(letters), len(shape))
    sizes = dict(zip(letters, shape[extra:]))
    return (*shape[:extra], *(sizes.get(letter, 1) for letter in dimensions))


def fits_only_reversed(payload: Array, info: TensorInfo) -> bool:
    """Whether this is a Fortran-ordered file as ACL's loader reads it: the bytes as they lie, the shape reversed."""
    return (
        payload.flags.f_contiguous
        and not (payload.flags.c_contiguous or info.is_strided or info.is_bytes or info.packing)
        and not same_but_outer_ones(payload.shape, info.file_shape)
        and same_but_outer_ones(payload.shape[::-1], info.file_shape)
    )


def tensor_in(payload: Array, info: TensorInfo, field: str) -> Array:
    """The tensor inside a payload, in native byte order: a view that may have any strides, where it can be."""
    if info.packing:
        return _unpacked(payload, info, info.packing, field)
    if info.encoding is Encoding.IMAGE:
        return picture_tensor(payload, info, field)
    if info.encoding is not Encoding.HEX:
        tensor = _from_file_order(_in_file_order(payload, info, field), info)
        if info.dtype.bits >= 8:
            return tensor
        is_signed = payload.dtype == np.int8 and not info.is_bytes
        return without_spare_bits(tensor.view(np.int8 if is_signed else np.uint8), info.dtype, field)
    tensor, unwritten = read_dump(payload, info, field)
    if unwritten is None:
        return tensor
    count, first = int(unwritten.sum()), tuple(map(int, np.unravel_index(unwritten.argmax(), info.shape)))
    line = read_hex(payload, info, field).line_of(info.offset_of(first))
    message = (
        f"{field}: {count} of {info.size} values were never written; "
        f"the first, {list(first)}, {f'has an x on line {line}' if line else 'is skipped by an @ address'}"
    )
    raise refusal("hex_unwritten", field, message, 0, count)


def _unpacked(payload: Array, info: TensorInfo, packing: Packing, field: str) -> Array:
    if payload.dtype == info.dtype.numpy and packing.order is PackingOrder.LOW_FIRST:
        # A file or a tensor type that knows its own packing was unpacked when it was read.
        return tensor_in(payload, info.replace(packing=None), field)
    packing = _with_word_type(packing, info, payload, field)
    words = parse(TensorInfo, info.stated() | {"packing": packing}, field).words
    if payload.shape == (words.size,) and not (words.is_strided or words.is_bytes):
        payload = payload.reshape(words.file_shape) if math.prod(words.file_shape) == words.size else payload
    if not (words.is_strided or words.is_bytes or words.lanes or same_but_outer_ones(payload.shape, words.file_shape)):
        message = (
            f"{field} is stated as {list(info.shape)} packed along axis {packing.axis}, which takes "
            f"{list(words.file_shape)} words of {words.dtype}, but its data has shape {list(payload.shape)}"
        )
        raise refusal("shape_matches", f"{field}.shape", message, list(words.file_shape), list(payload.shape))
    return unpack(tensor_in(payload, words, field), info.dtype, info.shape[packing.axis], packing)


def read_dump(payload: Array, info: TensorInfo, field: str) -> tuple[Array, Array | None]:
    """The tensor, and a mask of the values that a hex dump never wrote, if there are any. Those read as 0."""
    if info.encoding is not Encoding.HEX:
        return tensor_in(payload, info, field), None
    if packing := info.packing:
        words, mask = read_dump(payload, info.words, field)
        count, per_word = info.shape[packing.axis], len(packing.shifts(info.dtype))
        mask = None if mask is None else mask.take(np.arange(count) // per_word, packing.axis)
        return unpack(words, info.dtype, count, packing), mask
    memory = read_hex(payload, info, field)
    offset = info.offset - memory.start
    raw = info.replace(encoding=Encoding.RAW, padding=None, strides_in_bytes=info.strides, offset_in_bytes=offset)
    tensor = tensor_in(memory.buffer, raw, field)
    if memory.unwritten is None:
        return tensor, None
    bits = raw.replace(dtype=DType(f"uint{8 * info.dtype.itemsize}"))
    unwritten = np.asarray(tensor_in(memory.unwritten, bits, field) != 0)
    return (np.where(unwritten, np.zeros((), tensor.dtype), tensor), unwritten) if unwritten.any() else (tensor, None)


def _in_file_order(payload: Array, info: TensorInfo, field: str) -> Array:
    raw = info.encoding is Encoding.RAW
    if not raw and not (info.is_strided and payload.dtype == np.uint8):
        payload_dtype(payload.dtype, info.dtype, field)
    if not payload.dtype.isnative:
        payload = payload.astype(payload.dtype.newbyteorder("="))
    if raw or info.is_strided:
        in_file = _view_of_buffer(payload, info, field)
        return _swapped(in_file) if raw and info.byte_order is ByteOrder.BIG else in_file
    shape = info.file_shape
    if same_but_outer_ones(payload.shape, shape) or (info.lanes and payload.shape == (math.prod(shape),)):
        return payload.reshape(shape).view(info.dtype.numpy)
    order = f" ({list(shape)} in file_layout {info.file_layout})" if info.file_layout else ""
    message = f"{field} is stated as {list(info.shape)}{order}, but its data has shape {list(payload.shape)}"
    if info.dtype.bits in (2, 4) and payload.size < info.size:
        message += "; if each byte holds several values, state the packing"
    raise refusal("shape_matches", f"{field}.shape", message, list(shape), list(payload.shape))


def _blocks_view(in_file: Array, info: TensorInfo) -> tuple[Array, int]:
    """The axes in the tensor's order, with the lanes after the channel blocks; and the axis of those blocks."""
    ordered = in_file.transpose(*np.argsort(info.file_order), -1)
    if (axis := info.axes.get("C")) is None:
        ordered, axis = ordered[None], 0
    return np.moveaxis(ordered, -1, axis + 1), axis


def _from_file_order(in_file: Array, info: TensorInfo) -> Array:
    if not info.lanes:
        return in_file.transpose(np.argsort(info.file_order)) if info.file_layout else in_file
    blocks, axis = _blocks_view(in_file, info)
    shape = blocks.shape
    merged = blocks.reshape(*shape[:axis], shape[axis] * info.lanes, *shape[axis + 2 :])
    return merged[(slice(None),) * axis + (slice(info.extent("C")),)].reshape(info.shape)


def _swapped(array: Array) -> Array:
    return array.view(f"u{array.itemsize}").byteswap().view(array.dtype)


def _view_of_buffer(payload: Array, info: TensorInfo, field: str) -> Array:
    if not info.is_strided and payload.nbytes != (wanted := info.total_size):
        order = f" as {info.file_layout}" if info.lanes else ""
        message = f"{field} has {payload.nbytes} bytes, but {info.dtype} {list(info.shape)}{order} takes {wanted}"
        raise refusal("payload_size", field, message, wanted, payload.nbytes)
    if payload.nbytes < info.least_size:
        message = (
            f"{field} leaves its buffer: strides {list(info.strides)} and offset {info.offset} reach byte "
            f"{info.least_size}, but the buffer has {payload.nbytes}"
        )
        where = "padding" if info.padding else "strides_in_bytes"
        raise refusal("strides_in_buffer", f"{field}.{where}", message, f"at least {info.least_size}", payload.nbytes)
    if not info.size:
        return np.empty(info.file_shape, info.dtype.numpy)
    buffer = np.ascontiguousarray(payload).reshape(-1).view(np.uint8)
    return np.ndarray(info.file_shape, info.dtype.numpy, buffer, info.offset, info.strides)


def is_plain(info: TensorInfo) -> bool:
    """Whether the payload is simply the dense tensor."""
    return not (
        info.is_strided
        or info.file_layout
        or info.packing
        or info.byte_order is ByteOrder.BIG
        or info.encoding in (Encoding.HEX, Encoding.IMAGE)
    )


def payload_shape(info: TensorInfo) -> tuple[int, ...]:
    info = info.words
    if info.encoding is Encoding.HEX:
        return (hex_length(info),)
    return (info.total_size // info.dtype.itemsize,) if info.is_strided else info.file_shape


def payload_type(info: TensorInfo) -> np.dtype[Any]:
    """A hex dump is returned as the bytes of its text."""
    return (DType.UINT8 if info.encoding is Encoding.HEX else info.words.dtype).numpy


def payload_of(
    tensor: Array, info: TensorInfo, out: Array | None = None, copy: Callable[[Array, Array], None] = np.copyto
) -> Array:
    """The reverse of `tensor_in`. Holes are zero, and the spare lanes of a last block hold the zero point."""
    if info.packing:
        return payload_of(pack(tensor.reshape(info.shape), info.packing), info.words, out, copy)
    if info.encoding is Encoding.HEX:
        text = write_hex(payload_of(tensor, info.replace(encoding=Encoding.RAW), copy=copy), info)
        if out is not None:
            out[...] = text
        return text if out is None else out
    payload = aligned_empty(payload_shape(info), info.dtype.numpy) if out is None else out
    if info.is_strided:
        payload.view(f"u{payload.itemsize}")[...] = 0
    in_file, tensor = _in_file_order(payload, info.replace(byte_order=None), "output"), tensor.reshape(info.shape)
    if info.lanes:
        blocks, axis = _blocks_view(in_file, info)
        tensor = tensor if "C" in info.axes else tensor[None]
        spare = [(0, -size % info.lanes if index == axis else 0) for index, size in enumerate(tensor.shape)]
        blocks[...] = np.pad(tensor, spare, constant_values=info.zero_point).reshape(blocks.shape)
    else:
        copy(_from_file_order(in_file, info), tensor)
    if info.encoding is Encoding.RAW and info.byte_order is ByteOrder.BIG:
        payload.view(f"u{payload.itemsize}").byteswap(inplace=True)
    return payload


def overlaps_itself(info: TensorInfo) -> bool:
    """Whether the strides fail to nest, so that two elements may share a place."""
    info = info.words
    reach = info.dtype.itemsize
    for stride, size in sorted(zip(info.strides, info.file_shape)):
        if size > 1 and stride < reach and info.size:
            return True
        reach += (size - 1) * stride
    return False
