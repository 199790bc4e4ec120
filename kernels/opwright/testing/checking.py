"""`opwright.check`: a Python function against generated cases."""

import copy
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from opwright.core.arrays import as_array
from opwright.core.status import OpwrightError, refusal
from opwright.ops.contract.operator import Arrays
from opwright.runtime.api import CallLike, parse_call
from opwright.testing.case import Case
from opwright.testing.drawing import draw_cases
from opwright.testing.examples import with_examples
from opwright.testing.grouping import CheckedCase, Group, group_failures, search_causes
from opwright.testing.isolation import Isolated
from opwright.testing.outcomes import NOT_SEARCHED, Diagnose, NoAnswer, diagnoser, outcome_of
from opwright.testing.report import Failure, Report, count_outcomes, summary_lines
from opwright.testing.traits import case_traits

Kernel = Callable[[Case], Any]
_SHRINKING_SECONDS = 60


def check(
    operator: str,
    kernel: Kernel,
    call: CallLike = None,
    count: int = 200,
    seed: int = 0,
    *,
    limits: Mapping[str, Any] | None = None,
    isolate: bool = False,
    timeout: float = 10,
    budget: float = 8,
    shrink: bool = True,
    only: int | None = None,
) -> Report:
    """Runs `kernel(case)` on cases that are drawn as `opwright.cases` draws them, and judges them as `explain` does.

    The kernel returns the output (an array, a torch tensor or any DLPack tensor), or several by name or in order. It
    skips a case by raising NotImplementedError, and any other exception fails the case. With `isolate` it runs in
    another process, where a crash, or no answer within `timeout` seconds, fails one case. `budget` is the seconds
    spent on finding causes, and never changes whether a case passes. `only` runs the case with that number alone.
    """
    if not callable(kernel):
        raise refusal("kernel", "kernel", f"kernel must be a function of a case, not a {type(kernel).__name__}")
    cases = draw_cases(operator, call, count, seed, limits, only)
    with ExitStack() as stack:
        answer: Callable[[Case], Arrays] = partial(_answer, kernel)
        if isolate:
            answer = stack.enter_context(Isolated(answer, timeout))

        def run(case: Case) -> Diagnose:
            return diagnoser(case, answer(case))

        checked = [_check_case(case, run) for case in cases]
        search_causes(checked, budget)
        groups = group_failures(checked)
        if shrink:
            groups = with_examples(groups, run, _SHRINKING_SECONDS, budget)

    def repeat(group: Group) -> str:
        stated = to_jsonable_python(parse_call(call).model_dump(exclude_defaults=True))
        options = {"seed": seed, "only": int(group.members[0].name), "limits": limits, "isolate": isolate or None}
        listed = "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
        name = getattr(kernel, "__name__", "")
        return f"opwright.check({operator!r}, {name if name.isidentifier() else 'kernel'}, {stated!r}{listed})"

    def locate(group: Group) -> Iterator[str]:
        yield from _example(group).description_lines()
        yield f"repeat it: {repeat(group)}"

    causes = [group for group in groups if group.reason != NOT_SEARCHED] or groups
    failures = [Failure(it.reason, len(it.members), _example(it), it.diagnosis, repeat(it)) for it in causes]
    failures.sort(key=lambda failure: failure.case.size)
    return Report(*count_outcomes(checked), failures, "\n".join(summary_lines(checked, groups, locate)))


def _example(group: Group) -> Case:
    return group.shrunk or group.members[0].load()


def _check_case(case: Case, run: Callable[[Case], Diagnose]) -> CheckedCase:
    began = time.monotonic()
    outcome = outcome_of(partial(run, case))
    # Only a failure keeps its tensors, so that memory does not grow with the count.
    kept = [case] * bool(outcome.reasons)
    seconds = time.monotonic() - began
    return CheckedCase(case.name, case.operator, case.size, case_traits(case), lambda: kept[0], True, outcome, seconds)


def _answer(kernel: Kernel, case: Case) -> Arrays:
    """The kernel gets a copy, since it may work in place; and its answer is copied, since it may reuse a buffer."""
    try:
        answer = kernel(case.copy())
    except NotImplementedError:
        raise
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        lines = traceback.format_exception(type(error), error, frames)
        raise NoAnswer(f"the kernel raised {type(error).__name__}", "".join(lines).rstrip()) from None
    if answer is None:
        raise NoAnswer("the kernel returned None")
    if not isinstance(answer, Mapping):
        in_order = isinstance(answer, tuple) or (isinstance(answer, list) and len(case.outputs) > 1)
        answer = dict(zip(case.outputs, answer if in_order else [answer]))
    if missing := [port for port in case.outputs if port not in answer]:
        raise NoAnswer(f"the kernel did not return {' and '.join(missing)}")
    try:
        return {port: copy.copy(as_array(answer[port], port)) for port in case.outputs}
    except OpwrightError as error:
        raise NoAnswer("the kernel returned no tensor", str(error)) from None
