"""What all requests share, and the dependency through which one request uses it."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Annotated, NamedTuple

from fastapi import Depends, Request, Response
from starlette.requests import ClientDisconnect

from opwright.core.schema import quote
from opwright.core.status import Code, refusal
from opwright.files.documents import Document, read_json
from opwright.files.payloads import Files
from opwright.files.tensor_files import is_tensor_file
from opwright.runtime.device_times import times_since
from opwright.runtime.selection import kernel_names
from opwright_service.models.cache import ModelCache
from opwright_service.monitoring.metrics import Metrics
from opwright_service.settings import ServiceSettings
from opwright_service.web.admission import BytesInFlight, RequestQueue, WorkerPool, WorkingMemory
from opwright_service.web.buffers import BufferPool
from opwright_service.web.queries import check_query
from opwright_service.web.uploads import FormReader, Inflater, Part, UploadBuffer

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

    async def _next_piece(self) -> tuple[bytes, bool]:
        """What has arrived, and whether that is the end of the body."""
        try:
            async with asyncio.timeout(seconds := self.settings.max_idle_seconds):
                message = await self.request.receive()
        except TimeoutError:
            why = f"the upload stalled after {self._received} bytes, for {seconds:g} s (OPWRIGHT_MAX_IDLE_SECONDS)"
            raise refusal("max_idle_seconds", "body", why, code=Code.LIMIT_EXCEEDED) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message.get("body", b""), not message.get("more_body")

    async def _hold_next_step(self, length: int | None) -> None:
        in_flight, received = self.service.bytes_in_flight, self._received
        if max(length or 0, received) >= SMALL_BYTES and received >= in_flight.held_by(self):
            wanted = received + _STEP_OF_UNKNOWN_LENGTH if length is None else min(length, received + _STEP)
            await in_flight.hold_upload(self, wanted)

    def _reader(self, first: bytes, content_type: str, length: int | None) -> FormReader | UploadBuffer:
        if content_type.lower().startswith("multipart/") and not is_tensor_file(first):
            return FormReader(content_type, self.service.buffers, length, self.settings)
        return UploadBuffer(self.service.buffers, length)

    async def _read(self, limit: str, may_be_form: bool) -> list[Part]:
        """The parts of a form, or any other body as one part whose name is empty. `limit` names a setting."""
        headers = dict(self.request.headers.items())
        is_chunked = "transfer-encoding" in headers or "content-length" not in headers
        length = None if is_chunked else int(headers["content-length"])
        self.settings.require_within(limit, length or 0, "body", "the body has {} bytes")
        coding = headers.get("content-encoding", "").lower()
        inflater, length = (None, length) if coding in ("", "identity") else (Inflater(coding), None)
        content_type = headers.get("content-type", "") if may_be_form else ""
        reader, arrived, is_last = None, 0, False
        await self._hold_next_step(length)
        while not is_last:
            sent, is_last = await self._next_piece()
            arrived += len(sent)
            self.settings.require_within(limit, arrived, "body", "the body has at least {} bytes")
            for piece in filter(None, inflater.feed(sent, is_last) if inflater else [sent]):
                self._received += len(piece)
                if inflater:
                    self.settings.require_within(limit, self._received, "body", "the body inflates to {} bytes")
                    await asyncio.sleep(0)  # A little input can take long to inflate.
                reader = reader or self._reader(piece, content_type, length)
                reader.write(piece)
                await self._hold_next_step(length)
        return (reader or self._reader(b"", content_type, length)).files()

    async def body(self, limit: str = "max_json_bytes") -> memoryview:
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
                self.settings.require_within("max_json_bytes", len(content), name, name + " has {} bytes")
                text = bytes(content) or text
            elif not (content or has_filename):
                files.blank.append(name)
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
    if request.scope["path"].startswith("/v1"):  # Other servers' clients and scrapers add parameters of their own.
        check_query(request)
    context = RequestContext(request)
    try:
        yield context
    finally:
        context.service.bytes_in_flight.release(context)


Context = Annotated[RequestContext, Depends(_admit)]
