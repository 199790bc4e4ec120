"""A case, and the files of its folder."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from opwright.core.call import Call, Convention
from opwright.core.dtypes import Array
from opwright.core.schema import Choice, quote, suggest
from opwright.core.status import refusal
from opwright.core.tensor import ByteOrder, Encoding, TensorInfo
from opwright.files import storage
from opwright.files.archive import Bytes
from opwright.files.hex import write_hex
from opwright.files.npy import npy_bytes, read_npy
from opwright.ops.contract.operator import Arrays
from opwright.ops.resolve import Resolution
from opwright.testing.case_data import CaseData
from opwright.testing.fixed_point import fixed_point_constants
from opwright.testing.header import c_header

SUFFIXES = {Encoding.NPY: ".npy", Encoding.RAW: ".bin", Encoding.HEX: ".hex"}
DOCUMENT = "case.json"


class CaseFormat(Choice):
    """What a case's folder holds beside npy files: NAME.bin, NAME.hex, case.h, or one of ONNX's node tests."""

    NPY = "npy"
    RAW = "raw"
    HEX = "hex"
    C = "c"
    ONNX = "onnx"


def parse_formats(names: str | Collection[str]) -> set[CaseFormat]:
    """Each name may be a list with commas."""
    listed = ",".join([names] if isinstance(names, str) else names).lower().replace(",", " ").split()
    for name in set(listed) - set(CaseFormat):
        raise refusal("enum", "format", f"there is no format {quote(name)}{suggest(name, CaseFormat)}")
    return set(map(CaseFormat, listed))


def stem(kind: str, output: str, outputs: Collection[str]) -> str:
    """The name of an `expected` or `actual` file, without its suffix."""
    return kind if len(outputs) == 1 else f"{kind}.{output}"


@dataclass(frozen=True)
class Case(CaseData):
    """A case that can be written as a folder."""

    def files(self, formats: str | Collection[str] = ()) -> dict[str, bytes]:
        """The content of each file of the folder."""
        wanted = parse_formats(formats)
        document = {"operator": self.operator, "call": self.call, **self.notes}
        files = {DOCUMENT: (json.dumps(document) + "\n").encode()}
        buffers: dict[str, tuple[Array, TensorInfo]] = {}
        for port, payload in (self.inputs | self.outputs).items():
            name, info = port if port in self.inputs else stem("expected", port, self.outputs), self._infos[port]
            if info.is_bytes:
                payload = storage.payload_of(storage.tensor_in(payload, info, port), info.replace(encoding=None))
            buffers[name] = payload, info
            files[f"{name}.npy"] = npy_bytes(payload)
            raw = payload.view(f"u{payload.itemsize}").byteswap() if info.byte_order is ByteOrder.BIG else payload
            if CaseFormat.RAW in wanted or info.encoding is Encoding.RAW:
                files[f"{name}.bin"] = raw.tobytes()
            if CaseFormat.HEX in wanted or info.encoding is Encoding.HEX:
                files[f"{name}.hex"] = write_hex(raw, info).tobytes()
        if CaseFormat.C in wanted:
            files["case.h"] = c_header(self.operator, self.params, self.notes.get("fixed_point", {}), buffers).encode()
        if CaseFormat.ONNX in wanted:
            from opwright.testing.engines.onnx_writer import onnx_test_files  # Importing `onnx` is slow.

            files |= onnx_test_files(self)
        return files

    def write(self, folder: str | PathLike[str], formats: str | Collection[str] = ()) -> Path:
        """Writes the case into a folder of its own name inside `folder`, and gives that."""
        path, files = Path(folder, self.name), self.files(formats)
        path.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (path / name).parent.mkdir(exist_ok=True)
            (path / name).write_bytes(content)
        return path


def case_from_files(name: str, files: Mapping[str, Bytes]) -> Case:
    """The reverse of `Case.files`."""
    notes = json.loads(bytes(files[DOCUMENT]))
    operator, call = notes.pop("operator"), notes.pop("call")
    payloads: dict[str, Arrays] = {"inputs": {}, "outputs": {}}
    infos = {}
    for side, arrays in payloads.items():
        for port, fields in call[side].items():
            file = port if side == "inputs" else stem("expected", port, call[side])
            buffer = read_npy(files[f"{file}.npy"], file)
            info = infos[port] = TensorInfo(**{"shape": buffer.shape, **fields})
            if not info.packing:
                # An npy cannot name every type.
                buffer = buffer.view(info.dtype.numpy)
            as_npy = info.replace(encoding=None)
            arrays[port] = (
                storage.payload_of(storage.tensor_in(buffer, as_npy, file), info) if info.is_bytes else buffer.copy()
            )
    return Case(name, operator, call, payloads["inputs"], payloads["outputs"], notes, infos)


def make_case(
    name: str, resolution: Resolution, stated: Call, inputs: Arrays, results: Arrays, notes: Mapping[str, Any]
) -> Case:
    """`inputs` are payloads, and `results` the reference's tensors."""
    node = resolution.node
    infos = {port: resolution.inputs[port].replace(**info.stated()) for port, info in node.inputs.items()}
    bounded, outputs = node.operator.bounded_outputs, {}
    for port, info in resolution.outputs.items():
        infos[port] = info.replace(shape=results[port].shape) if bounded else info
        outputs[port] = storage.payload_of(results[port], infos[port])
    call = {
        "convention": (stated.convention or Convention.ACL).value,
        "params": _plain(node.params),
        "inputs": {port: _plain(infos[port]) for port in node.inputs},
        # A stated shape would be checked against the upper bound.
        "outputs": {port: _plain(infos[port], {"shape"} if bounded else None) for port in outputs},
        **_plain(stated, {"convention", "backend", "params", "inputs", "outputs"}),
    }
    notes = {**notes, **({"fixed_point": constants} if (constants := fixed_point_constants(node)) else {})}
    return Case(name, node.operator.name, call, {port: inputs[port] for port in node.inputs}, outputs, notes, infos)


def _plain(document: Any, without: set[str] | None = None) -> Any:
    return json.loads(document.model_dump_json(exclude_none=True, exclude=without))
