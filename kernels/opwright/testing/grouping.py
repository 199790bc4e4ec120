"""Finds the causes of failures, and groups them."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opwright.explain.diagnosis import Diagnosis, Verdict
from opwright.explain.wording import with_summary
from opwright.testing.case import Case
from opwright.testing.outcomes import NOT_SEARCHED, Outcome, reason_of
from opwright.testing.traits import in_common

# However many cases fail, at least this many are searched.
SHARES_OF_SEARCH = 4


@dataclass
class CheckedCase:
    name: str
    operator: str
    size: int
    """The values in all its tensors."""
    traits: list[str]
    load: Callable[[], Case]
    was_drawn: bool
    """Only such a case says what may change, and so can be shrunk."""
    outcome: Outcome
    seconds: float


@dataclass
class Group:
    """The cases that fail for one reason."""

    reason: str
    members: list[CheckedCase]
    """The first is the example's source: the smallest that shows this fault."""
    outcome: Outcome
    """Of the shrunk case if there is one, and otherwise of the smallest member."""
    shrunk: Case | None = None
    shrinking_cut_short: bool = False

    @property
    def diagnosis(self) -> Diagnosis:
        """With the group's own cause first, so that the heading and the example agree."""
        diagnosis = self.outcome.diagnosis
        if diagnosis is None:
            return Diagnosis(verdict=Verdict.UNEXPLAINED, summary=self.outcome.details)
        causes = sorted(diagnosis.causes, key=lambda cause: reason_of(cause) != self.reason)
        if causes == diagnosis.causes:
            return diagnosis
        return with_summary(diagnosis.model_copy(update={"causes": causes, "distinguishing_input": None}))


def conditions_of(failures: Sequence[CheckedCase], checked: Sequence[CheckedCase]) -> list[str]:
    passing = [it.traits for it in checked if not (it.outcome.reasons or it.outcome.skipped)]
    return in_common([it.traits for it in failures], passing)


def search_causes(checked: Sequence[CheckedCase], seconds: float) -> None:
    """Explains failures until the time is spent: in turn the smallest, and the one least like those explained."""
    deadline = time.monotonic() + seconds
    waiting = sorted((it for it in checked if it.outcome.diagnose), key=lambda it: it.size)
    seen: set[str] = set()
    for turn in range(len(waiting)):
        if (left := deadline - time.monotonic()) <= 0:
            return
        novelty = [len(set(it.traits) - seen) for it in waiting] if turn % 2 else [0]
        chosen = waiting.pop(novelty.index(max(novelty)))
        seen.update(chosen.traits)
        chosen.outcome = chosen.outcome.searched(min(left, seconds / SHARES_OF_SEARCH))


def group_failures(checked: Sequence[CheckedCase]) -> list[Group]:
    """Several causes may fit a small case by chance, so each goes with the one that fits the most cases."""
    failures = sorted((it for it in checked if it.outcome.reasons), key=lambda it: it.size)
    counts = Counter(reason for it in failures for reason in set(it.outcome.reasons))
    members: dict[str, list[CheckedCase]] = {}
    for it in failures:
        members.setdefault(max(it.outcome.reasons, key=counts.__getitem__), []).append(it)
    groups = [Group(reason, group, group[0].outcome) for reason, group in members.items()]
    # A group that has a cause comes first, unless it is much the smaller.
    return sorted(
        groups, key=lambda it: (it.reason == NOT_SEARCHED, -len(it.members) * (1 + 2 * it.outcome.is_explained))
    )
