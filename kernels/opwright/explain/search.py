"""The search for one change, or two, that reproduces a dump."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.status import OpwrightError
from opwright.explain.allowance import Expectations
from opwright.explain.budget import Budget
from opwright.explain.dumps import Dump
from opwright.explain.faults import alternatives
from opwright.explain.fits import Fit
from opwright.explain.fitting import fitted_scales, fitted_zero_points
from opwright.explain.pairs import Lead, Probe, is_likely, lead_of
from opwright.explain.rounded_operands import operand_roundings
from opwright.explain.tiles import part_around
from opwright.explain.trials import Trial
from opwright.explain.verifying import Verifier
from opwright.ops.contract.operator import Alternative, CauseKind

MOST_CHANGES = 2
_SAMPLES = 256
_NEARER = 0.7
_FEW = 1e-3
"""A narrow running sum makes a larger share of the values wrong than this."""
# As `distance` measures: rounding stays below the first, and a narrow running sum mostly below the second.
_ROUNDING, _NEAR = 0.02, 0.1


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
    expected: Expectations
    dumps: Mapping[str, Dump]
    """The first is searched on; the others must then match too."""
    focus: tuple[int, ...]
    """An index at which the call as it stands is wrong."""
    budget: Budget
    drift: Mapping[str, Array] = field(default_factory=dict)
    """More slack, for inputs that are themselves only near the other side's."""
    buffer_faults: Sequence[Alternative] = ()
    _seen: set[Hashable] = field(default_factory=set)
    _asked: set[str] = field(default_factory=set)
    """Calls as they were spelt, which spares resolving one twice."""
    _pairs: set[tuple[str, str]] = field(default_factory=set)
    _fits: list[Fit] = field(default_factory=list)

    def run(self, detect: Callable[[], list[Fit]]) -> list[Fit]:
        """All fits with the fewest changes. `detect` looks for faults of arithmetic, before pairs are tried."""
        self._seen.add(self.start.key)
        as_called, own = self._try(self.start), [*self.buffer_faults, *alternatives(self.start.node)]
        firsts = self._alone(change for change in own if not change.slow)
        rounds = any(it.exact is not None and DType.of(it.values.dtype).is_float for it in self.expected.values())
        roundings = list(operand_roundings(self.start.node)) if rounds else [[]]
        for group in roundings if as_called.gap <= 2 * _NEAR else ():
            if self._fewest > 1:
                self._alone(group)
        # A narrow running sum that is far off has overflowed or stalled, and mostly keeps the pattern even so.
        slow = [change for change in own if change.slow]
        near = as_called.gap <= _NEAR or (self._fewest > 1 and as_called.follows(as_called.nearest))
        if slow and near and not self._is_mostly_right():
            self._alone(slow)
            slow = []
        own += roundings[0]
        if self._fewest > 1:
            firsts += self._alone(self._fitted(self.start, fitted_zero_points))
        if not self._fits and (detected := detect()):
            return detected
        unlikely = self._pair(firsts, own, as_called) if self._fewest > 1 and self.budget.pairs else []
        # A free number can imitate two plain changes, so it comes after them.
        nearer = [it for it in firsts if it[1].gap < _NEARER * as_called.gap and self.budget.pairs]
        for first in [self.start, *(it[0] for it in sorted(nearer, key=lambda it: it[1].gap)[:1])]:
            for fit in (fitted_scales, fitted_zero_points)[: 1 + len(first.changes)]:
                for change in list(self._fitted(first, fit)) if not self._fits else ():
                    self._try_with(first, change)
        for first, change in [*((self.start, it) for it in slow), *unlikely] if not self._fits else ():
            if self._fewest <= len(first.changes) or not self.budget.allows_unlikely():
                break
            self._try_with(first, change)
        return [fit for fit in self._fits if len(fit.changes) == self._fewest]

    def _alone(self, changes: Iterable[Alternative]) -> list[tuple[Trial, Probe]]:
        return [(trial, self._try(trial)) for change in changes if (trial := self._extended(self.start, change))]

    def _is_mostly_right(self) -> bool:
        port, dump = next(iter(self.dumps.items()))
        expected = self.expected[port]
        plain = [it.tensor for it in dump.readings(self.start.node.outputs[port]) if not it.changes]
        if not self.start.allowance.is_strict or self.drift or not plain or plain[0].shape != expected.values.shape:
            return False
        return bool(expected.judge(plain[0])[0].mean() < _FEW)

    def _fitted(self, trial: Trial, fit: Callable[..., Iterator[Alternative]]) -> Iterator[Alternative]:
        node, (port, dump) = trial.node, next(iter(self.dumps.items()))
        plain = [it.tensor for it in dump.readings(node.outputs[port]) if not it.changes]
        quantized = any(info.quantization for info in (*node.inputs.values(), *node.outputs.values()))
        if plain and quantized and not node.operator.bounded_outputs:
            with suppress(OpwrightError):
                ours = self.expected[port].values if trial is self.start else trial.results()[port]
                yield from fit(trial, port, ours, plain[0], self.budget.allows)

    @property
    def _fewest(self) -> int:
        return min((len(fit.changes) for fit in self._fits), default=MOST_CHANGES)

    def _pair(
        self, firsts: list[tuple[Trial, Probe]], own: list[Alternative], as_called: Probe
    ) -> list[tuple[Trial, Alternative]]:
        """Tries the likely pairs, and gives the others."""
        leads = {trial.changes[0].description: lead_of(trial.changes[0], it, as_called) for trial, it in firsts}
        unlikely = []
        for first, probe in sorted(firsts, key=lambda it: it[1].gap):
            if not self.budget.allows():
                break
            [made], lead = first.changes, leads[first.changes[0].description]
            # A likely pair of a mild change that shows nothing alone is reached from its other change.
            spent = not lead.related and (self._fits or lead.mild) and made.kind is not CauseKind.OVERFLOW
            if (lead.strays or spent) and not self.budget.allows_unlikely():
                continue
            with_slow = probe.gap <= _NEAR and probe.gap < as_called.gap / 2
            for change in own if first.node is self.start.node else alternatives(first.node):
                # Edited values alone cannot mend a shape.
                keeps_node = not (change.params or change.inputs or change.outputs)
                unmended = keeps_node and probe.info is not None and probe.plain is None
                if change.name == made.name or (change.slow and not with_slow) or unmended:
                    continue
                # On the same node, what could not be tried alone is invalid, or the same as another change.
                if first.node is self.start.node and not (change.slow or change.description in leads):
                    continue
                other: Lead = leads.get(change.description) or lead_of(change, None, as_called)
                if is_likely((made, change), lead, other, as_called):
                    self._try_with(first, change)
                else:
                    unlikely.append((first, change))
        return unlikely

    def _try_with(self, first: Trial, change: Alternative) -> None:
        for made in first.changes:
            # The order of two changes counts only if both edit one tensor.
            if made.edits.keys().isdisjoint(change.edits) and (change.description, made.description) in self._pairs:
                return
        if trial := self._extended(first, change):
            self._pairs |= {(made.description, change.description) for made in first.changes}
            self._try(trial)

    def _extended(self, trial: Trial, change: Alternative) -> Trial | None:
        if all(it.params and not (it.inputs or it.outputs or it.edits) for it in (*trial.changes, change)):
            if (spelt := repr(sorted({**trial.params, **change.params}.items()))) in self._asked:
                return None
            self._asked.add(spelt)
        if not self.budget.allows() or not (changed := trial.changed(change)):
            return None
        count = len(self._seen)
        self._seen.add(changed.key)
        return changed if len(self._seen) > count else None

    def _try(self, trial: Trial) -> Probe:
        """Records any fit."""
        self.budget.candidates += 1
        try:
            return self._probe(trial)
        except OpwrightError:
            # A reference refuses edited values that no shape rule can see, such as an index out of range.
            return Probe()

    def _probe(self, trial: Trial) -> Probe:
        node, (port, dump) = trial.node, next(iter(self.dumps.items()))
        if not self.dumps.keys() <= node.outputs.keys():
            return Probe()
        whole = self.expected if trial is self.start else None
        if node.operator.bounded_outputs:
            whole = whole or trial.expectations()
        info = node.outputs[port].replace(shape=whole[port].values.shape) if whole else node.outputs[port]
        readings = [it for it in dump.readings(info) if len(it.changes) + len(trial.changes) <= self._fewest]
        if not readings:
            return Probe(info=info)
        focus = tuple(min(at, size - 1) for at, size in zip((*self.focus, *[0] * info.rank), info.shape))
        part = part_around(node, focus)
        # For a slow trial the sum is the cost, and its bound comes almost free.
        piece = trial.expectations(part)[port] if part and any(it.slow for it in trial.changes) else None
        if part:
            where, values = part.output, np.array(piece.values if piece else trial.results(part)[port])
        else:
            where = _samples(info.shape, focus)
            values = (whole[port].values if whole else trial.results()[port])[where]
        theirs = [reading.tensor[where] for reading in readings]
        gaps = [distance(values, it) for it in theirs]
        strict = trial.allowance.is_strict and not self.drift
        most = max(_ROUNDING, 2.0 ** (4 - info.dtype.bits) * info.dtype.is_narrow) * info.dtype.is_float
        close = [it for it, gap in zip(readings, gaps) if not strict or gap <= most]
        if close and part and not self.drift:
            loose = (piece or trial.expectations(part)[port]).loosened()
            close = [it for it in close if loose.accepts(it.tensor[where])]
        verifier = Verifier(self.start, self.expected, self.dumps, self.drift, trial, whole)
        for reading in close:
            count = len(reading.changes) + len(trial.changes)
            if (
                0 < count <= self._fewest
                and (whole or self.budget.allows())
                and (evidence := verifier.evidence(reading))
            ):
                self._fits.append(Fit(trial, reading.changes, evidence))
        plain = None if readings[0].changes else theirs[0]
        return Probe(min(gaps), info, part and where, values, plain, theirs[gaps.index(min(gaps))])


def _samples(shape: tuple[int, ...], focus: tuple[int, ...]) -> Any:
    size = math.prod(shape)
    if size <= _SAMPLES:
        return (...,)
    flat = np.append(np.linspace(0, size - 1, _SAMPLES).astype(np.int64), np.ravel_multi_index(focus, shape))
    return np.unravel_index(flat, shape)
