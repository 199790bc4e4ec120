"""One call, checked against its operator's rules and its payloads."""

from typing import Any

import numpy as np

from opwright.core.call import Call, Convention, TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.rules import channels_last_by_default
from opwright.core.status import OpwrightError, Violation
from opwright.core.tensor import TensorInfo
from opwright.files import storage
from opwright.files.values import array_from_data
from opwright.ops.contract.operator import Arrays, Infos, Operator
from opwright.ops.resolve import Resolution, bound_ports, resolve
from opwright.runtime.selection import check_backend

_UNSTATED = TensorSpec.model_construct()


def inline_payloads(operator: Operator[Any], call: Call) -> Arrays:
    """The inputs that the call itself carries as `data`."""
    payloads = {}
    for name, spec in call.inputs.items():
        if spec.data is not None:
            whole = name in bound_ports(operator) and all(isinstance(x, int) for x in np.array(spec.data, object).flat)
            payloads[name] = array_from_data(spec, f"inputs.{name}", DType.INT64 if whole else DType.FLOAT32)
    return payloads


class CheckedCall:
    """A call that breaks no rule. Inputs without a payload must be described in full."""

    def __init__(self, operator: Operator[Any], call: Call, payloads: Arrays) -> None:
        convention = call.convention or Convention.ACL
        self._reversed: set[str] = set()
        infos: Infos = {}
        values: Arrays = {}
        violations: list[Violation] = []
        for name in {**call.inputs, **payloads}:
            spec, field = call.inputs.get(name, _UNSTATED), f"inputs.{name}"
            try:
                if name not in payloads:
                    infos[name] = storage.complete(spec.stated(), channels_last_by_default(convention), field)
                    continue
                infos[name] = storage.describe_payload(
                    spec, payloads[name], channels_last_by_default(convention), field
                )
                if convention is Convention.ACL and storage.fits_only_reversed(payloads[name], infos[name]):
                    self._reversed.add(name)
                values[name] = self.tensor(name, payloads[name], infos[name])
            except OpwrightError as error:
                violations += error.status.violations
        if violations:
            raise OpwrightError.of(violations, subject=operator.name)
        self.resolution: Resolution = resolve(operator, call.params, infos, call.outputs, call.convention, values)
        check_backend(self.resolution.node, call.backend)
        self.warnings = self.resolution.warnings + [
            f"{name} is in Fortran order and fits its stated shape only with its axes reversed, so it was read as "
            "ACL's loader reads it: as the transpose of what NumPy sees."
            for name in sorted(self._reversed)
        ]

    def tensor(self, name: str, payload: Array, info: TensorInfo) -> Array:
        return storage.tensor_in(payload.T if name in self._reversed else payload, info, f"inputs.{name}")
