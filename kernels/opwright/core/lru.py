"""A bounded cache that threads may share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Lru(Generic[V]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, V] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def peek(self, key: Hashable) -> V | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def get(self, key: Hashable, make: Callable[[], V]) -> V:
        """The value for `key`. `make` runs outside the lock, so two threads may both call it."""
        value = self.peek(key)
        if value is None:
            value = make()
            with self._lock:
                self._entries[key] = value
                if len(self._entries) > self._capacity:
                    self._entries.popitem(last=False)
        return value
