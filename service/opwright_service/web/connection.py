"""One HTTP connection. Uvicorn's own puts no bound on a request's headers, in bytes or in time."""

import asyncio
from typing import Any, ClassVar

import httptools
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from opwright.core.status import Code, OpwrightError, refusal
from opwright_service.settings import ServiceSettings
from opwright_service.web.exchange import error_reply


class Connection(HttpToolsProtocol):
    settings: ClassVar[ServiceSettings]
    """Set once in each process: Uvicorn makes the instances."""
    _head_bytes: int | None = 0
    """None while a body arrives."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look_for_stall(False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def _look_for_stall(self, stalled_after: object) -> None:
        """Now and then, since a timer for each request would slow the small ones."""
        answered = self.cycle is None or self.cycle.response_complete
        stalled = answered and self.timeout_keep_alive_task is None
        if stalled and stalled_after is self.cycle:
            self.transport.close()
            return
        seconds = self.settings.max_idle_seconds
        self._watch = self.loop.call_later(seconds, self._look_for_stall, self.cycle if stalled else False)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
            if self._head_bytes:
                self.settings.require_within("max_header_bytes", self._head_bytes, "", "the headers have {} bytes")
        except httptools.HttpParserUpgrade as upgrade:
            self._go_on_without_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            self._refuse(refusal("http_syntax", "", f"this is no HTTP/1.1 request: {error}"))
        except OpwrightError as error:
            self._refuse(error)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """A large piece is handed on as it is. Uvicorn would copy it into a bytearray, and out again."""
        cycle: Any = self.cycle
        if len(body) > HIGH_WATER_LIMIT and not (cycle.body or cycle.response_complete):
            cycle.body = body
            self.flow.pause_reading()
            cycle.message_event.set()
            return
        if type(cycle.body) is bytes:
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _go_on_without_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer HTTP/2 this way, and the parser then leaves the body unread."""
        if (method := self.parser.get_method()) == b"CONNECT":
            self._refuse(refusal("method", "method", "this is no proxy", code=Code.UNSUPPORTED))
            return
        start = b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())
        lines = [start, *(b"%s: %s" % header for header in self.headers if header[0] != b"upgrade")]
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _refuse(self, error: OpwrightError) -> None:
        reply = error_reply(error, for_oip=True)
        headers: Any = [*reply.headers, (b"content-length", b"%d" % reply.length), (b"connection", b"close")]
        lines = [b"%s: %s\r\n" % header for header in headers]
        self.transport.write(b"".join([STATUS_LINE[reply.status], *lines, b"\r\n", *reply.chunks]))
        self.transport.close()
