"""Results as files and as JSON, and back."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.schema import Choice
from opwright.core.tensor import TensorInfo
from opwright.files import storage
from opwright.files.archive import Bytes, Chunks, is_zip, zip_members
from opwright.files.documents import Document, json_bytes, plain
from opwright.files.npy import array_bytes, npy_chunks, read_npy
from opwright.files.npz import NOTES_MEMBER, npz_chunks, read_comments, read_npz
from opwright.files.payloads import stated_tensors
from opwright.files.safetensors import safetensors_chunks

_LISTED_AT_ONCE = 1 << 14


class Outputs(NamedTuple):
    """Payloads, with the description of the tensor in each."""

    arrays: dict[str, Array]
    infos: Mapping[str, TensorInfo]


class FileFormat(Choice):
    NPZ = "npz"
    SAFETENSORS = "safetensors"


def file_chunks(outputs: Outputs, file_format: FileFormat | None = None, warnings: Sequence[str] = ()) -> Chunks:
    """Without a format, one output is an npy file or bare bytes, and several are an npz. Only that holds `warnings`."""
    if file_format is None and len(outputs.arrays) == 1:
        [(name, array)] = outputs.arrays.items()
        return _tensor_file(array, outputs.infos[name])
    infos = outputs.infos
    arrays = {name: x.ravel().view(np.uint8) if infos[name].is_bytes else x for name, x in outputs.arrays.items()}
    # The TensorInfos go into the metadata or the zip's comments, so that other readers see nothing but the arrays.
    if file_format is FileFormat.SAFETENSORS:
        return safetensors_chunks(arrays, {name: json_bytes(infos[name]).decode() for name in arrays})
    return npz_chunks(
        arrays, {name: json_bytes(infos[name]) for name in arrays}, json_bytes(warnings) if warnings else b""
    )


def read_warnings(content: Bytes) -> list[str]:
    """Those that `file_chunks` put into an npz."""
    # They are the first member. Bare bytes may begin like a zip by chance, but not with this name too.
    if not is_zip(content) or NOTES_MEMBER.encode() not in bytes(content[:64]):
        return []
    return list(json.loads(bytes(zip_members(content)[0].read())))


def _tensor_file(array: Array, info: TensorInfo) -> Chunks:
    return [array_bytes(array)] if info.is_bytes else npy_chunks(array)


def read_outputs(content: Bytes, described: Mapping[str, Any]) -> Outputs:
    """The reverse of `file_chunks`. `described` is the Opwright-Outputs header, which only one output needs."""
    infos = {name: TensorInfo.model_validate(fields) for name, fields in described.items()}
    is_bare = len(infos) == 1 and any(it.is_bytes and _payload_bytes(it) == len(content) for it in infos.values())
    if is_bare or not is_zip(content):
        name, info = next(iter(infos.items()))
        raw = info.is_bytes
        return Outputs(
            {name: _typed(np.frombuffer(content, np.uint8), info) if raw else _typed(read_npy(content), info)}, infos
        )
    arrays = read_npz(content)
    infos = {name: TensorInfo.model_validate(json.loads(text)) for name, text in read_comments(content).items()}
    return Outputs({name: _typed(array, infos[name]) for name, array in arrays.items()}, infos)


def _typed(array: Array, info: TensorInfo) -> Array:
    """Neither bare bytes nor an npy file of a narrow type say what they hold."""
    typed = array.view(storage.payload_type(info))
    return typed.reshape(storage.payload_shape(info)) if info.is_bytes else typed


class JsonForm(NamedTuple):
    """How values are written in a JSON answer."""

    base64: bool = True
    flat: bool = False

    @classmethod
    def of(cls, call: Document) -> "JsonForm":
        """The form in which the inputs came."""
        specs = stated_tensors(call).values()
        return cls(any(spec.get("npy") is not None for spec in specs), any(map(_is_flattened, specs)))

    def size(self, infos: Mapping[str, TensorInfo]) -> int:
        """Roughly the bytes of the values."""
        if self.base64:
            return sum(_payload_bytes(info) * 4 // 3 for info in infos.values())
        # The brackets of an empty tensor such as [1000000, 0] take room too.
        cells = (math.prod(filter(None, storage.payload_shape(info))) for info in infos.values())
        return sum(count * (20 if info.dtype.is_float else 4) for count, info in zip(cells, infos.values()))


def _payload_bytes(info: TensorInfo) -> int:
    return math.prod(storage.payload_shape(info)) * storage.payload_type(info).itemsize


def _is_flattened(spec: Document) -> bool:
    data, shape = spec.get("data"), spec.get("shape")
    return isinstance(data, list) and isinstance(shape, list) and len(shape) > 1 and list not in map(type, data[:1])


def json_outputs(outputs: Outputs, form: JsonForm) -> Document:
    documents = {}
    for name, array in outputs.arrays.items():
        info = outputs.infos[name]
        if form.base64 or info.is_bytes:
            values = {"npy": base64.b64encode(b"".join(_tensor_file(array, info))).decode()}
        else:
            values = {"data": json_values(array.ravel() if form.flat else array, info)}
        documents[name] = plain(info) | values
    return documents


def _lists(array: Array) -> Any:
    """`tolist`, in steps between which other threads get Python's lock."""
    if array.size <= _LISTED_AT_ONCE:
        return array.tolist()
    if not (step := _LISTED_AT_ONCE * len(array) // array.size):
        return [_lists(part) for part in array]
    return [item for start in range(0, len(array), step) for item in array[start : start + step].tolist()]


def json_values(array: Array, info: TensorInfo) -> Any:
    """Nested lists of numbers. JSON has none that are not finite, so those are strings."""
    if not info.words.dtype.is_float:
        return _lists(array)
    with np.errstate(invalid="ignore"):
        wide = array.astype(np.float64)
    if np.isfinite(wide).all():
        return _lists(wide)
    cells = wide.astype(object)
    for spelling, where in (("NaN", np.isnan(wide)), ("Infinity", wide == np.inf), ("-Infinity", wide == -np.inf)):
        cells[where] = spelling
    return _lists(cells)
