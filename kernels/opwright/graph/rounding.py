"""A model's rounding, overridden by operator."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from opwright.core.schema import quote, suggest
from opwright.core.status import refusal
from opwright.ops.contract.operator import Operator

_PARAMETERS = ("requantization", "result_rounding", "arithmetic", "quantized_arithmetic")


def _modes(operator: Operator[Any]) -> dict[str, str]:
    """The parameter to which each of the operator's roundings belongs."""
    kinds = {name: field.annotation for name, field in operator.params.model_fields.items() if name in _PARAMETERS}
    return {mode.value: name for name, kind in kinds.items() if kind and issubclass(kind, Enum) for mode in kind}


def overridden(rounding: Mapping[str, str], operator: Operator[Any], file_name: str) -> dict[str, str]:
    """The parameters that `rounding` sets for one operation of a node. Its keys are in lower case."""
    key = next((name for name in (file_name.lower(), operator.name) if name in rounding), None)
    if key is None or not (modes := _modes(operator)):
        return {}
    if (mode := rounding[key].lower()) not in modes:
        message = f"{operator.name} has no rounding {quote(mode)}{suggest(mode, modes)}"
        raise refusal("rounding_known", f"rounding.{key}", message)
    return {modes[mode]: mode}


def check_used(rounding: Mapping[str, str], operations: Mapping[tuple[str, str], Operator[Any]]) -> None:
    """`operations` are the model's, by the file's name and ours."""
    known = dict.fromkeys(name for names, it in operations.items() if _modes(it) for name in names)
    for key in rounding.keys() - {name.lower() for name in known}:
        message = f"the model has no operator {quote(key)} that rounds{suggest(key, known)}"
        raise refusal("rounding_used", f"rounding.{key[:200]}", message)
