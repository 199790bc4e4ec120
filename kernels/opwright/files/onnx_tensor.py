"""Reading a serialised TensorProto, the .pb file of ONNX's test data."""

from typing import NamedTuple

from opwright.core.dtypes import Array, DType
from opwright.core.forking import delay_fork
from opwright.core.status import parse, refusal
from opwright.core.tensor import TensorInfo
from opwright.files.archive import Bytes, byte_view

_FIRST_TAGS = (b"\x08", b"\x0a", b"\x10")
"""Writers start with the sizes, singly or packed, or for a scalar with the type."""


class OnnxTensor(NamedTuple):
    name: str
    array: Array


def read_onnx_tensor(buffer: Bytes, field: str = "file") -> OnnxTensor | None:
    """None if the bytes are no TensorProto. The format has no signature, so only parsing tells."""
    view = byte_view(buffer)
    if view[:1] not in _FIRST_TAGS:
        return None
    with delay_fork():
        # Importing onnx is slow, and most programs never need it.
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
        from onnx import TensorProto, numpy_helper
    try:
        tensor = TensorProto.FromString(bytes(view))
    except DecodeError:
        return None
    if not tensor.data_type:
        return None
    if tensor.data_location == TensorProto.EXTERNAL:
        raise refusal("onnx_tensor", field, f"{field} is an ONNX tensor whose values lie in another file")
    try:
        parse(TensorInfo, {"shape": list(tensor.dims), "dtype": DType.UINT8}, field)
        array = numpy_helper.to_array(tensor)
        DType.of(array.dtype)
    except (KeyError, TypeError, ValueError) as error:
        message = f"{field} is an ONNX tensor, but not a whole one of real numbers: {str(error)[:200]}"
        raise refusal("onnx_tensor", field, message) from None
    return OnnxTensor(str(tensor.name), array)
