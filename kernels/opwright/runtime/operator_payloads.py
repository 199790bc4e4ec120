"""An operator's call whose inputs come as files, as over HTTP and on the command line."""

from dataclasses import dataclass
from typing import Any, Self

from opwright.backends.interface import EMPTY, REFERENCE, VIEW
from opwright.core.status import Status
from opwright.core.tensor import Encoding
from opwright.files.documents import Document
from opwright.files.outputs import Outputs
from opwright.files.payloads import Files, Inputs, Payloads, read_payloads
from opwright.ops.contract.operator import Arity, Arrays, Infos, Operator
from opwright.ops.registry import find_operator
from opwright.runtime.api import cached_call, check, plan_call
from opwright.runtime.call_plan import CallPlan

_NAMED_MEMBERS = 16
"""How many of an npz's unnamed arrays a variadic port takes."""
_MOST_INSTANT_WORK, _MOST_INSTANT_BYTES = 1 << 18, 1 << 20


def _inputs_of(operator: Operator[Any], members: int) -> Inputs:
    """`members` is how many names a variadic port is given."""
    names: list[str] = []
    for port in operator.inputs:
        names += [f"{port.name}_{index}" for index in range(members)] if port.arity is Arity.VARIADIC else [port.name]
    return Inputs(names, lambda name: any(port.matches(name) for port in operator.inputs))


def operator_payloads(operator: Operator[Any], call: Document, files: Files) -> Payloads:
    return read_payloads(_inputs_of(operator, max(len(files.bare) + len(files.named), _NAMED_MEMBERS)), call, files)


def check_with_payloads(operator: str, call: Document) -> Status:
    """`check`, for a call whose inputs may be files in base64."""
    payloads = operator_payloads(find_operator(operator), call, Files())
    return check(operator, payloads.call, payloads.arrays)


@dataclass(frozen=True)
class OperatorRun:
    """A call that is read and planned, so that what it will take is known before it is computed."""

    operator: Operator[Any]
    call_plan: CallPlan
    arrays: Arrays
    unused: list[str]
    """Warnings about what was given and not used."""

    @classmethod
    def plan(cls, name: str, call: Document, files: Files, call_bytes: int = 0) -> Self:
        """`call_bytes` is the length of the call's JSON, if that is known."""
        payloads = operator_payloads(operator := find_operator(name), call, files)
        planned = plan_call(name, payloads.call, payloads.arrays, 0 if payloads.arrays else call_bytes)
        return cls(operator, *planned, payloads.warnings)

    @classmethod
    def if_planned(cls, name: str, call: Document, files: Files) -> Self | None:
        """`plan`, but only from the plan cache."""
        payloads = operator_payloads(operator := find_operator(name), call, files)
        planned = cached_call(name, payloads.call, payloads.arrays)
        return planned and cls(operator, *planned, payloads.warnings)

    @property
    def kernel(self) -> str:
        return self.call_plan.kernel

    @property
    def outputs(self) -> Infos:
        return self.call_plan.outputs

    @property
    def warnings(self) -> list[str]:
        return self.call_plan.warnings + self.unused

    @property
    def working_bytes(self) -> int:
        return self.call_plan.working_bytes

    @property
    def is_instant(self) -> bool:
        """Whether it is known to compile nothing and to end at once. On a device it may have to wait its turn."""
        is_small = self.call_plan.work <= _MOST_INSTANT_WORK and self.working_bytes <= _MOST_INSTANT_BYTES
        return is_small and self.call_plan.has_run and not self.kernel.startswith(("opencl", REFERENCE))

    def outputs_written_in_place(self) -> Infos:
        """Those for which `compute` saves an allocation if it is handed an array."""
        if self.kernel in (EMPTY, REFERENCE, VIEW) or self.operator.bounded_outputs or self.operator.is_view:
            return {}
        return {name: info for name, info in self.outputs.items() if info.encoding is not Encoding.HEX}

    def compute(self, out: Arrays | None = None) -> Outputs:
        arrays = self.call_plan.run(self.arrays, out)
        if not self.operator.bounded_outputs:
            return Outputs(arrays, self.outputs)
        return Outputs(arrays, {name: self.outputs[name].replace(shape=array.shape) for name, array in arrays.items()})
