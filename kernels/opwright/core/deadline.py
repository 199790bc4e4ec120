"""A time limit on whatever the current thread or task computes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from opwright.core.status import Code, refusal


class _Limit(NamedTuple):
    deadline: float
    seconds: float


_limit: ContextVar[_Limit | None] = ContextVar("time_limit", default=None)
_uncounted_seconds = 0.0


def _now() -> float:
    return time.monotonic() - _uncounted_seconds


@contextmanager
def uncounted() -> Iterator[None]:
    """For compiling, which happens once in a process. It counts against no limit, since other runs wait for it too."""
    global _uncounted_seconds
    started = time.monotonic()
    try:
        yield
    finally:
        _uncounted_seconds += time.monotonic() - started


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Runs inside this block are stopped once `seconds` have passed. An outer limit that ends sooner still holds."""
    limits = [_limit.get(), None if seconds is None else _Limit(_now() + seconds, seconds)]
    token = _limit.set(min(filter(None, limits), default=None))
    try:
        yield
    finally:
        _limit.reset(token)


def check_deadline() -> None:
    """Raises OpwrightError if the time is up. Long work calls this every few dozen milliseconds."""
    limit = _limit.get()
    if limit and _now() >= limit.deadline:
        message = f"the run was stopped at its time limit of {limit.seconds:g} s"
        raise refusal("time_limit", "inputs", message, f"at most {limit.seconds:g} s", code=Code.LIMIT_EXCEEDED)
