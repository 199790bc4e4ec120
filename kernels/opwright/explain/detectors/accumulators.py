"""Sums that were kept in fewer bits than float32, in an order or a blocking that is not known.

Such an error cannot always be reproduced. Its size alone says little, since any noise may have that size. So it must
also follow from the inputs: by going with the error of a simulated accumulator, or by being large just where the
partial sums are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.explain.detectors.mismatch import LEAST_BITS, Mismatch, Sample, results_under
from opwright.explain.diagnosis import Evidence, FoundNumber
from opwright.explain.fits import Fit
from opwright.explain.noise import MOST_RATIO, excess, finite, rms, spacing
from opwright.explain.summation import AlignedSum, PairwiseSum, RunningSum, Summation, TermOrder
from opwright.numerics.float_formats import BFLOAT16, FLOAT16, FLOAT32, FloatFormat
from opwright.numerics.formula import Formula, KernelArithmetic, Sum
from opwright.numerics.rounding import Rounding
from opwright.ops.contract.alternatives import Change
from opwright.ops.contract.operator import CauseKind

BITS = range(6, 23)
"""The significant bits that a short accumulator may have."""
_SIZE_FACTOR = 2.5
"""How far the error's size may be from the simulated one."""
_FIRST_BITS, _CHOSEN_BITS = 15, 24
"""Of evidence: for the plainest orders, and for the best of a hundred others."""
_FINALISTS, _USUAL_ORDERS = 6, 7
_MOST_LEFT_IN_ROWS = 0.2
_LEAST_SHARE_WRONG = 0.01
_FAR_WRONG, _MOST_SHARE_SPARED = 128, 0.1


@dataclass(frozen=True)
class RoundedTerms(KernelArithmetic):
    form: FloatFormat

    def sum(self, terms: Array, of: Sum) -> Array:
        return super().sum(self.form.round(terms), of)


@dataclass(frozen=True)
class RoundedTotals(Summation):
    def total(self, terms: Array, of: Sum) -> Array:
        return self.form.round(terms.sum(-1))


@dataclass(frozen=True)
class RoundedStatistics(KernelArithmetic):
    form: FloatFormat
    inverts: bool = False
    """Whether it keeps a divisor's reciprocal."""

    def statistic(self, values: Array, *, divisor: bool = False) -> Array:
        return 1 / self.form.round(1 / values) if divisor and self.inverts else self.form.round(values)


def with_bits(bits: int) -> FloatFormat:
    return {it.bits: it for it in (FLOAT16, BFLOAT16)}.get(bits) or FLOAT32._replace(
        name=f"{bits} significant bits", bits=bits
    )


def _own_sums(formula: Formula) -> list[str | None]:
    """All of a formula's sums, and then each alone."""
    return [None, *(it.name for it in formula.sums if len(formula.sums) > 1)]


def rounded_steps(mismatch: Mismatch) -> Iterator[Fit]:
    """One narrow step, in a sum that is otherwise right."""
    if not (mismatch.formula and mismatch.formula.sums and mismatch.dtype.is_float):
        return
    for form in (FLOAT16, BFLOAT16) if mismatch.bits(by_rows=True) >= LEAST_BITS + 2 else ():
        name, phrase = "the terms were rounded", f"each term was rounded to {form.name} before it was added"
        fits = [mismatch.under(RoundedTerms(form), CauseKind.ROUNDING, name, phrase)]
        name, phrase = "the statistics were rounded", f"each row's statistics were rounded to {form.name} before use"
        fits += [mismatch.under(RoundedStatistics(form, it), CauseKind.ROUNDING, name, phrase) for it in (False, True)]
        for only in _own_sums(mismatch.formula):
            phrase = f"{only or 'each sum'} was rounded to {form.name} before the steps that follow it"
            fits.append(
                mismatch.under(RoundedTotals(form, only), CauseKind.ACCUMULATOR, Change.SHORT_ACCUMULATOR, phrase)
            )
        if fit := next(filter(None, fits), None):
            yield fit
            return


