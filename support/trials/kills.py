"""A service is killed during PUT, and must keep the old model or the new, whole."""

import contextlib
import io
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from opwright.files.npy import npy_bytes
from support.forked import ForkedService
from support.servers import Server, adding_model, wait_until

WEIGHTS = 1 << 21

_PATH = "/v1/models/adding"


def _put(server: Server, model: bytes) -> bool:
    with server.http() as http, contextlib.suppress(httpx.TransportError):
        return http.put(_PATH, content=model, params={"backend": "reference"}).raise_for_status().is_success
    return False


def _stored_value(server: Server) -> float | None:
    """None if the model is lost or damaged."""
    with server.http() as http:
        response = http.post(f"{_PATH}/compute", content=npy_bytes(np.zeros((1, 1), np.float32)))
    y = np.load(io.BytesIO(response.content)).ravel() if response.is_success else np.zeros(0)
    return float(y[0]) if y.size == WEIGHTS and (y == y[0]).all() else None


def trial(folder: Path, kills: int) -> Counter[str]:
    """Every other kill is aimed at the write itself. The rest come at any moment of the request."""
    rng, counts = random.Random(0), Counter[str]()

    def drafts() -> list[Path]:
        return [path for path in (folder / "data" / "models").glob(".*.partial") if _size(path)]

    with ForkedService(folder) as server, ThreadPoolExecutor(1) as pool:
        _put(server, adding_model(0, WEIGHTS))
        model, started = adding_model(old := 0, WEIGHTS), time.monotonic()
        _put(server, model)
        seconds = time.monotonic() - started
        for new in range(1, kills + 1):
            putting = pool.submit(_put, server, adding_model(new, WEIGHTS))
            if new % 2:
                wait_until(lambda putting=putting: drafts() or putting.done(), pause=0.0005)
            else:
                time.sleep(rng.uniform(0, 1.5 * seconds))
            server.stop(signal.SIGKILL)
            allowed = (new,) if putting.result() else (old, new)
            counts["killed while writing"] += bool(drafts())
            server.start()
            server.wait_until_ready()
            old = _stored_value(server)
            counts["lost or damaged" if old not in allowed else "new model" if old == new else "old model"] += 1
            counts["drafts left after a start"] += len(drafts())
    return counts


def _size(path: Path) -> int:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
