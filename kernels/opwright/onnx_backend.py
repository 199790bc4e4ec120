"""ONNX's standard back-end interface: `opwright.onnx_backend.prepare(model).run([x])`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from opwright.core.arrays import as_array
from opwright.core.status import Code, OpwrightError, parse, refusal
from opwright.graph.model import Model
from opwright.graph.options import ModelOptions
from opwright.importers.onnx import import_proto
from opwright.importers.onnx.registry import NEWEST_OPSET

__all__ = ["OpwrightBackend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    def __init__(self, model: Model, outputs: Sequence[str]) -> None:
        self.model = model
        self._outputs = outputs
        self._result = namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays in the order of the model's inputs, or by name. The outputs answer to both."""
        if not isinstance(inputs, Mapping):
            inputs = self._named([inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs))
        results = self.model.run(inputs)
        return self._result(*(results[name] for name in self._outputs))

    def _named(self, arrays: list[Any]) -> dict[str, Any]:
        # Inputs that have a default are given either all, or not at all.
        for names in (self.model.inputs, self.model.graph.inputs):
            if len(names) == len(arrays):
                return dict(zip(names, arrays))
        wanted = len(self.model.inputs)
        message = f"the model takes {wanted} inputs ({', '.join(list(self.model.inputs)[:20])}), not {len(arrays)}"
        raise refusal("input_count", "inputs", message, wanted, len(arrays))


class OpwrightBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper().split(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Takes the options of `load_model`. Other keywords are ignored, since ONNX's test runner passes its own."""
        if not cls.supports_device(device):
            raise refusal("backend_available", "device", f"the device must be CPU, not {device}", code=Code.UNSUPPORTED)
        options = {name: value for name, value in kwargs.items() if name in ModelOptions.model_fields}
        loaded = Model(import_proto(model), parse(ModelOptions, options))
        return PreparedModel(loaded, [value.name for value in model.graph.output])

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except OpwrightError:
            return False
        return True

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        arrays = {name: as_array(value, f"inputs.{name}") for name, value in given.items()}
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", NEWEST_OPSET))
        model = helper.make_model(helper.make_graph([node], "node", described, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = OpwrightBackend.is_compatible
prepare = OpwrightBackend.prepare
run_model = OpwrightBackend.run_model
run_node = OpwrightBackend.run_node
supports_device = OpwrightBackend.supports_device
