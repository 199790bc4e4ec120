"""Results that were right until they were stored: rounded or limited by another rule, or not computed at all."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.reference import run_reference
from opwright.core.dtypes import Array, DType
from opwright.explain.detectors.mismatch import LEAST_BITS, Mismatch, stored
from opwright.explain.diagnosis import Evidence, FoundNumber
from opwright.explain.fits import Fit
from opwright.explain.noise import MOST_RATIO
from opwright.explain.tiles import chunks, part_inputs, tiled, tiles
from opwright.numerics.float_formats import float_format
from opwright.numerics.rounding import Rounding, round_to_float, round_to_integer
from opwright.ops.contract.alternatives import Change, listed
from opwright.ops.contract.operator import Arrays, CauseKind, Cut, Node, Part

_FLOAT32_ROUNDINGS = 2.0**-21
_TIES = {Rounding.HALF_EVEN: "to even", Rounding.HALF_AWAY: "away from zero", Rounding.HALF_UP: "up"}


class Rule(NamedTuple):
    kind: CauseKind
    name: str
    description: str
    apply: Callable[[Array], Array]
    """From exact results to stored ones, both in float64. It keeps their order."""
    needs_slack: bool = True


def _integer_rules(node: Node[Any]) -> Iterator[Rule]:
    output, name = node.output, "another rounding was used"
    point = output.zero_point

    def rule(phrase: str, rounded: Callable[[Array], Array], slack: bool = True) -> Rule:
        limited = lambda steps: rounded(steps).clip(*output.dtype.limits)  # noqa: E731
        return Rule(
            CauseKind.ROUNDING, name, f"the results were rounded {phrase}", limited, slack and bool(output.quantization)
        )

    yield rule("toward zero", lambda steps: np.trunc(steps - point) + point)
    yield rule("down, as a shift or a floor division does", np.floor)
    yield rule("up", np.ceil)
    if point and output.dtype.limits[0]:
        yield rule("toward zero after the zero point was added", np.trunc)
    for mode, words in _TIES.items():
        nearest = partial(lambda mode, steps: round_to_integer(steps - point, mode) + point, mode)
        yield rule(f"to the nearest, with ties {words}", nearest, False)
        # An odd zero point changes which neighbour is even, and any changes which is further from zero.
        if point and (mode is Rounding.HALF_AWAY or (mode is Rounding.HALF_EVEN and point % 2)):
            late = partial(round_to_integer, rounding=mode)
            yield rule(f"to the nearest after the zero point was added, with ties {words}", late, False)
    low, high = output.dtype.limits
    phrase = "results wrapped round instead of saturating"
    if output.quantization:
        yield Rule(
            CauseKind.OVERFLOW,
            phrase,
            phrase,
            lambda steps: (np.rint(steps - point) + point - low) % (high - low + 1) + low,
            False,
        )


def _float_rules(dtype: DType) -> Iterator[Rule]:
    form, name = float_format(dtype), "results beyond the range were treated otherwise"

    def nearest(values: Array) -> Array:
        return round_to_float(values, dtype).astype(np.float64)

    def truncated(values: Array) -> Array:
        return form.round(values.clip(-form.largest, form.largest), Rounding.TRUNCATE)

    beyond = f"results beyond the range of {dtype}"
    yield Rule(
        CauseKind.OVERFLOW,
        name,
        f"{beyond} saturated at {form.largest:g}",
        lambda it: nearest(it.clip(-form.largest, form.largest)),
    )
    yield Rule(
        CauseKind.OVERFLOW,
        name,
        f"{beyond} became NaN",
        lambda it: np.where(np.isinf(form.round(it)), np.nan, nearest(it)),
    )
    yield Rule(
        CauseKind.OVERFLOW,
        name,
        f"{beyond} became infinite",
        lambda it: np.where(np.isinf(form.round(it)), it * np.inf, nearest(it)),
    )
    yield Rule(
        CauseKind.ROUNDING, "another rounding was used", f"the results were rounded toward zero to {dtype}", truncated
    )
    phrase, least = "subnormal results were flushed to zero", 2.0 ** (form.least_exponent - 1)
    yield Rule(CauseKind.ROUNDING, phrase, phrase, lambda it: np.where(np.abs(nearest(it)) < least, 0, nearest(it)))


def _unrounded(node: Node[Any], inputs: Arrays) -> Array | None:
    band = node.operator.error_bound(node, inputs).get("output") if node.output.dtype.is_float else None
    return node.operator.unrounded(node, inputs) if band is None else band.exact


def _results_under(rule: Rule, node: Node[Any], inputs: Arrays) -> Arrays:
    exact = _unrounded(node, inputs)
    assert exact is not None
    return {"output": stored(rule.apply(exact), node.output.dtype)}


def _pieces(mismatch: Mismatch) -> Iterator[tuple[Array, Array, Array, Array]]:
    """In chunks: the dump, the right values, the exact ones, and how far honest arithmetic may be from those."""
    node, expected = mismatch.node, mismatch.expected
    if expected.exact is not None and expected.slack is not None:
        for chunk in chunks(mismatch.actual.shape):
            slack = np.fmin(expected.slack[chunk], MOST_RATIO * mismatch.usual_error[chunk])
            yield mismatch.actual[chunk], expected.values[chunk], expected.exact[chunk], slack
        return
    for part in tiles(node) or [Part(node, {}, (...,))]:
        if (exact := node.operator.unrounded(part.node, part_inputs(part, mismatch.trial.given))) is None:
            return
        actual, values = mismatch.actual[part.output], expected.values[part.output]
        for chunk in chunks(actual.shape):
            slack = _FLOAT32_ROUNDINGS * (np.abs(exact[chunk]) + abs(node.output.zero_point))
            yield actual[chunk], values[chunk], exact[chunk], slack


def _is_given(rule: Rule, values: Array, right: Array, exact: Array, slack: Array) -> Array:
    theirs = values.astype(np.float64)
    low, high = (rule.apply(exact + side * np.nan_to_num(slack) * rule.needs_slack) for side in (-1, 1))
    same = (np.isnan(theirs) & (np.isnan(low) | np.isnan(high))) | (theirs == low) | (theirs == high)
    # An integer division by zero has no exact result.
    undefined = ~np.isfinite(exact) & (theirs == right.astype(np.float64))
    return np.asarray(same | undefined | ((low <= theirs) & (theirs <= high)))


def other_last_steps(mismatch: Mismatch) -> Iterator[Fit]:
    node, dtype = mismatch.node, mismatch.dtype
    rules = list(_float_rules(dtype) if dtype.is_float else _integer_rules(node) if dtype.is_integer else ())
    if mismatch.bits() < LEAST_BITS / 2:
        return
    telling, inexact = set(), set()
    mismatch.budget.candidates += len(rules)
    for actual, right, exact, slack in _pieces(mismatch):
        rules = [rule for rule in rules if _is_given(rule, actual, right, exact, slack).all()]
        # A rule that gives the right answer as well explains nothing.
        telling |= {rule for rule in rules if not _is_given(rule, right, right, exact, slack).all()}
        inexact |= {rule for rule in rules if not _is_given(rule, actual, right, exact, 0 * slack).all()}
        if not rules:
            return
    for rule in filter(telling.__contains__, rules):
        evidence = Evidence.RESIDUAL if rule in inexact else Evidence.EXACT
        yield mismatch.fit(rule.kind, rule.name, rule.description, partial(_results_under, rule), evidence)


def _without_terms(node: Node[Any], inputs: Arrays) -> Arrays:
    """The outputs if every sum were 0, which leaves the bias."""
    port, info = next(iter(node.inputs.items()))
    return run_reference(node, inputs | {port: np.full(info.shape, info.zero_point).astype(info.dtype.numpy)})


def _zeros(node: Node[Any], inputs: Arrays) -> Arrays:
    return {"output": np.broadcast_to(np.zeros((), node.output.dtype.numpy), node.output.shape)}


def _partly_filled(
    fill: Callable[[Node[Any], Arrays], Arrays], edges: list[Cut], node: Node[Any], inputs: Arrays
) -> Arrays:
    output, filling = run_reference(node, inputs)["output"].copy(), fill(node, inputs)["output"]
    for edge in edges:
        output[edge] = filling[edge]
    return {"output": output}


def uncomputed_cells(mismatch: Mismatch) -> Iterator[Fit]:
    """The last indices of some axes, which a loop in whole tiles or an output's own padding may miss.

    An image's channels and batch items are left to the findings, which report those regions whatever they hold.
    """
    node, wrong = mismatch.node, mismatch.wrong
    if not (mismatch.formula and mismatch.formula.sums) or np.count_nonzero(wrong) < 2:
        return
    letters = {axis: letter for letter, axis in node.output.axes.items()}
    axes = [axis for axis in range(wrong.ndim) if letters.get(axis) not in ("N", "C")]
    if not any(wrong.take(-1, axis).any() for axis in axes):
        return
    for fill, words in ((_zeros, "zeros"), (_without_terms, "only what an empty sum gives"))[
        : 1 + mismatch.formula.multiplies
    ]:
        filled = mismatch.actual == tiled(fill, node, mismatch.trial.given)["output"]
        counts, left = {}, wrong.copy()
        for axis in axes:
            whole = filled.all(tuple(other for other in range(wrong.ndim) if other != axis))[::-1]
            edge = (*[slice(None)] * axis, slice(len(whole) - int(whole.argmin()), None))
            if left[edge].any():
                counts[axis], left[edge] = (int(whole.argmin()), edge), False
        if counts and not left.any():
            places = listed(
                [
                    f"the last {count} of {wrong.shape[axis]} along {letters.get(axis, f'axis {axis}')}"
                    for axis, (count, _) in counts.items()
                ]
            )
            numbers = [FoundNumber.exactly(f"cells along axis {axis}", count) for axis, (count, _) in counts.items()]
            reference = partial(_partly_filled, fill, [edge for _, edge in counts.values()])
            phrase = f"some cells were not computed, and hold {words}: {places}"
            yield mismatch.fit(
                CauseKind.ACCUMULATOR, Change.TERMS_DROPPED, phrase, reference, Evidence.RESIDUAL, numbers
            )
            return
