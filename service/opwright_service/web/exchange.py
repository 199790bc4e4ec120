"""A request and its reply, directly on ASGI. A framework's own would cost more than a small kernel does."""

from collections.abc import Awaitable, Callable, Collection, MutableMapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from opwright.core.schema import quote, suggest
from opwright.core.status import Code, OpwrightError, SchemaError, Violation
from opwright.files.archive import Chunks, byte_view
from opwright.files.documents import json_bytes, long_json_bytes, plain

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

JSON, BINARY = b"application/json", b"application/octet-stream"
HTTP_STATUS = {
    Code.INVALID_ARGUMENT: 400,
    Code.UNSUPPORTED: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.LIMIT_EXCEEDED: 413,
    Code.RUNTIME_ERROR: 500,
    Code.UNAVAILABLE: 503,
}
_ERROR_HEADERS = {
    Code.UNAUTHENTICATED: [(b"www-authenticate", b"Bearer")],
    Code.UNAVAILABLE: [(b"retry-after", b"1")],
}
_JOINED_BELOW = 1 << 16
# An event loop may copy what the socket does not take at once, so it is handed no more than this.
_LARGEST_WRITE = 1 << 22
_LONGEST_REMEMBERED_QUERY = 4096


class Disconnected(Exception):
    """The client left before its work began."""


def bad_query(rule: str, name: str, message: str) -> SchemaError:
    return SchemaError.of([Violation(rule=rule, field=name[:200], message=message)])


def _parse_query(text: bytes) -> dict[str, list[str]]:
    query: dict[str, list[str]] = {}
    for name, value in parse_qsl(text.decode(errors="replace"), keep_blank_values=True):
        query.setdefault(name, []).extend([value] if value else [])
    return query


_remembered_query = lru_cache(256)(_parse_query)


class Request:
    def __init__(
        self, headers: dict[bytes, bytes], query: bytes, receive: Receive, name: str, known_query: Collection[str]
    ) -> None:
        self.receive = receive
        self.name = name
        """The operator or model in the path."""
        self.headers = headers
        self.query = (_remembered_query if len(query) <= _LONGEST_REMEMBERED_QUERY else _parse_query)(query)
        for key in self.query:
            if key not in known_query:
                message = f"there is no query parameter {quote(key)} here{suggest(key, known_query)}"
                raise bad_query("unknown_field", key, message)

    def text(self, key: str) -> str | None:
        values = self.query.get(key)
        if values and len(values) > 1:
            raise bad_query("repeated_field", key, f"the query gives {key} {len(values)} times")
        return values[0] if values else None

    def integer(self, key: str) -> int | None:
        text = self.text(key)
        try:
            return None if text is None else int(text)
        except ValueError:
            raise bad_query("int_parsing", key, f"{key} must be an integer, not {quote(text)}") from None

    def flag(self, key: str) -> bool:
        text = (self.text(key) or str(key in self.query)).lower()
        if text not in ("true", "1", "false", "0"):
            raise bad_query("bool_parsing", key, f"{key} must be true or false, not {quote(text)}")
        return text in ("true", "1")


class Reply(NamedTuple):
    chunks: Chunks
    headers: Headers
    status: int = 200

    @property
    def length(self) -> int:
        return sum(map(len, self.chunks))

    async def send(self, send: Send, more_headers: Headers) -> None:
        length = self.length
        headers = [*self.headers, *more_headers, (b"content-length", b"%d" % length)]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        if length < _JOINED_BELOW:
            await send({"type": "http.response.body", "body": b"".join(self.chunks)})
            return
        for chunk in map(byte_view, self.chunks):
            for start in range(0, len(chunk), _LARGEST_WRITE):
                piece = chunk[start : start + _LARGEST_WRITE]
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b""})


def json_reply(document: Any, status: int = 200, headers: Headers | None = None) -> Reply:
    return Reply([json_bytes(document)], [(b"content-type", JSON), *(headers or ())], status)


def tensors_reply(document: dict[str, Any], headers: Headers) -> Reply:
    return Reply([long_json_bytes(document)], [(b"content-type", JSON), *headers])


def error_reply(error: OpwrightError, for_oip: bool = False) -> Reply:
    """Clients of the Open Inference Protocol read `error`, and know no 422."""
    status = error.status
    headers = list(_ERROR_HEADERS.get(status.code, ()))
    if any(violation.rule == "max_idle_seconds" for violation in status.violations):
        headers.append((b"connection", b"close"))
    if for_oip:
        return json_reply({"error": status.description, **plain(status)}, HTTP_STATUS[status.code], headers)
    return json_reply(status, 422 if isinstance(error, SchemaError) else HTTP_STATUS[status.code], headers)
