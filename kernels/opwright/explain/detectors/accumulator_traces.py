"""The traces that a short accumulator leaves even where its order and its blocks cannot be guessed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.explain.detectors.accumulators import BITS, RoundedStatistics, contradicts, could_be_short, with_bits
from opwright.explain.detectors.mismatch import Mismatch, Sample, results_under, stored
from opwright.explain.diagnosis import Evidence, FoundNumber
from opwright.explain.fits import Fit
from opwright.explain.noise import LEAST_VALUES, excess, finite, rms, spacing
from opwright.explain.summation import RunningSum
from opwright.numerics.float_formats import FLOAT16, FLOAT32, FloatFormat
from opwright.numerics.formula import KernelArithmetic, Sum, SumRows
from opwright.numerics.rounding import Rounding
from opwright.ops.contract.alternatives import Change
from opwright.ops.contract.operator import CauseKind

_GRID_BITS, _PATH_BITS = 20, 12
"""Of evidence."""
_NEWTON_STEPS = 4


def _fit(mismatch: Mismatch, phrase: str, least: int, most: int) -> Fit:
    numbers = [FoundNumber(name="accumulator bits", value=most, low=least, high=most)]
    reference = partial(results_under, RunningSum(with_bits(most)))
    return mismatch.fit(
        CauseKind.ACCUMULATOR, Change.SHORT_ACCUMULATOR, phrase, reference, Evidence.STATISTICAL, numbers
    )


@dataclass(frozen=True)
class _GivenSums(KernelArithmetic):
    """Any sum that is not given is exact, and is noted down."""

    sums: dict[Sum, Array]

    def sum(self, terms: Array, of: Sum) -> Array:
        return self.sums.setdefault(of, terms.sum(-1))


def _slopes(sample: Sample, sums: Mapping[Sum, Array], weights: Array) -> Array:
    """[rows, sums, width]: how the values follow each of their row's sums."""
    base, slopes = sample.rows.evaluate(_GivenSums(dict(sums))), []
    for of, totals in sums.items():
        nudge = 1e-6 * (np.abs(totals) + rms(finite(totals)))
        slopes.append((sample.rows.evaluate(_GivenSums({**sums, of: totals + nudge})) - base) / nudge[:, None])
    return finite(np.stack(slopes, 1) * weights[:, None])


def _implied_sums(sample: Sample) -> dict[Sum, tuple[Array, Array]]:
    """Each row's sums as the dump has them, and how well they are known. Empty if no sums give the dump."""
    sums: dict[Sum, Array] = {}
    sample.rows.evaluate(_GivenSums(sums))
    if isinstance(sample.rows, SumRows):
        sums[sample.rows.of] = np.where(sample.implied_sums[1], sample.implied_sums[0], sums[sample.rows.of])
    last_place = spacing(sample.actual)
    for _ in range(_NEWTON_STEPS):
        slopes = _slopes(sample, sums, 1 / sample.unit)
        errors = finite((sample.theirs - sample.rows.evaluate(_GivenSums(dict(sums)))) / sample.unit)
        solver = np.linalg.pinv(slopes)
        sums = {of: it + np.einsum("ij,ij->i", solver[..., at], errors) for at, (of, it) in enumerate(sums.items())}
    if not sample.accepts(sample.rows.evaluate(_GivenSums(dict(sums)))):
        return {}
    # The last roundings are independent of each other, but a row's other errors may all go one way.
    rounding = np.sqrt(np.einsum("ijk,ij->ik", solver**2, (last_place / sample.unit) ** 2 / 12))
    doubt = np.fmin(4 * rounding, np.einsum("ijk,ij->ik", np.abs(solver), last_place / sample.unit / 2))
    doubt += 3 * np.einsum("ijk,ij->ik", np.abs(solver), sample.floor.usual / sample.unit)
    return {of: (it, np.where(slopes[:, at].any(-1), doubt[:, at], np.inf)) for at, (of, it) in enumerate(sums.items())}


def _grid_bits(totals: Array, doubt: Array) -> int | None:
    """The fewest significant bits that hold all these, if they are known well enough for that to be no chance."""
    totals, first = np.unique(totals, return_index=True)
    for bits in BITS:
        form = FLOAT32._replace(bits=bits)
        if (np.abs(form.round(totals) - totals) <= doubt[first]).all():
            evidence = np.log2(np.fmax(form.spacing(totals) / (2 * doubt[first]), 1)).sum()
            return bits if evidence >= _GRID_BITS else None
    return None


