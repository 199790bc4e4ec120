"""The only threads that the library starts: workers that join whichever run holds the pool."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache, partial

from opwright.core.forking import delay_fork

_WITHOUT_GIL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_WITH_GIL = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)


class _Worker:
    def __init__(self, number: int, join_jobs: Callable[[], None]) -> None:
        self._asleep = False
        self._alarm = threading.Lock()
        self._alarm.acquire()
        threading.Thread(target=self._serve, args=(join_jobs,), name=f"opwright-{number}", daemon=True).start()

    def _serve(self, join_jobs: Callable[[], None]) -> None:
        while True:
            join_jobs()
            self._asleep = True
            self._alarm.acquire()

    def wake(self) -> None:
        if self._asleep:
            self._asleep = False
            self._alarm.release()


class ThreadPool:
    """The dispatcher's native functions, and the threads that run them."""

    def __init__(self) -> None:
        from opwright.runtime import dispatcher  # It imports Numba, which only a run with a kernel needs.

        self._dispatcher = dispatcher
        self.bind_arrays = _WITH_GIL(dispatcher.bind_arrays().address)
        self._run_job = _WITHOUT_GIL(dispatcher.run_job().address)
        self._start_empty()
        # Threads do not survive a fork.
        os.register_at_fork(after_in_child=self._start_empty)

    def _start_empty(self) -> None:
        libc = ctypes.CDLL(None)
        libc.calloc.restype = ctypes.c_void_p
        # Never freed: workers may still read it while the interpreter shuts down.
        self._shared: int = libc.calloc(self._dispatcher.POOL_WORDS, 8)
        self._workers: list[_Worker] = []
        self._held = threading.Lock()

    def run(self, workspace: int, template: int, threads: int) -> None:
        """Runs a job, without the GIL. While another run holds the workers, this one goes alone."""
        if threads == 1 or not self._held.acquire(blocking=False):
            self._run_job(workspace, template, None)
            return
        try:
            for number in range(len(self._workers) + 1, threads):
                join_jobs = _WITHOUT_GIL(self._dispatcher.join_jobs().address)
                self._workers.append(_Worker(number, partial(join_jobs, self._shared, number, None)))
            for worker in self._workers[: threads - 1]:
                worker.wake()
            self._run_job(workspace, template, self._shared)
        finally:
            self._held.release()


@cache
def _only_pool() -> ThreadPool:
    return ThreadPool()


_creating = threading.Lock()


def thread_pool() -> ThreadPool:
    with delay_fork(), _creating:
        return _only_pool()
