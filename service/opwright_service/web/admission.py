"""Which requests go on now, which wait, and which are turned away. All of it runs on the event loop."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from opwright.core.status import Code, OpwrightError, refusal
from opwright_service.monitoring.metrics import BYTES_IN_FLIGHT, QUEUE_LENGTH, Metrics
from opwright_service.settings import ServiceSettings
from opwright_service.web.exchange import Disconnected, Message, Receive
from opwright_service.web.lanes import Lane, Turn

V = TypeVar("V")

SMALL_BYTES = 1 << 18
"""A body or an answer below this takes no share of the bytes in flight, and so never waits for one."""
# An upload takes its share in steps, so a length that is declared and never sent holds little.
_STEP, _STEP_OF_UNKNOWN_LENGTH = 32 << 20, 2 << 20
_SPARE_THREADS_EACH = 3


def busy(setting: str, why: str) -> OpwrightError:
    message = f"the service is busy: {why} (OPWRIGHT_{setting.upper()})"
    return refusal(setting, "", message, code=Code.UNAVAILABLE)


class Visit:
    """One request's body, and what it holds."""

    __slots__ = ("_admission", "_length", "_receive", "held", "is_long", "received")

    def __init__(self, admission: "Admission", receive: Receive, length: bytes | None, is_long: bool) -> None:
        self._admission, self._receive = admission, receive
        self._length = None if length is None else int(length)
        self.is_long = is_long
        self.received = self.held = 0

    async def receive(self) -> Message:
        """While this waits for memory the socket is not read, which holds the client back."""
        if max(self._length or 0, self.received) >= SMALL_BYTES and self.received >= self.held:
            ahead = _STEP_OF_UNKNOWN_LENGTH if self._length is None else min(self._length - self.received, _STEP)
            await self._admission.hold(self, self.received + ahead - self.held)
        idle = self._admission.settings.max_idle_seconds
        try:
            async with asyncio.timeout(idle):
                message = await self._receive()
        except TimeoutError:
            why = f"the upload stalled after {self.received} bytes, for {idle:g} s (OPWRIGHT_MAX_IDLE_SECONDS)"
            raise refusal("max_idle_seconds", "body", why, code=Code.LIMIT_EXCEEDED) from None
        self.received += len(message.get("body", b""))
        return message

    async def departure(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


current_visit: ContextVar[Visit | None] = ContextVar("current_visit", default=None)


class Admission:
    def __init__(self, settings: ServiceSettings, metrics: Metrics, prepare: Callable[[], object]) -> None:
        """Each thread calls `prepare` before its first work."""
        self.settings, self._gauges = settings, metrics.values
        # Small requests have threads of their own, so that large ones cannot take them all.
        self._short = Lane("short", settings.concurrency, _SPARE_THREADS_EACH * settings.concurrency, prepare)
        self._long = Lane("long", settings.concurrency, 0, prepare)
        self._held = 0
        self._holders: dict[Visit, None] = {}
        """Oldest first."""
        self._wanting: dict[Visit, tuple[int, asyncio.Future[None]]] = {}

    def _queue_length(self) -> int:
        return len(self._wanting) + self._short.waiting + self._long.waiting

    def _publish(self) -> None:
        self._gauges[QUEUE_LENGTH], self._gauges[BYTES_IN_FLIGHT] = self._queue_length(), self._held

    def _require_place(self) -> None:
        if (length := self._queue_length()) >= self.settings.max_queue:
            raise busy("max_queue", f"{length} requests are waiting")

    def _fits(self, visit: Visit, nbytes: int) -> bool:
        """The oldest always goes on. Otherwise uploads that are each half done could wait for one another."""
        return self._held + nbytes <= self.settings.max_bytes_in_flight or next(iter(self._holders), visit) is visit

    def _grant(self, visit: Visit, nbytes: int) -> None:
        self._holders[visit] = None
        self._held += nbytes
        visit.held += nbytes
        self._publish()

    async def hold(self, visit: Visit, nbytes: int) -> None:
        if self._fits(visit, nbytes):
            self._grant(visit, nbytes)
            return
        self._require_place()
        self._wanting[visit] = nbytes, (granted := asyncio.get_running_loop().create_future())
        self._publish()
        try:
            await asyncio.wait([granted], timeout=self.settings.max_queue_seconds)
        finally:
            self._wanting.pop(visit, None)
            self._publish()
        if not granted.done():
            raise busy("max_bytes_in_flight", f"other requests hold {self._held} bytes")

    def hold_answer(self, visit: Visit, nbytes: int) -> None:
        """An answer exists already, so it cannot wait. It is dropped only if unread ones pile up."""
        if self._held - visit.held > 3 * self.settings.max_bytes_in_flight:
            raise busy("max_bytes_in_flight", f"other requests hold {self._held} bytes")
        self._grant(visit, max(nbytes - visit.held, 0))

    def release(self, visit: Visit) -> None:
        self._held -= visit.held
        del self._holders[visit]
        for waiting, (nbytes, granted) in list(self._wanting.items()):
            if self._fits(waiting, nbytes):
                del self._wanting[waiting]
                self._grant(waiting, nbytes)
                granted.set_result(None)
        self._publish()

    async def work(self, function: Callable[[], V]) -> V:
        visit = current_visit.get()
        lane = self._long if visit and (visit.is_long or visit.received >= SMALL_BYTES) else self._short
        if (waits := lane.is_full) and visit:
            self._require_place()
        turn = lane.submit(function)
        try:
            if waits and visit:
                self._publish()
                await self._wait_for(turn, visit)
            result: V = await turn.answer
            return result
        finally:
            turn.withdraw()
            del turn.answer  # An error's traceback would make a cycle with it.
            lane.end()
            self._publish()

    async def _wait_for(self, turn: Turn, visit: Visit) -> None:
        left, seconds = asyncio.ensure_future(visit.departure()), self.settings.max_queue_seconds
        try:
            await asyncio.wait([turn.answer, left], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if turn.withdraw():
                raise Disconnected if left.done() else busy("max_queue_seconds", f"no thread came in {seconds:g} s")
        finally:
            left.cancel()

    def close(self) -> None:
        self._short.close()
        self._long.close()
