"""Buffers with holes round a case's tensor, filled so that a kernel which reads them goes wrong."""

from opwright.core.dtypes import Array
from opwright.core.tensor import Padding, TensorInfo
from opwright.files import storage


def with_margins(info: TensorInfo, margins: Padding) -> TensorInfo:
    """As strides and an offset, which are simpler to read than padding."""
    padded = info.replace(padding=margins)
    return info.replace(strides_in_bytes=padded.strides, offset_in_bytes=padded.offset)


def margins_of(info: TensorInfo) -> Padding:
    """The reverse of `with_margins`."""
    row, (rows, columns) = info.strides[-2] // info.dtype.itemsize, info.shape[-2:]
    top, left = divmod(info.offset // info.dtype.itemsize, row)
    plane = info.strides[-3] // info.strides[-2] if info.rank > 2 else top + rows
    return Padding(top=top, bottom=plane - top - rows, left=left, right=row - left - columns)


def payload_with_filled_holes(tensor: Array, info: TensorInfo, value_range: tuple[float, float] | None) -> Array:
    payload = storage.payload_of(tensor, info)
    payload[...] = tensor.max() if value_range else info.dtype.limits[1]
    storage.tensor_in(payload, info, "input")[...] = tensor
    return payload
