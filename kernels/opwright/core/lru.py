"""A bounded cache that threads may share."""

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

V = TypeVar("V")

_clock = itertools.count()


@dataclass(slots=True)
class _Entry(Generic[V]):
    value: V
    last_use: int


class Lru(Generic[V]):
    """Forgets the least recently used. It needs no lock, since each operation on a dict is atomic."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, _Entry[V]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        self._entries.clear()

    def peek(self, key: Hashable) -> V | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.last_use = next(_clock)
        return entry.value

    def get(self, key: Hashable, make: Callable[[], V]) -> V:
        """The value for `key`. Two threads may both call `make`."""
        value = self.peek(key)
        if value is None:
            value = make()
            self._entries[key] = _Entry(value, next(_clock))
            while len(entries := self._entries.copy()) > self._capacity:
                self._entries.pop(min(entries.items(), key=lambda item: item[1].last_use)[0], None)
        return value
