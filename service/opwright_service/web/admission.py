"""Which requests go on now, which wait for memory or a thread, and which are turned away."""

import math
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio
import anyio.to_thread
from starlette.requests import ClientDisconnect

from opwright.core.status import Code, OpwrightError, refusal
from opwright_service.monitoring.metrics import Metrics
from opwright_service.settings import ServiceSettings

V = TypeVar("V")

UNCOUNTED_WORKING_BYTES = 1 << 22
"""A computation that takes less never waits for memory."""
# A few small requests that compile kernels must not hold up all the others.
_SMALL_REQUESTS_PER_LARGE = 4


def _busy(setting: str, why: str) -> OpwrightError:
    message = f"the service is busy: {why} (OPWRIGHT_{setting.upper()})"
    return refusal(setting, "", message, code=Code.UNAVAILABLE)


class RequestQueue:
    """Bounds how many requests wait, and for how long."""

    def __init__(self, settings: ServiceSettings, metrics: Metrics) -> None:
        self._settings, self._gauge, self._length = settings, metrics.queue_length, 0

    @contextmanager
    def waiting(self, setting: str, what: str) -> Iterator[None]:
        if self._length >= self._settings.max_queue:
            raise _busy("max_queue", f"{self._length} requests are waiting")
        self._length += 1
        try:
            with self._gauge.track_inprogress(), anyio.fail_after(seconds := self._settings.max_queue_seconds):
                yield
        except TimeoutError:
            raise _busy(setting, f"no {what} came free in {seconds:g} s") from None
        finally:
            self._length -= 1


class BytesInFlight:
    """The memory that large bodies and answers hold. It is used on the event loop alone."""

    def __init__(self, limit: int, queue: RequestQueue, metrics: Metrics) -> None:
        self._limit, self._queue, self._gauge = limit, queue, metrics.bytes_in_flight
        self._held: dict[Hashable, int] = {}
        """By request, the oldest first."""
        self._released = anyio.Event()

    def held_by(self, request: Hashable) -> int:
        return self._held.get(request, 0)

    def _others(self, request: Hashable) -> int:
        return sum(self._held.values()) - self.held_by(request)

    def _fits(self, request: Hashable, nbytes: int) -> bool:
        """The oldest always goes on. Otherwise uploads that are each half done could wait for one another."""
        return next(iter(self._held), request) is request or self._others(request) + nbytes <= self._limit

    def _grant(self, request: Hashable, nbytes: int) -> None:
        self._held[request] = max(nbytes, self.held_by(request))
        self._gauge.set(sum(self._held.values()))

    async def hold_upload(self, request: Hashable, nbytes: int) -> None:
        """While this waits the socket is not read, which holds the client back."""
        if not self._fits(request, nbytes):
            with self._queue.waiting("max_bytes_in_flight", "memory"):
                while not self._fits(request, nbytes):
                    await self._released.wait()
        self._grant(request, nbytes)

    def hold_answer(self, request: Hashable, nbytes: int) -> None:
        """An answer exists already, so it cannot wait. It is dropped only if unread ones pile up."""
        if (others := self._others(request)) > 3 * self._limit:
            raise _busy("max_bytes_in_flight", f"other requests hold {others} bytes")
        self._grant(request, nbytes)

    def release(self, request: Hashable) -> None:
        if self._held.pop(request, None) is not None:
            self._gauge.set(sum(self._held.values()))
            self._released.set()
            self._released = anyio.Event()


class WorkingMemory:
    """The memory that computations take while they run, since a small body can ask for a large output.

    It is apart from the bytes in flight: a computation always ends, so none of them waits for a slow upload.
    """

    def __init__(self, settings: ServiceSettings, metrics: Metrics) -> None:
        self._settings, self._gauge, self._taken = settings, metrics.working_bytes, 0
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, nbytes: int) -> Iterator[None]:
        """Blocks a worker thread, in the order of arrival. What exceeds the whole allowance runs alone."""
        if nbytes < UNCOUNTED_WORKING_BYTES:
            yield
            return
        room, place = max(self._settings.max_working_bytes - nbytes, 0), object()
        with self._changed:
            self._waiting.append(place)
            seconds = self._settings.max_queue_seconds
            fits = self._changed.wait_for(lambda: self._waiting[0] is place and self._taken <= room, seconds)
            self._waiting.remove(place)
            self._add(nbytes if fits else 0)
        if not fits:
            raise _busy("max_working_bytes", f"other computations take {self._taken} bytes")
        try:
            yield
        finally:
            with self._changed:
                self._add(-nbytes)

    def _add(self, nbytes: int) -> None:
        self._taken += nbytes
        self._gauge.set(self._taken)
        self._changed.notify_all()


class WorkerPool:
    """Anyio's threads. Small requests have their own limiter, so that large ones cannot take every thread."""

    def __init__(self, concurrency: int, queue: RequestQueue) -> None:
        self._queue = queue
        self._large = anyio.CapacityLimiter(concurrency)
        self._small = anyio.CapacityLimiter(concurrency * _SMALL_REQUESTS_PER_LARGE)
        self._unlimited = anyio.CapacityLimiter(math.inf)

    async def run(self, function: Callable[[], V], is_large: bool, client_leaves: Callable[[], Awaitable[None]]) -> V:
        """The limiter is taken here, not by `run_sync`, so that the wait has a limit and the work has none."""
        limiter, borrower = self._large if is_large else self._small, object()
        try:
            if limiter.available_tokens:
                limiter.acquire_on_behalf_of_nowait(borrower)
            elif not await self._wait(limiter, borrower, client_leaves):
                raise ClientDisconnect
            return await anyio.to_thread.run_sync(function, limiter=self._unlimited)
        finally:
            if borrower in limiter.statistics().borrowers:
                limiter.release_on_behalf_of(borrower)

    async def _wait(
        self, limiter: anyio.CapacityLimiter, borrower: object, client_leaves: Callable[[], Awaitable[None]]
    ) -> bool:
        """False if the client leaves first."""

        async def give_up() -> None:
            await client_leaves()
            watching.cancel_scope.cancel()

        with self._queue.waiting("max_queue_seconds", "thread"):
            async with anyio.create_task_group() as watching:
                watching.start_soon(give_up)
                await limiter.acquire_on_behalf_of(borrower)
                watching.cancel_scope.cancel()
        return borrower in limiter.statistics().borrowers
