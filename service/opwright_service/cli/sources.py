"""Arguments that stand for files and documents."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from opwright.core.status import refusal
from opwright.files.archive import read_file
from opwright.files.documents import Document, read_json
from opwright.files.payloads import Files
from opwright.files.safetensors import safetensors_chunks
from opwright_service.cli.torch_files import is_torch_file, read_torch_file


def read_argument(path: str) -> memoryview:
    if is_torch_file(Path(path)):
        return memoryview(b"".join(safetensors_chunks(read_torch_file(Path(path)))))
    return memoryview(sys.stdin.buffer.read()) if path == "-" else read_file(Path(path))


def read_document(argument: str | None, field: str) -> Document:
    """JSON itself, or the file that holds it, with or without curl's @."""
    if argument is None:
        return {}
    if argument.lstrip("\ufeff \t\r\n").startswith(("{", "[")) and not os.path.isfile(argument):
        return read_json(os.fsencode(argument), field)
    return read_json(read_argument(argument if os.path.exists(argument) else argument.removeprefix("@")), field)


def is_named(argument: str) -> bool:
    """A file whose own name has an equals sign is still that file."""
    return "=" in argument and not os.path.exists(argument)


def _name_and_path(argument: str) -> tuple[str, str]:
    """Either may hold an equals sign, so it is cut where a file follows."""
    # Shells do not all expand a tilde after the equals sign.
    cuts = [(argument[:at], os.path.expanduser(argument[at + 1 :])) for at, it in enumerate(argument) if it == "="]
    return next((cut for cut in cuts if os.path.exists(cut[1])), cuts[0])


def read_files(arguments: Sequence[str]) -> Files:
    files = Files()
    for argument in arguments:
        if not is_named(argument):
            files.bare.append(read_argument(argument))
            continue
        name, path = _name_and_path(argument)
        if name in files.named:
            raise refusal("repeated_input", f"inputs.{name}", f"the input {name!r} was given twice")
        files.named[name] = read_argument(path)
    return files
