"""From what was sent (files and a Call) to payloads: arrays by input name, as their files hold them."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.schema import quote, suggest
from opwright.core.status import Code, OpwrightError, Violation, refusal
from opwright.files.documents import Document
from opwright.files.npy import is_npy
from opwright.files.onnx_tensor import read_onnx_tensor
from opwright.files.tensor_files import Content, TensorArchive, is_tensor_archive, read_tensor

Arrays = dict[str, Array]

ACTUAL = "actual"
ALL_INPUTS = "*"
"""A file given under this name is an npz of inputs, each under its own name, whatever characters that has."""
_GZIP_MAGIC = b"\x1f\x8b\x08"


@dataclass
class Files:
    named: dict[str, memoryview] = field(default_factory=dict)
    bare: list[memoryview] = field(default_factory=list)
    """Files without a name, which go to the inputs in order."""
    blank: list[str] = field(default_factory=list)
    """The fields of a form for which no file was chosen."""
    holds_actual: bool = False
    """Whether an archive among them holds a whole call: the inputs, and the `actual` that explain reads."""

    def only_file(self, others: str) -> memoryview:
        """The one file, whatever it is called. `others` names what may come beside it."""
        contents = [*self.bare, *self.named.values()]
        if not contents:
            raise refusal("missing_file", "file", "no file came: send it as the body, or as the part 'file'")
        if len(contents) > 1:
            message = f"there must be one file beside {others}, not {len(contents)}: {quote(list(self.named))}"
            raise refusal("unknown_part", "file", message, 1, len(contents))
        return contents[0]


class Payloads(NamedTuple):
    call: Document
    """Without its base64."""
    arrays: Arrays
    """Every payload but those that the call spells as `data`."""
    warnings: list[str]
    """What was given and not used."""


class Inputs(NamedTuple):
    """What an operator or a model takes."""

    names: Sequence[str]
    """In order."""
    knows: Callable[[str], bool]
    convert: Callable[[memoryview, str], Array | None] = lambda content, name: None
    """Reads a kind of file that is no tensor's, or gives None."""


def stated_tensors(call: Mapping[str, Any], side: str = "inputs") -> dict[str, Document]:
    """The inputs or outputs of a call that has not been checked yet. Whatever is malformed is left for that check."""
    specs = call.get(side)
    return {name: spec for name, spec in specs.items() if isinstance(spec, dict)} if isinstance(specs, dict) else {}


def take_base64(call: Document, side: str = "inputs") -> tuple[Document, dict[str, memoryview]]:
    """The call without the `npy` fields of its inputs or outputs, and the files that these held."""
    specs = {name: spec for name, spec in stated_tensors(call, side).items() if isinstance(spec.get("npy"), str)}
    files = {}
    for name, spec in specs.items():
        try:
            # base64 and MIME tools wrap their lines.
            files[name] = memoryview(base64.b64decode("".join(spec["npy"].split()), validate=True))
        except ValueError as error:
            at = f"{side}.{name[:200]}.npy"
            raise refusal("base64", at, f"{at} is not base64: {error}") from None
    emptied = {name: {**spec, "npy": None} for name, spec in specs.items()}
    return ({**call, side: call[side] | emptied} if specs else call), files


def is_raw(specs: Mapping[str, Document], name: str) -> bool:
    """Whether the call says how to read this file, so that its payload is its bytes."""
    return name in specs and str(specs[name].get("encoding")).lower() in ("raw", "hex", "image")


def read_payloads(inputs: Inputs, call: Document, files: Files) -> Payloads:
    call, carried = take_base64(call) if "inputs" in call else (call, {})
    named, violations = [*carried.items(), *files.named.items()], list[Violation]()
    reader = _Reader(inputs, stated_tensors(call), {name for name, _ in named})
    for name, content in named:
        try:
            reader.add_named(name, content)
        except OpwrightError as error:
            if len(named) == 1 or error.status.code is not Code.INVALID_ARGUMENT:
                raise
            violations += error.status.violations
    if violations:
        raise OpwrightError.of(violations)
    for name in files.blank:
        reader.add_blank(name)
    for content in files.bare:
        reader.add_bare(content, files.holds_actual)
    return Payloads(call, reader.arrays, reader.warnings)


