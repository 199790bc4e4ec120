"""The service as a process, or as several that share one socket."""

import contextlib
import ctypes
import gc
import logging
import multiprocessing
import os
import platform
import resource
import signal
import socket
import sys
import tempfile
import threading
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from opwright.core.settings import settings as library_settings
from opwright.core.status import Code, refusal
from opwright_service.app import create_app
from opwright_service.connection import GuardedConnection
from opwright_service.models.cache import ModelCache
from opwright_service.monitoring.logs import start_logging
from opwright_service.monitoring.metrics import MULTIPROCESS_FOLDER
from opwright_service.settings import ServiceSettings
from opwright_service.web.access import check_exposure

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_UVICORN: dict[str, Any] = {
    "access_log": False,
    "http": GuardedConnection,
    "log_config": None,
    "proxy_headers": False,
    "server_header": False,
    "ws": "none",
    # Longer than proxies and clients keep an idle connection, so that none is closed just as it is reused.
    "timeout_keep_alive": 75,
    "timeout_worker_healthcheck": 60,
}


def _tune_process(settings: ServiceSettings) -> None:
    GuardedConnection.settings = settings
    # The event loop waits this long for Python's lock after each system call, while a thread compiles or parses.
    sys.setswitchinterval(0.0005)
    # The usual limit of 1,024 open files is less than a full queue has connections.
    with contextlib.suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Otherwise glibc hands every piece of an upload back to the kernel, and faults the next one in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
    gc.freeze()  # What was imported stays, so full collections need not walk it.


def run_asgi(app: Any, host: str, port: int) -> None:
    """Another application under the service's own server settings, for comparisons."""
    _tune_process(ServiceSettings())
    uvicorn.run(app, host=host, port=port, **_UVICORN)


def _listen(settings: ServiceSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        message = f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}"
        raise refusal("listen", "OPWRIGHT_PORT", message, code=Code.UNAVAILABLE) from None
    # Connections inherit this: the kernel drops a client that stops reading its answer, which frees the buffers.
    with contextlib.suppress(AttributeError, OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(settings.max_idle_seconds * 1000))
    host = f"[{settings.host}]" if family is socket.AF_INET6 else settings.host
    logging.getLogger("opwright").info("Listening on http://%s:%d", host, listener.getsockname()[1])
    return listener


def serve(settings: ServiceSettings) -> None:
    check_exposure(settings)
    start_logging()
    if settings.workers > 1:
        _serve_with_workers(settings)
        return
    server = uvicorn.Server(uvicorn.Config(create_app(settings), **_UVICORN))
    # Uvicorn raises the signal again once the work in flight is done. That is a clean end.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    _tune_process(settings)
    server.run([_listen(settings)])


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        """While the workers drain, a new connection must be refused, not left waiting on this copy of the socket."""
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def _serve_with_workers(settings: ServiceSettings) -> None:
    ModelCache(settings)  # What would stop every worker is reported here, once.
    logging.getLogger("uvicorn.error").setLevel(logging.INFO)  # It tells of a worker that died.
    library = library_settings()
    with tempfile.TemporaryDirectory(prefix="opwright-metrics-") as folder:
        os.environ |= {
            MULTIPROCESS_FOLDER: folder,
            "OPWRIGHT_HOST": settings.host,
            "OPWRIGHT_MEMORY_BYTES": str(library.memory_bytes // settings.workers),
        }
        if "threads" not in library.model_fields_set:
            os.environ["OPWRIGHT_THREADS"] = str(max(library.threads // settings.workers, 1))
        config = uvicorn.Config(f"{__name__}:worker_app", factory=True, workers=settings.workers, **_UVICORN)
        _Supervisor(config, sockets=[_listen(settings)]).run()


def worker_app() -> FastAPI:
    start_logging()
    app = create_app(settings := ServiceSettings())
    threading.Thread(target=_end_with_parent, name="opwright-parent", daemon=True).start()
    _tune_process(settings)
    return app


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
