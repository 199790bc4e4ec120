"""The buffer that an upload is streamed into and kernels then read, and the decoders in front of it."""

import re
import zlib
from collections.abc import Iterator
from threading import Event
from typing import Any, NamedTuple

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


class Part(NamedTuple):
    name: str
    """Empty for a body that is no form."""
    content: memoryview
    has_filename: bool


class Inflater:
    """Undoes a Content-Encoding in small pieces, so that the reader can stop at its limit."""

    def __init__(self, coding: str) -> None:
        if coding not in WINDOW_BITS:
            message = f"the Content-Encoding {quote(coding)} is not supported; use gzip or deflate"
            raise refusal("content_encoding", "Content-Encoding", message, code=Code.UNSUPPORTED)
        self._coding, self._stream = coding, zlib.decompressobj(WINDOW_BITS[coding])

    def feed(self, piece: bytes, is_last: bool) -> Iterator[bytes]:
        try:
            while piece:
                if self._stream.eof:  # Parallel compressors write one member after another.
                    self._stream = zlib.decompressobj(WINDOW_BITS[self._coding])
                yield self._stream.decompress(piece, _INFLATED_AT_ONCE)
                piece = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if is_last and not self._stream.eof:
                raise zlib.error("it is truncated")
        except zlib.error as error:
            raise refusal("content_encoding", "body", f"the body is not {self._coding} data: {error}") from None


class UploadBuffer:
    """Files laid end to end, each so that its array's values start on a cache line."""

    def __init__(self, pool: BufferPool, length: int | None, most_parts: int = 0) -> None:
        # A part's own header takes at least half of the gap that aligns it.
        gaps = ALIGNMENT + min(length or 0, ALIGNMENT * most_parts)
        # A bytearray grows without copying once it is large, which suits a body of unknown length.
        self._buffer: Any = bytearray() if length is None else pool.lend(length + gaps).data
        self.spans: list[tuple[str, slice, bool]] = []
        self._start = self._end = 0

    def write(self, piece: bytes | memoryview) -> None:
        if self._start == self._end:
            gap = -(self._end + data_offset(bytes(piece[:PREFIX_BYTES]))) % ALIGNMENT
            self._buffer[self._end : self._end + gap] = bytes(gap)
            self._start = self._end = self._end + gap
        start, self._end = self._end, self._end + len(piece)
        self._buffer[start : self._end] = piece

    def end_file(self, name: str, has_filename: bool) -> None:
        self.spans.append((name, slice(self._start, self._end), has_filename))
        self._start = self._end

    def files(self) -> list[Part]:
        """Without calls of `end_file`, all that was written is one file with an empty name."""
        spans = self.spans or [("", slice(self._start, self._end), False)]
        return [Part(name, memoryview(self._buffer)[span], has_filename) for name, span, has_filename in spans]


def _malformed(why: str) -> OpwrightError:
    return refusal("multipart_format", "body", f"the multipart body is malformed: {why[:200]}")


def _disposition(headers: bytes) -> tuple[str, bool]:
    """A part's name, and whether it has a file name."""
    found = re.search(rb"(?im)^content-disposition(.*)", headers)
    options = parse_options_header(found[1])[1] if found else {}
    if not options.get(b"name"):
        raise _malformed("a part has no name")
    name = _ESCAPED.sub(lambda code: bytes.fromhex(code[1].decode()), options[b"name"])
    return name.decode(errors="replace"), bool(options.get(b"filename"))


class FormReader:
    """Parts count by name alone: clients differ on file names and on a part's type."""

    def __init__(self, content_type: str, pool: BufferPool, length: int | None, settings: ServiceSettings) -> None:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise _malformed("its Content-Type names no boundary")
        # The callbacks do not refer to `self`: a cycle would keep the buffer from its pool.
        self._buffer, self._ended = buffer, ended = UploadBuffer(pool, length, settings.max_parts), Event()
        headers = bytearray()

        def end_part() -> None:
            buffer.end_file(*_disposition(bytes(headers)))
            headers.clear()
            settings.require_within("max_parts", len(buffer.spans), "body", "the body has at least {} parts")

        callbacks: Any = {
            "on_header_field": lambda data, start, end: headers.extend(data[start:end]),
            "on_header_value": lambda data, start, end: headers.extend(data[start:end]),
            "on_header_end": lambda: headers.extend(b"\n"),
            "on_part_data": lambda data, start, end: buffer.write(memoryview(data)[start:end]),
            "on_part_end": end_part,
            "on_end": ended.set,
        }
        self._parser = MultipartParser(boundary, callbacks)

    def write(self, piece: bytes) -> None:
        try:
            self._parser.write(piece)
        except FormParserError as error:
            raise _malformed(str(error)) from None

    def files(self) -> list[Part]:
        if not self._ended.is_set():
            raise _malformed(f"it is truncated: its last boundary is missing after {len(self._buffer.spans)} parts")
        return self._buffer.files()
