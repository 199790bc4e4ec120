"""A case as a model of its own, and what the writers of both file formats share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.status import OpwrightError
from opwright.explain.api import explain_payloads
from opwright.files import storage
from opwright.importers.loading import load_model
from opwright.ops.contract.operator import Arrays
from opwright.testing.case_data import CaseData


@dataclass(frozen=True)
class OneNodeModel:
    content: bytes
    inputs: Arrays
    output_order: tuple[int, ...] | None = None
    """The `transpose` order that takes the model's first output to the case's layout."""

    def answer(self, case: CaseData, results: Sequence[Array]) -> Arrays:
        """The model's outputs as the case's payloads."""
        answer = {}
        for port, result in zip(case.outputs, results):
            info = case.info(port)
            if self.output_order and result.ndim == len(self.output_order):
                result = result.transpose(self.output_order)
            fits = result.shape == info.shape and result.dtype == info.dtype.numpy
            answer[port] = storage.payload_of(result, info) if fits else result
        return answer

    def own_outputs(self, case: CaseData) -> Arrays:
        """What Opwright makes of the model. Unless that is the case's answer, the model does not state the case.

        So a writer need not know each parameter that its format lacks, and no engine is blamed for a writer's slip.
        """
        try:
            outputs = load_model(self.content, backend="reference").run(self.inputs)
            answer = self.answer(case, list(outputs.values()))
            if len(answer) == len(case.outputs) and explain_payloads(case.operator, case.call, case.inputs, answer, 0):
                return outputs
        except OpwrightError:
            pass
        raise NotImplementedError(f"the model format cannot state this {case.operator}")


def reordered(tensor: Array, letters: str, wanted: str) -> Array:
    """Axes that `letters` lacks get the size 1."""
    missing = "".join(letter for letter in wanted if letter not in letters)
    tensor = tensor.reshape((1,) * len(missing) + tensor.shape)
    return np.ascontiguousarray(tensor.transpose([(missing + letters).index(letter) for letter in wanted]))


def image_order(case: CaseData, channels_last: bool) -> tuple[str, str]:
    """The axes of the case's input, and those that a format wants."""
    info = case.info("input")
    if not info.layout or info.rank != len(info.layout):
        raise NotImplementedError("the input has no batch axis")
    return str(info.layout), f"N{info.layout.spatial}C" if channels_last else f"NC{info.layout.spatial}"


def relu_bounds(params: dict[str, Any]) -> tuple[float, float] | None:
    """The clamp that a fused activation, or the activation operator, stands for."""
    given = params.get("activation", params if "function" in params else {"function": "identity"})
    a, b = float(given.get("a", 0)), float(given.get("b", 0))
    bounds = {"identity": (-np.inf, np.inf), "relu": (0, np.inf), "bounded_relu": (0, a), "lu_bounded_relu": (b, a)}
    return bounds.get(given["function"])
