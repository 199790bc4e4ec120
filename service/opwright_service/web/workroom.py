"""The memory that computations take while they run. A small body can ask for a large output."""

import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from opwright_service.monitoring.metrics import WORKING_BYTES, Metrics
from opwright_service.settings import ServiceSettings
from opwright_service.web.admission import busy

V = TypeVar("V")

UNCOUNTED_BYTES = 1 << 22
"""A computation that takes less never waits."""


class Workroom:
    """Apart from the bytes in flight: a computation always ends, so none of them waits for a slow upload."""

    def __init__(self, settings: ServiceSettings, metrics: Metrics) -> None:
        self._settings, self._gauges = settings, metrics.values
        self._taken = 0
        self._line: deque[object] = deque()
        self._changed = threading.Condition()

    def run(self, nbytes: int, function: Callable[[], V]) -> V:
        """On a worker thread, in the order of arrival. What exceeds the whole allowance runs alone."""
        if nbytes < UNCOUNTED_BYTES:
            return function()
        self._take(nbytes)
        try:
            return function()
        finally:
            with self._changed:
                self._gauges[WORKING_BYTES] = self._taken = self._taken - nbytes
                self._changed.notify_all()

    def _take(self, nbytes: int) -> None:
        room, place = max(self._settings.max_working_bytes - nbytes, 0), object()
        with self._changed:
            self._line.append(place)
            seconds = self._settings.max_queue_seconds
            fits = self._changed.wait_for(lambda: self._line[0] is place and self._taken <= room, seconds)
            self._line.remove(place)
            self._changed.notify_all()
            if not fits:
                raise busy("max_working_bytes", f"other computations take {self._taken} bytes")
            self._gauges[WORKING_BYTES] = self._taken = self._taken + nbytes
