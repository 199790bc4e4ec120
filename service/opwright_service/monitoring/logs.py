"""The log: one JSON object a line, on standard error.

A thread of its own writes it, so a reader that stalls loses lines and stops no request.
"""

import atexit
import contextlib
import json
import logging
import os
import select
import threading
import time
from collections import deque
from functools import lru_cache
from typing import NamedTuple

_MOST_WAITING = 50_000
_PAUSE_SECONDS = 0.1


class Answered(NamedTuple):
    time: float
    request_id: bytes
    method: str
    path: str
    status: int
    seconds: float
    received: int
    sent: int


@lru_cache(2)
def _second(since_epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since_epoch))


def _timestamp(moment: float) -> str:
    return f"{_second(int(moment))}.{int(moment % 1 * 1000):03}Z"


def _line(entry: Answered | str) -> str:
    if isinstance(entry, str):
        return entry
    moment, request_id, method, path, status, seconds, received, sent = entry
    return (
        f'{{"time":"{_timestamp(moment)}","level":"info","message":"request","request_id":"{request_id.decode()}",'
        f'"method":"{method}","path":{json.dumps(path)},"status":{status},"ms":{seconds * 1000:.3f},'
        f'"received_bytes":{received},"sent_bytes":{sent}}}\n'
    )


class JsonLog(logging.Handler):
    def __init__(self, descriptor: int = 2) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._waiting: deque[Answered | str] = deque(maxlen=_MOST_WAITING)
        self.add = self._waiting.append
        self._busy = False
        threading.Thread(target=self._write_for_ever, name="opwright-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        entry = {"time": _timestamp(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
        if request_id := getattr(record, "request_id", None):
            entry["request_id"] = request_id
        if record.exc_info:
            entry["exception"] = logging.Formatter().formatException(record.exc_info)
        self.add(json.dumps(entry, separators=(",", ":")) + "\n")

    def flush(self) -> None:
        deadline = time.monotonic() + 2
        while (self._waiting or self._busy) and time.monotonic() < deadline:
            time.sleep(0.01)

    def _write_for_ever(self) -> None:
        while True:
            self._busy, batch = True, ""
            while self._waiting:
                line = _line(self._waiting.popleft())
                # A pipe keeps a write of this size in one piece, so workers' lines do not mix.
                if len(batch) + len(line) > select.PIPE_BUF:
                    self._write(batch)
                    batch = ""
                batch += line
            self._write(batch)
            self._busy = False
            time.sleep(_PAUSE_SECONDS)

    def _write(self, text: str) -> None:
        rest = text.encode()
        with contextlib.suppress(OSError):
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]


def start_logging() -> JsonLog:
    """Everything that this process logs or warns of goes to the handler that is returned."""
    logging.basicConfig(handlers=[handler := JsonLog()], force=True)
    logging.captureWarnings(True)
    logging.getLogger("opwright").setLevel(logging.INFO)
    # A malformed body is the client's to hear of, not the log's.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
    atexit.register(handler.flush)
    return handler
