"""The registry's operators, as the service lists them."""

import inspect
from functools import cache
from typing import Any

from pydantic_core import to_jsonable_python

from opwright.core.status import Answer
from opwright.ops.contract.operator import Arity, Port
from opwright.ops.registry import find_operator, operators
from opwright.runtime.selection import kernel_names


class PortEntry(Answer):
    name: str
    description: str
    arity: Arity
    """A variadic port is given as NAME_0, NAME_1 and so on."""
    binds: str | None = None
    """The parameter that this small tensor stands for."""


class OperatorEntry(Answer):
    name: str
    family: str
    aliases: list[str] = []
    """What ACL, ONNX, PyTorch and TFLite call it."""
    description: str
    inputs: list[PortEntry]
    outputs: list[PortEntry]
    params: dict[str, Any]
    """A JSON Schema. Where frameworks differ, `x-conventions` holds the default under each."""
    example: dict[str, Any]
    """A valid Call."""
    kernels: list[str]
    """In order of preference. `reference` is plain NumPy."""


class OperatorList(Answer):
    operators: list[OperatorEntry]


def _ports(ports: tuple[Port, ...]) -> list[PortEntry]:
    return [PortEntry(name=it.name, description=it.description, arity=it.arity, binds=it.binds) for it in ports]


@cache
def operator_entry(name: str) -> OperatorEntry:
    operator = find_operator(name)
    return OperatorEntry(
        name=name,
        family=operator.family,
        aliases=list(operator.aliases),
        description=inspect.cleandoc(operator.description),
        inputs=_ports(operator.inputs),
        outputs=_ports(operator.outputs),
        params=operator.params.model_json_schema(),
        example=to_jsonable_python(operator.example.call()),
        kernels=kernel_names(name),
    )


def operator_list() -> OperatorList:
    return OperatorList(operators=[operator_entry(name) for name in operators()])
