"""A guard in front of Uvicorn's HTTP protocol, which it uses through asyncio's interface alone.

Uvicorn puts no bound on a request's headers, in bytes or in time. It also loses the body of a request that offers to
upgrade, as Java's client and `curl --http2` do.
"""

import asyncio
import re
from http import HTTPStatus
from typing import Any, ClassVar

import httptools
from uvicorn.config import HTTP_PROTOCOLS
from uvicorn.importer import import_from_string

from opwright.core.status import OpwrightError, refusal
from opwright_service.settings import ServiceSettings
from opwright_service.web.error_handlers import error_response

_UPGRADE = re.compile(rb"(?i)\r\nupgrade:[^\r]*")
_LONGEST_URL = 0xFFFF
"""The most that Uvicorn can parse."""


class GuardedConnection(asyncio.Protocol):
    settings: ClassVar[ServiceSettings]
    """Set once in each process: Uvicorn makes the instances."""

    def __init__(self, **arguments: Any) -> None:
        self._inner: asyncio.Protocol = import_from_string(HTTP_PROTOCOLS["httptools"])(**arguments)
        self.pause_writing, self.resume_writing = self._inner.pause_writing, self._inner.resume_writing  # type: ignore[method-assign]
        self._parser: Any = self._new_parser()
        self._held, self._is_in_headers, self._url_bytes = b"", True, 0
        self._deadline: asyncio.TimerHandle | None = None

    def _new_parser(self) -> Any:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As Uvicorn's own does.
        return parser

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._inner.connection_made(transport)
        self._start_deadline()

    def connection_lost(self, error: Exception | None) -> None:
        self.on_headers_complete()
        self._parser = None
        self._inner.connection_lost(error)

    def on_message_begin(self) -> None:
        self._is_in_headers, self._url_bytes = True, 0

    def on_url(self, piece: bytes) -> None:
        self._url_bytes += len(piece)

    def on_headers_complete(self) -> None:
        self._is_in_headers = False
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _start_deadline(self) -> None:
        seconds = self.settings.max_idle_seconds
        self._deadline = self._deadline or asyncio.get_running_loop().call_later(seconds, self._transport.close)

    def data_received(self, data: bytes) -> None:
        """Bytes are held back while a request's headers are incomplete."""
        received, self._held = self._held + data, b""
        try:
            self._parser.feed_data(data)
            if self._url_bytes > _LONGEST_URL:
                message = f"the path and query have over {_LONGEST_URL} bytes; send a long call as a part of a form"
                raise refusal("http_syntax", "", message)
            if self._is_in_headers:
                self.settings.require_within("max_header_bytes", len(received), "", "the headers have {} bytes")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(received, len(received) - len(data) + upgrade.args[0])
        except httptools.HttpParserError as error:
            self._refuse(refusal("http_syntax", "", f"this is no HTTP/1.1 request: {error}"))
        except OpwrightError as error:
            self._refuse(error)
        else:
            if self._is_in_headers:
                self._held = received
                self._start_deadline()
            else:
                self._inner.data_received(received)

    def _decline_upgrade(self, received: bytes, end_of_headers: int) -> None:
        headers, count = _UPGRADE.subn(b"", received[:end_of_headers])
        if not count:
            self._refuse(refusal("method", "method", "this is no proxy, so it takes no CONNECT"))
            return
        self._parser = self._new_parser()
        self.data_received(headers + received[end_of_headers:])

    def _refuse(self, error: OpwrightError) -> None:
        response = error_response(error, "/v2")  # The path is not known, and this form serves both protocols.
        status = HTTPStatus(response.status_code)
        lines = [f"HTTP/1.1 {status.value} {status.phrase}".encode(), *map(b": ".join, response.raw_headers)]
        self._transport.write(b"\r\n".join([*lines, b"connection: close", b"", bytes(response.body)]))
        self._transport.close()
