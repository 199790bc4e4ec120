"""Real parameters, such as epsilon or attention's scale, whose value is worked out from the dump."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from opwright.core.dtypes import Array
from opwright.explain.detectors.mismatch import LEAST_BITS, Mismatch, stored
from opwright.explain.detectors.ranges import Range, fitting_range
from opwright.explain.expectation import Expectation
from opwright.explain.fits import Fit
from opwright.explain.noise import MOST_RATIO, ratios, rms, spacing, typical
from opwright.explain.tiles import part_around
from opwright.explain.trials import Trial
from opwright.numerics.formula import NormRows
from opwright.ops.contract.alternatives import USUAL_EPSILONS, setting
from opwright.ops.contract.bounds import wide_results
from opwright.ops.contract.operator import Alternative

_WHOLE_WORK, _MOST_WORK = 2**16, 2**22
_STEPS = 12
_STARTS = (1, 0, 0.5, 2, 0.1, 10, 0.01, 100, 1e3, 1e4, -1)


class _Curve:
    """Some values of the output as a function of one parameter, beside the dump's."""

    def __init__(self, trial: Trial, name: str, expected: Expectation, actual: Array, focus: tuple[int, ...]) -> None:
        part = part_around(trial.node, focus) if trial.node.operator.work(trial.node) > _WHOLE_WORK else None
        where = part.output if part else ...
        self.node, self._inputs = trial.operands(part)
        self._name, self._expected, self._actual = name, expected.sampled(where), actual[where]
        usual = self._expected.usual_error
        self._unit = np.fmax(np.fmax(usual, typical(usual)), spacing(self._actual) / 4)
        self._relative = float(np.median(np.fmin(ratios(usual, np.abs(self._expected.centre)), 2.0**-14)))

    def at(self, value: float) -> Array:
        return wide_results(self.node, self._inputs, **{self._name: value})["output"]

    def errors(self, value: float) -> Array:
        errors = (self.at(value) - self._actual.astype(np.float64)) / self._unit
        return np.where(
            np.isfinite(self._actual.astype(np.float64)), np.nan_to_num(errors, nan=1e30).clip(-1e30, 1e30), 0
        )

    def fits(self, value: float) -> bool:
        exact = self.at(value)
        noise = np.fmax(self._expected.usual_error, self._relative * np.abs(exact))
        slack = MOST_RATIO * np.fmax(noise, typical(noise))
        return Expectation(
            stored(exact, self.node.output.dtype), exact, slack, noise, self._expected.tolerance
        ).accepts(self._actual)

    def solved(self, starts: list[float]) -> float:
        """By Gauss and Newton, from the best of these."""
        value = min(starts, key=lambda it: rms(self.errors(it)))
        for _ in range(_STEPS):
            nudge = 1e-4 * (abs(value) or 1e-6)
            errors = self.errors(value)
            slope = (self.errors(value + nudge) - errors) / nudge
            step = -float(np.vdot(slope, errors)) / (float(np.vdot(slope, slope)) or np.inf)
            better = (value + it for it in (step, step / 4, step / 16) if rms(self.errors(value + it)) < rms(errors))
            if (moved := next(better, None)) is None:
                break
            value = moved
        return value


def _real_parameters(mismatch: Mismatch) -> Iterator[tuple[str, float]]:
    node = mismatch.node
    for name in node.operator.fitted if mismatch.expected.exact is not None and mismatch.dtype.is_float else ():
        if isinstance(called := getattr(node.params, name, None), float):
            yield name, called


def _range_of(mismatch: Mismatch, name: str, called: float, known: Mapping[float, object]) -> Range | None:
    focus = tuple(map(int, np.unravel_index(mismatch.worst[0], mismatch.actual.shape)))
    curve = _Curve(mismatch.trial, name, mismatch.expected, mismatch.actual, focus)
    if curve.node.operator.work(curve.node) > _MOST_WORK:
        return None
    estimate = curve.solved([*known, *((called or 1e-3) * factor for factor in _STARTS)])
    found = fitting_range(curve.fits, estimate, called, known)
    return found._replace(value=max(found.value, 0), low=max(found.low, 0)) if found and name == "epsilon" else found


def _setting(mismatch: Mismatch, name: str, called: float, found: Range) -> Alternative:
    change = setting(mismatch.node, **{name: found.value})
    if found.is_narrow:
        return change
    return replace(change, description=f"another {name} was used (any {found.in_words()} fits, but not {called:g})")


def fitted_parameters(mismatch: Mismatch) -> Iterator[Fit]:
    for name, called in _real_parameters(mismatch):
        known = dict.fromkeys(USUAL_EPSILONS if name == "epsilon" else (0.0, 1.0))
        mismatch.budget.candidates += 1
        if not (found := _range_of(mismatch, name, called, known)):
            continue
        by_rows = bool(mismatch.small and isinstance(mismatch.small.rows, NormRows))
        if mismatch.bits(by_rows=by_rows, fitted=found.value not in known) < LEAST_BITS:
            continue
        trial = mismatch.trial.changed(_setting(mismatch, name, called, found))
        if trial and all(it["output"].accepts(mismatch.actual[cut]) for cut, it in trial.tiled_expectations()):
            yield Fit(trial, numbers=(found.as_number(name),))


def with_ranges(fits: list[Fit], mismatch: Mismatch) -> list[Fit]:
    """Where several values of a real parameter would fit, one fit with their range replaces those that were tried."""
    for name, called in _real_parameters(mismatch):
        own = {
            fit.trial.params[name]: fit
            for fit in fits
            if [list(getattr(it, "params", ())) for it in fit.changes] == [[name]]
        }
        if not own or not (found := _range_of(mismatch, name, called, own)):
            continue
        best = own.get(found.value) or next(iter(own.values()))
        found = found._replace(value=best.trial.params[name])
        if not found.is_narrow and (name == "epsilon" or len(own) > 1):
            best = best._replace(trial=replace(best.trial, changes=(_setting(mismatch, name, called, found),)))
        others = [fit for fit in fits if not any(fit is it for it in own.values())]
        fits = [best._replace(numbers=(found.as_number(name),)), *others]
    return fits
