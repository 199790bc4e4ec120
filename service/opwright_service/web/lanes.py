"""The threads that work for requests. Only the event loop hands them work, and it alone hears the results."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

_PATIENCE_SECONDS = 0.1


class Turn:
    """A function that one thread will run, unless it is withdrawn first."""

    __slots__ = ("_parcel", "answer")

    def __init__(self, function: Callable[[], Any]) -> None:
        self.answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        # Popping is atomic, so one side gets it. A withdrawn turn stays queued, but without the request's buffers.
        self._parcel = [(function, self.answer)]

    def withdraw(self) -> bool:
        """False if a thread has begun it."""
        try:
            self._parcel.pop()
        except IndexError:
            return False
        return True

    def run(self) -> None:
        try:
            function, answer = self._parcel.pop()
        except IndexError:
            return
        outcome: list[Any] = []
        try:
            outcome += [answer.set_result, function()]
        except BaseException as error:
            # A future refuses a StopIteration, and its request would wait for ever.
            outcome += [answer.set_exception, RuntimeError(repr(error)) if isinstance(error, StopIteration) else error]
        loop = answer.get_loop()
        outcome.append(answer)
        del function, answer, self  # An error's traceback holds this frame, and would make a cycle with them.
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_deliver, outcome)


def _deliver(outcome: list[Any]) -> None:
    settle, value, answer = outcome
    outcome.clear()
    if not answer.done():
        settle(value)


class Lane:
    """`spare` more threads join while all the others are held up, as by kernels that compile."""

    def __init__(self, name: str, threads: int, spare: int, prepare: Callable[[], object]) -> None:
        self._name, self._usual, self._most, self._prepare = name, threads, threads + spare, prepare
        self._turns: SimpleQueue[Turn | None] = SimpleQueue()
        self._threads = self._open = self._ended = 0
        self._watch: asyncio.TimerHandle | None = None

    @property
    def waiting(self) -> int:
        return max(self._open - self._threads, 0)

    @property
    def is_full(self) -> bool:
        return self._open >= max(self._threads, self._usual)

    def submit(self, function: Callable[[], Any]) -> Turn:
        """Call `end` once its answer has come or is no longer wanted."""
        self._open += 1
        self._turns.put(turn := Turn(function))
        if self._open > self._threads:
            if self._threads < self._usual:
                self._add_thread()
            elif self._threads < self._most and self._watch is None:
                self._relieve(None)
        return turn

    def end(self) -> None:
        self._open -= 1
        self._ended += 1
        while self._threads > self._usual > self._open:
            self._threads -= 1
            self._turns.put(None)

    def _relieve(self, ended_before: int | None) -> None:
        if self._ended == ended_before:
            while self.waiting and self._threads < self._most:
                self._add_thread()
        later = asyncio.get_running_loop().call_later
        self._watch = later(_PATIENCE_SECONDS, self._relieve, self._ended) if self.waiting else None

    def _add_thread(self) -> None:
        threading.Thread(target=self._serve, name=f"opwright-{self._name}", daemon=True).start()
        self._threads += 1

    def _serve(self) -> None:
        with contextlib.suppress(Exception):  # Work that needs it will fail too, and be answered.
            self._prepare()
        while turn := self._turns.get():
            turn.run()
            del turn

    def close(self) -> None:
        for _ in range(self._threads):
            self._turns.put(None)
        self._threads = 0
