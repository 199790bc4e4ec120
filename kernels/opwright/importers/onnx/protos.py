"""Reading the plain fields of ONNX's protobuf messages."""

from collections.abc import Iterable
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet  # type: ignore[import-untyped]
from onnx import OperatorSetIdProto


def text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def domain_of(field: str) -> str:
    return "" if field == "ai.onnx" else text(field)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def unknown_fields(message: Any) -> list[str]:
    """Names the fields, and the values of enums, that come from a later ONNX than the installed one."""
    known = message.DESCRIPTOR.fields_by_number
    return [
        f"that value of {known[number].name}" if number in known else f"the field number {number}"
        for number in sorted({it.field_number for it in UnknownFieldSet(message)})[:10]
    ]
