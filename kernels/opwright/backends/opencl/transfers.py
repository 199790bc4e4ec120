"""Moves bytes between NumPy's memory and a device's, through pinned blocks that the device reaches directly.

While the device moves one block, the host fills or empties the others.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array

HostCopy = Callable[[Array, Array], None]
"""Copies the second array into the first."""

_BLOCK_BYTES = 8 << 20
_MOST_BLOCKS = 12


class _Transfer(NamedTuple):
    block: Array
    event: Any
    finish: Callable[[], None] = lambda: None


class Transfers:
    """A transfer is only started: it is complete after `wait`. An uploaded array may be changed at once."""

    def __init__(self, cl: Any, context: Any) -> None:
        self._cl, self._context = cl, context
        self._free: list[Array] = []
        self._started: deque[_Transfer] = deque()

    def upload(self, queue: Any, buffer: Any, offset: int, array: Array, copy: HostCopy) -> None:
        source = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for start in range(0, source.size, _BLOCK_BYTES):
            block = self._take_block(queue)
            part = block[: source.size - start]
            copy(part, source[start : start + part.size])
            event = self._cl.enqueue_copy(queue, buffer, part, dst_offset=offset + start, is_blocking=False)
            self._started.append(_Transfer(block, event))
            queue.flush()

    def download(self, queue: Any, buffer: Any, offset: int, array: Array, copy: HostCopy) -> None:
        """Into a C-contiguous array."""
        target = array.reshape(-1).view(np.uint8)
        for start in range(0, target.size, _BLOCK_BYTES):
            block = self._take_block(queue)
            part = block[: target.size - start]
            event = self._cl.enqueue_copy(queue, part, buffer, src_offset=offset + start, is_blocking=False)
            self._started.append(_Transfer(block, event, partial(copy, target[start : start + part.size], part)))
            queue.flush()

    def wait(self) -> None:
        while self._started:
            self._complete_oldest()

    def abandon(self) -> None:
        """After a failure: no array of the failed call is written to later."""
        self._started = deque(_Transfer(it.block, it.event) for it in self._started)

    def _complete_oldest(self) -> None:
        block, event, finish = self._started.popleft()
        event.wait()
        finish()
        self._free.append(block)

    def _take_block(self, queue: Any) -> Array:
        if not self._free and len(self._started) >= _MOST_BLOCKS:
            self._complete_oldest()
        if self._free:
            return self._free.pop()
        cl, access = self._cl, self._cl.map_flags.READ | self._cl.map_flags.WRITE
        buffer = cl.Buffer(self._context, cl.mem_flags.ALLOC_HOST_PTR, _BLOCK_BYTES)
        block: Array = cl.enqueue_map_buffer(queue, buffer, access, 0, (_BLOCK_BYTES,), np.uint8)[0]
        return block
