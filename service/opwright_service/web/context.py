"""What all requests share, and the dependency through which one request uses it."""

import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Annotated

from fastapi import Depends, Request, Response

from opwright.runtime.device_times import times_since
from opwright.runtime.selection import kernel_names
from opwright_service.models.cache import ModelCache
from opwright_service.monitoring.metrics import Metrics
from opwright_service.settings import ServiceSettings
from opwright_service.web.admission import BytesInFlight, RequestQueue, WorkerPool, WorkingMemory
from opwright_service.web.bodies import SMALL_BYTES, RequestBody
from opwright_service.web.buffers import BufferPool
from opwright_service.web.queries import check_query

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


class RequestContext:
    """A request's body, thread and memory, each taken when the route asks for it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.service: Service = request.app.state.service
        self.settings = self.service.settings
        self.timing = ""
        """The Server-Timing header, once the request has computed."""
        self.body = RequestBody(request, self.settings, self.service.buffers, self.service.bytes_in_flight)
        self._began = perf_counter()

    async def respond(self, answer: Callable[[], Response], is_long: bool = False) -> Response:
        """Whatever may take long, compile or touch the disk runs through this, off the event loop."""

        def work() -> Response:
            import_kernels()
            return answer()

        is_large = is_long or self.body.received >= SMALL_BYTES
        response = await self.service.workers.run(work, is_large, self._client_leaves)
        if (nbytes := int(response.headers["content-length"])) >= SMALL_BYTES:
            self.service.bytes_in_flight.hold_answer(self.body, nbytes)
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
        context.service.bytes_in_flight.release(context.body)


Context = Annotated[RequestContext, Depends(_admit)]
