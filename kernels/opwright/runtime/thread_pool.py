"""The only threads that the library starts: workers that join whichever run holds the pool."""

import ctypes
import os
import threading
from functools import cache

from opwright.core.forking import delay_fork
from opwright.runtime.step_table import LINE_WORDS

_WITHOUT_GIL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_WITH_GIL = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class ThreadPool:
    """The dispatcher's native functions, and the threads that run them."""

    def __init__(self) -> None:
        from opwright.runtime import dispatcher  # It imports Numba, which only a run with a kernel needs.

        self._dispatcher = dispatcher
        self.bind_arrays = _WITH_GIL(dispatcher.bind_arrays().address)
        self.run_job_address = dispatcher.run_job().address
        self._run_job = _WITHOUT_GIL(self.run_job_address)
        self._start_empty()
        # Threads do not survive a fork.
        os.register_at_fork(after_in_child=self._start_empty)

    def _start_empty(self) -> None:
        libc = ctypes.CDLL(None)
        libc.calloc.restype = ctypes.c_void_p
        # Never freed: workers may still read it while the interpreter shuts down.
        self._shared: int = libc.calloc(self._dispatcher.POOL_WORDS, 8)
        self._workers = 0
        self._held = threading.Lock()

    def _start_worker(self) -> None:
        self._workers = number = self._workers + 1
        _acquire_lock(alarm := _new_lock(), 1)
        ctypes.c_void_p.from_address(self._shared + 8 * (number * LINE_WORDS + self._dispatcher.ALARM)).value = alarm
        join_jobs, arguments = _WITHOUT_GIL(self._dispatcher.join_jobs().address), (self._shared, number, None)
        threading.Thread(target=join_jobs, args=arguments, name=f"opwright-{number}", daemon=True).start()

    def run(self, workspace: int, template: int, threads: int) -> None:
        """Runs a job, without the GIL. While another run holds the workers, this one goes alone."""
        if threads == 1 or not self._held.acquire(blocking=False):
            self._run_job(workspace, template, None)
            return
        try:
            while self._workers < threads - 1:
                self._start_worker()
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
