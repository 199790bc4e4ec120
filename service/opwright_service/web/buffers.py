"""Large buffers, reused between requests: the page faults of a fresh one cost as much as the transfer."""

import contextlib
import mmap
import threading
import weakref
from collections import deque

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.memory import aligned_bytes

SMALLEST_POOLED = 1 << 18
_HUGE_PAGE = 1 << 21


class BufferPool:
    """A buffer comes back when the last view of it dies, so one that a socket still sends is never lent again."""

    def __init__(self, spare_bytes: int) -> None:
        self._spare_bytes = spare_bytes
        self._spare: list[mmap.mmap] = []
        self._returned: deque[mmap.mmap] = deque()
        self._lock = threading.Lock()

    def lend(self, nbytes: int) -> Array:
        """Aligned bytes of any content. Pages that are never written cost nothing."""
        if nbytes < SMALLEST_POOLED:
            return aligned_bytes(nbytes)
        with self._lock:
            self._collect()
            fitting = [block for block in self._spare if nbytes <= len(block) <= 2 * nbytes]
            if fitting:
                self._spare.remove(block := min(fitting, key=len))
        if not fitting:
            block = _new_block(nbytes)
        lease = np.frombuffer(block, np.uint8, nbytes)
        weakref.finalize(lease, self._give_back, block).atexit = False
        return lease

    def _give_back(self, block: mmap.mmap) -> None:
        # The garbage collector may call this while its own thread holds the lock.
        if len(block) <= self._spare_bytes:
            self._returned.append(block)
        if self._lock.acquire(blocking=False):
            self._collect()
            self._lock.release()

    def _collect(self) -> None:
        while self._returned:
            self._spare.append(self._returned.popleft())
        while sum(map(len, self._spare)) > self._spare_bytes:
            del self._spare[0]


def _new_block(nbytes: int) -> mmap.mmap:
    # A little room to spare lets it serve the next request too, whose header may be longer.
    block = mmap.mmap(-1, nbytes + nbytes // 16, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if nbytes >= 4 * _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
    return block
