"""What all requests share, and the dependency through which one request uses it."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Annotated, NamedTuple

from fastapi import Depends, Request, Response

from opwright.core.schema import quote
from opwright.core.status import Code, refusal
from opwright.files.documents import Document, read_json
from opwright.files.payloads import Files, is_tensor_file
from opwright.runtime.device_times import times_since
from opwright.runtime.selection import kernel_names
from opwright_service.models.cache import ModelCache
from opwright_service.monitoring.metrics import Metrics
from opwright_service.settings import ServiceSettings
from opwright_service.web.admission import BytesInFlight, RequestQueue, WorkerPool, WorkingMemory
from opwright_service.web.buffers import BufferPool
from opwright_service.web.uploads import UploadBuffer, inflate, read_parts

SMALL_BYTES = 1 << 18
"""A body or an answer below this takes no share of the bytes in flight, and so never waits for one."""
# An upload takes its share in steps, so a length that is declared and never sent holds little.
_STEP, _STEP_OF_UNKNOWN_LENGTH = 32 << 20, 2 << 20

_importing = threading.Lock()
_imported = threading.Event()


def import_kernels() -> None:
    """Numba takes a while, so this comes after listening. Two threads that import at once can see modules half made."""
    with _importing:
        if not _imported.is_set():
            kernel_names("pool2d")
            _imported.set()


class Service:
    def __init__(self, settings: ServiceSettings) -> None:
        self.settings, self.metrics, self.ready = settings, Metrics(), False
        self.models = ModelCache(settings)
        self.buffers = BufferPool(settings.spare_buffer_bytes)
        queue = RequestQueue(settings, self.metrics)
        self.workers = WorkerPool(settings.concurrency, queue)
        self.bytes_in_flight = BytesInFlight(settings.max_bytes_in_flight, queue, self.metrics)
        self.working_memory = WorkingMemory(settings, self.metrics)


class Upload(NamedTuple):
    files: Files
    text: bytes
    """The JSON document that came beside the files; empty if none did."""

    def document(self, name: str) -> Document:
        return read_json(self.text, name) if self.text else {}


class RequestContext:
    """A request's body, thread and memory, each taken when the route asks for it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.service: Service = request.app.state.service
        self.settings = self.service.settings
        self.timing = ""
        """The Server-Timing header, once the request has computed."""
        self._began, self._received = perf_counter(), 0

    async def _arriving(self, limit: str) -> AsyncIterator[bytes]:
        stream, seconds, count = self.request.stream(), self.settings.max_idle_seconds, 0
        while True:
            try:
                async with asyncio.timeout(seconds):
                    piece = await anext(stream, b"")
            except TimeoutError:
                why = f"the upload stalled after {count} bytes, for {seconds:g} s (OPWRIGHT_MAX_IDLE_SECONDS)"
                raise refusal("max_idle_seconds", "body", why, code=Code.LIMIT_EXCEEDED) from None
            if not piece:
                return
            count += len(piece)
            self.settings.require_within(limit, count, "body", "the body has at least {} bytes")
            yield piece

    async def _admitted(self, pieces: AsyncIterator[bytes], length: int | None, limit: str) -> AsyncIterator[bytes]:
        await self._hold_next_step(length)
        async for piece in pieces:
            self._received += len(piece)
            self.settings.require_within(limit, self._received, "body", "the body inflates to at least {} bytes")
            yield piece
            await self._hold_next_step(length)

    async def _hold_next_step(self, length: int | None) -> None:
        in_flight, received = self.service.bytes_in_flight, self._received
        if max(length or 0, received) >= SMALL_BYTES and received >= in_flight.held_by(self):
            wanted = received + _STEP_OF_UNKNOWN_LENGTH if length is None else min(length, received + _STEP)
            await in_flight.hold_upload(self, wanted)

    async def _read(self, limit: str, may_be_form: bool) -> list[tuple[str, memoryview]]:
        """The parts of a form, or any other body as one part whose name is empty. `limit` names a setting."""
        headers, pieces = self.request.headers, self._arriving(limit)
        declared = None if "transfer-encoding" in headers else headers.get("content-length")
        length = None if declared is None else int(declared)
        self.settings.require_within(limit, length or 0, "body", "the body has {} bytes")
        if (coding := headers.get("content-encoding", "").lower()) not in ("", "identity"):
            pieces, length = inflate(pieces, coding), None
        pieces, content_type = self._admitted(pieces, length, limit), headers.get("content-type", "")
        first = await anext(pieces, b"")
        if may_be_form and content_type.lower().startswith("multipart/") and not is_tensor_file(first):
            buffer = UploadBuffer(self.service.buffers, length, self.settings.max_parts + 1)
            return await read_parts(first, pieces, content_type, buffer, self.settings)
        (buffer := UploadBuffer(self.service.buffers, length, 1)).write(first)
        async for piece in pieces:
            buffer.write(piece)
        buffer.end_file()
        return [("", *buffer.files())]

    async def body(self, limit: str = "max_json_bytes") -> memoryview:
        """The body as it came, whatever its Content-Type."""
        return (await self._read(limit, may_be_form=False))[0][1]

    async def upload(self, document: str, in_query: str | None = None, may_name_input: bool = False) -> Upload:
        """The files, and the JSON that came in the part called `document` or in the query.

        A model may have an input of that very name. With `may_name_input`, a tensor file in such a part is that input.
        """
        files, text = Files(), in_query.encode() if in_query else None
        for name, content in await self._read("max_body_bytes", may_be_form=True):
            if not name:
                files.bare += [content] if content else []
            elif name == document and not (may_name_input and is_tensor_file(content)):
                if text and content:
                    raise refusal("repeated_part", name, f"{name} was given twice, as a part or in the query")
                self.settings.require_within("max_json_bytes", len(content), name, name + " has {} bytes")
                text = bytes(content) or text
            elif files.named.setdefault(name, content) is not content:
                raise refusal("repeated_part", f"inputs.{name[:200]}", f"the part {quote(name)} was given twice")
        return Upload(files, text or b"")

    async def respond(self, answer: Callable[[], Response], is_long: bool = False) -> Response:
        """Whatever may take long, compile or touch the disk runs through this, off the event loop."""

        def work() -> Response:
            import_kernels()
            return answer()

        response = await self.service.workers.run(work, is_long or self._received >= SMALL_BYTES, self._client_leaves)
        if (nbytes := int(response.headers["content-length"])) >= SMALL_BYTES:
            self.service.bytes_in_flight.hold_answer(self, nbytes)
        return response

    async def _client_leaves(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    @contextmanager
    def computing(self, kind: str, name: str, nbytes: int) -> Iterator[None]:
        """Waits until a run of an operator or a model has its memory, and then times and counts it."""
        with self.service.working_memory.reserve(nbytes):
            started = perf_counter()
            yield
            seconds = perf_counter() - started
        self.service.metrics.count_computation(kind, name, seconds)
        stages = {"read": started - self._began, "compute": seconds}
        stages |= zip(("upload", "kernel", "download"), times_since(started) or ())
        self.timing = ", ".join(f"{stage};dur={1000 * spent:.3f}" for stage, spent in stages.items())


async def _admit(request: Request) -> AsyncIterator[RequestContext]:
    """What the request holds is released once its answer has been sent."""
    context = RequestContext(request)
    try:
        yield context
    finally:
        context.service.bytes_in_flight.release(context)


Context = Annotated[RequestContext, Depends(_admit)]
