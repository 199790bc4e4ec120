"""An output that is wrong, and the means to try another arithmetic on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from opwright.backends.reference import run_reference
from opwright.core.dtypes import Array, DType
from opwright.core.forking import cached_property
from opwright.explain.budget import Budget
from opwright.explain.diagnosis import Evidence, FoundNumber
from opwright.explain.expectation import Expectation
from opwright.explain.fits import Fit
from opwright.explain.noise import MEAN_RATIO, NoiseFloor, excess, finite, ratios, rms, sample_rows, scan, spacing
from opwright.explain.tiles import chunks
from opwright.explain.trials import Trial
from opwright.numerics.formula import Formula, KernelArithmetic, Rows, SumRows
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.operator import Alternative, Arrays, CauseKind, Node

LEAST_BITS = 8
"""Of evidence, beyond what it takes to name one of the candidates: one in 256 wrong outputs fits by chance."""
_SMALL_TERMS, _SMALL_ROWS = 2**16, 64
_LARGE_TERMS, _LARGE_ROWS = 2**21, 1024
_CHECKED_TERMS, _CHECKED_ROWS = 2**25, 2**18
_LEAST_ROWS = 8
_LEAST_GAIN = 3
"""A cause must take the error down by this factor, or its room has only swallowed the fault."""
_HALVINGS = 48


def stored(values: Array, dtype: DType) -> Array:
    """What a formula gives, in the output's type."""
    return (
        round_to_float(values, dtype) if dtype.is_float else np.nan_to_num(values).astype(np.int64).astype(dtype.numpy)
    )


