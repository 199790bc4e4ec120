"""Remembers plans by the metadata that they were made for."""

import threading
from collections.abc import Callable, Hashable
from typing import TypeVar

from opwright.core.forking import delay_fork
from opwright.core.lru import Lru

Plan = TypeVar("Plan")


class PlanCache(Lru[Plan]):
    """`compute` and HTTP share one. A prepared call or a model has its own, since its plans hold its weights.

    One thread plans at a time, so that a burst of first requests does the work once. Finding a plan never waits.
    """

    def __init__(self, capacity: int, planning: "threading.RLock | None" = None) -> None:
        """Caches whose plans draw on the same weights share the lock `planning`."""
        super().__init__(capacity)
        self._planning = planning or threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Plan]) -> Plan:
        if (plan := self.peek(key)) is not None:
            return plan
        with delay_fork(), self._planning:
            return super().get(key, make)
