"""A diagnosis as text."""

from collections.abc import Iterator

from opwright.explain.diagnosis import AxisSpread, Cause, Comparison, Diagnosis, Element, Evidence, Verdict
from opwright.ops.contract.alternatives import listed
from opwright.ops.contract.operator import CauseKind

_MOST_CAUSES = 6
_ARITHMETIC = {CauseKind.ACCUMULATOR, CauseKind.ROUNDING, CauseKind.OVERFLOW}


def with_summary(diagnosis: Diagnosis, *opening: str) -> Diagnosis:
    """`opening` is what comes between the verdict's line and the details."""
    first, *rest = _lines(diagnosis)
    warnings = [f"warning: {warning}" for warning in diagnosis.warnings]
    return diagnosis.model_copy(update={"summary": "\n".join([first, *opening, *rest, *warnings])})


def with_warnings(diagnosis: Diagnosis, warnings: list[str]) -> Diagnosis:
    """For a diagnosis that has its summary already."""
    summary = "\n".join([diagnosis.summary, *(f"warning: {warning}" for warning in warnings)])
    return diagnosis.model_copy(update={"warnings": diagnosis.warnings + warnings, "summary": summary})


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
        yield f"{_evidence(causes[0], None if any(it.problem for it in wrong) else total)} As called, {counts}{where}."
        yield from _ties(diagnosis)
    else:
        yield f"unexplained: {'' if wrong[0].problem else f'of {total:,} values, '}{counts}{where}."
    for comparison in wrong:
        if not causes or _ARITHMETIC & set(causes[0].kinds):
            yield from _noise(comparison)
        if not causes:
            yield from _statistics(comparison)
        if comparison.first and (comparison.first.steps or not causes):
            yield from _element(comparison.first)
    search = diagnosis.search
    if search.cut_short:
        yield f"The search was cut short after {search.candidates:,} candidates and {search.seconds:.1f} s."
        yield from ["A larger budget may find a cause."] * (not causes)
    elif search.candidates and not causes:
        more = " A larger budget would also try the unlikely ones." * search.unlikely_left
        yield f"None of {search.candidates:,} candidates reproduces it.{more}"


def _evidence(cause: Cause, total: int | None) -> str:
    if cause.evidence is Evidence.STATISTICAL:
        return "The values cannot be reproduced, but the size and the structure of their error fit that."
    which = "those changes" if len(cause.changes) > 1 else "that change"
    if cause.values_checked:
        return f"With {which} a sample of {cause.values_checked:,} values matches, the worst among them."
    return f"With {which} all{'' if total is None else f' {total:,}'} values match."


def _ties(diagnosis: Diagnosis) -> Iterator[str]:
    causes = diagnosis.causes
    yield from (f"This fits too: {cause.description}." for cause in causes[1:_MOST_CAUSES])
    if len(causes) > _MOST_CAUSES:
        yield f"So do {len(causes) - _MOST_CAUSES} more."
    if len(causes) > 1:
        telling = diagnosis.distinguishing_input
        advice = (
            f"run the kernel with {telling.description}"
            if telling
            else "try other sizes, all different, and random values"
        )
        yield f"These inputs cannot tell those {len(causes)} causes apart. To tell the first two apart, {advice}."


def _noise(comparison: Comparison) -> Iterator[str]:
    if comparison.ratio is not None and comparison.ratio >= 2:
        times = f"{float(f'{comparison.ratio:.2g}'):,.0f}" if comparison.ratio < 1e9 else f"{comparison.ratio:.1e}"
        floor = f"the noise floor of {comparison.noise_floor:.1e}"
        yield f"The relative error is {comparison.error:.1e}, {times} times {floor}."
    counts = {"NaN": comparison.nans, "infinite value": comparison.infinities, "all-zero row": comparison.zero_rows}
    if held := [f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count]:
        yield f"The dump holds {listed(held)}."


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