def _fewest_rows(formula: Formula) -> int:
    return min(_LEAST_ROWS, _LARGE_TERMS // formula.work)


class Sample:
    """Some rows of the formula, beside the dump's."""

    def __init__(self, mismatch: "Mismatch", formula: Formula, rows: Array, chosen: int = 0) -> None:
        self.formula, self.chosen, self._dtype = formula, chosen, mismatch.dtype
        self._tolerance = mismatch.expected.tolerance
        self.floor = NoiseFloor(formula, rows, mismatch.usual_error, chosen, wide=self._dtype is DType.FLOAT64)
        self.rows: Rows = self.floor.rows
        self.actual = formula.take(mismatch.actual, rows)
        self.theirs = self.actual.astype(np.float64)
        self.ours = formula.take(mismatch.expected.centre, rows).astype(np.float64)
        self.unit: Array = np.fmax(self.floor.usual, spacing(self.actual) / 4)
        """A size by which to compare the errors of different values."""

    def cost(self, predicted: Array) -> float:
        """For ranking candidates. A value that is finite on one side only counts as a large error."""
        both = np.isfinite(predicted) & np.isfinite(self.theirs)
        unlike = ~both & (predicted != self.theirs) & ~(np.isnan(predicted) & np.isnan(self.theirs))
        scale = np.fmax(self.unit, np.median(self.unit))
        return rms(np.where(both, (predicted - self.theirs) / scale, 1e9 * unlike))

    def accepts(self, predicted: Array, room: float = 0) -> bool:
        """Whether the dump is this, but for honest noise and a relative error of `room`."""
        values = stored(predicted, self._dtype)
        if self._tolerance is not None or not self._dtype.is_float:
            return Expectation(values, tolerance=self._tolerance).accepts(self.actual)
        wide = values.astype(np.float64)
        finite = np.isfinite(wide) & np.isfinite(self.theirs)
        if not (finite | (wide == self.theirs) | (np.isnan(wide) & np.isnan(self.theirs))).all():
            return False
        sizes = np.where(finite, np.abs(predicted), 0)
        relative = float(np.median(np.fmin(ratios(self.floor.usual, np.abs(self.ours)), 2.0**-14)))
        least = relative * sizes + room / MEAN_RATIO * (
            sizes + sizes.mean(-1 if sizes.shape[-1] > 1 else None, keepdims=True)
        )
        return self.floor.accepts(self.actual, np.where(finite, predicted, self.theirs), least)

    def is_improved_by(self, predicted: Array) -> bool:
        if (np.isfinite(self.ours) != np.isfinite(self.theirs)).any():
            return True
        before, after = (rms(excess(self.actual, it) / self.unit) for it in (self.ours, predicted))
        return before > _LEAST_GAIN * after

    @cached_property
    def implied_sums(self) -> tuple[Array, Array]:
        """For rows that are each one sum: the sums that would give the dump, and the rows in which that can be told."""
        assert isinstance(self.rows, SumRows)
        finish, target, reach = self.rows.finish, self.theirs[:, 0], 4 * np.abs(self.rows.terms).sum(-1)
        ends = []
        for is_beyond in (np.greater_equal, np.greater):
            low, high = -reach, reach
            for _ in range(_HALVINGS):
                middle = (low + high) / 2
                beyond = is_beyond(finish(middle), target)
                low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
            ends.append(low)
        # A clamped value is given by any sum beyond its limit.
        return (ends[0] + ends[1]) / 2, (ends[0] > -0.99 * reach) & (ends[1] < 0.99 * reach)


class Predictor(Protocol):
    def __call__(self, sample: Sample, /) -> Array | None: ...


@dataclass
class Mismatch:
    trial: Trial
    expected: Expectation
    actual: Array
    """Of the port `output`, read as the call says."""
    wrong: Array
    budget: Budget
    _bits: dict[tuple[bool, int], float] = field(default_factory=dict)

    @property
    def node(self) -> Node[Any]:
        return self.trial.node

    @property
    def dtype(self) -> DType:
        return self.node.output.dtype

    @cached_property
    def usual_error(self) -> Array:
        return self.expected.usual_error

    @cached_property
    def worst(self) -> Array:
        noise = self.usual_error if self.expected.slack is not None else np.broadcast_to(1.0, self.actual.shape)
        return scan(self.actual, self.expected.centre, noise, self.wrong).worst

    @cached_property
    def formula(self) -> Formula | None:
        has_values = all(
            self.node.inputs[port.name].size for port in self.node.operator.inputs[:2] if port.name in self.node.inputs
        )
        formula = self.node.operator.formula(self.node, self.trial.given) if has_values else None
        return formula if formula and formula.work <= _LARGE_TERMS else None

    def _sample(self, terms: int, most: int) -> Sample | None:
        if (formula := self.formula) is None:
            return None
        return Sample(
            self,
            formula,
            *sample_rows(formula, self.worst, min(max(terms // formula.work, _fewest_rows(formula)), most)),
        )

    @cached_property
    def small(self) -> Sample | None:
        """For trying many candidates."""
        return self._sample(_SMALL_TERMS, _SMALL_ROWS)

    @cached_property
    def large(self) -> Sample | None:
        """For regression and statistics."""
        return self._sample(_LARGE_TERMS, _LARGE_ROWS)

    def bits(self, *, by_rows: bool = False, fitted: int = 0) -> float:
        """How unlikely it is that a wrong candidate reproduces the dump: which values are wrong, and by how much.

        `by_rows` is for a change that does to each row no more than one number says. Each of `fitted` free numbers
        can meet one value, whatever it is.
        """
        if (by_rows, fitted) not in self._bits:
            formula = self.formula if by_rows and self.formula and not self.formula.multiplies else None
            where: Any = next(chunk for chunk in chunks(self.actual.shape) if self.wrong[chunk].any())
            arrays = self.actual, self.expected.centre, self.usual_error, self.wrong
            if formula and formula.width > 1:
                rows = sample_rows(formula, self.worst, max(_SMALL_TERMS // formula.width, _fewest_rows(formula)))[0]
                each = _bits_of_values(*(formula.take(it, rows) for it in arrays))
                # Many values fix a row's number more closely than the last place of one does.
                each = each.max(-1) + np.log2(np.fmax(np.count_nonzero(each, -1), 1)) / 2 * (self.dtype.itemsize < 4)
            else:
                each = _bits_of_values(*(it[where] for it in arrays)).reshape(-1)
            # Any small error moves the values that lie next to a tie, so it says nothing which those are.
            count = int(np.count_nonzero(each > 1 / 2))
            places = count * math.log2(each.size / max(count, 1))
            self._bits[by_rows, fitted] = float(np.sort(each)[: max(each.size - fitted, 0)].sum()) + places
        return self._bits[by_rows, fitted]

    def confirmed(self, predict: Predictor, room: float = 0) -> tuple[Evidence, int] | None:
        """The evidence that a prediction gives the dump, and on how many values: all, unless that is costly."""
        self.budget.candidates += 1
        if not (small := self.small) or (predicted := predict(small)) is None:
            return None
        if not (small.is_improved_by(predicted) and small.accepts(predicted, room)):
            return None
        formula, equal = small.formula, True
        rows, _ = sample_rows(formula, self.worst, min(_CHECKED_TERMS // formula.work, _CHECKED_ROWS))
        pieces = np.array_split(rows, min(-(-len(rows) * formula.work // _LARGE_TERMS), len(rows)))
        for sample in [small] if len(rows) == len(small.actual) else (Sample(self, formula, it) for it in pieces):
            if (predicted := predict(sample)) is None or not sample.accepts(predicted, room):
                return None
            equal &= np.array_equal(stored(predicted, self.dtype).astype(np.float64), sample.theirs, equal_nan=True)
        return Evidence.EXACT if equal else Evidence.RESIDUAL, len(set(rows.tolist())) * formula.width

    def under(
        self,
        arithmetic: KernelArithmetic,
        kind: CauseKind,
        name: str,
        description: str,
        numbers: Sequence[FoundNumber] = (),
        room: float = 0,
    ) -> Fit | None:
        """The fit, if the formula gives the dump under this arithmetic."""
        found = self.budget.allows() and self.confirmed(lambda sample: sample.rows.evaluate(arithmetic), room)
        if not found:
            return None
        fit = self.fit(kind, name, description, partial(results_under, arithmetic), found[0], numbers)
        return fit._replace(values_checked=found[1] if found[1] < self.actual.size else None)

    def fit(
        self,
        kind: CauseKind,
        name: str,
        description: str,
        reference: Callable[[Node[Any], Arrays], Arrays],
        evidence: Evidence,
        numbers: Sequence[FoundNumber] = (),
    ) -> Fit:
        """`reference` gives what the other kernel would for any inputs."""
        trial = self.trial.changed(Alternative(kind, name, description, reference=reference))
        assert trial
        return Fit(trial, (), evidence, tuple(numbers))


def _bits_of_values(actual: Array, centre: Array, usual: Array, wrong: Array) -> Array:
    bits = np.log2(1 + 2 * excess(actual, centre.astype(np.float64)) / np.fmax(spacing(actual), 4 * MEAN_RATIO * usual))
    are_numbers = np.isfinite(actual.astype(np.float64)) & np.isfinite(centre.astype(np.float64))
    return np.where(wrong, np.where(are_numbers, finite(bits), LEAST_BITS), 0)


def results_under(arithmetic: KernelArithmetic, node: Node[Any], inputs: Arrays) -> Arrays:
    if (formula := node.operator.formula(node, inputs)) is None:
        return run_reference(node, inputs)
    rows = formula.gather(formula.index(np.arange(formula.count))).evaluate(arithmetic)
    return {"output": stored(formula.assemble(rows), node.output.dtype).reshape(node.output.shape)}
