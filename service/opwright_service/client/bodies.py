"""Arrays, files and documents as the content of a request."""

import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from opwright.core.arrays import TensorLike, as_array
from opwright.core.call import Call
from opwright.core.dtypes import DType
from opwright.core.status import refusal
from opwright.files.archive import Chunks, byte_view, read_file
from opwright.files.npy import array_bytes, npy_chunks, npy_header
from opwright.files.npz import npz_of_files
from opwright.files.payloads import ALL_INPUTS, is_raw, stated_tensors

Tensor = TensorLike | os.PathLike[str]
"""Anything with `__array__` or DLPack, or a file (npy, npz, safetensors, raw, a picture) as its bytes or its path."""
CallLike = Call | Mapping[str, Any] | None
ModelInputs = Mapping[str, Tensor] | Tensor
Body = dict[str, Any]
"""httpx's arguments for a request's content."""

_FILES = (os.PathLike, bytes, bytearray, memoryview)
_NARROW_NAMES = {dtype.value for dtype in DType if dtype.is_narrow}
_PIECE = 1 << 20
_PART_NAME = re.compile(r"[\w /:;.,#@()\[\]+=-]{1,200}")
_RESERVED_PARTS = ("call", "actual")
_NAME_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "\\\\"})


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    return dict(value) if isinstance(value, Mapping) else str(value)


def json_text(document: Any) -> bytes:
    return to_json({} if document is None else document, exclude_none=True, fallback=_listed)


def tensor_file(tensor: Tensor, raw: bool = False) -> Chunks:
    if isinstance(tensor, os.PathLike):
        return [read_file(Path(tensor))]
    if isinstance(tensor, bytes | bytearray | memoryview):
        return [byte_view(tensor)]
    array = as_array(tensor, "inputs")
    if array.dtype.hasobject:
        raise refusal("dtype_real", "inputs", "an input holds Python objects, not numbers")
    if raw:
        return [array_bytes(array)]
    if array.flags.fnc:
        # ACL reads a Fortran-ordered file in its own way, so the order has to arrive too.
        return [npy_header(array.shape, array.dtype, fortran_order=True), array_bytes(array.T)]
    return npy_chunks(array)


def narrow_type_of(tensor: Tensor) -> dict[str, str]:
    """An npy file cannot say which of the narrow types it holds, so this field has to go with it."""
    name = "" if isinstance(tensor, _FILES) else as_array(tensor, "inputs").dtype.name
    return {"dtype": name} if name in _NARROW_NAMES else {}


def archive_of(tensors: Mapping[str, Tensor]) -> Chunks:
    types = {name: json_text(stated) for name, tensor in tensors.items() if (stated := narrow_type_of(tensor))}
    return npz_of_files({name: tensor_file(tensor) for name, tensor in tensors.items()}, types)


def typed_file(tensor: Tensor, name: str = "arr_0") -> Chunks:
    """A tensor that no call describes."""
    return archive_of({name: tensor}) if narrow_type_of(tensor) else tensor_file(tensor)


class Pieces:
    """Unlike a generator, it can be sent again."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            for start in range(0, len(chunk), _PIECE):
                yield bytes(chunk[start : start + _PIECE])


def file_body(chunks: Chunks, content_type: str = "application/octet-stream") -> Body:
    """A body that is sent without a copy of the whole."""
    length = sum(map(len, chunks))
    content = b"".join(chunks) if length <= _PIECE else Pieces(chunks)
    return {"content": content, "headers": {"content-type": content_type, "content-length": str(length)}}


def form_body(parts: Mapping[str, Chunks]) -> Body:
    boundary = secrets.token_hex(24)
    chunks: Chunks = []
    for name, content in parts.items():
        header = f'--{boundary}\r\nContent-Disposition: form-data; name="{name.translate(_NAME_ESCAPES)}"\r\n\r\n'
        chunks += [header.encode(), *content, b"\r\n"]
    return file_body([*chunks, f"--{boundary}--\r\n".encode()], f"multipart/form-data; boundary={boundary}")


def json_body(document: Any) -> Body:
    return file_body([json_text(document)], "application/json")


def input_parts(files: Mapping[str, Chunks]) -> dict[str, Chunks]:
    """An input whose name a part cannot have, or which means something else there, travels in an npz."""
    parts = {name: file for name, file in files.items() if _PART_NAME.fullmatch(name) and name not in _RESERVED_PARTS}
    others = {name: file for name, file in files.items() if name not in parts}
    return parts | {ALL_INPUTS: npz_of_files(others)} if others else parts


def inputs_body(inputs: Mapping[str, Tensor | None], call: CallLike, **more_parts: Chunks) -> Body:
    text = json_text(call)
    specs = stated_tensors(json.loads(text)) if isinstance(call, Call | Mapping) else {}
    files = {}
    for name, tensor in inputs.items():
        if tensor is not None:
            tensor = tensor if isinstance(tensor, _FILES) else as_array(tensor, f"inputs.{name}")
            if (stated := narrow_type_of(tensor)) and not specs.get(name, {}).get("dtype"):
                specs[name] = specs.get(name, {}) | stated
                text = json_text(json.loads(text) | {"inputs": specs})
            files[name] = tensor_file(tensor, is_raw(specs, name))
    return form_body({"call": [text], **input_parts(files), **more_parts})
