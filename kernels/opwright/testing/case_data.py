"""What a case holds: a whole call, its inputs and the right outputs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from opwright.core.tensor import TensorInfo
from opwright.files import storage
from opwright.ops.contract.operator import Arrays, Infos

_MOST_VALUES_SHOWN = 24


@dataclass(frozen=True)
class CaseData:
    """`opwright.compute(case.operator, case.call, **case.inputs)` gives `case.expected`."""

    name: str
    operator: str
    call: dict[str, Any]
    """With every parameter and tensor resolved."""
    inputs: Arrays = field(repr=False)
    """Payloads, as the call describes them: for a buffer with holes, the whole buffer."""
    outputs: Arrays = field(repr=False)
    """The reference's payloads, by name."""
    notes: dict[str, Any]
    """The rest of case.json: `seed`, `aims` and `origin`, or a model's `layer`; and `fixed_point` for integers."""
    _infos: Infos = field(repr=False)

    @property
    def expected(self) -> Any:
        """An array, or a dict of several."""
        return next(iter(self.outputs.values())) if len(self.outputs) == 1 else self.outputs

    @property
    def params(self) -> dict[str, Any]:
        params: dict[str, Any] = self.call["params"]
        return params

    @property
    def tensors(self) -> Arrays:
        """The inputs as dense arrays, for a kernel that takes no holes, packing or other file layouts."""
        tensors = {port: storage.tensor_in(payload, self.info(port), port) for port, payload in self.inputs.items()}
        return {port: np.array(tensor, order="C") for port, tensor in tensors.items()}

    @property
    def size(self) -> int:
        """The values in all its tensors."""
        return sum(info.size for info in self._infos.values())

    def info(self, port: str) -> TensorInfo:
        return self._infos[port]

    def copy(self) -> Self:
        inputs, outputs = ({port: it.copy() for port, it in side.items()} for side in (self.inputs, self.outputs))
        return replace(self, call=json.loads(json.dumps(self.call)), inputs=inputs, outputs=outputs)

    def description_lines(self) -> Iterator[str]:
        """The shapes, the parameters that were stated or drawn, and the values if they are few."""
        yield "case: " + ", ".join(
            f"{port} {self.info(port).dtype} {list(self.info(port).shape)}" for port in self.inputs
        )
        origin = self.notes.get("origin", {})
        chosen = [*origin.get("stated_params", ()), *origin.get("drawn_params", ())]
        if params := {name: value for name, value in self.params.items() if name in chosen}:
            yield f"params: {json.dumps(params)}"
        tensors = self.tensors
        if sum(tensor.size for tensor in tensors.values()) <= _MOST_VALUES_SHOWN:
            yield from (f"{port}: {' '.join(map(str, tensor.ravel()))}" for port, tensor in tensors.items())
