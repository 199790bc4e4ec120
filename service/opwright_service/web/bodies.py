"""Reading a request's body, within the limits on its size, its pauses and the bytes in flight."""

import asyncio
from typing import NamedTuple

from fastapi import Request
from starlette.requests import ClientDisconnect

from opwright.core.schema import quote
from opwright.core.status import Code, refusal
from opwright.files.documents import Document, read_json
from opwright.files.payloads import Files
from opwright.files.tensor_files import is_tensor_file
from opwright_service.settings import ServiceSettings
from opwright_service.web.admission import BytesInFlight
from opwright_service.web.buffers import BufferPool
from opwright_service.web.uploads import FormReader, Inflater, Part, UploadBuffer

SMALL_BYTES = 1 << 18
"""A body or an answer below this takes no share of the bytes in flight, and so never waits for one."""
# An upload takes its share in steps, so a length that is declared and never sent holds little.
_STEP, _STEP_OF_UNKNOWN_LENGTH = 32 << 20, 2 << 20


class Upload(NamedTuple):
    files: Files
    text: bytes
    """The JSON document that came beside the files; empty if none did."""

    def document(self, name: str) -> Document:
        return read_json(self.text, name) if self.text else {}


class RequestBody:
    def __init__(
        self, request: Request, settings: ServiceSettings, buffers: BufferPool, in_flight: BytesInFlight
    ) -> None:
        self._request, self._settings, self._buffers, self._in_flight = request, settings, buffers, in_flight
        self.received = 0
        """Once inflated."""

    async def _next_piece(self) -> tuple[bytes, bool]:
        """What has arrived, and whether that is the end of the body."""
        try:
            async with asyncio.timeout(seconds := self._settings.max_idle_seconds):
                message = await self._request.receive()
        except TimeoutError:
            why = f"the upload stalled after {self.received} bytes, for {seconds:g} s (OPWRIGHT_MAX_IDLE_SECONDS)"
            raise refusal("max_idle_seconds", "body", why, code=Code.LIMIT_EXCEEDED) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message.get("body", b""), not message.get("more_body")

    async def _hold_next_step(self, length: int | None) -> None:
        in_flight, received = self._in_flight, self.received
        if max(length or 0, received) >= SMALL_BYTES and received >= in_flight.held_by(self):
            wanted = received + _STEP_OF_UNKNOWN_LENGTH if length is None else min(length, received + _STEP)
            await in_flight.hold_upload(self, wanted)

    def _reader(self, first: bytes, content_type: str, length: int | None) -> FormReader | UploadBuffer:
        if content_type.lower().startswith("multipart/") and not is_tensor_file(first):
            return FormReader(content_type, self._buffers, length, self._settings)
        return UploadBuffer(self._buffers, length)

    async def _read(self, limit: str, may_be_form: bool) -> list[Part]:
        """The parts of a form, or any other body as one part whose name is empty. `limit` names a setting."""
        headers = dict(self._request.headers.items())
        is_chunked = "transfer-encoding" in headers or "content-length" not in headers
        length = None if is_chunked else int(headers["content-length"])
        self._settings.require_within(limit, length or 0, "body", "the body has {} bytes")
        coding = headers.get("content-encoding", "").lower()
        inflater, length = (None, length) if coding in ("", "identity") else (Inflater(coding), None)
        content_type = headers.get("content-type", "") if may_be_form else ""
        reader, arrived, is_last = None, 0, False
        await self._hold_next_step(length)
        while not is_last:
            sent, is_last = await self._next_piece()
            arrived += len(sent)
            self._settings.require_within(limit, arrived, "body", "the body has at least {} bytes")
            for piece in filter(None, inflater.feed(sent, is_last) if inflater else [sent]):
                self.received += len(piece)
                if inflater:
                    self._settings.require_within(limit, self.received, "body", "the body inflates to {} bytes")
                    await asyncio.sleep(0)  # A little input can take long to inflate.
                reader = reader or self._reader(piece, content_type, length)
                reader.write(piece)
                await self._hold_next_step(length)
        return (reader or self._reader(b"", content_type, length)).files()

    async def whole(self, limit: str = "max_json_bytes") -> memoryview:
        """The body as it came, whatever its Content-Type."""
        return (await self._read(limit, may_be_form=False))[0].content

    async def upload(self, document: str, in_query: str | None = None, may_name_input: bool = False) -> Upload:
        """The files, and the JSON that came in the part called `document` or in the query.

        A model may have an input of that very name. With `may_name_input`, a tensor file in such a part is that input.
        """
        files, text = Files(), in_query.encode() if in_query else None
        for name, content, has_filename in await self._read("max_body_bytes", may_be_form=True):
            if not name:
                files.bare += [content] if content else []
            elif name == document and not (may_name_input and is_tensor_file(content)):
                if text and content:
                    raise refusal("repeated_part", name, f"{name} was given twice, as a part or in the query")
                self._settings.require_within("max_json_bytes", len(content), name, name + " has {} bytes")
                text = bytes(content) or text
            elif not (content or has_filename):
                files.blank.append(name)
            elif files.named.setdefault(name, content) is not content:
                raise refusal("repeated_part", f"inputs.{name[:200]}", f"the part {quote(name)} was given twice")
        return Upload(files, text or b"")
