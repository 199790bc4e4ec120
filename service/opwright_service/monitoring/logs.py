"""The log: one JSON object a line, on standard error."""

import json
import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

_MOST_WAITING = 50_000
_PAUSE_SECONDS = 0.1


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        entry = {"time": moment, "level": record.levelname.lower(), "message": record.getMessage()}
        entry |= getattr(record, "fields", {})
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, separators=(",", ":")) + "\n"


class BackgroundHandler(logging.Handler):
    """A thread of its own writes the lines, so a reader that stalls loses old ones and stops no request."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: deque[str] = deque(maxlen=_MOST_WAITING)
        self._is_writing = False
        threading.Thread(target=self._write_for_ever, name="opwright-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append(self.format(record))

    def flush(self) -> None:
        deadline = time.monotonic() + 2
        while (self._waiting or self._is_writing) and time.monotonic() < deadline:
            time.sleep(0.01)

    def _write_for_ever(self) -> None:
        while True:
            self._is_writing = True
            while self._waiting:
                with suppress(OSError):  # One write a line, so that workers' lines do not mix.
                    os.write(2, self._waiting.popleft().encode())
            self._is_writing = False
            time.sleep(_PAUSE_SECONDS)


def flush_log() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()


def start_logging() -> None:
    """Sends everything that this process logs or warns of to standard error."""
    (handler := BackgroundHandler()).setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("opwright").setLevel(logging.INFO)
    # A malformed body is the client's to hear of, not the log's.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
