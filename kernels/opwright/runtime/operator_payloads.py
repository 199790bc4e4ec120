"""An operator's call whose inputs come as files."""

from typing import Any

from opwright.files.documents import Document
from opwright.files.payloads import Files, Inputs, read_payloads
from opwright.ops.contract.operator import Arity, Arrays, Operator

_NAMED_MEMBERS = 16
"""How many of an npz's unnamed arrays a variadic port takes."""


def _inputs_of(operator: Operator[Any], members: int) -> Inputs:
    """`members` is how many names a variadic port is given."""
    names: list[str] = []
    for port in operator.inputs:
        names += [f"{port.name}_{index}" for index in range(members)] if port.arity is Arity.VARIADIC else [port.name]
    return Inputs(names, lambda name: any(port.matches(name) for port in operator.inputs))


def operator_payloads(operator: Operator[Any], call: Document, files: Files) -> tuple[Document, Arrays]:
    return read_payloads(_inputs_of(operator, max(len(files.bare) + len(files.named), _NAMED_MEMBERS)), call, files)
