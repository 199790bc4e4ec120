"""What all requests share."""

import threading
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import NamedTuple, TypeVar

from opwright.backends.cpu.backend import kernels_for
from opwright.core.lru import Lru
from opwright.core.settings import settings as library_settings
from opwright.core.status import refusal
from opwright.files.documents import Document, read_json
from opwright.files.payloads import Files
from opwright.ops.registry import operators
from opwright_service.models.shelf import Shelf
from opwright_service.models.store import Store
from opwright_service.monitoring.metrics import Metrics
from opwright_service.settings import ServiceSettings
from opwright_service.web.admission import Admission
from opwright_service.web.buffers import BufferPool
from opwright_service.web.exchange import Reply, Request
from opwright_service.web.jobs import Job
from opwright_service.web.uploads import read_body, read_files
from opwright_service.web.workroom import Workroom

V = TypeVar("V")

_importing = threading.Lock()


def import_kernels() -> None:
    """Numba takes a while, so this comes after listening. Two threads that import at once can see modules half made."""
    with _importing:
        kernels_for(next(iter(operators())))


class Service:
    def __init__(self, settings: ServiceSettings, metrics_folder: Path | None = None) -> None:
        self.settings = settings
        self.buffers = BufferPool(settings.spare_buffer_bytes)
        self.shelf = Shelf(Store(settings.data_dir, settings.max_models), settings.models)
        self.jobs: Lru[Job] = Lru(library_settings().max_plans)
        self.ready = False
        self.metrics = Metrics(metrics_folder)
        self.admission = Admission(settings, self.metrics, import_kernels)
        self.workroom = Workroom(settings, self.metrics)

    def work(self, function: Callable[[], V]) -> Awaitable[V]:
        """Whatever may take long, compile or touch the disk runs here, off the event loop."""
        return self.admission.work(function)

    def close(self) -> None:
        self.admission.close()
        import_kernels()  # The process must not end while a library is half loaded.

    async def files(self, request: Request) -> Files:
        return await read_files(request, self.buffers, self.settings)

    async def json_body(self, request: Request) -> memoryview:
        return await read_body(request, self.buffers, self.settings, "max_json_bytes")

    def take_text(self, request: Request, files: Files, name: str) -> bytes:
        """A JSON document that may come as a part or in the query; empty if it did not come."""
        part, in_query = files.named.pop(name, b""), request.text(name)
        if part and in_query:
            raise refusal("repeated_part", name, f"{name} was given twice: as a part, and in the query")
        self.settings.require_within("max_json_bytes", len(part), name, name + " has {} bytes")
        return in_query.encode() if in_query else bytes(part)


def document_in(text: bytes, name: str) -> Document:
    return read_json(text, name) if text else {}


class Route(NamedTuple):
    method: str
    path: str
    """With `{name}` in place of an operator's or a model's."""
    handler: Callable[[Service, Request], Awaitable[Reply]]
    query: Collection[str] = ()
