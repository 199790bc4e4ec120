"""Between a payload (an array as a file or buffer holds it) and the tensor that a call describes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.core.call import TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.layouts import Layout
from opwright.core.memory import aligned_empty
from opwright.core.status import parse, refusal
from opwright.core.tensor import ByteOrder, Encoding, TensorInfo, same_but_outer_ones
from opwright.files.hex import hex_length, read_hex, write_hex


def payload_dtype(payload: np.dtype[Any], stated: DType | None, field: str) -> DType:
    """The element type of a payload, checked against the stated one. Nothing is ever cast."""
    # NumPy saves bfloat16 as anonymous two-byte items, and writers that lack the type use uint16.
    anonymous = payload.kind == "V" and payload.itemsize == 2 and not payload.names
    if anonymous or (stated is DType.BFLOAT16 and payload.name == "uint16"):
        found = DType.BFLOAT16
    else:
        try:
            found = DType.of(payload)
        except ValueError:
            message = f"{field} holds {str(payload)[:80]}, which is not a real number type"
            raise refusal("dtype_real", f"{field}.dtype", message, "a real type", str(payload)[:80]) from None
    if stated not in (None, found):
        message = f"{field} is stated as {stated}, but its data is {found}"
        raise refusal("dtype_matches", f"{field}.dtype", message, stated, found)
    return found


def describe_payload(spec: TensorSpec, payload: Array, default_channels_last: bool, field: str) -> TensorInfo:
    """Completes what a call states with what only the payload can tell."""
    stated = spec.stated()
    if not spec.is_bytes:
        bare_bytes = spec.is_strided and spec.dtype and payload.dtype == np.uint8
        stated["dtype"] = spec.dtype if bare_bytes else payload_dtype(payload.dtype, spec.dtype, field)
        if spec.shape is None and not spec.is_strided:
            stated["shape"] = _shape_in_layout(spec, payload.shape, default_channels_last, field)
    return complete(stated, default_channels_last, field)


def complete(stated: dict[str, Any], default_channels_last: bool, field: str) -> TensorInfo:
    """A TensorInfo from stated fields. A file_layout means nothing without a layout, so that is filled in."""
    if "file_layout" in stated and "layout" not in stated:
        stated = {**stated, "layout": _default_layout(stated["file_layout"], default_channels_last)}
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
        and not (payload.flags.c_contiguous or info.is_strided or info.is_bytes)
        and not same_but_outer_ones(payload.shape, info.file_shape)
        and same_but_outer_ones(payload.shape[::-1], info.file_shape)
    )


def tensor_in(payload: Array, info: TensorInfo, field: str) -> Array:
    """The tensor inside a payload, in native byte order: a view that may have any strides, where it can be."""
    if info.encoding is not Encoding.HEX:
        return _from_file_order(_in_file_order(payload, info, field), info)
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


def read_dump(payload: Array, info: TensorInfo, field: str) -> tuple[Array, Array | None]:
    """The tensor, and a mask of the values that a hex dump never wrote, if there are any. Those read as 0."""
    if info.encoding is not Encoding.HEX:
        return tensor_in(payload, info, field), None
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
        info.is_strided or info.file_layout or info.byte_order is ByteOrder.BIG or info.encoding is Encoding.HEX
    )


def payload_shape(info: TensorInfo) -> tuple[int, ...]:
    if info.encoding is Encoding.HEX:
        return (hex_length(info),)
    return (info.total_size // info.dtype.itemsize,) if info.is_strided else info.file_shape


def payload_type(info: TensorInfo) -> np.dtype[Any]:
    """A hex dump is returned as the bytes of its text."""
    return (DType.UINT8 if info.encoding is Encoding.HEX else info.dtype).numpy


def payload_of(
    tensor: Array, info: TensorInfo, out: Array | None = None, copy: Callable[[Array, Array], None] = np.copyto
) -> Array:
    """The reverse of `tensor_in`. Holes are zero, and the spare lanes of a last block hold the zero point."""
    if info.encoding is Encoding.HEX:
        text = write_hex(payload_of(tensor, info.replace(encoding=Encoding.RAW), copy=copy), info)
        if out is not None:
            out[...] = text
        return text if out is None else out
    payload = aligned_empty(payload_shape(info), info.dtype.numpy) if out is None else out
    if info.is_strided:
        payload[...] = 0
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
    reach = info.dtype.itemsize
    for stride, size in sorted(zip(info.strides, info.file_shape)):
        if size > 1 and stride < reach and info.size:
            return True
        reach += (size - 1) * stride
    return False
