"""Formulas that are equal on paper, and that cancel or overflow in floats."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from opwright.core.dtypes import Array
from opwright.explain.detectors.mismatch import Mismatch, Sample, results_under
from opwright.explain.diagnosis import Evidence
from opwright.explain.fits import Fit
from opwright.explain.noise import finite, rms
from opwright.explain.summation import PairwiseSum, RunningSum
from opwright.numerics.float_formats import FLOAT16, FLOAT32, FloatFormat, float_format
from opwright.numerics.formula import EXACT, KernelArithmetic, NormRows, Sum, TextbookForm
from opwright.ops.contract.alternatives import Change
from opwright.ops.contract.operator import CauseKind

_ONE_PASS = "the variance was taken as E[x^2] - E[x]^2 in {}, which cancels where the mean is large"
_LEAST_CANCELLATION = 8
"""The square of the mean, over the variance."""
_DRASTIC = 16


@dataclass(frozen=True)
class Textbook(KernelArithmetic):
    form: FloatFormat
    variant: int = 0

    def choose(self, stable: Callable[[], Array], *textbook: TextbookForm) -> Array:
        return textbook[min(self.variant, len(textbook) - 1)](self.form.round)


@dataclass(frozen=True)
class WithoutMaximum(KernelArithmetic):
    form: FloatFormat
    textbook: bool = False

    def exponentials(self, scores: Array, of: Sum) -> tuple[Array, Array]:
        return self.form.round(np.exp(scores)), np.zeros_like(scores[..., :1])

    def sum(self, terms: Array, of: Sum) -> Array:
        sums = super().sum(terms, of)
        return np.where(np.abs(sums) > self.form.largest, sums * np.inf, sums)

    def choose(self, stable: Callable[[], Array], *textbook: TextbookForm) -> Array:
        return textbook[0](self.form.round) if self.textbook else stable()


@dataclass(frozen=True)
class OnePassVariance(KernelArithmetic):
    form: FloatFormat
    summation: KernelArithmetic
    clamps: bool = False

    def sum(self, terms: Array, of: Sum) -> Array:
        return self.form.round(self.summation.sum(terms, of) / of.size) * of.size

    def variance(self, values: Array, mean: Array, of: Sum) -> Array:
        rounded = self.form.round
        variance = rounded(self.sum(rounded(values * values), of) / of.size) - rounded(mean * mean)
        return np.maximum(variance, 0) if self.clamps else variance


def room_of(form: FloatFormat) -> float:
    """The relative error of a few steps in a format. Those in float32 are in the noise floor already."""
    return 0 if form.bits >= FLOAT32.bits else 2.0 ** (3 - form.bits)


def is_drastic(sample: Sample, arithmetic: KernelArithmetic, room: float) -> bool:
    """Whether it changes some value by far more than its roundings do."""
    predicted, exact = sample.rows.evaluate(arithmetic), sample.ours
    size = np.abs(exact) + np.abs(finite(exact)).mean()
    return bool((np.isfinite(exact) & ~(np.abs(predicted - exact) <= _DRASTIC * room * size)).any())


def _own_formats(mismatch: Mismatch) -> list[FloatFormat]:
    """float32, and the input's own type if that is narrower."""
    source = next(iter(mismatch.node.inputs.values())).dtype
    return [FLOAT32, *([float_format(source)] if source.is_float and source.itemsize == 2 else [])]


def _is_centred_norm(sample: Sample) -> bool:
    return isinstance(sample.rows, NormRows) and sample.rows.mean_sum is not None


def _cancelling_rows(sample: Sample) -> Array:
    assert isinstance(sample.rows, NormRows)
    mean, variance = sample.rows.moments(EXACT)
    return np.asarray(mean * mean >= _LEAST_CANCELLATION * variance)


def _first_fit(
    mismatch: Mismatch,
    sample: Sample,
    kind: CauseKind,
    phrase: str,
    form: FloatFormat,
    ways: Iterable[KernelArithmetic],
) -> Fit | None:
    drastic = (way for way in ways if is_drastic(sample, way, room_of(form)))
    fits = (mismatch.under(way, kind, Change.UNSTABLE_FORMULA, phrase, room=room_of(form)) for way in drastic)
    return next(filter(None, fits), None)


