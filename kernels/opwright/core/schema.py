"""The base of every JSON document that users write, and the field types they share."""

import difflib
import math
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from opwright.core.symbols import is_symbol

_LONGEST_QUOTE = 80


def quote(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or all of them if they are few."""
    by_lower = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name[:_LONGEST_QUOTE].lower(), by_lower, n=1)
    if nearest:
        return f"; did you mean {by_lower[nearest[0]]!r}?"
    return f"; known: {', '.join(by_lower.values())}" if 0 < len(by_lower) <= 20 else ""


class Choice(StrEnum):
    """An enumeration whose values ignore letter case."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        wanted = value.lower() if isinstance(value, str) else None
        return next((member for member in cls if member.value.lower() == wanted), None)


class Schema(BaseModel):
    """Frozen and closed. A null means the same as a field left out."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, use_attribute_docstrings=True, ser_json_inf_nan="strings"
    )

    @model_validator(mode="before")
    @classmethod
    def _prepare_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = cls.model_fields
        return {
            name: _plain(value) if name in known else UnknownField(known)
            for name, value in given.items()
            if value is not None or name not in known
        }

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, unchecked."""
        return self.model_copy(update=changes)


class UnknownField:
    """Stands in for the value of an unknown field, so that its error can suggest a known name."""

    def __init__(self, known: Iterable[str]) -> None:
        self.known = known


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic) else value


def broken(rule: str, message: str, **context: Any) -> PydanticCustomError:
    """An error for a validator to raise; `field`, `expected` and `actual` reach the Violation."""
    return PydanticCustomError(rule, "{message}", {**context, "message": message})


def _listed(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return value if isinstance(value, list | tuple) else (value,)


def _paired(value: Any) -> Any:
    return tuple(item if isinstance(item, list | tuple) else (item, item) for item in _listed(value))


def _integer(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, bool):
        raise broken("int_type", "Input should be an integer, not a boolean")
    return value if is_symbol(value) else validate(value)


def _one_or_many(item: dict[str, Any]) -> WithJsonSchema:
    single = {"type": "number" if item["type"] == "number" else "integer"}
    return WithJsonSchema({"anyOf": [single, {"type": "array", "items": item}]})


def _single(value: Any) -> Any:
    """Frameworks pass one number as a tensor of shape [] or [1]."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _number(value: Any, _: ValidatorFunctionWrapHandler) -> Any:
    if is_symbol(value := _single(value)):
        return value
    if isinstance(value, int) and abs(value) < 2**64:
        return int(value)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise broken("number_type", "Input should be one number") from None


def _not_nan(value: float) -> float:
    if math.isnan(value):
        raise broken("not_nan", "it must be a number, not NaN")
    return value


Int = Annotated[int, Field(ge=-(2**63), lt=2**63), WrapValidator(_integer), WithJsonSchema({"type": "integer"})]
Ints = Annotated[tuple[Int, ...], BeforeValidator(_listed), _one_or_many({"type": "integer"})]
"""A list of integers; a single one stands for a list of one, which `Rules.per_axis` repeats for every axis."""
Floats = Annotated[tuple[float, ...], BeforeValidator(_listed), _one_or_many({"type": "number"})]
Pairs = Annotated[
    tuple[tuple[Int, Int], ...],
    BeforeValidator(_paired),
    _one_or_many({"type": "array", "items": {"type": "integer"}}),
]
"""(before, after) for each axis; an integer stands for both sides."""
Number = Annotated[int | float, WrapValidator(_number), WithJsonSchema({"type": "number"})]
"""Integers stay integers, since float64 cannot hold every 64-bit one."""
OneInt = Annotated[Int, BeforeValidator(_single)]
Real = Annotated[float, AfterValidator(_not_nan)]
"""Any float but NaN."""

NUMBERS, KEYWORD = "<numbers>", "<keyword>"
BY_FORM = Discriminator(lambda value: KEYWORD if isinstance(value, str) else NUMBERS)
"""Picks the arm of a numbers-or-keyword union by the value's form, so that a mistake gives one error, not two."""
