"""Keeps a forked child from inheriting a lock that another thread holds.

Only the forking thread lives on in the child, so nobody would ever release such a lock. The library therefore takes
its locks, and makes its late imports, inside `delay_fork`.
"""

# These two take a lock before a fork. The hook that is registered last runs first, so ours must come after theirs.
# Otherwise a fork would hold their lock while it waits for a thread that needs it.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.depths: Counter[int] = Counter()
        """For each thread inside `delay_fork`, how deeply it is nested."""
        self.waiting_forks = 0
        self.foreign_locks: list[AbstractContextManager[Any]] = []
        self._held = ExitStack()

    def close(self) -> None:
        self.changed.acquire()
        self.waiting_forks += 1
        self.changed.wait_for(lambda: self.depths.keys() <= {threading.get_ident()})
        for lock in self.foreign_locks:
            self._held.enter_context(lock)

    def open_in_parent(self) -> None:
        self._held.close()
        self.waiting_forks -= 1
        self.changed.notify_all()
        self.changed.release()

    def open_in_child(self) -> None:
        self._held.close()
        self.changed, self.waiting_forks = threading.Condition(), 0


_gate = _Gate()
os.register_at_fork(before=_gate.close, after_in_parent=_gate.open_in_parent, after_in_child=_gate.open_in_child)


@contextmanager
def delay_fork() -> Iterator[None]:
    """Makes a fork in another thread wait for the end of this block. Any number of threads may be in such blocks."""
    thread = threading.get_ident()
    with _gate.changed:
        _gate.changed.wait_for(lambda: thread in _gate.depths or not _gate.waiting_forks)
        _gate.depths[thread] += 1
    try:
        yield
    finally:
        with _gate.changed:
            _gate.depths[thread] -= 1
            if not _gate.depths[thread]:
                del _gate.depths[thread]
                _gate.changed.notify_all()


def hold_during_fork(*locks: AbstractContextManager[Any]) -> None:
    """For the locks of another library, which code outside ours may take too."""
    _gate.foreign_locks += locks


class cached_property(Generic[Value]):
    """Like that of functools, which in Python 3.11 holds one lock for all instances. Two threads may both compute."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return value
