"""Cases on disk, and the `actual` files that somebody else wrote beside them."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.status import OpwrightError, parse, refusal
from opwright.core.tensor import Encoding, TensorInfo
from opwright.explain.api import explain_payloads
from opwright.files.archive import read_file
from opwright.files.npy import read_npy
from opwright.ops.registry import find_operator
from opwright.runtime.api import parse_call
from opwright.testing.case import DOCUMENT, SUFFIXES, Case, case_from_files, stem
from opwright.testing.outcomes import Diagnose, NoAnswer
from opwright.testing.traits import traits_of

_FORMATS = {".bin": "raw", ".hex": "hex", ".h": "c", ".onnx": "onnx"}
_UNUSABLE = "a file cannot be used"
SHRUNK = "shrunk"
"""The folder inside a case's own that holds its shrunk form."""


def find_folders(root: Path) -> list[Path]:
    """`root` may be one case itself, or have the cases at any depth."""
    if not root.is_dir():
        raise refusal("case_folder", "folder", f"there is no folder {root}")
    folders = sorted(path.parent for path in root.rglob(DOCUMENT))
    folders = [it for it in folders if it == root or not (it.name == SHRUNK and (it.parent / DOCUMENT).exists())]
    if not folders:
        raise refusal("case_folder", "folder", f"there is no {DOCUMENT} in or under {root}")
    return folders


class Folder:
    """A case on disk. A file's suffix says its encoding, and the call says all else."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        try:
            self.document = json.loads(bytes(read_file(path / DOCUMENT)))
            self.operator, self._call = find_operator(self.document["operator"]).name, self.document["call"]
            call = parse_call(self._call)
            inputs = {port: parse(TensorInfo, spec.stated(), f"inputs.{port}") for port, spec in call.inputs.items()}
            output = parse(TensorInfo, {"shape": (), **next(iter(call.outputs.values())).stated()}, "outputs")
            self.traits = traits_of(self.document, inputs, output)
        except (ValueError, KeyError, TypeError, StopIteration, OpwrightError) as error:
            why = error if isinstance(error, ValueError | OpwrightError) else "it needs an operator and a whole call"
            raise refusal("case_document", "folder", f"{path / DOCUMENT} is no case: {why}") from None
        self._stems = {port: stem("actual", port, call.outputs) for port in call.outputs}
        self.size = sum(info.size for info in inputs.values()) + output.size
        self.described = ", ".join(f"{port} {info.dtype} {list(info.shape)}" for port, info in inputs.items())

    def remove_actual(self) -> None:
        """What an earlier run left must not pass for the next run's answer."""
        for name in self._stems.values():
            for suffix in SUFFIXES.values():
                (self.path / f"{name}{suffix}").unlink(missing_ok=True)

    def _present(self, name: str) -> list[Encoding]:
        return [encoding for encoding, suffix in SUFFIXES.items() if (self.path / f"{name}{suffix}").is_file()]

    def _read(self, name: str, encoding: Encoding) -> Array:
        file = name + SUFFIXES[encoding]
        content = read_file(self.path / file)
        return read_npy(content, file) if encoding is Encoding.NPY else np.frombuffer(content, np.uint8)

    def formats(self) -> set[str]:
        """Those in which the case was written."""
        return {name for suffix, name in _FORMATS.items() if any(self.path.glob(f"*{suffix}"))}

    def load(self) -> Case:
        files = {path.name: read_file(path) for path in (self.path / DOCUMENT, *self.path.glob("*.npy"))}
        try:
            return case_from_files(self.name, files)
        except KeyError as error:
            raise refusal("file_missing", "folder", f"{self.path} has no {error.args[0]}") from None

    def read_answer(self) -> Diagnose:
        """Raises NoAnswer if a file is missing or cannot be read."""
        specs: dict[str, Any] = {"inputs": {}, "outputs": {}}
        payloads: dict[str, Any] = {"inputs": {}, "outputs": {}}
        for side in specs:
            for port, spec in self._call.get(side, {}).items():
                name = self._stems[port] if side == "outputs" else Path(port).name
                if not (present := self._present(name)):
                    raise NoAnswer("a file is missing", f"there is no {name}.npy, {name}.bin or {name}.hex")
                if side == "outputs" and len(present) > 1:
                    files = " and ".join(name + SUFFIXES[encoding] for encoding in present)
                    raise NoAnswer(_UNUSABLE, f"there are {files}; keep the one to check")
                specs[side][port] = spec | {"encoding": present[0].value}
                try:
                    payloads[side][port] = self._read(name, present[0])
                except OpwrightError as error:
                    raise NoAnswer(_UNUSABLE, str(error)) from None
        return partial(explain_payloads, self.operator, self._call | specs, payloads["inputs"], payloads["outputs"])
