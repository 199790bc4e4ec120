"""The service as a process."""

import ctypes
import gc
import logging
import platform
from typing import Any

import uvicorn

from opwright_service.settings import ServiceSettings
from opwright_service.web.app import App

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_pages() -> None:
    """Otherwise glibc hands every piece of an upload back to the kernel, and faults the next one in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def run_asgi(app: Any, host: str, port: int) -> None:
    keep_freed_pages()
    gc.freeze()  # What was imported stays, so full collections need not walk it.
    uvicorn.run(app, host=host, port=port, access_log=False, proxy_headers=False, server_header=False, ws="none")


def serve(settings: ServiceSettings) -> None:
    logging.basicConfig(format="%(levelname)s: %(message)s")
    # A malformed body is the client's to hear of, not the log's.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
    run_asgi(App(settings), settings.host, settings.port)
