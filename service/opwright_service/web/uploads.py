"""Request bodies, streamed once into the buffer that kernels then read."""

import re
from functools import lru_cache
from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from opwright.core.memory import ALIGNMENT
from opwright.core.schema import quote
from opwright.core.status import OpwrightError, refusal
from opwright.files.archive import is_zip
from opwright.files.npy import PREFIX_BYTES, data_offset, is_npy
from opwright.files.payloads import Files
from opwright_service.settings import ServiceSettings
from opwright_service.web.buffers import SMALLEST_POOLED, BufferPool
from opwright_service.web.exchange import Disconnected, Request

# How browsers and httpx write a quote or a line end in a part's name.
_ESCAPED = re.compile(rb"%(22|0D|0A)")
_SMALL_FORM = 1 << 15
_PLAIN_FORM = re.compile(rb"multipart/form-data; ?boundary=([\w+-]{1,70})")
_PLAIN_PART = re.compile(
    rb'\r\nContent-Disposition: form-data; name="(\w+)"(?:; filename="[\w. -]*")?\r\n'
    rb"(?:Content-Type: [\w/.+-]+\r\n)?\r\n"
)


class _Spool:
    """Files laid end to end, each so that its array's values start on a cache line."""

    def __init__(self, pool: BufferPool, capacity: int | None) -> None:
        # A bytearray grows without copying once it is large, which suits a body of unknown length.
        self._buffer: Any = bytearray() if capacity is None else pool.lend(capacity).data
        self._start = self._end = 0

    def write(self, piece: bytes | memoryview) -> None:
        if self._start == self._end:
            gap = -(self._end + data_offset(bytes(piece[:PREFIX_BYTES]))) % ALIGNMENT
            self._buffer[self._end : self._end + gap] = bytes(gap)
            self._start = self._end = self._end + gap
        start, self._end = self._end, self._end + len(piece)
        self._buffer[start : self._end] = piece

    def end_file(self) -> slice:
        span, self._start = slice(self._start, self._end), self._end
        return span

    def view(self, span: slice) -> memoryview:
        return memoryview(self._buffer)[span]


@lru_cache(256)
def _part_name(disposition: bytes) -> str | None:
    name = parse_options_header(disposition)[1].get(b"name")
    return (name and _ESCAPED.sub(lambda code: bytes.fromhex(code[1].decode()), name).decode(errors="replace")) or None


def _malformed(why: str) -> OpwrightError:
    return refusal("multipart_format", "body", f"the multipart body is malformed: {why[:200]}")


class _Form:
    """Parts count by name alone: clients differ on file names and on a part's type."""

    def __init__(self, content_type: bytes, spool: _Spool, settings: ServiceSettings) -> None:
        self._spool, self._settings = spool, settings
        self._spans: dict[str, slice] = {}
        self._header = self._value = b""
        self._name: str | None = None
        self._whole = False
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise _malformed("its Content-Type names no boundary")
        callbacks: Any = {
            "on_header_field": self._on_header_field,
            "on_header_value": self._on_header_value,
            "on_header_end": self._on_header_end,
            "on_part_data": lambda data, start, end: spool.write(memoryview(data)[start:end]),
            "on_part_end": self._on_part_end,
            "on_end": self._on_end,
        }
        self._parser = MultipartParser(boundary, callbacks)
        self.write = self._parser.write

    def _on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _on_header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._name = _part_name(self._value)
        self._header = self._value = b""

    def _on_part_end(self) -> None:
        name, self._name = self._name, None
        if name is None:
            raise _malformed(f"part {len(self._spans) + 1} has no name")
        if name in self._spans:
            field = name if name == "call" else f"inputs.{name[:200]}"
            raise refusal("repeated_part", field, f"the part {quote(name)} was given twice")
        self._spans[name] = self._spool.end_file()
        self._settings.require_within("max_parts", len(self._spans), "body", "the body has at least {} parts")

    def _on_end(self) -> None:
        self._whole = True

    def files(self) -> Files:
        if not self._whole:
            raise _malformed(f"it is truncated, since its last boundary is missing after {len(self._spans)} parts")
        return Files({name: self._spool.view(span) for name, span in self._spans.items()})

    def close(self) -> None:
        """The callbacks make a cycle, which would keep the buffer from its pool until the next collection."""
        self._parser.callbacks = {}


def _plain_form(body: bytes, content_type: bytes, most_parts: int) -> Files | None:
    """A small form as most clients spell it, or None. The full parser takes longer than the rest of such a request."""
    if not (boundary := _PLAIN_FORM.fullmatch(content_type)):
        return None
    pieces = (b"\r\n" + body).split(b"\r\n--" + boundary[1])
    if pieces[0] or pieces[-1] != b"--\r\n":
        return None
    heads = ((_PLAIN_PART.match(piece), piece) for piece in pieces[1:-1])
    named = {head[1].decode(): memoryview(piece[head.end() :]) for head, piece in heads if head}
    return Files(named) if len(named) == len(pieces) - 2 <= most_parts else None


async def _next_piece(request: Request) -> tuple[bytes, bool]:
    message = await request.receive()
    if message["type"] != "http.request":
        raise Disconnected
    return message.get("body", b""), message.get("more_body", False)


async def read_body(
    request: Request, pool: BufferPool, settings: ServiceSettings, limit: str = "max_body_bytes"
) -> memoryview:
    """The body as it came, whatever its Content-Type. `limit` names a setting."""
    files = await read_files(request, pool, settings, limit, whole=True)
    return files.bare[0] if files.bare else memoryview(b"")


async def read_files(
    request: Request, pool: BufferPool, settings: ServiceSettings, limit: str = "max_body_bytes", whole: bool = False
) -> Files:
    """The parts of a multipart body, or any other body as one file without a name."""
    chunked = b"transfer-encoding" in request.headers or b"content-length" not in request.headers
    length = None if chunked else int(request.headers[b"content-length"])
    settings.require_within(limit, length or 0, "body", "the body has {} bytes")
    piece, more = await _next_piece(request)
    small = length is not None and length <= _SMALL_FORM
    while more and (small or len(piece) < PREFIX_BYTES):
        rest, more = await _next_piece(request)
        piece += rest
    received = len(piece)
    settings.require_within(limit, received, "body", "the body has at least {} bytes")
    content_type = request.headers.get(b"content-type", b"")
    multipart = content_type[:10].lower() == b"multipart/" and not (whole or is_npy(piece) or is_zip(piece))
    if not (more or multipart) and received < SMALLEST_POOLED:
        return Files(bare=[memoryview(piece)] if piece else [])
    if small and multipart and (files := _plain_form(piece, content_type, settings.max_parts)):
        return files

    # A part's own header takes at least half of the gap that aligns it.
    gaps = ALIGNMENT + (min(length or 0, ALIGNMENT * settings.max_parts) if multipart else 0)
    spool, form = _Spool(pool, None if length is None else length + gaps), None
    try:
        form = _Form(content_type, spool, settings) if multipart else None
        write = form.write if form else spool.write
        write(piece)
        while more:
            piece, more = await _next_piece(request)
            received += len(piece)
            settings.require_within(limit, received, "body", "the body has at least {} bytes")
            write(piece)
        return form.files() if form else Files(bare=[spool.view(spool.end_file())])
    except FormParserError as error:
        raise _malformed(str(error)) from None
    finally:
        if form:
            form.close()
