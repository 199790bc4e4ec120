"""`opwright.check` on every planted fault: whether it is caught, and how small its failure becomes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import opwright
from support.language_model_faults import SUBJECTS
from support.planted_faults import FAULTS, KERNELS


class Planted(NamedTuple):
    operator: str
    fault: str
    kernel: Callable[[Any], Any]
    call: dict[str, Any]
    fewest_values: int

    def shrunk_values(self, budget: float) -> int | None:
        """The input values of the smallest failure; None if 200 cases do not catch the fault."""
        with np.errstate(all="ignore"):
            failures = opwright.check(self.operator, self.kernel, self.call, budget=budget).failures
        return sum(tensor.size for tensor in failures[0].case.tensors.values()) if failures else None


def _kernel(operator: str, fault: str) -> Callable[[Any], Any]:
    return lambda case: KERNELS[operator](case.call, case.inputs, fault)


PLANTED = [
    Planted(operator, fault, _kernel(operator, fault), {}, fewest)
    for operator, faults in FAULTS.items()
    for fault, fewest in faults.items()
] + [
    Planted(operator, fault, subject.kernel(fault), subject.call, fewest)
    for operator, subject in SUBJECTS.items()
    for fault, fewest in subject.faults.items()
]
