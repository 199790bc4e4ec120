"""How one case ended."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from opwright.core.status import OpwrightError
from opwright.explain.api import explain_payloads
from opwright.explain.diagnosis import Cause, Diagnosis
from opwright.ops.contract.operator import Arrays
from opwright.testing.case import Case

UNEXPLAINED = "values differ, and no cause fits"
NOT_SEARCHED = "values differ; the search for causes ran out of time"
UNWRITTEN = "values were never written"

Diagnose = Callable[[float], Diagnosis]
"""Compares an answer with its case, and searches for a cause for this many seconds."""


class NoAnswer(Exception):
    """The kernel raised, crashed or hung. `reason` is free of the case's numbers, so that cases can share it."""

    def __init__(self, reason: str, details: str = "") -> None:
        super().__init__(reason, details)
        self.reason, self.details = reason, details or reason


Run = Callable[[Case], Diagnose]
"""Runs the kernel under test. It raises NoAnswer, or NotImplementedError to skip the case."""


@dataclass
class Outcome:
    reasons: list[str] = field(default_factory=list)
    """Each cause that fits, in words that other cases may share. It is empty if the case passed or was skipped."""
    details: str = ""
    skipped: bool = False
    diagnosis: Diagnosis | None = None
    """Of values that differ."""
    diagnose: Diagnose | None = None

    @property
    def is_explained(self) -> bool:
        return bool(self.diagnosis is not None and self.diagnosis.causes)

    def searched(self, seconds: float) -> "Outcome":
        return judge(self.diagnose, seconds) if self.diagnose else self


def diagnoser(case: Case, answer: Arrays) -> Diagnose:
    return partial(explain_payloads, case.operator, case.call, case.inputs, answer)


def reason_of(cause: Cause) -> str:
    return f"{' and '.join(cause.changes) or cause.description} ({', '.join(cause.kinds)})"


def judge(diagnose: Diagnose, seconds: float = 0) -> Outcome:
    """The verdict never depends on `seconds`; only the cause does."""
    try:
        diagnosis = diagnose(seconds)
    except OpwrightError as error:
        return Outcome(["the answer cannot be used"], str(error))
    if diagnosis:
        return Outcome()
    reasons = [reason_of(cause) for cause in diagnosis.causes]
    if any(comparison.unwritten for comparison in diagnosis.comparisons):
        reasons = reasons or [UNWRITTEN]
    searched = seconds > 0 and not diagnosis.search.cut_short
    return Outcome(
        reasons or [UNEXPLAINED if searched else NOT_SEARCHED], diagnosis.summary, False, diagnosis, diagnose
    )


def outcome_of(run: Callable[[], Diagnose]) -> Outcome:
    try:
        return judge(run())
    except NotImplementedError as error:
        return Outcome(details=str(error), skipped=True)
    except NoAnswer as failure:
        return Outcome([failure.reason], failure.details)
