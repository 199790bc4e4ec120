"""The search for one change, or two, that reproduces a dump."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from opwright.core.call import Tolerance
from opwright.core.dtypes import Array
from opwright.explain.diagnosis import SearchRecord
from opwright.explain.dumps import Dump, Misreading, Reading
from opwright.explain.expectation import Expectation
from opwright.explain.slips import alternatives, moved_zero_point
from opwright.explain.trials import MISFITS, Trial
from opwright.ops.alternatives import Alternative

MOST_CHANGES = 2
_SAMPLES = 256
# As `distance` measures: rounding stays below the first, and a narrow running sum mostly below the second.
_ROUNDING, _NEAR = 0.02, 0.1


class Budget:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._began = seconds, perf_counter()
        self.candidates, self.cut_short = 0, False
        self.pairs = True
        """Whether it may be spent on pairs of changes yet."""

    def allows(self) -> bool:
        """Asked only when there is more to try."""
        self.cut_short = self.cut_short or perf_counter() - self._began >= self._seconds
        return not self.cut_short

    def record(self) -> SearchRecord:
        seconds = round(perf_counter() - self._began, 3)
        return SearchRecord(candidates=self.candidates, seconds=seconds, cut_short=self.cut_short)


class Fit(NamedTuple):
    trial: Trial
    misreadings: tuple[Misreading, ...]

    @property
    def changes(self) -> tuple[Alternative | Misreading, ...]:
        return *self.trial.changes, *self.misreadings


def distance(ours: Array, theirs: Array) -> float:
    """The mean difference over the mean size, from 0 to 1. Infinities and NaNs count only where they disagree."""
    first, second = ours.astype(np.float64).reshape(-1), theirs.astype(np.float64).reshape(-1)
    errors, sizes = np.abs(first - second), np.abs(first) + np.abs(second)
    if math.isfinite(total := float(sizes.sum())):
        return float(errors.sum()) / total if total else 0.0
    finite = np.isfinite(sizes)
    unlike = ~finite & (first != second) & ~(np.isnan(first) & np.isnan(second))
    return min(float(unlike.mean() + np.nan_to_num(errors[finite].sum() / sizes[finite].sum())), 1.0)


@dataclass
class Search:
    start: Trial
    expected: Mapping[str, Expectation]
    dumps: Mapping[str, Dump]
    """The first is searched on; the others must then match too."""
    focus: tuple[int, ...]
    """An index at which the call as it stands is wrong."""
    tolerance: Tolerance | None
    budget: Budget
    drift: Mapping[str, Array] = field(default_factory=dict)
    """More slack, for inputs that are themselves only near the other side's."""
    _seen: set[Hashable] = field(default_factory=set)
    _pairs: set[tuple[str, str]] = field(default_factory=set)
    _fits: list[Fit] = field(default_factory=list)

    def run(self) -> list[Fit]:
        """All fits with the fewest changes."""
        self._seen.add(self.start.key)
        as_called = self._try(self.start)
        firsts: list[tuple[float, Trial]] = []
        for change in sorted(alternatives(self.start.node), key=lambda change: change.slow):
            if change.slow and as_called > _NEAR and self._fewest == 1:
                break
            if trial := self._extended(self.start, change):
                firsts.append((self._try(trial), trial))
        for change in self._fitted_zero_points() if self._fewest > 1 else ():
            if trial := self._extended(self.start, change):
                firsts.append((self._try(trial), trial))
        for gap, first in sorted(firsts, key=lambda it: it[0]) if self._fewest > 1 and self.budget.pairs else ():
            if not self.budget.allows():
                break
            if not first.changes[0].slow:
                self._pair(first, with_slow=gap <= _NEAR and gap < as_called / 2)
        return [fit for fit in self._fits if len(fit.changes) == self._fewest]

    @property
    def _fewest(self) -> int:
        return min((len(fit.changes) for fit in self._fits), default=MOST_CHANGES)

    def _pair(self, first: Trial, with_slow: bool) -> None:
        [made] = first.changes
        for change in alternatives(first.node):
            if change.name == made.name or (change.slow and not with_slow):
                continue
            # The order of two changes counts only if both edit one tensor.
            if made.edits.keys().isdisjoint(change.edits) and (change.description, made.description) in self._pairs:
                continue
            if trial := self._extended(first, change):
                self._pairs.add((made.description, change.description))
                self._try(trial)

    def _extended(self, trial: Trial, change: Alternative) -> Trial | None:
        if not self.budget.allows() or not (changed := trial.changed(change)):
            return None
        count = len(self._seen)
        self._seen.add(changed.key)
        return changed if len(self._seen) > count else None

    def _try(self, trial: Trial) -> float:
        """Records any fit, and gives the least distance from the dump."""
        self.budget.candidates += 1
        try:
            return self._probe(trial)
        except MISFITS:
            return math.inf

    def _probe(self, trial: Trial) -> float:
        node, (port, dump) = trial.node, next(iter(self.dumps.items()))
        if not self.dumps.keys() <= node.outputs.keys():
            return math.inf
        whole = self.expected if trial is self.start else None
        if node.operator.bounded_outputs:
            whole = whole or trial.expectations()
        info = node.outputs[port].replace(shape=whole[port].values.shape) if whole else node.outputs[port]
        readings = [it for it in dump.readings(info) if len(it.changes) + len(trial.changes) <= self._fewest]
        if not readings:
            return math.inf
        focus = tuple(min(at, size - 1) for at, size in zip((*self.focus, *[0] * info.rank), info.shape))
        part = node.operator.part(node, focus) if len(node.outputs) == 1 else None
        if part:
            where, values = part.output, trial.results(part)[port]
        else:
            where = _samples(info.shape, focus)
            values = (whole[port].values if whole else trial.results()[port])[where]
        gaps = [distance(values, reading.tensor[where]) for reading in readings]
        exact = self.tolerance is None and not self.drift
        close = [it for it, gap in zip(readings, gaps) if not exact or gap <= _ROUNDING * info.dtype.is_float]
        if close and part and not self.drift:
            piece = trial.expectations(part)[port]
            close = [it for it in close if not piece.differs(it.tensor[where], self.tolerance).any()]
        for reading in close:
            if len(reading.changes) + len(trial.changes) <= self._fewest and (whole or self.budget.allows()):
                whole = whole or self._widened(trial.expectations())
                if self._reproduces(trial, whole, reading):
                    self._fits.append(Fit(trial, reading.changes))
        return min(gaps)

    def _widened(self, whole: dict[str, Expectation]) -> dict[str, Expectation]:
        fitting = {port: more for port, more in self.drift.items() if more.shape == whole[port].values.shape}
        return whole | {port: whole[port].widened(more) for port, more in fitting.items()}

    def _reproduces(self, trial: Trial, whole: Mapping[str, Expectation], reading: Reading) -> bool:
        if not (trial.changes or reading.changes):
            return False
        names = [change.name for change in reading.changes]
        for index, (port, dump) in enumerate(self.dumps.items()):
            expectation = whole[port]
            options = dump.readings(trial.node.outputs[port].replace(shape=expectation.values.shape))
            options = [it for it in options if [change.name for change in it.changes] in ([], names)]
            tensors = [it.tensor for it in options] if index else [reading.tensor]
            if expectation.is_vague() or all(expectation.differs(it, self.tolerance).any() for it in tensors):
                return False
        return True

    def _fitted_zero_points(self) -> Iterator[Alternative]:
        """Results are linear in a zero point until they saturate, so one step shows how many are missing."""
        node, (port, dump) = self.start.node, next(iter(self.dumps.items()))
        plain = [it.tensor for it in dump.readings(node.outputs[port]) if not it.changes]
        ours = self.expected[port].values.astype(np.float64)
        tensors = [(side, name, info) for side in ("outputs", "inputs") for name, info in getattr(node, side).items()]
        for side, name, info in tensors if plain and not node.operator.bounded_outputs else ():
            if not info.quantization or not self.budget.allows():
                continue
            step = -8 if info.zero_point > sum(info.dtype.limits) / 2 else 8
            if not (trial := self.start.changed(moved_zero_point(node, side, name, step))):
                continue
            moved, wanted = trial.results()[port].astype(np.float64) - ours, plain[0].astype(np.float64) - ours
            telling = (moved != 0) & (wanted != 0) & np.isfinite(wanted)
            if telling.any():
                guess = round(float(np.median(wanted[telling] / moved[telling]).clip(-1e4, 1e4)) * step)
                yield from (moved_zero_point(node, side, name, guess + near) for near in (0, -1, 1) if abs(guess) > 1)


def _samples(shape: tuple[int, ...], focus: tuple[int, ...]) -> Any:
    size = math.prod(shape)
    if size <= _SAMPLES:
        return (...,)
    flat = np.append(np.linspace(0, size - 1, _SAMPLES).astype(np.int64), np.ravel_multi_index(focus, shape))
    return np.unravel_index(flat, shape)
