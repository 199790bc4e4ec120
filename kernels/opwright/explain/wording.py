"""A diagnosis as text."""

from collections.abc import Iterator

from opwright.explain.diagnosis import AxisSpread, Comparison, Diagnosis, Element, Verdict
from opwright.ops.contract.alternatives import listed

_MOST_CAUSES = 6


def with_summary(diagnosis: Diagnosis, *opening: str) -> Diagnosis:
    """`opening` is what comes between the verdict's line and the details."""
    first, *rest = _lines(diagnosis)
    warnings = [f"warning: {warning}" for warning in diagnosis.warnings]
    return diagnosis.model_copy(update={"summary": "\n".join([first, *opening, *rest, *warnings])})


def _lines(diagnosis: Diagnosis) -> Iterator[str]:
    total = sum(comparison.total for comparison in diagnosis.comparisons)
    wrong = [it for it in diagnosis.comparisons if it.differing or it.problem]
    if diagnosis.verdict is Verdict.MATCH:
        yield f"match: all {total:,} values are within the bound."
        return
    where = "".join(f", {finding.description}" for finding in diagnosis.findings)
    several = len(diagnosis.comparisons) > 1
    counts = "; ".join(it.problem or f"{it.differing:,} differ{f' in {it.output}' * several}" for it in wrong)
    if causes := diagnosis.causes:
        yield f"explained: {causes[0].description}."
        which = "those changes" if len(causes[0].changes) > 1 else "that change"
        count = "" if any(it.problem for it in wrong) else f" {total:,}"
        yield f"With {which} all{count} values match. As called, {counts}{where}."
        yield from (f"This fits too: {cause.description}." for cause in causes[1:_MOST_CAUSES])
        if len(causes) > _MOST_CAUSES:
            yield f"So do {len(causes) - _MOST_CAUSES} more."
    else:
        yield f"unexplained: {'' if wrong[0].problem else f'of {total:,} values, '}{counts}{where}."
    for comparison in wrong:
        if not causes:
            yield from _statistics(comparison)
        if comparison.first and (comparison.first.steps or not causes):
            yield from _element(comparison.first)
    search = diagnosis.search
    if search.cut_short:
        yield f"The search was cut short after {search.candidates:,} candidates and {search.seconds:.1f} s."
    elif search.candidates and not causes:
        more = " A larger budget would also try the unlikely ones." * search.unlikely_left
        yield f"None of {search.candidates:,} candidates reproduces it.{more}"


def _statistics(comparison: Comparison) -> Iterator[str]:
    if comparison.worst_absolute is not None:
        yield (
            f"Worst error: {comparison.worst_absolute:.4g} absolute, {comparison.worst_relative:.4g} relative, "
            f"{comparison.worst_ulp:.4g} ULP."
        )
    if axes := [_spread(axis) for axis in comparison.axes if axis.size > 1]:
        yield f"They lie at {'; '.join(axes)}."


def _spread(axis: AxisSpread) -> str:
    name = axis.name or f"axis {axis.axis}"
    if axis.indices == axis.size:
        return f"{name}: all {axis.size}"
    runs = [str(first) if first == last else f"{first}-{last}" for first, last in axis.ranges]
    more = axis.indices - sum(last - first + 1 for first, last in axis.ranges)
    return f"{name}: {listed(runs + [f'{more} more'] * (more > 0))} of {axis.size}"


def _shown(value: int | float | None) -> str:
    return "never written" if value is None else f"{value:.9g}" if isinstance(value, float) else str(value)


def _element(first: Element) -> Iterator[str]:
    yield (
        f"The first is at {first.index}, byte {first.offset_in_bytes} of the dump: "
        f"expected {_shown(first.expected)}, actual {_shown(first.actual)}."
    )
    yield from (f"  {step.name}: {_shown(step.value)}" for step in first.steps)
