"""Where a thread's time on the device went, for whoever reports on its request."""

import threading
from collections import deque
from time import perf_counter
from typing import NamedTuple

_MOST_RUNS = 64


class DeviceTimes(NamedTuple):
    """In seconds. `kernel` includes nodes that ran on the CPU in between, with their transfers."""

    upload: float
    kernel: float
    download: float


class _Runs(threading.local):
    def __init__(self) -> None:
        self.ended: deque[tuple[float, DeviceTimes]] = deque(maxlen=_MOST_RUNS)


_runs = _Runs()


def record_times(times: DeviceTimes) -> None:
    _runs.ended.append((perf_counter(), times))


def times_since(moment: float) -> DeviceTimes | None:
    """The sums over this thread's runs since a reading of `perf_counter`, or None if it had none."""
    if not _runs.ended:
        return None
    recent = [times for ended, times in _runs.ended if ended >= moment]
    return DeviceTimes(*map(sum, zip(*recent))) if recent else None
