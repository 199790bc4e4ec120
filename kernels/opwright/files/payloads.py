"""From what was sent (files and a Call) to payloads: arrays by input name, as their files hold them."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.schema import quote, suggest
from opwright.core.status import Code, OpwrightError, Violation, refusal
from opwright.files.archive import is_zip
from opwright.files.documents import Document
from opwright.files.npy import is_npy, read_npy
from opwright.files.npz import npz_members
from opwright.files.pictures import is_picture

Arrays = dict[str, Array]


@dataclass
class Files:
    named: dict[str, memoryview] = field(default_factory=dict)
    bare: list[memoryview] = field(default_factory=list)
    """Files without a name, which go to the inputs in order."""


class Inputs(NamedTuple):
    """What an operator or a model takes."""

    names: Sequence[str]
    """In order."""
    knows: Callable[[str], bool]
    convert: Callable[[memoryview, str], Array | None] = lambda content, name: None
    """Reads a kind of file other than npy and npz, or gives None."""


def stated_inputs(call: Mapping[str, Any]) -> dict[str, Document]:
    """The inputs of a call that has not been checked yet. Whatever is malformed is left for that check."""
    inputs = call.get("inputs")
    return {name: spec for name, spec in inputs.items() if isinstance(spec, dict)} if isinstance(inputs, dict) else {}


def take_base64(call: Document) -> tuple[Document, dict[str, memoryview]]:
    """The call without its `npy` fields, and the files that these held."""
    specs = {name: spec for name, spec in stated_inputs(call).items() if isinstance(spec.get("npy"), str)}
    files = {}
    for name, spec in specs.items():
        try:
            # base64 and MIME tools wrap their lines.
            files[name] = memoryview(base64.b64decode("".join(spec["npy"].split()), validate=True))
        except ValueError as error:
            at = f"inputs.{name[:200]}.npy"
            raise refusal("base64", at, f"{at} is not base64: {error}") from None
    emptied = {name: {**spec, "npy": None} for name, spec in specs.items()}
    return ({**call, "inputs": call["inputs"] | emptied} if specs else call), files


def read_payloads(inputs: Inputs, call: Document, files: Files) -> tuple[Document, Arrays]:
    """The call without its base64, and every payload but those that it spells as `data`."""
    call, carried = take_base64(call) if "inputs" in call else (call, {})
    specs = stated_inputs(call)
    payloads: Arrays = {}
    violations: list[Violation] = []

    def add(name: str, array: Array) -> None:
        if name in payloads:
            raise refusal("repeated_input", f"inputs.{name[:200]}", f"the input {quote(name)} was given twice")
        payloads[name] = array

    for name, content in (*carried.items(), *files.named.items()):
        try:
            add(name, _read_file(inputs, name, content, specs))
        except OpwrightError as error:
            if len(carried) + len(files.named) == 1 or error.status.code is not Code.INVALID_ARGUMENT:
                raise
            violations += error.status.violations
    if violations:
        raise OpwrightError.of(violations)
    for content in files.bare:
        free = [name for name in inputs.names if name not in payloads and specs.get(name, {}).get("data") is None]
        if not free:
            raise refusal("extra_file", "inputs", "there is a file without a name, but every input already has data")
        if is_zip(content) and not is_raw(specs, free[0]):
            for name, array in _read_npz(inputs, content, free):
                add(name, array)
        else:
            add(free[0], _read_file(inputs, free[0], content, specs))
    return call, payloads


def is_raw(specs: Mapping[str, Document], name: str) -> bool:
    return name in specs and str(specs[name].get("encoding")).lower() in ("raw", "hex")


def _read_file(inputs: Inputs, name: str, content: memoryview, specs: Mapping[str, Document]) -> Array:
    at = f"inputs.{name[:200]}"
    if is_raw(specs, name):
        return np.frombuffer(content, np.uint8)
    if is_npy(content):
        return read_npy(content, at)
    if not inputs.knows(name):
        hint = suggest(name, [*inputs.names, "call"])
        raise refusal("unknown_input", at, f"there is no input {quote(name)}{hint}")
    if is_zip(content):
        return _member_for(name, content, at)
    converted = inputs.convert(content, name)
    if converted is None and is_picture(content):
        raise refusal(
            "picture_input", at, f"{at} is a picture, which only a model takes; save its pixels as an npy file"
        )
    return read_npy(content, at) if converted is None else converted


def _member_for(name: str, content: memoryview, at: str) -> Array:
    members = npz_members(content, at, lambda found: found == name)
    if len(members) == 1 or name in members:
        return read_npy(members.get(name, next(iter(members.values()))).read(), at)
    message = f"{at} is an npz with {len(members)} arrays, {quote(list(members))}, and none is called {name!r}"
    raise refusal("npz_member", at, message)


def _read_npz(inputs: Inputs, content: memoryview, free: list[str]) -> list[tuple[str, Array]]:
    members = npz_members(content, "inputs", inputs.knows)
    names = list(members)
    # numpy.savez calls the arrays that it is given without names arr_0, arr_1 and so on.
    unnamed = len(names) == 1 or all(name.rpartition("/")[2] == f"arr_{index}" for index, name in enumerate(names))
    if unnamed and len(names) <= len(free) and not any(map(inputs.knows, names)):
        names = free[: len(names)]
    return [(name, read_npy(it.read(), f"inputs.{name[:200]}")) for name, it in zip(names, members.values())]
