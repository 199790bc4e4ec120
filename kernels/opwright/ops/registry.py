"""Every operator, by name. A module under `opwright.ops` adds its own by calling `register`."""

import difflib
import importlib
import pkgutil
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import opwright.ops
from opwright.core.forking import delay_fork
from opwright.core.schema import quote
from opwright.core.status import Code, refusal
from opwright.ops.contract.operator import RESERVED_PORTS, Operator

_LONGEST_NAME = 200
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
@delay_fork()
def operators() -> Mapping[str, Operator[Any]]:
    for module in pkgutil.walk_packages(opwright.ops.__path__, "opwright.ops."):
        importlib.import_module(module.name)
    return dict(sorted(_registered.items()))


def find_operator(name: str) -> Operator[Any]:
    if name not in operators():
        message = f"there is no operator {quote(name)}{_hint(name)}"
        raise refusal("unknown_operator", "operator", message, code=Code.NOT_FOUND)
    return operators()[name]


def _plain_name(name: str) -> str:
    """Without a namespace, the prefix and suffix of ACL's classes, letter case and underscores."""
    name = re.sub(r"^(NE|CL|Cpu|Cl)(?=[A-Z])|Layer$", "", re.split(r"[.:]", name)[-1])
    return name.lower().replace("_", "")


def _hint(name: str) -> str:
    """The end of the message about an unknown name: the operators that a framework calls so, or nearly so."""
    meanings: dict[str, list[str]] = {}
    for operator in operators().values():
        for plain in {_plain_name(it) for it in (operator.name, *operator.aliases)}:
            meanings.setdefault(plain, []).append(repr(operator.name))
    # NEG and CLIP only look as if they had ACL's prefix.
    spellings = (name.lower(), _plain_name(name[:_LONGEST_NAME]))
    found = [it for it in spellings if it in meanings] or difflib.get_close_matches(spellings[1], meanings, n=1)
    return f"; did you mean {' or '.join(meanings[found[0]])}?" if found else ""
