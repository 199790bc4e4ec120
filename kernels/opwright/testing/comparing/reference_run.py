"""A model's own operations, unfused, each on its reference, with the chance to replace any tensor on the way."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from opwright.backends.reference import run_reference
from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.graph.interpreter import operands, traced
from opwright.graph.model import Model
from opwright.numerics.conversion import real_values
from opwright.ops.contract.operator import Arrays

Replace = Callable[[Array], Array]


class ReferenceRun:
    def __init__(self, model: Model, inputs: Arrays) -> None:
        self.graph = model.graph
        self.trace, self._given = traced(model.graph, inputs)
        self.tensors = self.trace.tensors
        emitted = self.trace.builder.emitted
        self._operations = [it for it in emitted if not all(out.is_constant for out in it.outputs.values())]
        self._producers = {name: index for index, node in enumerate(self.graph.nodes) for name in node.outputs}
        self.activations = [
            name
            for name in (*self.graph.inputs, *self._producers)
            if name in self.tensors and not self.tensors[name].is_constant
        ]
        """The names of the tensors that depend on the inputs, in order."""
        self._as_read = {
            tensor.key: tensor.info
            for operation in self._operations
            for tensor in operation.inputs.values()
            if tensor.info.quantization
        }

    def run(self, replacements: Mapping[str, Replace] | None = None) -> Arrays:
        """Every activation as it was computed. What follows a tensor in `replacements` reads what that makes of it."""
        by_key = {self.tensors[name].key: replace for name, replace in (replacements or {}).items()}
        computed, values = dict[str, Array](), dict[str, Array]()

        def keep(key: str, array: Array) -> None:
            computed[key], values[key] = array, by_key[key](array) if key in by_key else array

        for key, array in self._given.items():
            keep(key, array)
        for operation in self._operations:
            for port, array in run_reference(operation.node, operands(self.trace, operation, values)).items():
                keep(operation.outputs[port].key, array)
        return {name: computed[key] for name in self.activations if (key := self.tensors[name].key) in computed}

    def run_fed(self, arrays: Arrays) -> Arrays:
        """Every activation, computed from the nearest of these tensors before it."""
        return self.run({name: partial(_instead, array) for name, array in arrays.items()})

    def info_as_read(self, name: str) -> TensorInfo:
        """In ONNX, each reader of stored integers states their scale anew."""
        return self._as_read.get(self.tensors[name].key, self.tensors[name].info)

    def info_as_written(self, name: str) -> TensorInfo:
        info = self.tensors[name].info
        return info if info.quantization else self.info_as_read(name)

    def real(self, name: str, stored: Array) -> Array:
        """float32 stays as it is, which halves the memory of a whole model's activations."""
        return stored if stored.dtype == np.float32 else real_values(stored, self.info_as_read(name))

    def name_of_real_values(self, name: str) -> str:
        """A tensor that carries its own scale, or else the output of the node that dequantises it."""
        readers = (node for node in self.graph.nodes if node.operator == "DequantizeLinear" and node.inputs[0] == name)
        return name if self.tensors[name].info.quantization else next((node.outputs[0] for node in readers), name)

    def naming(self, name: str) -> dict[str, Any]:
        index = self._producers.get(name)
        return {
            "name": name,
            "index": index,
            "operator": "input" if index is None else self.graph.nodes[index].operator,
        }


def _instead(replacement: Array, _: Array) -> Array:
    return replacement
