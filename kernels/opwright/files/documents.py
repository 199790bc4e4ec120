"""JSON as users write it, and as Opwright answers."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from opwright.core.schema import quote
from opwright.core.settings import settings
from opwright.core.status import Code, SchemaError, Violation
from opwright.files.archive import Bytes, byte_view
from opwright.files.npy import is_npy

Document = dict[str, Any]

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# The json module keeps Python's lock from start to end, unless it calls back. Other threads would wait meanwhile.
_READ_AT_ONCE_BYTES, _WRITTEN_AT_ONCE = 1 << 18, 1 << 12
_CALLING_BACK: dict[str, Any] = {"parse_float": lambda text: float(text), "parse_int": lambda text: int(text)}


def _malformed(rule: str, field: str, message: str) -> SchemaError:
    return SchemaError.of([Violation(rule=rule, field=field, message=message)])


def read_json(buffer: Bytes, field: str) -> dict[str, Any]:
    """One JSON object. Raises SchemaError."""

    def unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            [(key, count)] = Counter(key for key, _ in pairs).most_common(1)
            raise _malformed("repeated_field", field, f"{field} gives {quote(key)} {count} times in one object")
        return members

    view = byte_view(buffer)
    try:
        text = str(view, json.detect_encoding(bytes(view[:4])))
        document = json.loads(
            text, object_pairs_hook=unrepeated, **(_CALLING_BACK if len(text) > _READ_AT_ONCE_BYTES else {})
        )
        if _is_too_deep(document):
            raise RecursionError
        if _ESCAPED_SURROGATE.search(text):
            json.dumps(document, ensure_ascii=False).encode()  # Half a surrogate pair is no text.
    except RecursionError:
        message = f"{field} is nested more than {settings().max_json_depth} levels deep (OPWRIGHT_MAX_JSON_DEPTH)"
        raise SchemaError.of(
            [Violation(rule="json_depth", field=field, message=message)], Code.LIMIT_EXCEEDED
        ) from None
    except ValueError as error:
        why = "it is an npy file" if is_npy(view) else str(error)[:200] if view else "it is empty"
        raise _malformed("json_syntax", field, f"{field} is not JSON: {why}") from None
    if not isinstance(document, dict):
        raise _malformed("json_object", field, f"{field} must be a JSON object, not {quote(document)}")
    return document


def _is_too_deep(document: Any) -> bool:
    level = [document] if isinstance(document, list | dict) else []
    for _ in range(settings().max_json_depth):
        children = (node.values() if isinstance(node, dict) else node for node in level)
        if not (level := [child for group in children for child in group if type(child) in (list, dict)]):
            return False
    return True


def plain(answer: BaseModel) -> dict[str, Any]:
    """An answer as JSON values. What does not apply is left out, but every violation has the same five fields."""
    document: dict[str, Any] = json.loads(answer.model_dump_json(exclude_none=True, fallback=str))
    for violation in document.get("status", document).get("violations", ()):
        violation |= {key: violation.get(key) for key in ("expected", "actual")}
    return document


def json_bytes(document: Any) -> bytes:
    """In ASCII, so that it may also stand in a header."""
    return json.dumps(plain(document) if isinstance(document, BaseModel) else document, separators=(",", ":")).encode()


def long_json_bytes(document: dict[str, Any]) -> bytes:
    """`json_bytes` for a document with tensors' values, written a little at a time."""
    return b"".join(_pieces(document))


def _value_count(node: Any) -> int:
    """The first item of a list stands for the others, as in a tensor."""
    if isinstance(node, dict):
        return sum(map(_value_count, node.values())) or 1
    if not (isinstance(node, list) and node):
        return 1
    return sum(map(_value_count, node)) if isinstance(node[0], dict) else len(node) * _value_count(node[0])


def _pieces(node: Any) -> Iterator[bytes]:
    if _value_count(node) <= _WRITTEN_AT_ONCE:
        yield json_bytes(node)
    elif isinstance(node, dict):
        for index, (key, member) in enumerate(node.items()):
            yield (b"," if index else b"{") + json_bytes(key) + b":"
            yield from _pieces(member)
        yield b"}"
    else:
        step = 0 if isinstance(node[0], dict) else _WRITTEN_AT_ONCE // _value_count(node[0])
        for start in range(0, len(node), step or 1):
            yield b"," if start else b"["
            yield from [json_bytes(node[start : start + step])[1:-1]] if step else _pieces(node[start])
        yield b"]"