def textbook_formulas(mismatch: Mismatch) -> Iterator[Fit]:
    if not (sample := mismatch.small) or isinstance(sample.rows, NormRows):
        return
    for form in (FLOAT32, FLOAT16):
        candidates: dict[str, list[KernelArithmetic]] = {
            "the maximum was not subtracted before exp, which then": [WithoutMaximum(form, it) for it in (False, True)],
            "the function was worked out as it is written, and a step of it": [Textbook(form, it) for it in range(2)],
        }
        for words, ways in candidates.items():
            if fit := _first_fit(
                mismatch, sample, CauseKind.OVERFLOW, f"{words} left the range of {form.name}", form, ways
            ):
                yield fit
                return


def one_pass_variances(mismatch: Mismatch, *, cancelling: bool) -> Iterator[Fit]:
    """Where nothing cancels, one pass fails only as its squares overflow, which those of two passes may do as well."""
    sample = mismatch.small
    if not (sample and _is_centred_norm(sample) and _cancelling_rows(sample).any() == cancelling):
        return
    assert isinstance(sample.rows, NormRows)
    for form in _own_formats(mismatch):
        sums = (EXACT, RunningSum(form), RunningSum(form, lanes=8), PairwiseSum(form))
        ways = (OnePassVariance(form, it, clamps) for it in sums for clamps in (False, True))
        if fit := _first_fit(mismatch, sample, CauseKind.ROUNDING, _ONE_PASS.format(form.name), form, ways):
            overflows = np.abs(sample.rows.values).max() ** 2 > form.largest
            yield fit._replace(implied=(Change.INTERMEDIATE_OVERFLOW,) * bool(overflows))
            return


def _implied_moments(sample: Sample) -> tuple[Array, Array]:
    """The mean and deviation of each row with which it comes nearest to the dump."""
    rows = sample.rows
    assert isinstance(rows, NormRows)
    mean, gamma = rows.moments(EXACT)[0], np.broadcast_to(rows.gamma, rows.values.shape)
    slope, target = (rows.values - mean[:, None]) * gamma, sample.theirs - rows.beta
    dot = partial(np.einsum, "ij,ij->i")
    along = dot(slope, gamma) / dot(gamma, gamma)
    across = slope - along[:, None] * gamma
    gain = dot(across, target) / dot(across, across)
    offset = dot(gamma, target) / dot(gamma, gamma) - gain * along
    return mean - offset / gain, 1 / gain


def _variance_errors(sample: Sample, form: FloatFormat) -> tuple[Array, Array]:
    """What each row's variance must have been off by, and its true value, in roundings of its mean square."""
    assert isinstance(sample.rows, NormRows)
    mean, variance = sample.rows.moments(EXACT)
    unit, square = 2.0**-form.bits * (mean * mean + variance), sample.rows.deviation(variance) ** 2
    return (_implied_moments(sample)[1] ** 2 - square) / unit, square / unit


def _with_cancelled_variance(form: FloatFormat, sample: Sample) -> Array | None:
    """Each row with its own mean and deviation, if one pass can have given those."""
    rows = sample.rows
    assert isinstance(rows, NormRows)
    most, true_mean = 4 + 2 * rows.square_sum.size**0.5, rows.moments(EXACT)[0]
    (mean, deviation), (errors, variance) = _implied_moments(sample), _variance_errors(sample, form)
    exact, negative = sample.floor.exact, np.isnan(sample.theirs).all(-1) & (variance <= most)
    near = np.abs(mean - true_mean) <= most * 2.0**-form.bits * np.abs(rows.values).mean(-1)
    possible = (np.abs(errors) <= most) & (deviation > 0) & near
    return np.where(negative[:, None], np.nan, np.where(possible[:, None], rows.normalized(mean, deviation), exact))


def cancelled_variances(mismatch: Mismatch) -> Iterator[Fit]:
    """In an unknown order of summation, one pass gives each row a variance that is off by a few roundings of E[x^2]."""
    sample = mismatch.small
    if not (sample and _is_centred_norm(sample) and sample.formula.width > 2):
        return
    cancelling = _cancelling_rows(sample)
    for form in _own_formats(mismatch) if cancelling.any() else ():
        errors = np.nan_to_num(_variance_errors(sample, form)[0][cancelling], nan=1)
        # In a half type, a short accumulator in two passes gives errors that are not much smaller.
        if rms(errors) > (0.05 if form is FLOAT32 else 0.15) and mismatch.confirmed(
            partial(_with_cancelled_variance, form), room_of(form)
        ):
            reference = partial(results_under, OnePassVariance(form, RunningSum(form)))
            phrase = _ONE_PASS.format(form.name)
            yield mismatch.fit(CauseKind.ROUNDING, Change.UNSTABLE_FORMULA, phrase, reference, Evidence.STATISTICAL)
            return
