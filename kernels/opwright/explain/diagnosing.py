"""Compares a node's outputs with their dumps, and searches if they differ."""

from collections.abc import Callable, Mapping

from opwright.core.dtypes import Array
from opwright.explain.budget import Budget
from opwright.explain.causes import Asked, causes_of
from opwright.explain.comparison import LEAST_EVIDENCE, Compared
from opwright.explain.diagnosis import Comparison, Diagnosis, TraceStep, Verdict
from opwright.explain.dumps import Dump
from opwright.explain.expectation import Expectation
from opwright.explain.search import Search
from opwright.explain.trials import Trial


def diagnose(
    start: Callable[[], Trial],
    asked: Asked,
    compared: Mapping[str, Compared],
    expected: Mapping[str, Expectation],
    dumps: Mapping[str, Dump],
    budget: Budget | None,
    drift: Mapping[str, Array] | None = None,
) -> Diagnosis:
    """Without a summary yet. Without a budget there is no search."""
    wrong = [port for port, it in compared.items() if not it.matches]
    if not wrong:
        return Diagnosis(verdict=Verdict.MATCH, summary="", comparisons=[it.comparison for it in compared.values()])
    trial, port, causes, warnings = start(), wrong[0], [], []
    first = compared[port].comparison.first
    unwritten = any(it.comparison.unwritten or dumps[name].mask is not None for name, it in compared.items())
    if budget and not unwritten and not compared[port].is_blank:
        focus, ordered = tuple(first.index) if first else (), {port: dumps[port], **dumps}
        fits = Search(trial, expected, ordered, focus, asked.call.tolerance, budget, drift or {}).run()
        causes = causes_of(fits, asked, port)
    for it in compared.values() if not causes else ():
        if it.error:
            raise it.error
    if causes and (count := sum(dump.payload.size for dump in dumps.values())) < LEAST_EVIDENCE:
        warnings.append(f"the output has only {count} value{'s' * (count > 1)}, so a cause may fit by chance")
    return Diagnosis(
        verdict=Verdict.EXPLAINED if causes else Verdict.UNEXPLAINED,
        summary="",
        causes=causes,
        findings=compared[port].findings,
        comparisons=[_with_steps(it.comparison, trial) for it in compared.values()],
        warnings=warnings,
        **({"search": budget.record()} if budget else {}),
    )


def _with_steps(comparison: Comparison, trial: Trial) -> Comparison:
    node, first = trial.node, comparison.first
    if not first or comparison.output != "output" or not node.output.dtype.is_integer:
        return comparison
    steps = node.operator.integer_steps(node, trial.inputs, tuple(first.index))
    traced = first.model_copy(update={"steps": [TraceStep(name=name, value=value) for name, value in steps]})
    return comparison.model_copy(update={"first": traced})
