"""The noise floor: the error that honest kernels make on these very inputs.

An error bound holds the worst case, which grows with the length of a sum until it hides real faults. So errors are
first held to the usual one, which the operator estimates. That estimate takes roundings to be random, and they are
not where the terms are alike. An output that fails it is therefore judged on a sample of its rows, the worst among
them, by summing their terms in several honest orders.
"""

import math
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.forking import cached_property
from opwright.explain.summation import RunningSum, TermOrder
from opwright.explain.tiles import chunks, spread_sample
from opwright.numerics.float_formats import float_format
from opwright.numerics.formula import EXACT, Formula
from opwright.numerics.rounding import Rounding

MOST_RATIO = 12
"""How many times the floor one value may be off."""
MEAN_RATIO = 3
"""The same for the root mean square of many."""
LEAST_VALUES = 8
"""With fewer values than this, some candidate fits by chance now and then."""
_WORST = 16
_MEASURED_SHARE = 2 / 3
"""Of the largest error among the honest orders. An output may then be twice as far off as that."""
_TENSOR_CORES = RunningSum(block=8, rounding=Rounding.TRUNCATE, fused=True)


def rms(values: Array) -> float:
    return math.sqrt(float(np.vdot(values, values)) / max(values.size, 1))


def finite(values: Array) -> Array:
    """With 0 for what is not."""
    return np.where(np.isfinite(values), values, 0)


def spacing(stored: Array) -> Array:
    """The unit in the last place of each value, in float64; 1 for integers."""
    if not DType.of(stored.dtype).is_float:
        return np.ones(stored.shape)
    return float_format(stored.dtype.name).spacing(stored.astype(np.float64))


def excess(actual: Array, exact: Array) -> Array:
    """The size of each error, less what the last rounding accounts for. It is 0 where either is not finite."""
    errors = np.abs(actual.astype(np.float64) - exact) - spacing(actual) / 2
    return np.where((errors > 0) & (errors < np.inf), errors, 0)


def typical(noise: Array) -> float:
    """No value is held to less than this, since kernels such as Winograd's spread errors among neighbours."""
    some = spread_sample(noise)
    some = np.sort(some[(some > 0) & (some < np.inf)])
    return float(some[len(some) // 2]) if some.size else 0.0


def ratios(errors: Array, floor: Array) -> Array:
    return np.where((errors > 0) & (floor >= 0), errors / floor, 0)


def is_within(largest: float, mean: float, count: int) -> bool:
    """For ratios of errors to their floor. The root mean square of a few may be higher by chance."""
    return largest <= MOST_RATIO and mean <= MEAN_RATIO + 4 / math.sqrt(max(count, 1))


class Scan(NamedTuple):
    is_within: bool
    worst: Array
    """The flat indices of the values that are furthest off."""


def scan(actual: Array, exact: Array, noise: Array, wrong: Array | None = None) -> Scan:
    """A whole output against the usual error. Values that are `wrong` anyway come first among the worst."""
    least, squares, offset = typical(noise), 0.0, 0
    places, scores = [], []
    for chunk in chunks(actual.shape):
        found = ratios(excess(actual[chunk], exact[chunk]), np.maximum(noise[chunk], least)).reshape(-1)
        squares += float(found @ found)
        if wrong is not None:
            found = np.where(wrong[chunk].reshape(-1) & (found == 0), np.inf, found)
        top = np.argpartition(found, -_WORST)[-_WORST:] if len(found) > _WORST else np.arange(len(found))
        places.append(top + offset)
        scores.append(found[top])
        offset += len(found)
    score = np.concatenate(scores)
    within = is_within(score.max(initial=0), math.sqrt(squares / max(offset, 1)), offset)
    return Scan(within, np.concatenate(places)[np.argsort(-score)[:_WORST]])


def sample_rows(formula: Formula, worst: Array, count: int) -> tuple[Array, int]:
    """About `count` rows, and how many of the first were chosen for holding the `worst` values, not at random."""
    if formula.count <= count:
        return np.arange(formula.count), 0
    chosen = np.array(list(dict.fromkeys(formula.rows_of(worst).tolist()))[: max(count // 2, 1)], np.int64)
    others = np.random.default_rng(0).choice(formula.count, count - len(chosen), replace=False)
    return np.concatenate([chosen, others]), len(chosen) if len(others) else 0


class NoiseFloor:
    """For some rows of a float output."""

    def __init__(self, formula: Formula, rows: Array, noise: Array, chosen: int = 0, *, wide: bool = False) -> None:
        """`wide` is for float64 kernels. The first `chosen` rows count only by their largest error."""
        self.formula, self.rows, self._chosen = formula, formula.gather(formula.index(rows)), chosen
        self.usual: Array = np.fmax(formula.take(noise, rows).astype(np.float64), typical(noise))
        self._form = float_format("float64" if wide else "float32")

    @cached_property
    def exact(self) -> Array:
        return self.rows.evaluate(EXACT)

    def _error(self, order: RunningSum) -> Array:
        return finite(self.rows.evaluate(order) - self.exact)

    @cached_property
    def measured(self) -> Array:
        orders = [RunningSum(self._form, lanes=lanes) for lanes in (1, 2, 4, 8, 16, 32)]
        orders.append(RunningSum(self._form, order=TermOrder.BACKWARD))
        if any(len(it.axes) > 1 for it in self.formula.sums):
            orders.append(RunningSum(self._form, order=TermOrder.CHANNELS_OUTER))
        if any(it.averages for it in self.formula.sums):
            orders += [RunningSum(self._form, lanes=lanes, divides_first=True) for lanes in (1, 8)]
        largest = _MEASURED_SHARE * np.max([np.abs(self._error(order)) for order in orders], 0)
        factor = np.median(ratios(largest, self.usual)[self._chosen :])
        return np.asarray(np.fmax(largest, self.usual * max(factor, 1)))

    @cached_property
    def _truncation(self) -> Array:
        return self._error(_TENSOR_CORES)

    def _is_within(self, actual: Array, centre: Array, floor: Array) -> bool:
        found = ratios(excess(actual, centre), floor)
        return is_within(found.max(), rms(found[self._chosen :]), len(found) - self._chosen)

    def accepts(self, actual: Array, centre: Array, least: Array | float = 0) -> bool:
        """Whether `actual` differs from `centre` by no more than honest noise, which is at least `least`."""
        if self._is_within(actual, centre, np.fmax(self.usual, least)):
            return True
        floor = np.fmax(self.measured, least)
        if self._is_within(actual, centre, floor):
            return True
        return self.formula.multiplies and self._form.bits < 53 and self._accepts_truncation(actual, centre, floor)

    def _accepts_truncation(self, actual: Array, centre: Array, floor: Array) -> bool:
        """Tensor cores truncate each block's sum. That error is far larger, but most of it can be foreseen."""
        shrinking, errors = (finite(it / floor) for it in (self._truncation, actual.astype(np.float64) - centre))
        results = finite(self.exact / floor)
        if not (shrinking.any() and results.any()):
            return False
        # What is not in proportion to the result depends on the blocks, which are not known.
        spread = rms(shrinking - results * np.vdot(shrinking, results) / np.vdot(results, results))
        if errors.size < LEAST_VALUES:
            return self._is_within(actual, centre + self._truncation, floor * max(rms(shrinking) / 4, 1))
        fitted = float(np.clip(np.vdot(errors, shrinking) / np.vdot(shrinking, shrinking), 0, 3))
        floor = floor * max(spread / 2, 1)
        return any(self._is_within(actual, centre + times * self._truncation, floor) for times in (fitted, 1))
