"""Joins concurrent runs of one model into a batch, so that they share a device's launches."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import numpy as np

from opwright.core.forking import delay_fork
from opwright.ops.contract.operator import Arrays
from opwright.runtime.device_times import record_times, times_since

BATCHES = (2, 4, 8, 16, 32)

R = TypeVar("R")


class Batcher(Generic[R]):
    """The first caller waits for the window and for the batch before it, and then runs for all who have joined."""

    def __init__(self, window_seconds: float) -> None:
        self._window = window_seconds
        self._open: dict[Hashable, list[tuple[Arrays, Future[Any]]]] = {}
        self._joining, self._running = threading.Lock(), threading.Lock()

    @delay_fork()
    def submit(self, arrays: Arrays, run: Callable[[Arrays], Callable[[int], R]]) -> R:
        """`arrays` is a batch of one. `run` takes a larger batch, and gives a function from an index to its result."""
        key, own = tuple((name, it.shape, it.dtype) for name, it in arrays.items()), Future[Any]()
        with self._joining:
            members = self._open.setdefault(key, [])
            index = len(members)
            members.append((arrays, own))
            if len(members) == BATCHES[-1]:
                del self._open[key]
        if index == 0:
            self._lead(key, members, run)
        result_of, times = own.result()
        if index and times:
            record_times(times)
        result: R = result_of(index)
        return result

    def _lead(
        self, key: Hashable, members: list[tuple[Arrays, Future[Any]]], run: Callable[[Arrays], Callable[[int], R]]
    ) -> None:
        time.sleep(self._window)
        with self._running:
            with self._joining:
                if self._open.get(key) is members:
                    del self._open[key]
            # Only powers of two are planned.
            items = [arrays for arrays, _ in members]
            items += items[:1] * ((1 << (len(items) - 1).bit_length()) - len(items))
            try:
                started = time.perf_counter()
                result_of = run({name: np.concatenate([it[name] for it in items]) for name in items[0]})
            except BaseException as error:
                for _, future in members:
                    future.set_exception(error)
            else:
                for _, future in members:
                    future.set_result((result_of, times_since(started)))
