"""From a node's outputs, compared with their dumps, to a Diagnosis: the search runs if they differ."""

from collections.abc import Callable, Mapping, Sequence

from opwright.core.dtypes import Array
from opwright.explain.allowance import Expectations
from opwright.explain.budget import Budget
from opwright.explain.causes import Asked, ranked_causes
from opwright.explain.comparison import Compared
from opwright.explain.detectors import detect
from opwright.explain.detectors.mismatch import Mismatch
from opwright.explain.detectors.parameters import with_ranges
from opwright.explain.diagnosis import Comparison, Diagnosis, TraceStep, Verdict
from opwright.explain.dumps import Dump
from opwright.explain.fits import Fit
from opwright.explain.noise import LEAST_VALUES
from opwright.explain.search import Search
from opwright.explain.ties import distinguishing_input
from opwright.explain.tiles import part_around, values_in
from opwright.explain.trials import Trial
from opwright.ops.contract.alternatives import Change
from opwright.ops.contract.operator import Alternative

_TRACED_WHOLE = 2**16


def diagnose(
    start: Callable[[], tuple[Trial, Sequence[Alternative]]],
    asked: Asked,
    compared: Mapping[str, Compared],
    expected: Expectations,
    dumps: Mapping[str, Dump],
    budget: Budget | None,
    drift: Mapping[str, Array] | None = None,
) -> Diagnosis:
    """Without a summary yet. Without a budget there is no search.

    `start` gives the call as a trial, and the ways in which its inputs' buffers may have been misread.
    """
    wrong = [port for port, it in compared.items() if not it.matches]
    if not wrong:
        return Diagnosis(verdict=Verdict.MATCH, summary="", comparisons=[it.comparison for it in compared.values()])
    (trial, buffer_faults), port, fits = start(), wrong[0], []
    unwritten = any(it.comparison.unwritten or dumps[name].mask is not None for name, it in compared.items())
    if budget and not unwritten:
        ordered, first = {port: dumps[port], **dumps}, compared[port].comparison.first
        search = Search(
            trial, expected, ordered, tuple(first.index) if first else (), budget, drift or {}, buffer_faults
        )
        fits = _fits(search, port, compared[port])
    ranked = ranked_causes(fits, asked, port)
    for it in compared.values() if not ranked else ():
        if it.error:
            raise it.error
    return Diagnosis(
        verdict=Verdict.EXPLAINED if ranked else Verdict.UNEXPLAINED,
        summary="",
        causes=[cause for _, cause in ranked],
        distinguishing_input=distinguishing_input(ranked[0][0], ranked[1][0], trial) if len(ranked) > 1 else None,
        findings=[it for it in compared[port].findings if not (ranked and it.kind == "unwritten")],
        comparisons=[_with_steps(it.comparison, trial) for it in compared.values()],
        warnings=_warnings(compared[port], sum(dump.payload.size for dump in dumps.values()), bool(ranked)),
        **({"search": budget.record()} if budget else {}),
    )


def _fits(search: Search, port: str, compared: Compared) -> list[Fit]:
    mismatch = None
    if port == "output" and compared.values is not None and compared.wrong is not None:
        mismatch = Mismatch(search.start, search.expected[port], compared.values, compared.wrong, search.budget)
    if compared.is_blank:
        return detect(mismatch, blank=True) if mismatch else []
    fits = search.run(lambda: detect(mismatch) if mismatch else [])
    if compared.has_new_infinities:
        overflowed = (Change.INTERMEDIATE_OVERFLOW,)
        fits = [
            it._replace(implied=overflowed) if it.changes[0].name == Change.SHORT_ACCUMULATOR else it for it in fits
        ]
    return with_ranges(fits, mismatch) if mismatch else fits


def _warnings(compared: Compared, count: int, explained: bool) -> list[str]:
    if compared.is_blank and explained:
        return [
            "an output of nothing but NaN, or zeros, says little: these inputs give it so, but other faults may too"
        ]
    if explained and count < LEAST_VALUES:
        return [f"the output has only {count} value{'s' * (count > 1)}, so a cause may fit by chance"]
    return []


def _with_steps(comparison: Comparison, trial: Trial) -> Comparison:
    node, first = trial.node, comparison.first
    if not first or comparison.output != "output" or not node.output.dtype.is_integer:
        return comparison
    index = tuple(first.index)
    if part := part_around(node, index) if values_in(node) > _TRACED_WHOLE else None:
        index = tuple(at - indices.start for at, indices in zip(index, part.output))
    steps = node.operator.integer_steps(*trial.operands(part), index)
    traced = first.model_copy(update={"steps": [TraceStep(name=name, value=value) for name, value in steps]})
    return comparison.model_copy(update={"first": traced})
