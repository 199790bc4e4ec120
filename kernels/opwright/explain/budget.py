"""The time that a search may take."""

from time import perf_counter

from opwright.explain.diagnosis import SearchRecord

_SHARE_OF_UNLIKELY = 1 / 8


class Budget:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._began = seconds, perf_counter()
        self.candidates, self.cut_short, self.unlikely_left = 0, False, False
        self.pairs = True
        """Whether it may be spent on pairs of changes yet."""

    def allows(self) -> bool:
        """Asked only when there is more to try."""
        self.cut_short = self.cut_short or perf_counter() - self._began >= self._seconds
        return not self.cut_short

    def allows_unlikely(self) -> bool:
        self.unlikely_left = self.unlikely_left or perf_counter() - self._began >= self._seconds * _SHARE_OF_UNLIKELY
        return not self.unlikely_left

    def record(self) -> SearchRecord:
        seconds = round(perf_counter() - self._began, 3)
        return SearchRecord(
            candidates=self.candidates, seconds=seconds, cut_short=self.cut_short, unlikely_left=self.unlikely_left
        )
