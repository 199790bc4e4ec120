"""Request bodies, streamed once into the buffer that kernels then read."""

import re
import zlib
from collections.abc import AsyncIterator
from typing import Any

import anyio.lowlevel
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from opwright.core.memory import ALIGNMENT
from opwright.core.schema import quote
from opwright.core.status import Code, OpwrightError, refusal
from opwright.files.npy import PREFIX_BYTES, data_offset
from opwright_service.settings import ServiceSettings
from opwright_service.web.buffers import BufferPool

WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}
"""What zlib calls each Content-Encoding."""
_INFLATED_AT_ONCE = 1 << 18
# How browsers, curl and httpx write a quote or a line end in a part's name.
_ESCAPED = re.compile(rb"%(22|0D|0A)")


async def inflate(pieces: AsyncIterator[bytes], coding: str) -> AsyncIterator[bytes]:
    """In small pieces, so that the reader can stop at its limit and other requests go on meanwhile."""
    if coding not in WINDOW_BITS:
        message = f"the Content-Encoding {quote(coding)} is not supported; use gzip or deflate"
        raise refusal("content_encoding", "Content-Encoding", message, code=Code.UNSUPPORTED)
    stream = zlib.decompressobj(WINDOW_BITS[coding])
    try:
        async for piece in pieces:
            while piece:
                if stream.eof:  # Parallel compressors write one member after another.
                    stream = zlib.decompressobj(WINDOW_BITS[coding])
                yield stream.decompress(piece, _INFLATED_AT_ONCE)
                piece = stream.unused_data if stream.eof else stream.unconsumed_tail
                await anyio.lowlevel.checkpoint()
        if not stream.eof:
            raise zlib.error("it is truncated")
    except zlib.error as error:
        raise refusal("content_encoding", "body", f"the body is not {coding} data: {error}") from None


class UploadBuffer:
    """Files laid end to end, each so that its array's values start on a cache line."""

    def __init__(self, pool: BufferPool, length: int | None, most_files: int) -> None:
        # A part's own header takes at least half of the gap that aligns it.
        gaps = ALIGNMENT + min(length or 0, ALIGNMENT * (most_files - 1))
        # A bytearray grows without copying once it is large, which suits a body of unknown length.
        self._buffer: Any = bytearray() if length is None else pool.lend(length + gaps).data
        self._spans: list[slice] = []
        self._start = self._end = 0

    def write(self, piece: bytes | memoryview) -> None:
        if self._start == self._end:
            gap = -(self._end + data_offset(bytes(piece[:PREFIX_BYTES]))) % ALIGNMENT
            self._buffer[self._end : self._end + gap] = bytes(gap)
            self._start = self._end = self._end + gap
        start, self._end = self._end, self._end + len(piece)
        self._buffer[start : self._end] = piece

    def end_file(self) -> None:
        self._spans.append(slice(self._start, self._end))
        self._start = self._end

    def files(self) -> list[memoryview]:
        return [memoryview(self._buffer)[span] for span in self._spans]


def _malformed(why: str) -> OpwrightError:
    return refusal("multipart_format", "body", f"the multipart body is malformed: {why[:200]}")


def _part_name(headers: bytes) -> str:
    disposition = re.search(rb"(?im)^content-disposition(.*)", headers)
    if not (name := disposition and parse_options_header(disposition[1])[1].get(b"name")):
        raise _malformed("a part has no name")
    return _ESCAPED.sub(lambda code: bytes.fromhex(code[1].decode()), name).decode(errors="replace")


async def read_parts(
    first: bytes, rest: AsyncIterator[bytes], content_type: str, buffer: UploadBuffer, settings: ServiceSettings
) -> list[tuple[str, memoryview]]:
    """Parts count by name alone: clients differ on file names and on a part's type."""
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise _malformed("its Content-Type names no boundary")
    names: list[str] = []
    headers, ends = bytearray(), list[bool]()

    def end_part() -> None:
        names.append(_part_name(bytes(headers)))
        settings.require_within("max_parts", len(names), "body", "the body has at least {} parts")
        headers.clear()
        buffer.end_file()

    def add_to_header(data: bytes, start: int, end: int) -> None:
        headers.extend(data[start:end])

    callbacks: Any = {
        "on_header_field": add_to_header,
        "on_header_value": add_to_header,
        "on_header_end": lambda: headers.extend(b"\n"),
        "on_part_data": lambda data, start, end: buffer.write(memoryview(data)[start:end]),
        "on_part_end": end_part,
        "on_end": lambda: ends.append(True),
    }
    try:
        (parser := MultipartParser(boundary, callbacks)).write(first)
        async for piece in rest:
            parser.write(piece)
    except FormParserError as error:
        raise _malformed(str(error)) from None
    if not ends:
        raise _malformed(f"it is truncated, since its last boundary is missing after {len(names)} parts")
    return list(zip(names, buffer.files()))
