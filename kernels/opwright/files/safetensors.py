"""Reading and writing safetensors files.

The format's own library copies every tensor, and gives NumPy neither bfloat16 nor the narrow types. These are views.
"""

import itertools
import json
from collections.abc import Mapping

import numpy as np

from opwright.core.dtypes import WIDE_TYPES, Array, DType
from opwright.core.packing import Packing, pack, unpack
from opwright.core.schema import Schema, quote
from opwright.core.status import OpwrightError, parse, refusal
from opwright.core.tensor import Shape, Size, TensorInfo
from opwright.files.archive import Bytes, Chunks, byte_view, check_limit
from opwright.files.documents import read_json
from opwright.files.element_types import as_described
from opwright.files.npy import array_bytes, native

_LENGTH_BYTES = 8
_METADATA = "__metadata__"
_LONGEST_HEADER = 100_000_000
"""The format's own limit."""
_TYPE_NAMES = {
    **{dtype: f"{dtype[0].upper()}{dtype.bits}" for dtype in WIDE_TYPES},
    DType.BOOL: "BOOL",
    DType.BFLOAT16: "BF16",
    DType.FLOAT8_E4M3FN: "F8_E4M3",
    DType.FLOAT8_E4M3FNUZ: "F8_E4M3FNUZ",
    DType.FLOAT8_E5M2: "F8_E5M2",
    DType.FLOAT8_E5M2FNUZ: "F8_E5M2FNUZ",
    DType.FLOAT8_E8M0FNU: "F8_E8M0",
    DType.FLOAT4_E2M1FN: "F4",
}
_DTYPES = {name: dtype for dtype, name in _TYPE_NAMES.items()}


class _Entry(Schema):
    dtype: str
    shape: Shape
    data_offsets: tuple[Size, Size]


def is_safetensors(buffer: Bytes) -> bool:
    """The format has no signature, but starts with the length of a JSON object, and then that object."""
    start = bytes(byte_view(buffer)[: _LENGTH_BYTES + 2])
    length, opening = int.from_bytes(start[:_LENGTH_BYTES], "little"), start[_LENGTH_BYTES:]
    return 2 <= length <= _LONGEST_HEADER and opening in (b'{"', b"{}", b"{ ", b"{\n", b"{\r")


def read_safetensors(buffer: Bytes, field: str = "file") -> dict[str, Array]:
    """Views of `buffer`, except of float4, which is unpacked."""
    view = byte_view(buffer)
    end = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES], "little")
    if end > len(view):
        message = f"{field} is truncated: its safetensors header takes {end} bytes, but there are {len(view)}"
        raise refusal("safetensors_truncated", field, message, end, len(view))
    try:
        header = read_json(view[_LENGTH_BYTES:end], "it")
    except OpwrightError as error:
        raise refusal("safetensors_header", field, f"the safetensors header of {field} is damaged: {error}") from None
    metadata = header.pop(_METADATA, None)
    check_limit(len(header), "max_archive_members", field, "has {} tensors")
    entries = {name: parse(_Entry, entry, f"{field}.{name[:200]}") for name, entry in header.items()}
    # Otherwise a small file could unpack the same bytes many times.
    spans = sorted(entry.data_offsets for entry in entries.values())
    if any(stop > start for (_, stop), (start, _) in itertools.pairwise(spans)):
        raise refusal("safetensors_header", field, f"two tensors of {field} share bytes")
    arrays = {name: _tensor(entry, view[end:], f"{field}.{name[:200]}") for name, entry in entries.items()}
    described = metadata if isinstance(metadata, dict) else {}
    return {name: as_described(array, described.get(name)) for name, array in arrays.items()}


def _tensor(entry: _Entry, data: memoryview, field: str) -> Array:
    if (dtype := _DTYPES.get(entry.dtype)) is None:
        message = f"{field} holds {quote(entry.dtype)}, which is not one of {', '.join(_DTYPES)}"
        raise refusal("dtype_real", f"{field}.dtype", message, "a real type", entry.dtype[:80])
    info, (start, stop) = parse(TensorInfo, {"shape": entry.shape, "dtype": dtype}, field), entry.data_offsets
    if stop - start != (wanted := -(-info.size * dtype.bits // 8)):
        message = (
            f"{field} is {dtype} {list(info.shape)}, which takes {wanted} bytes, but its offsets span {stop - start}"
        )
        raise refusal("safetensors_header", field, message, wanted, stop - start)
    if stop > len(data):
        message = f"{field} is truncated: its values end at byte {stop}, but {len(data)} follow the header"
        raise refusal("safetensors_truncated", field, message, stop, len(data))
    stored = np.frombuffer(data[start:stop], np.uint8)
    return (unpack(stored, dtype, info.size, Packing()) if dtype.bits < 8 else stored.view(dtype.numpy)).reshape(
        info.shape
    )


def _as_stored(array: Array) -> tuple[DType, Array]:
    """A type that the format lacks takes a byte a value: an integer as int8 or uint8, and a float as its bits."""
    dtype = DType.of(array.dtype)
    if dtype is DType.FLOAT4_E2M1FN and array.ndim and array.shape[-1] % 2 == 0:
        return dtype, pack(array, Packing())
    if dtype.bits >= 8:
        return dtype, native(array)
    if dtype.is_integer and dtype.limits[0] < 0:
        return DType.INT8, array.astype(np.int8)
    return DType.UINT8, array.view(np.uint8)


def safetensors_chunks(arrays: Mapping[str, Array], metadata: Mapping[str, str] | None = None) -> Chunks:
    if _METADATA in arrays:
        raise refusal("tensor_name", "format", f"a safetensors file cannot hold a tensor called {_METADATA}; use npz")
    stored = {name: _as_stored(array) for name, array in arrays.items()}
    header: dict[str, object] = dict.fromkeys(arrays) | ({_METADATA: dict(metadata)} if metadata else {})
    chunks: Chunks = []
    size = 0
    # With the widest first, every tensor is aligned.
    for name, (dtype, values) in sorted(stored.items(), key=lambda item: -item[1][0].itemsize):
        offsets = (size, size := size + values.nbytes)
        header[name] = {"dtype": _TYPE_NAMES[dtype], "shape": arrays[name].shape, "data_offsets": offsets}
        chunks.append(array_bytes(values))
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return [len(text).to_bytes(_LENGTH_BYTES, "little"), text, *chunks]
