"""Kernels that differ by a few choices made when compiling. Each family lists its choices, so all can be compiled."""

import itertools
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, ParamSpec

from opwright.backends.cpu.compiler import KernelFunction, Variant
from opwright.core.forking import cached_property

Choices = ParamSpec("Choices")

EITHER = (False, True)
FAMILIES: dict[str, "Family[Any]"] = {}
"""Those of the modules imported so far."""


class UndeclaredVariant(RuntimeWarning):
    """A planner chose a kernel that `opwright warm` does not know. It still runs, but fails the test suite."""


class Family(Generic[Choices]):
    def __init__(
        self, define: Callable[Choices, KernelFunction], values: Iterable[Iterable[Any]], where: Callable[..., Any]
    ) -> None:
        self._define: Callable[..., KernelFunction] = define
        self._values, self._where = values, where
        self._undeclared: dict[Hashable, Variant] = {}

    @cached_property
    def variants(self) -> dict[Hashable, Variant]:
        return {it: self._variant(it) for it in itertools.product(*self._values) if self._where(*it)}

    def _variant(self, choices: tuple[Any, ...]) -> Variant:
        return Variant(f"{self._define.__name__}{choices}", lambda: self._define(*choices))

    def __call__(self, *choices: Choices.args, **named: Choices.kwargs) -> Variant:
        assert not named, "choices are given by position"
        if found := self.variants.get(choices):
            return found
        variant = self._undeclared.setdefault(choices, self._variant(choices))
        warnings.warn(f"{variant.name} is not among its @family's choices", UndeclaredVariant, stacklevel=2)
        return variant


def family(
    *values: Iterable[Any], where: Callable[..., Any] = lambda *_: True
) -> Callable[[Callable[Choices, KernelFunction]], Family[Choices]]:
    """Decorates a function that gives the kernel for each combination of choices.

    `values` lists what each of its parameters may be, and `where` picks the combinations that planners use.
    """

    def declare(define: Callable[Choices, KernelFunction]) -> Family[Choices]:
        assert len(values) == define.__code__.co_argcount, f"{define.__name__} needs a list for each parameter"
        FAMILIES[define.__name__] = Family(define, values, where)
        return FAMILIES[define.__name__]

    return declare
