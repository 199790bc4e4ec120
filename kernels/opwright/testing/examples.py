"""Gives each group of failures a shrunk example, and joins the groups whose examples show one and the same fault."""

import bisect
import time
from collections.abc import Callable, Sequence
from functools import partial

from opwright.testing.case import Case
from opwright.testing.grouping import SHARES_OF_SEARCH, Group
from opwright.testing.outcomes import NOT_SEARCHED, Outcome, Run, outcome_of
from opwright.testing.shrinking import Shrinker

_MOST_GROUPS, _MOST_MEMBERS = 8, 3
# Every fault that needs nothing special shrinks to a handful of values, so shapes tell faults apart only above that.
_TELLING_SIZE = 12


class _Example:
    """One failing case, and what it shrinks to."""

    def __init__(self, group: Group, member: int, run: Run, deadline: float, search_seconds: float) -> None:
        self._group, self._run, self._deadline, self._search_seconds = group, run, deadline, search_seconds
        case = group.members[member].load()
        self._outcomes = {id(case): group.members[member].outcome}
        self._searched = {id(case)}
        self._shrink(case, self._fails)

    def _shrink(self, case: Case, fails: Callable[[Case], bool]) -> None:
        shrinker = Shrinker(case, fails, self._deadline)
        self.finished = shrinker.run()
        self.steps, self.case = shrinker.steps, shrinker.steps[-1]

    def _fails(self, case: Case) -> bool:
        outcome = outcome_of(partial(self._run, case))
        same = bool(outcome.diagnose) if self._group.outcome.diagnose else self._group.reason in outcome.reasons
        if same:
            # An id may be used again once a rejected case is freed.
            self._outcomes[id(case)] = outcome
            self._searched.discard(id(case))
        return same

    def _search(self, case: Case) -> Outcome:
        if id(case) not in self._searched:
            self._searched.add(id(case))
            self._outcomes[id(case)] = self._outcomes[id(case)].searched(self._search_seconds)
        return self._outcomes[id(case)]

    def _has_cause(self, case: Case) -> bool:
        return self._group.reason in self._search(case).reasons

    def shows(self, other: Group) -> bool:
        """Whether the shrunk case has the other group's fault."""
        if not (self._group.outcome.diagnose and other.outcome.diagnose and other.shrunk):
            return False
        if self.case.size > _TELLING_SIZE and _sizes(self.case) == _sizes(other.shrunk):
            return True
        # A cause that several cases share is no coincidence, even if shrinking has lost it.
        slipped = self._group.outcome.is_explained and len(self._group.members) > 1 and not self._has_cause(self.case)
        return other.outcome.is_explained and not slipped and other.reason in self._search(self.case).reasons

    def adopt(self) -> None:
        """A search costs as much as a hundred comparisons, so it only confirms where the cheap way has led."""
        group = self._group
        if group.outcome.is_explained and not self._has_cause(self.case):
            lost = bisect.bisect(self.steps, False, lo=1, key=lambda step: not self._has_cause(step))
            self._shrink(self.steps[lost - 1], lambda step: self._fails(step) and self._has_cause(step))
        outcome = self._outcomes[id(self.case)]
        if not group.outcome.is_explained:
            # A cause that fits a few values, and none of the larger cases, is a coincidence.
            outcome = outcome.searched(0)
        group.shrunk, group.outcome, group.shrinking_cut_short = self.case, outcome, not self.finished


def _sizes(case: Case) -> list[list[int]]:
    return [sorted(size for size in case.info(port).shape if size > 1) for port in case.outputs]


def with_examples(groups: Sequence[Group], run: Run, seconds: float, search_seconds: float) -> list[Group]:
    """The largest groups share the time. Failures that were not searched are shrunk only if there are no others."""
    deadline, kept = time.monotonic() + seconds, list[Group]()
    for position, group in enumerate(groups):
        is_rest = position >= _MOST_GROUPS or (group.reason == NOT_SEARCHED and position)
        if is_rest or not group.members[0].was_drawn:
            kept.append(group)
            continue
        share = time.monotonic() + (deadline - time.monotonic()) / min(len(groups) - position, 3)
        # One member may hold both faults, and shrink to the other's. It takes several to show that there is only one.
        for member in range(min(len(group.members), _MOST_MEMBERS)):
            example = _Example(group, member, run, share, search_seconds / SHARES_OF_SEARCH)
            if (same := next(filter(example.shows, kept), None)) is None:
                group.members.insert(0, group.members.pop(member))
                example.adopt()
                kept.append(group)
                break
        else:
            assert same
            same.members += group.members
    return kept
