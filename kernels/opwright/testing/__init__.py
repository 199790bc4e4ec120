"""For tests of somebody else's kernel."""

from opwright.explain.api import DEFAULT_BUDGET, Actual, Payload, explain
from opwright.graph.model import Model
from opwright.runtime.api import CallLike

__all__ = ["assert_matches"]


def assert_matches(
    target: str | Model,
    call: CallLike = None,
    /,
    *,
    actual: Actual,
    budget: float = DEFAULT_BUDGET,
    **inputs: Payload | None,
) -> None:
    """Takes what `opwright.explain` takes, and raises an AssertionError with the diagnosis unless it is a match."""
    __tracebackhide__ = True
    diagnosis = explain(target, call, actual=actual, budget=budget, **inputs)
    if not diagnosis:
        raise AssertionError(diagnosis.summary)
