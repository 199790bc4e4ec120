"""Reading and writing npy files, without copying the values."""

import io
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from opwright.core.dtypes import Array, DType
from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.core.tensor import MAX_BYTES, MAX_RANK
from opwright.files.archive import Bytes, Chunks, byte_view
from opwright.files.pictures import is_picture

MAGIC = b"\x93NUMPY"
PREFIX_BYTES = 12
"""The magic string, the version and the header's length: enough for `data_offset`."""
# NumPy's own limit, since the header is evaluated as a Python literal.
_LONGEST_HEADER = 10_000
_REMEMBERED_HEADERS = 512
_ANONYMOUS_BYTE = np.dtype("V1")
"""How NumPy saves the narrow types. Only a call or a model can say which it is."""


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """In the file's byte order."""
    fortran_order: bool
    version: int
    offset: int
    """Where the values start."""
    nbytes: int


def is_npy(buffer: Bytes) -> bool:
    return byte_view(buffer)[: len(MAGIC)] == MAGIC


def data_offset(prefix: bytes) -> int:
    """Where the values start in a file that begins so; 0 if it is no npy file."""
    if not prefix.startswith(MAGIC) or len(prefix) < PREFIX_BYTES:
        return 0
    end = 10 if prefix[6] == 1 else 12
    return end + int.from_bytes(prefix[8:end], "little")


def read_header(buffer: Bytes, field: str = "file") -> Header:
    """Also checks that the buffer holds all the values that the header promises."""
    view = byte_view(buffer)
    prefix = bytes(view[:PREFIX_BYTES])
    if not is_npy(view) and is_picture(view):
        message = f"{field} is a picture, and no npy file; to take its pixels, state the encoding image"
        raise refusal("picture_input", field, message)
    if not prefix or not MAGIC.startswith(prefix[: len(MAGIC)]):
        found = f"it starts with {quote(prefix)}" if prefix else "it is empty"
        message = f'{field} is not an npy file: {found}. State "encoding": "raw" or "hex", a shape and a dtype'
        raise refusal("npy_format", field, message)
    offset = data_offset(prefix) or PREFIX_BYTES
    if offset > len(view):
        message = f"{field} is truncated: its npy header takes at least {offset} bytes, but there are {len(view)}"
        raise refusal("npy_truncated", field, message, offset, len(view))
    if offset > _LONGEST_HEADER:
        message = f"the npy header of {field} takes {offset} bytes, above the limit of {_LONGEST_HEADER}"
        raise refusal("npy_header", field, message, f"at most {_LONGEST_HEADER}", offset)
    header = _parse_header(bytes(view[:offset]), field)
    if header.nbytes > (present := len(view) - offset):
        message = (
            f"{field} is truncated: its header promises {header.dtype.name} {list(header.shape)}, "
            f"which takes {header.nbytes} bytes, but {present} follow"
        )
        raise refusal("npy_truncated", field, message, header.nbytes, present)
    return header


@lru_cache(_REMEMBERED_HEADERS)
def _parse_header(text: bytes, field: str) -> Header:
    version = text[6]
    if version not in (1, 2, 3):
        raise refusal("npy_version", field, f"{field} has npy format version {version}, not 1, 2 or 3", actual=version)
    # Version 3 differs from 2 only in the encoding of field names, which no real type has.
    read = npy_format.read_array_header_1_0 if version == 1 else npy_format.read_array_header_2_0
    # Python 2 wrote sizes as 3L. NumPy reads those too, but with a warning.
    modern = text[8:PREFIX_BYTES] + re.sub(rb"(?<=\d)L", b" ", text[PREFIX_BYTES:])
    # NumPy saves float8_e5m2 as a float of one byte, and cannot load that itself.
    modern, is_e5m2 = re.subn(rb"'[<>|]f1'", b"'|V1'", modern)
    try:
        shape, fortran_order, dtype = read(io.BytesIO(modern))
    except Exception as error:  # Python's parser raises many kinds.
        raise refusal("npy_header", field, f"the npy header of {field} is damaged: {str(error)[:200]}") from None
    dtype = DType.FLOAT8_E5M2.numpy if is_e5m2 and dtype == _ANONYMOUS_BYTE else _real_dtype(dtype, field)
    if len(shape) > MAX_RANK:
        message = f"{field} has {len(shape)} dimensions, but a tensor has at most {MAX_RANK}"
        raise refusal("rank_limit", f"{field}.shape", message, f"at most {MAX_RANK}", len(shape))
    if any(size < 0 or isinstance(size, bool) for size in shape):
        message = f"the npy header of {field} has shape {quote(list(shape))}, but sizes must be 0 or more"
        raise refusal("npy_header", f"{field}.shape", message)
    if math.prod(filter(None, shape)) * dtype.itemsize > MAX_BYTES:
        message = f"the npy header of {field} has a shape whose size in bytes overflows 64 bits"
        raise refusal("size_overflow", f"{field}.shape", message)
    return Header(shape, dtype, fortran_order, version, len(text), math.prod(shape) * dtype.itemsize)


def _real_dtype(dtype: np.dtype[Any], field: str) -> np.dtype[Any]:
    if dtype.hasobject:
        message = f"{field} holds pickled Python objects, which are never loaded; save an array of numbers"
        raise refusal("npy_pickle", f"{field}.dtype", message, "a real type", "object")
    if dtype.kind == "V" and dtype.itemsize == 2 and not dtype.names and not dtype.subdtype:
        return DType.BFLOAT16.numpy  # NumPy saves it as anonymous two-byte items.
    if (dtype.kind not in "biuf" or dtype.itemsize > 8) and dtype != _ANONYMOUS_BYTE:
        message = f"{field} holds {str(dtype)[:80]}, which is not a real number type of at most 64 bits"
        raise refusal("dtype_real", f"{field}.dtype", message, "a real type", str(dtype)[:80])
    return dtype


def read_npy(buffer: Bytes, field: str = "file") -> Array:
    """The array as the file holds it: a view of `buffer`, in the file's byte order and axis order."""
    header = read_header(buffer, field)
    order: Any = "F" if header.fortran_order else "C"
    return np.ndarray(header.shape, header.dtype, byte_view(buffer), header.offset, order=order)


def native(array: Array) -> Array:
    """In C order, aligned and in this machine's byte order; the array itself if it already is."""
    return np.require(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), ("C", "A"))


@lru_cache(_REMEMBERED_HEADERS)
def npy_header(shape: tuple[int, ...], dtype: np.dtype[Any], fortran_order: bool = False) -> bytes:
    """Its length is a multiple of 64. float8_e5m2 is anonymous like the other narrow types, so that NumPy loads it."""
    file = io.BytesIO()
    descr = "<V1" if dtype == DType.FLOAT8_E5M2.numpy else npy_format.dtype_to_descr(dtype)
    fields = {"descr": descr, "fortran_order": fortran_order, "shape": shape}
    npy_format.write_array_header_1_0(file, fields)
    return file.getvalue()


def array_bytes(array: Array) -> memoryview:
    """The values in C order; a view if the array is contiguous."""
    return array.ravel().view(np.uint8).data


def npy_chunks(array: Array) -> Chunks:
    return [npy_header(array.shape, array.dtype), array_bytes(array)]


def npy_bytes(array: Array) -> bytes:
    return b"".join(npy_chunks(array))
