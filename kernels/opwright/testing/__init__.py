"""For tests of somebody else's kernel."""

from typing import Any

from opwright.core.arrays import TensorLike
from opwright.explain.api import DEFAULT_BUDGET, Actual, explain
from opwright.graph.model import Model
from opwright.runtime.api import CallLike
from opwright.testing.checking import Kernel, check
from opwright.testing.report import Report

__all__ = ["assert_kernel", "assert_matches"]


def assert_matches(
    target: str | Model,
    call: CallLike = None,
    /,
    *,
    actual: Actual,
    budget: float = DEFAULT_BUDGET,
    **inputs: TensorLike | None,
) -> None:
    """Takes what `opwright.explain` takes, and raises an AssertionError with the diagnosis unless it is a match."""
    __tracebackhide__ = True
    diagnosis = explain(target, call, actual=actual, budget=budget, **inputs)
    if not diagnosis:
        raise AssertionError(diagnosis.summary)


def assert_kernel(operator: str, kernel: Kernel, call: CallLike = None, **options: Any) -> Report:
    """Takes what `opwright.check` takes. Its AssertionError gives each cause, and a line that repeats it."""
    __tracebackhide__ = True
    report = check(operator, kernel, call, **options)
    if not report.ok:
        raise AssertionError(report.summary)
    return report
