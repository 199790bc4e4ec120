"""Between a payload (an array as a file or buffer holds it) and the tensor that a call describes."""

from typing import Any

import numpy as np

from opwright.core.call import TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.layouts import Layout
from opwright.core.memory import aligned_empty
from opwright.core.status import parse, refusal
from opwright.core.tensor import ByteOrder, Encoding, TensorInfo, same_but_outer_ones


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
    if spec.encoding is not Encoding.RAW:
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
        and not (payload.flags.c_contiguous or info.is_strided or info.encoding is Encoding.RAW)
        and not same_but_outer_ones(payload.shape, info.file_shape)
        and same_but_outer_ones(payload.shape[::-1], info.file_shape)
    )


def tensor_in(payload: Array, info: TensorInfo, field: str) -> Array:
    """The tensor inside a payload, in native byte order: a view that may have any strides, where it can be."""
    raw = info.encoding is Encoding.RAW
    if not raw and not (info.is_strided and payload.dtype == np.uint8):
        payload_dtype(payload.dtype, info.dtype, field)
    if not payload.dtype.isnative:
        payload = payload.astype(payload.dtype.newbyteorder("="))
    if raw or info.is_strided:
        in_file = _view_of_buffer(payload, info, field)
    elif same_but_outer_ones(payload.shape, info.file_shape):
        in_file = payload.reshape(info.file_shape).view(info.dtype.numpy)
    else:
        order = f" ({list(info.file_shape)} in file_layout {info.file_layout})" if info.file_layout else ""
        message = f"{field} is stated as {list(info.shape)}{order}, but its data has shape {list(payload.shape)}"
        raise refusal("shape_matches", f"{field}.shape", message, list(info.file_shape), list(payload.shape))
    if raw and info.byte_order is ByteOrder.BIG:
        in_file = _swapped(in_file)
    return in_file.transpose(np.argsort(info.file_order)) if info.file_layout else in_file


def _swapped(array: Array) -> Array:
    return array.view(f"u{array.itemsize}").byteswap().view(array.dtype)


def _view_of_buffer(payload: Array, info: TensorInfo, field: str) -> Array:
    if not info.is_strided and payload.nbytes != info.nbytes:
        message = f"{field} has {payload.nbytes} bytes, but {info.dtype} {list(info.shape)} takes {info.nbytes}"
        raise refusal("payload_size", field, message, info.nbytes, payload.nbytes)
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
    return not (info.is_strided or info.file_layout or info.byte_order is ByteOrder.BIG)


def payload_shape(info: TensorInfo) -> tuple[int, ...]:
    return (info.total_size // info.dtype.itemsize,) if info.is_strided else info.file_shape


def empty_payload(info: TensorInfo, out: Array | None = None) -> tuple[Array, Array]:
    """A payload whose holes are zero, and the view through which the tensor is written into it."""
    payload = aligned_empty(payload_shape(info), info.dtype.numpy) if out is None else out
    if info.is_strided:
        payload[...] = 0
    return payload, tensor_in(payload, info.replace(byte_order=None), "output")


def overlaps_itself(info: TensorInfo) -> bool:
    """Whether the strides fail to nest, so that two elements may share a place."""
    reach = info.dtype.itemsize
    for stride, size in sorted(zip(info.strides, info.file_shape)):
        if size > 1 and stride < reach and info.size:
            return True
        reach += (size - 1) * stride
    return False