def _orders(formula: Formula) -> Iterator[Summation]:
    """The likeliest first."""
    size, in_order = max(it.size for it in formula.sums), RunningSum(FLOAT16)
    blocks = [it for it in (16, 32, 8, 4, 64, 2, 128, 256, 512) if it < size]
    plain: list[Summation] = [in_order, replace(in_order, fused=True), PairwiseSum(FLOAT16)]
    plain += [replace(in_order, block=block, fused=fused) for block in blocks for fused in (False, True)]
    lanes = [it for it in (8, 4, 16, 32, 2) if it < size]
    plain += [replace(in_order, lanes=count, wide_total=wide) for count in lanes for wide in (False, True)]
    plain += [PairwiseSum(FLOAT16, by_halves=True), replace(in_order, order=TermOrder.BACKWARD)]
    if formula.multiplies:
        plain += [AlignedSum(FLOAT16, run=run) for run in (None, 128, 256, 64) if (run or 0) < size]
    plain += [replace(in_order, block=block, fused=True, rounding=Rounding.TRUNCATE) for block in (*blocks[:4], 1)]
    runs = dict.fromkeys(run for run in (-(-size // 2), -(-size // 4), 32, 64, 128, 256, 16) if 1 < run < size)
    plain += [replace(in_order, run=run, wide_total=True) for run in runs]
    if len(axes := formula.sums[0].axes) > 1:
        plain += [replace(in_order, order=TermOrder.CHANNELS_OUTER), replace(in_order, block=axes[-1].size)]
        plain += [replace(in_order, block=size // axes[-1].size, order=TermOrder.CHANNELS_OUTER)]
    for only in _own_sums(formula):
        yield from (replace(it, only=only) for it in (plain if only is None else plain[:_USUAL_ORDERS]))
        if formula.multiplies and formula.width > 1:
            yield from (replace(it, only=only, divides_last=True) for it in plain[:_USUAL_ORDERS])


class Likeness(NamedTuple):
    bits: float
    """Of evidence that the dump's error goes with the simulated one."""
    size: float
    """The dump's error, over the simulated one."""
    summation: Summation


def _errors(sample: Sample, results: Array) -> Array:
    return finite((results - sample.ours) / sample.floor.usual)


def _likeness(sample: Sample, summation: Summation) -> Likeness:
    predicted = sample.rows.evaluate(summation)
    theirs, ours = _errors(sample, sample.theirs), _errors(sample, predicted)
    rounding = finite(spacing(sample.actual) / sample.floor.usual)
    # An accumulator of the output's own type has had its last rounding already.
    last = (
        0
        if summation.form.bits <= -math.log2(np.median(spacing(sample.actual) / np.abs(sample.theirs))) + 1
        else rms(rounding) / 12**0.5
    )
    size = rms(theirs[sample.chosen :]) / (math.hypot(rms(ours[sample.chosen :]), last) or math.nan)
    if not sample.formula.multiplies and sample.formula.width > 1:
        # A row has one sum, and so one error, however many values it has.
        left = rms(excess(sample.actual, predicted) / sample.floor.usual) / (rms(theirs) or math.nan)
        return Likeness(
            -len(theirs) * math.log2(min(max(2 * left, 2**-8), 1)) if left <= _MOST_LEFT_IN_ROWS else 0, size, summation
        )
    # Where the error is less than the last rounding, the two would go together for that alone.
    telling = (rounding < 2 * rms(theirs)) & np.isfinite(sample.theirs) & np.isfinite(predicted)
    if telling.sum() < 8:
        return Likeness(0, size, summation)
    # Nor does it count that both shrink the results, as a wrong scale or an offset would.
    results, scale = sample.ours[telling], sample.floor.usual[telling]
    trends = np.stack([results, np.sign(results), np.ones_like(results)], 1) / scale[:, None]
    pair = np.stack([theirs[telling], ours[telling]], 1)
    first, second = (pair - trends @ np.linalg.lstsq(trends, pair)[0]).T
    # No few values may carry it all.
    first, second = (it.clip(-3 * rms(it), 3 * rms(it)) for it in (first, second))
    correlation = float(first @ second) / (math.sqrt((first @ first) * (second @ second)) or math.inf)
    count = len(np.unique(results)) - trends.shape[1]
    return Likeness(-count / 2 * math.log2(max(1 - max(correlation, 0) ** 2, 2**-16)), size, summation)


def _sized(sample: Sample, order: Summation) -> Iterator[Likeness]:
    """This order with the numbers of bits that give an error of about the dump's size."""
    tried: dict[int, Likeness] = {}
    bits = FLOAT16.bits
    while bits not in tried and len(tried) < 3:
        found = tried[bits] = _likeness(sample, replace(order, form=with_bits(bits)))
        if not 0 < found.size < math.inf:
            break
        # A sum that stalls has an error that no longer grows as the bits fall.
        bits = (
            BFLOAT16.bits
            if found.size > 4 and bits == FLOAT16.bits
            else min(max(bits - round(math.log2(found.size)), BITS[0]), BITS[-1])
        )
    yield from tried.values()


def _describe(summation: Summation, exactly: bool) -> str:
    how = ""
    if isinstance(summation, AlignedSum):
        how = ", as in 8-bit tensor cores" + ", and moved to float32 at intervals" * bool(summation.run)
    elif isinstance(summation, RunningSum) and exactly:
        counts = {
            "blocks of {} terms": summation.block,
            "{} lanes": summation.lanes,
            "runs of {} terms": summation.run or 1,
        }
        how = "".join(f", in {words.format(count)}" for words, count in counts.items() if count > 1)
        how += ", truncating" * (summation.rounding is Rounding.TRUNCATE)
    elif exactly:
        how = ", adding in pairs"
    return f"{summation.only or 'the running sum'} was kept in {summation.form.name}{how}"


def _has_outliers(sample: Sample, simulated: Array) -> bool:
    """Whether the worst values are worse than this accumulator makes any."""
    if (np.isfinite(sample.theirs) != np.isfinite(simulated)).mean() > 0.25 * (~np.isfinite(simulated)).mean():
        return True
    ours = _errors(sample, simulated)
    return bool(
        (excess(sample.actual, sample.ours) / sample.floor.usual).max()
        > max(MOST_RATIO * rms(ours), 2 * np.abs(ours).max())
    )


def _spares_rows(sample: Sample, simulated: Array) -> bool:
    """Whether many rows are right that this accumulator gets far wrong, as when a fault is in some channels only."""
    # A clamp hides any error.
    is_free = (sample.ours > np.nanmin(sample.ours)) & (sample.ours < np.nanmax(sample.ours))
    telling = is_free & (finite(np.abs(simulated - sample.ours) / sample.unit) > _FAR_WRONG)
    is_wrong = excess(sample.actual, sample.ours) > sample.unit
    spared = int(np.count_nonzero(telling.any(-1) & ~(telling & is_wrong).any(-1)))
    return spared > max(_MOST_SHARE_SPARED * np.count_nonzero(telling.any(-1)), 4)


def contradicts(sample: Sample, simulated: Array) -> bool:
    """Whether the dump's errors are spread in a way that this accumulator's are not."""
    return _has_outliers(sample, simulated) or _spares_rows(sample, simulated)


def _fits_size(found: Likeness) -> bool:
    return 1 / _SIZE_FACTOR <= found.size <= _SIZE_FACTOR


def could_be_short(mismatch: Mismatch) -> bool:
    """Whether the output has float sums, and enough wrong values to tell anything of them."""
    if not (mismatch.formula and mismatch.formula.sums and mismatch.expected.noise is not None):
        return False
    return bool(mismatch.wrong.mean() >= _LEAST_SHARE_WRONG and mismatch.bits(by_rows=True) >= LEAST_BITS + 6)


def short_accumulators(mismatch: Mismatch) -> Iterator[Fit]:
    if not (could_be_short(mismatch) and (small := mismatch.small) and (large := mismatch.large)):
        return
    kind, name, sized = CauseKind.ACCUMULATOR, Change.SHORT_ACCUMULATOR, []
    for order in _orders(small.formula):
        for found in _sized(small, order) if mismatch.budget.allows() else ():
            numbers = [FoundNumber.exactly("accumulator bits", found.summation.form.bits)]
            if fit := mismatch.under(found.summation, kind, name, _describe(found.summation, True), numbers):
                yield fit
                return
            sized += [found] * _fits_size(found)
    # Rounding each term goes much the same way in any order, but the small sample may not show that.
    finalists = [(it, _FIRST_BITS) for it in sized[:2]]
    finalists += [(it, _CHOSEN_BITS) for it in sorted(sized[2:], key=lambda it: -it.bits)[:_FINALISTS]]
    judged = [(_likeness(large, it.summation), least) for it, least in finalists if mismatch.budget.allows()]
    best = max(
        (it for it, least in judged if _fits_size(it) and it.bits >= least), key=lambda it: it.bits, default=None
    )
    if best and not contradicts(large, large.rows.evaluate(best.summation)):
        bits = best.summation.form.bits
        numbers = [FoundNumber(name="accumulator bits", value=bits, low=bits - 1, high=bits + 1)]
        reference = partial(results_under, best.summation)
        yield mismatch.fit(kind, name, _describe(best.summation, False), reference, Evidence.STATISTICAL, numbers)
