"""The range of a free number within which a dump is reproduced."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from opwright.explain.diagnosis import FoundNumber

_NARROW = 0.02
"""A range narrower than this share of its value is given as one number."""
_HALVINGS, _MOST_GROWTH = 4, 24


class Range(NamedTuple):
    value: float
    low: float
    high: float

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    @property
    def is_narrow(self) -> bool:
        return self.high - self.low <= _NARROW * abs(self.value)

    def in_words(self) -> str:
        return f"{self.value:.7g}" if self.is_narrow else f"between {self.low:.3g} and {self.high:.3g}"

    def as_number(self, name: str) -> FoundNumber:
        return FoundNumber(name=name, value=self.value, low=self.low, high=self.high)


def _end(fits: Callable[[float], bool], inside: float, step: float) -> float:
    """Just beyond the last value that fits, so that the range is sure to hold the true one."""
    for _ in range(_MOST_GROWTH):
        if not fits(inside + step):
            break
        inside, step = inside + step, 4 * step
    for _ in range(_HALVINGS):
        step /= 2
        inside += step * fits(inside + step)
    return inside + step


def fitting_range(
    fits: Callable[[float], bool], estimate: float, called: float, known: Iterable[float] = ()
) -> Range | None:
    """Its value is the known one nearest to the estimate, or else the shortest. `called` is the value that is wrong."""
    if not math.isfinite(estimate) or estimate == called:
        return None
    nearby = sorted(
        (it for it in known if abs(it - estimate) < abs(called - estimate)), key=lambda it: abs(it - estimate)
    )
    shortened = [float(f"{estimate:.{digits}e}") for digits in range(9)]
    inside = next(filter(fits, [*nearby[:1], estimate]), None)
    if inside is None:
        inside = next(filter(fits, shortened[:4]), None)
    if inside is None:
        return None
    step = abs(inside - called) * 2.0**-24
    low, high = _end(fits, inside, -step), _end(fits, inside, step)
    if inside in nearby:
        return Range(inside, low, high)
    central = (it for it in shortened if abs(it - estimate) <= (high - low) / 8)
    return Range(next(filter(fits, central), inside), low, high)
