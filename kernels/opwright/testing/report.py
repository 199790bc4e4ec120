"""What a check found, as objects and as text."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from opwright.explain.diagnosis import Diagnosis
from opwright.testing.case import Case
from opwright.testing.grouping import CheckedCase, Group, conditions_of
from opwright.testing.outcomes import NOT_SEARCHED

_MOST_GROUPS, _MOST_SKIP_REASONS = 8, 3
_NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Failure:
    """One cause of failure."""

    reason: str
    count: int
    """How many cases fail for this reason."""
    case: Case
    """The smallest of them, shrunk."""
    diagnosis: Diagnosis = field(repr=False)
    """Of `case`. If the kernel raised, crashed or hung, its summary says how."""
    repeat: str = field(repr=False)
    """A line of Python that repeats the failure."""


@dataclass(frozen=True)
class Report:
    passed: int
    skipped: int
    failed: int
    failures: list[Failure]
    """One for each cause, the smallest first."""
    summary: str = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether some case was checked, and none failed."""
        return self.passed > 0 and not self.failed

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.summary


def count_outcomes(checked: Sequence[CheckedCase]) -> tuple[int, int, int]:
    """How many cases passed, were skipped and failed."""
    skipped, failed = sum(it.outcome.skipped for it in checked), sum(bool(it.outcome.reasons) for it in checked)
    return len(checked) - skipped - failed, skipped, failed


def summary_lines(
    checked: Sequence[CheckedCase], groups: Sequence[Group], locate: Callable[[Group], Iterator[str]]
) -> Iterator[str]:
    """`locate` gives the lines that say where a group's example is."""
    yield from _headline(checked)
    for group in groups[:_MOST_GROUPS]:
        conditions = conditions_of(group.members, checked) if len(groups) > 1 else ()
        yield ""
        yield f"{len(group.members)} x {group.reason}{_only_when(conditions)}"
        if group.reason == NOT_SEARCHED and len(groups) > 1:
            yield f"  They do fail. A larger budget would tell whether the causes are those above: {_names(group)}"
            continue
        yield from (f"  {line}" for line in (*locate(group), *group.diagnosis.summary.splitlines()))
        if group.shrinking_cut_short:
            yield "  Shrinking ran out of time, so a smaller case may fail too."
    if rest := groups[_MOST_GROUPS:]:
        yield ""
        yield f"{sum(len(group.members) for group in rest)} more fail for {len(rest)} other reasons"


def _headline(checked: Sequence[CheckedCase]) -> Iterator[str]:
    passed, skipped, failed = count_outcomes(checked)
    if failed:
        conditions = conditions_of([it for it in checked if it.outcome.reasons], checked)
        yield f"{failed} of {passed + failed} cases fail{_only_when(conditions)}"
    elif not skipped:
        yield f"all {passed} cases pass"
    else:
        yield f"{passed} cases pass" if passed else "nothing was checked"
    if skipped:
        nearly_all = "nearly every case was skipped: " * (passed + failed > 0 and skipped >= _NEARLY_ALL * len(checked))
        yield f"{nearly_all}{skipped} of {len(checked)} cases were skipped"
        reasons = Counter(it.outcome.details for it in checked if it.outcome.skipped and it.outcome.details)
        yield from (f"  {count} x {reason}" for reason, count in reasons.most_common(_MOST_SKIP_REASONS))


def _only_when(conditions: Sequence[str]) -> str:
    return f", only when {' and '.join(conditions)}" if conditions else ""


def _names(group: Group) -> str:
    return ", ".join(it.name for it in group.members[:5]) + ", ..." * (len(group.members) > 5)