class _Reader:
    def __init__(self, inputs: Inputs, specs: Mapping[str, Document], given_names: set[str]) -> None:
        self._inputs, self._specs, self._given_names = inputs, specs, given_names
        self.arrays: Arrays = {}
        self.warnings: list[str] = []

    def add_named(self, name: str, content: memoryview) -> None:
        if name == ALL_INPUTS and is_tensor_archive(content):
            self._add_archive(content, [])
        elif is_raw(self._specs, name):
            self._add(name, np.frombuffer(content, np.uint8))
        elif is_tensor_archive(content) and self._inputs.knows(name):
            self._add_file(name, self._member_for(name, content))
        else:
            self._add_file(name, content)

    def add_blank(self, name: str) -> None:
        if name == ALL_INPUTS or name in self.arrays or self._specs.get(name, {}).get("data") is not None:
            return
        if is_raw(self._specs, name):
            self._add(name, np.empty(0, np.uint8))
        else:
            self.warnings.append(f"the part {quote(name)} is empty, so it counts as left out")

    def add_bare(self, content: memoryview, holds_actual: bool) -> None:
        given = self.arrays.keys() | {name for name, spec in self._specs.items() if spec.get("data") is not None}
        if not (free := [name for name in self._inputs.names if name not in given]):
            raise refusal("extra_file", "inputs", "there is a file without a name, but every input already has data")
        if is_tensor_archive(content) and not is_raw(self._specs, free[0]):
            self._add_archive(content, free, holds_actual)
        elif not is_raw(self._specs, free[0]) and (found := read_onnx_tensor(content, f"inputs.{free[0][:200]}")):
            self._add(found.name if found.name in free else free[0], found.array)
        else:
            self.add_named(free[0], content)

    def _add(self, name: str, array: Array) -> None:
        if self.arrays.setdefault(name, array) is not array:
            raise refusal("repeated_input", f"inputs.{name[:200]}", f"the input {quote(name)} was given twice")

    def _add_file(self, name: str, content: Content) -> None:
        at = f"inputs.{name[:200]}"
        if isinstance(content, np.ndarray) or is_npy(content):
            self._add(name, read_tensor(content, at))
        elif not self._inputs.knows(name):
            hint = suggest(name, [*self._inputs.names, "call"])
            raise refusal("unknown_input", at, f"there is no input {quote(name)}{hint}")
        elif is_raw(self._specs, name):
            self._add(name, np.frombuffer(content, np.uint8))
        elif content[: len(_GZIP_MAGIC)] == _GZIP_MAGIC:
            message = f"{at} is compressed with gzip: unpack it, or send a whole body with Content-Encoding: gzip"
            raise refusal("npy_format", at, message)
        elif (converted := self._inputs.convert(content, name)) is not None:
            self._add(name, converted)
        else:
            self._add(name, read_tensor(content, at))

    def _member_for(self, name: str, content: memoryview) -> Content:
        """One archive may be given for several inputs, so a member that is named like one of them counts as used."""
        at = f"inputs.{name[:200]}"
        members = TensorArchive(content, at, lambda found: found == name or found in self._given_names)
        if len(members) != 1 and name not in members:
            message = (
                f"{at} is an archive of {len(members)} arrays, {quote(list(members))}, and none is called {name!r}"
            )
            raise refusal("npz_member", at, message)
        chosen = name if name in members else next(iter(members))
        self.warnings += members.unused_warning([chosen, *(self._given_names & members.keys())], at)
        return members[chosen]

    def _add_archive(self, content: memoryview, free: list[str], holds_actual: bool = False) -> None:
        """Arrays without names of their own go to the `free` inputs."""
        archive = TensorArchive(content, "inputs", self._inputs.knows)
        members = [name for name in archive if name != ACTUAL or self._inputs.knows(name) or len(archive) == 1]
        names = list(members)
        # numpy.savez calls the arrays that it is given without names arr_0, arr_1 and so on.
        unnamed = len(names) == 1 or all(name.rpartition("/")[2] == f"arr_{index}" for index, name in enumerate(names))
        if unnamed and len(names) <= len(free) and not any(map(self._inputs.knows, names)):
            names = free[: len(names)]
        for name, member in zip(names, members):
            self._add_file(name, archive[member])
        self.warnings += archive.unused_warning(archive if holds_actual else members, "the archive of inputs")
