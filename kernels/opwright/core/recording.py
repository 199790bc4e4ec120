"""What was computed from some free sizes and what was assumed of them, so that both can be repeated for others."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Affine = tuple[int, int, Any]
"""(term, scale, offset): the value of the term with that index, times the scale, plus the offset. Term 0 is 0."""


@dataclass(eq=False, slots=True)
class Term:
    """A free size, or a function of earlier terms."""

    index: int
    function: Callable[..., Any] | None = None
    operands: Sequence[Affine] = ()
    factors: tuple["Term", ...] = ()
    """Of a product, so that a division can cancel some."""


class Guard(NamedTuple):
    """The values that a term may take."""

    low: float = -math.inf
    high: float = math.inf
    excluded: frozenset[int] = frozenset()


_UNGUARDED = Guard()


@dataclass(frozen=True)
class Formula:
    guards: Sequence[tuple[int, Guard]]
    """Those on the terms that are given."""
    steps: Sequence[tuple[Callable[..., Any], Sequence[Affine], Guard]]

    def evaluate(self, given: Sequence[Any]) -> list[Any] | None:
        """The value of every term, from those of the first ones; None if a guard fails."""
        for index, (low, high, excluded) in self.guards:
            if not low <= given[index] <= high or given[index] in excluded:
                return None
        values = list(given)
        for function, operands, (low, high, excluded) in self.steps:
            value = function(*[values[term] * scale + offset for term, scale, offset in operands])
            if not low <= value <= high or value in excluded:
                return None
            values.append(value)
        return values


@dataclass
class Recording:
    terms: list[Term] = field(default_factory=lambda: [Term(0)])
    values: list[Any] = field(default_factory=lambda: [0])
    guards: dict[int, Guard] = field(default_factory=dict)
    fixed: set[int] = field(default_factory=set)
    """The terms whose guard allows one value only."""
    pins: int = 0
    """How often a size was taken as a plain value."""
    _history: list[tuple[int, Guard]] = field(default_factory=list)
    """Each guard that was narrowed, as it was before."""
    _known: dict[Hashable, Term] = field(default_factory=dict)
    _given: int = 1
    number: int = field(default_factory=itertools.count().__next__)
    """No other recording has it."""

    def continued(self, values: Sequence[Any]) -> "Recording":
        """A copy in which the terms so far are given, with values that this one's formula gave."""
        guards, fixed, known = dict(self.guards), set(self.fixed), dict(self._known)
        return Recording(list(self.terms), list(values), guards, fixed, self.pins, [], known, len(values))

    @contextmanager
    def active(self) -> Iterator[None]:
        token = active_recording.set(self)
        try:
            yield
        finally:
            active_recording.reset(token)

    def given(self, value: int) -> Term:
        """A free size. These come before anything is computed, in the order in which the formula takes them."""
        assert self._given == len(self.terms)
        self._given += 1
        return self._add(Term(len(self.terms)), value)

    def computed(self, function: Callable[..., Any], operands: Sequence[Affine], name: Hashable = None) -> Term:
        """The same function of the same operands is one term. `name` stands for a function that is made anew."""
        key = (name or function, *operands)
        if key not in self._known:
            value = function(*[self.values[term] * scale + offset for term, scale, offset in operands])
            self._known[key] = self._add(Term(len(self.terms), function, operands), value)
        return self._known[key]

    def _add(self, term: Term, value: Any) -> Term:
        self.terms.append(term)
        self.values.append(value)
        return term

    def assume(self, term: Term, low: float = -math.inf, high: float = math.inf, other_than: int | None = None) -> None:
        old = self.guards.get(term.index, _UNGUARDED)
        excludes = other_than is not None and old.low <= other_than <= old.high and other_than not in old.excluded
        if excludes or low > old.low or high < old.high:
            excluded = old.excluded if other_than is None else old.excluded | {other_than}
            guard = self.guards[term.index] = Guard(max(low, old.low), min(high, old.high), excluded)
            self._history.append((term.index, old))
            if guard.low == guard.high:
                self.fixed.add(term.index)

    @property
    def assumptions(self) -> int:
        return len(self._history)

    def take_back(self, assumptions: int) -> None:
        """Keeps only so many. The caller discards all that it built since then."""
        while len(self._history) > assumptions:
            index, guard = self._history.pop()
            self.guards[index] = guard
            self.fixed.discard(index)

    def formula(self) -> Formula:
        guards = [(index, guard) for index, guard in self.guards.items() if index < self._given]
        computed = self.terms[self._given :]
        steps = [(it.function, it.operands, self.guards.get(it.index, _UNGUARDED)) for it in computed if it.function]
        return Formula(guards, steps)


active_recording: ContextVar[Recording] = ContextVar("active_recording", default=Recording())  # noqa: B039
"""The default has no free size, so nothing is ever added to it."""
