"""Every operator, by name. A module under `opwright.ops` adds its own by calling `register`."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Any

import opwright.ops
from opwright.core.schema import quote, suggest
from opwright.core.status import Code, refusal
from opwright.ops.contract.operator import RESERVED_PORTS, Operator

_registered: dict[str, Operator[Any]] = {}


def register(family: str, *new: Operator[Any]) -> None:
    """`family` is also the operators' OpenAPI tag, which names a module of every generated client. It never changes."""
    for operator in new:
        assert operator.name not in _registered, f"{operator.name} is registered twice"
        ports = [port.name for port in operator.inputs + operator.outputs]
        assert RESERVED_PORTS.isdisjoint(ports) and len(set(ports)) == len(ports), f"{operator.name}: port names clash"
        operator.family = family
        _registered[operator.name] = operator


@cache
def operators() -> Mapping[str, Operator[Any]]:
    for module in pkgutil.walk_packages(opwright.ops.__path__, "opwright.ops."):
        importlib.import_module(module.name)
    return dict(sorted(_registered.items()))


def find_operator(name: str) -> Operator[Any]:
    if name not in operators():
        message = f"there is no operator {quote(name)}{suggest(name, operators())}"
        raise refusal("unknown_operator", "operator", message, code=Code.NOT_FOUND)
    return operators()[name]
