"""Causes with one free number: a scale, an offset, or a real parameter such as epsilon.

The dump fixes such a number only to within a range. A value in that range which has a name is preferred.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opwright.backends.reference import run_reference
from opwright.core.dtypes import Array, DType
from opwright.explain.detectors.mismatch import LEAST_BITS, Mismatch, stored
from opwright.explain.detectors.ranges import Range, fitting_range
from opwright.explain.diagnosis import Evidence
from opwright.explain.expectation import Expectation
from opwright.explain.fits import Fit
from opwright.explain.noise import MOST_RATIO, spacing, typical
from opwright.explain.tiles import chunks, spread_sample
from opwright.numerics.formula import KernelArithmetic, NormRows, Sum, SumRows
from opwright.ops.contract.operator import Arrays, CauseKind, Node

SCALED, OFFSET = "the results were scaled", "an offset was added"
_PLAIN_FACTORS = {
    -1.0: "so that every sign is wrong",
    math.log2(math.e): "which is log2(e)",
    math.log(2): "which is ln(2)",
    255.0: "the range of a byte",
    1 / 255: "one over the range of a byte",
}


def known_factors(mismatch: Mismatch) -> dict[float, str]:
    """Each with the words that say what it is."""
    known = dict(_PLAIN_FACTORS)
    for of in reversed(mismatch.formula.sums) if mismatch.formula else ():
        if (count := of.size) == 1:
            continue
        where = f"the number of {of.axes[0].noun if len(of.axes) == 1 else 'terms'}"
        known |= {
            count**0.5: f"as if a factor of 1 / sqrt({count}) were missing, for {where}",
            count**-0.5: f"which is 1 / sqrt({count}), for {where}",
            count: f"as if the division by {count}, {where}, were missing",
            1 / count: f"which is 1 / {count}, for {where}",
            (1 - 1 / count) ** 0.5: f"as if a variance were divided by {count} - 1",
        }
    return known | {2.0**power: "a power of two" for power in range(-8, 9) if power and 2.0**power not in known}


def _transformed(expected: Expectation, rounded_first: bool, gain: float, offset: float) -> Expectation:
    """`rounded_first` is for a kernel that stored its results before it changed them."""
    dtype = DType.of(expected.values.dtype)
    exact = gain * (expected.values if rounded_first else expected.centre).astype(np.float64) + offset
    values = stored(exact if dtype.is_float else np.rint(exact), dtype)
    if not dtype.is_float:
        return Expectation(values, tolerance=expected.tolerance)
    own = 2.0 ** (-52 if dtype is DType.FLOAT64 else -23) * (np.abs(exact) + abs(offset))
    own = own + abs(gain) * (
        np.where(expected.usual_error > 0, spacing(expected.values), 0) / 8 if rounded_first else 0
    )
    noise = abs(gain) * expected.usual_error + own
    return Expectation(
        values, exact, MOST_RATIO * np.fmax(noise, typical(noise) * (noise > own)), noise, expected.tolerance
    )


def _transformed_results(gain: float, offset: float, node: Node[Any], inputs: Arrays) -> Arrays:
    right = Expectation(run_reference(node, inputs)["output"])
    return {"output": _transformed(right, True, gain, offset).values}


def _least_squares(ours: Array, theirs: Array, unit: Array, has_gain: bool, has_offset: bool) -> tuple[float, float]:
    usable = np.isfinite(ours) & np.isfinite(theirs) & (unit > 0) & np.isfinite(unit)
    columns = np.stack([ours * has_gain, np.full(len(ours), float(has_offset))], 1)[usable] / unit[usable, None]
    norms = np.fmax(np.abs(columns).max(0, initial=0), 1e-300)
    more, offset = np.linalg.lstsq(columns / norms, ((theirs - ours) / unit)[usable])[0] / norms
    return 1 + float(more), float(offset)


def scales_and_offsets(mismatch: Mismatch) -> Iterator[Fit]:
    """Of the whole output. A quantised one has a scale and a zero point of its own, which are fitted elsewhere."""
    if mismatch.node.output.quantization or not (mismatch.dtype.is_float or mismatch.dtype.itemsize >= 4):
        return
    found = [fit for form in ((True, False), (False, True)) if (fit := _affine_fit(mismatch, *form))]
    yield from found or filter(None, [_affine_fit(mismatch, True, True)])


def _affine_fit(mismatch: Mismatch, has_gain: bool, has_offset: bool) -> Fit | None:
    expected, actual = mismatch.expected, mismatch.actual
    arrays = (expected.values, expected.centre, mismatch.usual_error, actual)
    values, centre, usual, theirs = map(spread_sample, arrays)
    some = Expectation(values, centre, MOST_RATIO * usual, usual, expected.tolerance)
    unit = np.fmax(np.fmax(usual, typical(usual)), spacing(theirs) / 4)
    mismatch.budget.candidates += 1
    for rounded_first in (False, True)[: 1 + (mismatch.dtype.itemsize < 4)]:
        ours = (values if rounded_first else centre).astype(np.float64)
        gain, offset = _least_squares(ours, theirs.astype(np.float64), unit, has_gain, has_offset)

        def fits(gain: float, offset: float, rounded_first: bool = rounded_first) -> bool:
            return _transformed(some, rounded_first, gain, offset).accepts(theirs)

        known = known_factors(mismatch)
        gains = fitting_range(partial(fits, offset=offset), gain, 1, known) if has_gain else Range(1, 1, 1)
        offsets = gains and (fitting_range(partial(fits, gains.value), offset, 0) if has_offset else Range(0, 0, 0))
        if (
            not (gains and offsets)
            or gains.holds(0)
            or (gains.holds(1) and has_gain)
            or (offsets.holds(0) and has_offset)
        ):
            continue
        if not (mismatch.dtype.is_float or has_gain):
            offsets = Range(*[round(offsets.value)] * 3)
        free = has_offset + (has_gain and gains.value not in known)
        if mismatch.bits(by_rows=has_gain, fitted=free) < LEAST_BITS + 4 * (has_gain + has_offset) ** 2:
            continue
        pieces = (
            (_transformed(expected.sampled(it), rounded_first, gains.value, offsets.value), actual[it])
            for it in chunks(actual.shape)
        )
        if all(piece.accepts(part) for piece, part in pieces):
            return _affine_cause(mismatch, gains if has_gain else None, offsets if has_offset else None, known)
    return None


def _factor_in_words(gains: Range, known: Mapping[float, str]) -> str:
    return f"{gains.in_words()}" + (f", {known[gains.value]}" if gains.value in known else "")


def _affine_cause(mismatch: Mismatch, gains: Range | None, offsets: Range | None, known: Mapping[float, str]) -> Fit:
    phrases = [f"the results were multiplied by {_factor_in_words(gains, known)}"] if gains else []
    phrases += [f"an offset of {offsets.in_words()} was added"] if offsets else []
    numbers = [it.as_number(name) for name, it in (("scale", gains), ("offset", offsets)) if it]
    reference = partial(_transformed_results, gains.value if gains else 1, offsets.value if offsets else 0)
    kind, name = (CauseKind.PARAMETER, SCALED) if gains else (CauseKind.BIAS, OFFSET)
    fit = mismatch.fit(kind, name, ", and ".join(phrases), reference, Evidence.RESIDUAL, numbers)
    return fit._replace(implied=(OFFSET,) if gains and offsets else ())


@dataclass(frozen=True)
class ScaledSums(KernelArithmetic):
    gain: float
    offset: float = 0
    only: Sum | None = None

    def sum(self, terms: Array, of: Sum) -> Array:
        sums = super().sum(terms, of)
        return sums * self.gain + self.offset if self.only in (None, of) else sums


def scaled_sums(mismatch: Mismatch) -> Iterator[Fit]:
    """A scale or an offset that came before the bias, the activation or the root."""
    if not (sample := mismatch.small):
        return
    if isinstance(sample.rows, NormRows) and (count := sample.rows.square_sum.size) > 1:
        arithmetic = ScaledSums(count / (count - 1), only=sample.rows.square_sum)
        name = "the variance had another divisor"
        yield from filter(
            None,
            [
                mismatch.under(
                    arithmetic, CauseKind.PARAMETER, name, f"the variance was divided by {count} - 1, not by {count}"
                )
            ],
        )
    if (
        not isinstance(sample.rows, SumRows)
        or mismatch.node.output.quantization
        or mismatch.bits(fitted=1) < LEAST_BITS
    ):
        return
    (theirs, told), ours, known = sample.implied_sums, sample.rows.terms.sum(-1), known_factors(mismatch)

    def fits(gain: float, offset: float) -> bool:
        return sample.accepts(sample.rows.evaluate(ScaledSums(gain, offset)))

    gain, offset = (_least_squares(ours, theirs, told * 1.0, which == 0, which == 1)[which] for which in range(2))
    if (gains := fitting_range(partial(fits, offset=0), gain, 1, known)) and not gains.holds(0):
        phrase = f"the sums were multiplied by {_factor_in_words(gains, known)}, before the steps that follow them"
        yield from filter(
            None,
            [mismatch.under(ScaledSums(gains.value), CauseKind.PARAMETER, SCALED, phrase, [gains.as_number("scale")])],
        )
    elif offsets := fitting_range(partial(fits, 1), offset, 0):
        phrase = f"an offset of {offsets.in_words()} was added to the sums, before the steps that follow them"
        yield from filter(
            None,
            [
                mismatch.under(
                    ScaledSums(1, offsets.value), CauseKind.BIAS, OFFSET, phrase, [offsets.as_number("offset")]
                )
            ],
        )
