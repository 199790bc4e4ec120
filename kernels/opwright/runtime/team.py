"""The only threads that the library starts: helpers that join whichever run holds the team."""

import ctypes
import os
import threading
from functools import cache

from opwright.runtime.walker import TEAM_WORDS, YIELD, walker

_WALK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class _Helper:
    def __init__(self, team: "Team", thread: int) -> None:
        self.asleep = False
        self.alarm = threading.Lock()
        self.alarm.acquire()
        threading.Thread(target=self._serve, args=(team, thread), name=f"opwright-{thread}", daemon=True).start()

    def _serve(self, team: "Team", thread: int) -> None:
        while True:
            team.walk(0, team.shared, thread)
            self.asleep = True
            self.alarm.acquire()


class Team:
    def __init__(self) -> None:
        self.walk = _WALK(walker().address)
        libc = ctypes.CDLL(None)
        libc.calloc.restype = ctypes.c_void_p
        # Never freed: helpers may still read it while the interpreter shuts down.
        self.shared: int = libc.calloc(TEAM_WORDS, 8)
        yield_address = ctypes.cast(libc.sched_yield, ctypes.c_void_p).value or 0
        (ctypes.c_int64 * TEAM_WORDS).from_address(self.shared)[YIELD] = yield_address
        self._helpers: list[_Helper] = []
        self._held = threading.Lock()

    def run(self, job: int, threads: int) -> None:
        """Walks a job, without the GIL. While another run holds the helpers, this one goes alone."""
        if threads == 1 or not self._held.acquire(blocking=False):
            self.walk(job, 0, 0)
            return
        try:
            while len(self._helpers) < threads - 1:
                self._helpers.append(_Helper(self, len(self._helpers) + 1))
            for helper in self._helpers[: threads - 1]:
                if helper.asleep:
                    helper.asleep = False
                    helper.alarm.release()
            self.walk(job, self.shared, 0)
        finally:
            self._held.release()


@cache
def team() -> Team:
    return Team()


# Threads do not survive a fork.
os.register_at_fork(after_in_child=team.cache_clear)
