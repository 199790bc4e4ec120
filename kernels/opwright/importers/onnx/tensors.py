"""ONNX's element types and stored tensors, and the files beside a model that may hold their bytes."""

import math
import posixpath
from collections.abc import Callable

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from opwright.core.dtypes import Array, DType
from opwright.core.schema import quote
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal
from opwright.core.tensor import MAX_RANK
from opwright.importers.onnx.protos import unknown_fields

ReadExternal = Callable[[str], memoryview | None]
"""The bytes of a file, by its path from the model's folder; None if there is no such file."""

DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in DType}
_VALUE_FIELDS = ("float_data", "int32_data", "string_data", "int64_data", "raw_data", "double_data", "uint64_data")
_EXTERNAL_KEYS = ("location", "offset", "length", "checksum", "basepath")


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


class TensorReader:
    def __init__(self, read_external: ReadExternal) -> None:
        self._read_external = read_external
        self._files: dict[str, memoryview | None] = {}
        self._total_bytes = 0

    def dense(self, tensor: TensorProto) -> Array:
        """The values. Their type is one of DTYPES."""
        shape = self._shape(tensor, tuple(tensor.dims))
        if unread := _unread_fields(tensor):
            message = f"the tensor {quote(tensor.name)} has {' and '.join(unread)}, which is not supported"
            raise refusal("onnx_supported", "model", message, code=Code.UNSUPPORTED)
        dtype = DTYPES[tensor.data_type]
        wanted = -(-math.prod(shape) * (dtype.bits if dtype.is_narrow else 8 * dtype.itemsize) // 8)
        if tensor.data_location == TensorProto.EXTERNAL:
            stored = self._external(tensor, wanted)
        elif tensor.HasField("raw_data"):
            stored = memoryview(tensor.raw_data)
        else:
            try:
                return numpy_helper.to_array(tensor)
            except (ValueError, TypeError, OverflowError) as error:
                raise _damaged(tensor, f"does not hold the values of shape {list(shape)}: {error}") from None
        if len(stored) != wanted:
            raise _damaged(tensor, f"has {len(stored)} bytes, but {dtype} {list(shape)} needs {wanted}")
        # Any number of tensors may name the same bytes of one file.
        self._count(math.prod(shape) * dtype.itemsize)
        if dtype.is_narrow:
            return numpy_helper.to_array(TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(stored)))
        array = np.frombuffer(stored, np.uint8 if dtype is DType.BOOL else dtype.numpy).reshape(shape)
        # Protobuf has already copied raw data out of the file.
        return array.astype(dtype.numpy, copy=tensor.data_location == TensorProto.EXTERNAL)

    def sparse(self, tensor: SparseTensorProto) -> Array:
        shape = self._shape(tensor.values, tuple(tensor.dims))
        if tensor.indices.data_type != TensorProto.INT64:
            raise _damaged(tensor.values, f"has indices of {type_name(tensor.indices.data_type)}, not int64")
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        self._count(math.prod(shape) * values.itemsize)
        array = np.zeros(shape, values.dtype)
        try:
            array.reshape(-1)[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
        except (ValueError, IndexError) as error:
            raise _damaged(tensor.values, f"has indices that do not fit shape {list(shape)}: {error}") from None
        return array

    def _shape(self, tensor: TensorProto, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) > MAX_RANK:
            message = f"the tensor {quote(tensor.name)} has {len(shape)} axes, but the most is {MAX_RANK}"
            raise refusal("rank", "model", message, MAX_RANK, len(shape), code=Code.UNSUPPORTED)
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**60:
            raise _damaged(tensor, f"has the impossible shape {list(shape)}")
        return shape

    def _count(self, nbytes: int) -> None:
        self._total_bytes += nbytes
        if self._total_bytes > (limit := settings().max_inflated_bytes):
            message = (
                f"the model's tensors take at least {self._total_bytes} bytes, "
                f"above the limit of {limit} (OPWRIGHT_MAX_INFLATED_BYTES)"
            )
            raise refusal("max_inflated_bytes", "model", message, limit, self._total_bytes, code=Code.LIMIT_EXCEEDED)

    def _external(self, tensor: TensorProto, nbytes: int) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = str(entries.get("location", ""))
        path = posixpath.normpath(location.replace("\\", "/"))
        subject = f"the tensor {quote(tensor.name)} is stored in {quote(location)}"
        if path.split("/")[0] in ("", "..") or path[1:2] == ":" or "\0" in path:
            raise refusal("external_data_inside", "model", f"{subject}, which is outside the model's own folder")
        if path not in self._files:
            self._files[path] = self._read_external(path)
        if (file := self._files[path]) is None:
            message = f"{subject}, which is not beside the model; keep both in one folder, or send both in one zip"
            raise refusal("external_data_missing", "model", message)
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or nbytes)
        except ValueError:
            raise _damaged(tensor, "has an external offset or length that is no number") from None
        if not 0 <= offset <= offset + length <= len(file):
            message = f"{subject} at bytes {offset} to {offset + length}, but that file has {len(file)}"
            raise refusal("external_data_range", "model", message, offset + length, len(file))
        return file[offset : offset + length]


def _unread_fields(tensor: TensorProto) -> list[str]:
    """What might change the tensor's meaning, beside the one field that holds its values."""
    if tensor.data_location == TensorProto.EXTERNAL:
        used = "external_data"
    else:
        used = "raw_data" if tensor.HasField("raw_data") else helper.tensor_dtype_to_field(tensor.data_type)
    # ListFields would copy the raw bytes.
    filled = [name for name in _VALUE_FIELDS if name != used and len(getattr(tensor, name))]
    return [
        *(["a segment"] if tensor.HasField("segment") else []),
        *(f"{name} beside {used}" for name in filled),
        *(f"the external_data key {quote(it.key)}" for it in tensor.external_data[:10] if it.key not in _EXTERNAL_KEYS),
        *unknown_fields(tensor),
    ]


def _damaged(tensor: TensorProto, why: str) -> OpwrightError:
    return refusal("onnx_tensor", "model", f"the tensor {quote(tensor.name)} {why[:300]}")
