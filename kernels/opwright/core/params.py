"""The base of every operator's parameters, and those on which frameworks differ."""

from typing import Any

from pydantic import Field

from opwright.core.call import Convention
from opwright.core.schema import Schema

CONVENTIONS_KEY = "x-conventions"


class Params(Schema):
    """An operator's parameters."""


def by_convention(acl: object, *, onnx: object = None, pytorch: object = None, tflite: object = None) -> Any:
    """Declares a parameter on which frameworks differ. One that is not named here agrees with ACL.

    The schema shows no default, since generated clients would send it and so override the convention.
    """
    named = {Convention.ACL: acl, Convention.ONNX: onnx, Convention.PYTORCH: pytorch, Convention.TFLITE: tflite}
    values: Any = {convention.value: acl if value is None else value for convention, value in named.items()}
    return Field(default_factory=lambda: acl, json_schema_extra={CONVENTIONS_KEY: values})


def convention_defaults(params: type[Params]) -> dict[str, dict[str, Any]]:
    """For each parameter declared `by_convention`, its value under each convention."""
    extras: dict[str, Any] = {name: field.json_schema_extra or {} for name, field in params.model_fields.items()}
    return {name: extra[CONVENTIONS_KEY] for name, extra in extras.items() if CONVENTIONS_KEY in extra}
