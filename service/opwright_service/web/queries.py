"""Query parameters: what the routes' own models build on, and the checks that FastAPI does not make."""

from collections.abc import Callable
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from fastapi import Request
from pydantic import BaseModel, ConfigDict, model_validator

from opwright.core.schema import quote, suggest
from opwright.core.status import SchemaError, Violation


class QueryModel(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, given: dict[str, Any]) -> dict[str, Any]:
        """An empty value is the same as none, but a flag's name alone switches it on."""
        flags = [name for name, value in given.items() if value == "" and _is_flag(cls, name)]
        values = {
            name: [it for it in value if it] if isinstance(value, list) else value for name, value in given.items()
        }
        return {name: value for name, value in values.items() if value} | dict.fromkeys(flags, True)

    @classmethod
    def may_repeat(cls, name: str) -> bool:
        return _is_list(cls.model_fields[name].annotation)


def _is_list(annotation: Any) -> bool:
    origin = get_origin(annotation)
    return origin in (list, tuple) or (origin is not dict and any(map(_is_list, get_args(annotation))))


def _is_flag(model: type[BaseModel], name: str) -> bool:
    return name in model.model_fields and model.model_fields[name].annotation is bool


def bad_query(rule: str, name: str, message: str) -> SchemaError:
    return SchemaError.of([Violation(rule=rule, field=name[:200], message=message)])


@cache
def query_model(endpoint: Callable[..., Any]) -> type[QueryModel]:
    model: type[QueryModel] = get_type_hints(endpoint).get("query", QueryModel)
    return model


def check_query(request: Request) -> None:
    """FastAPI would ignore an unknown name, and all but the last of a repeated one."""
    model = query_model(request.scope["endpoint"])
    for name in request.query_params:
        if name not in model.model_fields:
            message = f"there is no query parameter {quote(name)} here{suggest(name, model.model_fields)}"
            raise bad_query("unknown_field", name, message)
        if (count := len(request.query_params.getlist(name))) > 1 and not model.may_repeat(name):
            raise bad_query("repeated_field", name, f"the query gives {name} {count} times")
