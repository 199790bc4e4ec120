"""Causes that no list of alternatives holds, since they lie in the arithmetic or have a number that must be found."""

from collections.abc import Callable, Iterator
from functools import partial

from opwright.explain.detectors import (
    accumulator_traces,
    accumulators,
    dropped_terms,
    instability,
    last_step,
    overflow,
    parameters,
    scaling,
)
from opwright.explain.detectors.mismatch import Mismatch
from opwright.explain.fits import Fit

Detector = Callable[[Mismatch], Iterator[Fit]]

_UNSTABLE = (instability.textbook_formulas, partial(instability.one_pass_variances, cancelling=True))
_ONE_PASS_THAT_OVERFLOWS = partial(instability.one_pass_variances, cancelling=False)

# Each stage is tried only if those before it found nothing. Within one, the likelier cause comes first.
_STAGES: tuple[tuple[Detector, ...], ...] = (
    (
        *_UNSTABLE,
        overflow.intermediate_overflows,
        last_step.other_last_steps,
        last_step.uncomputed_cells,
        parameters.fitted_parameters,
        dropped_terms.dropped_terms,
        scaling.scales_and_offsets,
    ),
    (_ONE_PASS_THAT_OVERFLOWS, scaling.scaled_sums, accumulators.rounded_steps),
    (accumulators.short_accumulators,),
    (instability.cancelled_variances,),
    (accumulator_traces.sums_of_few_bits,),
    (accumulator_traces.errors_that_follow_partial_sums,),
)
# All NaN, or all zeros, is where many wrong turns end. Only a fault that these very inputs bring about counts then.
_FOR_BLANK_OUTPUTS: tuple[tuple[Detector, ...], ...] = (
    _UNSTABLE,
    (instability.cancelled_variances,),
    (overflow.intermediate_overflows,),
    (_ONE_PASS_THAT_OVERFLOWS,),
)


def detect(mismatch: Mismatch, *, blank: bool = False) -> list[Fit]:
    for stage in _FOR_BLANK_OUTPUTS if blank else _STAGES:
        if fits := [fit for detector in stage if mismatch.budget.allows() for fit in detector(mismatch)]:
            return fits
    return []
