"""What a right output may hold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opwright.core.call import Tolerance
from opwright.core.dtypes import Array, DType
from opwright.explain import noise as floors
from opwright.explain.tiles import by_chunks, chunks, spread_sample
from opwright.numerics.formula import Formula
from opwright.numerics.rounding import round_to_float

_SAMPLED_TERMS, _MOST_ROWS, _LEAST_ROWS = 2**20, 128, 8
_MOST_ROW_TERMS = 2**22
"""A longer sum is held to the hard bound alone."""


@dataclass(frozen=True)
class Expectation:
    values: Array
    """The right answer, in the output's type."""
    exact: Array | None = None
    """The same before its rounding. Without it, only `values` is right."""
    slack: Array | None = None
    """The hard bound: how far from `exact` any one result may be before it is rounded."""
    noise: Array | None = None
    """The usual error. An output whose errors are well above it is wrong, even within the bound."""
    tolerance: Tolerance | None = None
    """The caller's own rule, which replaces both."""
    formula: Callable[[], Formula | None] | None = None
    variant: Callable[[], "Expectation"] | None = None
    """Another answer that is just as right."""

    @property
    def centre(self) -> Array:
        return self.values if self.exact is None else self.exact

    @property
    def usual_error(self) -> Array:
        """`noise`, or else so much that it allows all that the bound does."""
        if self.noise is not None:
            return self.noise
        return np.broadcast_to(0.0, self.values.shape) if self.slack is None else self.slack / floors.MEAN_RATIO

    def widened(self, slack: Array, noise: Array | None = None) -> "Expectation":
        """With a further source of error."""
        if noise is not None or self.noise is not None:
            noise = np.hypot(self.usual_error, slack / floors.MEAN_RATIO if noise is None else noise)
        exact = self.values.astype(np.float64) if self.exact is None else self.exact
        return replace(self, exact=exact, slack=slack if self.slack is None else self.slack + slack, noise=noise)

    def loosened(self) -> "Expectation":
        """For a first look at a few values, of which the noise floor can say little."""
        return self if self.noise is None else replace(self, noise=4 * self.noise)

    def sampled(self, where: Any) -> "Expectation":
        exact, slack, noise = (None if it is None else it[where] for it in (self.exact, self.slack, self.noise))
        return Expectation(self.values[where], exact, slack, noise, self.tolerance)

    def limits(self, dtype: DType) -> tuple[Array, Array]:
        """The lowest and highest right values. Rounding keeps order, so they are the rounded ends of the bound."""
        assert self.exact is not None and self.slack is not None
        exact, slack = np.asarray(self.exact, np.float64), np.where(np.isfinite(self.slack), self.slack, 0)
        if dtype.is_float:
            return round_to_float(exact - slack, dtype), round_to_float(exact + slack, dtype)
        ends = (np.where(slack > 0, np.rint(exact + side * slack).clip(*dtype.limits), self.values) for side in (-1, 1))
        low, high = (np.nan_to_num(end).astype(dtype.numpy) for end in ends)
        return low, high

    def accepts(self, actual: Array) -> bool:
        """For an array of the same shape. A float of another type is held to one rounding to that."""
        outside = any(self.sampled(it)._outside_bound(actual[it]).any() for it in chunks(actual.shape))
        return (not outside and self._against_floor(actual)[0]) or self._is_variant(actual)

    def judge(self, actual: Array) -> tuple[Array, float]:
        """Where `actual` is wrong, and how many times the usual error the noise floor was found to be."""
        wrong = np.empty(actual.shape, bool)
        for chunk in chunks(actual.shape):
            wrong[chunk] = self.sampled(chunk)._outside_bound(actual[chunk])
        within, factors = self._against_floor(actual)
        if not within:
            wrong |= self._above(actual, float(factors.min()))
        right = wrong.any() and self._is_variant(actual)
        return np.zeros_like(wrong) if right else wrong, float(np.median(factors)) if factors.ndim else 1

    def _is_variant(self, actual: Array) -> bool:
        return self.variant is not None and self.variant().accepts(actual)

    def _outside_bound(self, actual: Array) -> Array:
        dtype, wanted, tolerance = DType.of(actual.dtype), self.values, self.tolerance
        if not dtype.is_float and tolerance is None and self.slack is None:
            return np.asarray(wanted != actual)
        if dtype.is_float and actual.dtype != wanted.dtype:
            wanted = round_to_float(self.centre.astype(np.float64), dtype)
        ours, theirs = wanted.astype(np.float64), actual.astype(np.float64)
        right = (ours == theirs) & (True if dtype.is_float else wanted == actual) | (np.isnan(ours) & np.isnan(theirs))
        if tolerance is not None:
            allowed = (tolerance.abs or 0) + (tolerance.rel or 0) * np.abs(ours)
            allowed += (tolerance.ulp or 0) * floors.spacing(wanted)
            distance = np.abs(theirs - ours) if dtype.is_float else integer_distance(wanted, actual)
            right |= np.isfinite(ours) & np.isfinite(theirs) & (distance <= allowed)
        elif self.slack is not None and not right.all():
            low, high = (end.astype(np.float64) for end in self.limits(dtype))
            right |= (low <= theirs) & (theirs <= high)
        return np.asarray(~right)

    def _against_floor(self, actual: Array) -> tuple[bool, Array]:
        """Whether the errors are those of honest kernels, and the floor over the usual error if it was measured."""
        if self.exact is None or self.noise is None or self.tolerance is not None or not actual.size:
            return True, np.ones(())
        scan = floors.scan(actual, self.exact, self.noise)
        if scan.is_within or not (formula := self.formula and self.formula()) or formula.work > _MOST_ROW_TERMS:
            return scan.is_within or bool(self.formula and formula), np.ones(())
        count = min(max(_SAMPLED_TERMS // formula.work, min(_LEAST_ROWS, _MOST_ROW_TERMS // formula.work)), _MOST_ROWS)
        rows, chosen = floors.sample_rows(formula, scan.worst, count)
        floor = floors.NoiseFloor(formula, rows, self.noise, chosen, wide=self.values.dtype == np.float64)
        within = floor.accepts(formula.take(actual, rows), formula.take(self.exact, rows))
        return within, np.fmax(floors.ratios(floor.measured, floor.usual), 1)

    def _above(self, actual: Array, factor: float) -> Array:
        least = floors.typical(self.usual_error)

        def above(theirs: Array, exact: Array, noise: Array) -> Array:
            return floors.ratios(floors.excess(theirs, exact), np.maximum(noise, least)) > floors.MEAN_RATIO * factor

        return by_chunks(above, actual, self.centre, self.usual_error)

    def is_vague(self) -> bool:
        """Whether the room drowns most values, so that agreeing with them says nothing."""
        if self.exact is None or self.slack is None or not self.exact.size:
            return False
        room = np.minimum(spread_sample(self.slack), floors.MOST_RATIO * spread_sample(self.usual_error))
        return bool(np.mean(room > np.abs(spread_sample(self.exact)) / 2 + 1e-30) > 0.5)


def integer_distance(first: Array, second: Array) -> Array:
    """Exact where float64 would merge neighbouring 64-bit integers."""
    if first.itemsize < 8:
        return np.asarray(np.abs(first.astype(np.float64) - second.astype(np.float64)))
    high, low = np.maximum(first, second), np.minimum(first, second)
    return np.asarray(high.astype(np.uint64) - low.astype(np.uint64), np.float64)