def _has_size_of_running_sum(sample: Sample, form: FloatFormat, of: Sum) -> bool:
    """Larger than that of rounding a finished sum, and no larger than that of rounding every step."""

    def size(results: Array) -> float:
        return rms(excess(stored(results, DType.of(sample.actual.dtype)), sample.ours) / sample.floor.usual)

    once = max(
        size(sample.rows.evaluate(it)) for it in (RunningSum(form, block=of.size), RoundedStatistics(form, True))
    )
    nearest, cut = (
        sample.rows.evaluate(RunningSum(form, rounding=it)) for it in (Rounding.HALF_EVEN, Rounding.TRUNCATE)
    )
    error = size(sample.theirs)
    likest = nearest if error < 3 * size(nearest) else cut
    return 1.5 * once < error < 3 * size(likest) and not contradicts(sample, likest)


def sums_of_few_bits(mismatch: Mismatch) -> Iterator[Fit]:
    """Whatever its order, a short accumulator ends on a number that it can hold."""
    sample = mismatch.large if could_be_short(mismatch) else None
    if not sample or (sample.formula.multiplies and sample.formula.width > 1):
        return
    # A mean of few bits makes its sum one of a few more, and the other way round.
    found = [
        (bits, of)
        for of, (totals, doubt) in _implied_sums(sample).items()
        for divisor in (1, of.size)[: 1 + of.averages]
        if (bits := _grid_bits(totals / divisor, doubt / divisor))
    ]
    for bits, of in sorted(found)[:1]:
        if _has_size_of_running_sum(sample, form := with_bits(bits), of):
            yield _fit(mismatch, f"the running sum was kept in {form.name}", bits, bits)


def _surprise(errors: Array, variances: Array, rounding: Array) -> float:
    """In bits, of errors whose variances are in proportion to these, with that of the last rounding."""
    scale = max(float(np.mean((errors**2 - rounding) / variances)), 1e-300)
    total = scale * variances + rounding
    return float(np.sum(np.log(total) + errors**2 / total)) / 2 / math.log(2)


def errors_that_follow_partial_sums(mismatch: Mismatch) -> Iterator[Fit]:
    """In blocks of any size, a running sum errs most where its partial sums were large on the way."""
    sample = mismatch.large if could_be_short(mismatch) else None
    if not (sample and isinstance(sample.rows, SumRows)):
        return
    (sums, told), terms = sample.implied_sums, sample.rows.terms
    told = told & (np.arange(len(told)) >= sample.chosen) & np.isfinite(terms).all(-1) & terms.any(-1)
    if told.sum() < LEAST_VALUES:
        return
    terms = terms[told]
    totals, squares = terms.sum(-1), np.square(terms).sum(-1)
    errors, steps = sums[told] - totals, FLOAT32._replace(bits=FLOAT16.bits).spacing(terms.cumsum(-1))
    walks = np.square(steps).sum(-1) / 12
    gain = rms(errors) / (rms(sample.theirs[told, 0] - sample.ours[told, 0]) or math.inf)
    rounding = np.square(gain * spacing(sample.actual[told, 0])) / 12
    # Noise that knows only the sizes of the terms and of the result must fit much worse.
    rivals = [squares + share * totals**2 for share in (0, 0.25, 0.5, 1, 2, 4, 16, 256)] + [
        np.ones(len(terms)),
        totals**2,
    ]
    margin = min(_surprise(errors, it, rounding) for it in rivals) - _surprise(errors, walks, rounding)
    if not margin >= _PATH_BITS:
        return
    most = FLOAT16.bits - round(math.log2(rms(errors / np.sqrt(walks))))
    least = max(most - math.ceil(math.log2(max(terms.shape[1] / 4, 1)) / 2), BITS[0])
    if least <= most <= BITS[-1] and not contradicts(sample, sample.rows.evaluate(RunningSum(with_bits(most)))):
        half = FLOAT16.name if least <= FLOAT16.bits <= most and mismatch.dtype == FLOAT16.name else None
        bits = f"{least} to {most} significant bits" + f", such as {half}" * bool(half)
        yield _fit(mismatch, f"the running sum was kept in {bits}: the fewer, the larger its blocks were", least, most)
