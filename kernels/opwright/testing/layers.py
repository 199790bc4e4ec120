"""A case for each layer of a model, with its weights and the activations that one run gives it."""

from collections.abc import Iterator, Mapping
from typing import Any

from opwright.core.arrays import as_arrays
from opwright.core.call import Call, Convention, TensorSpec
from opwright.core.dtypes import Array
from opwright.core.rules import channels_last_by_default
from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.files import storage
from opwright.graph.builder import Operation
from opwright.graph.interpreter import run_emitted, traced
from opwright.graph.model import Model
from opwright.graph.tensor import Tensor
from opwright.ops.contract.operator import Arrays
from opwright.ops.resolve import resolve
from opwright.testing.case import Case, make_case

EVERY = "*"
_DUMP_FIELDS = {"file_layout", "encoding", "byte_order", "word_bytes", "padding", "offset_in_bytes"}


class _Run:
    """The model's own operations, unfused, each run on its reference."""

    def __init__(self, model: Model, inputs: Arrays) -> None:
        self.trace, self._values = traced(model.graph, inputs)
        run_emitted(self.trace, self._values)

    def value(self, tensor: Tensor) -> Array:
        return self.trace.builder.constants.value(tensor.key) if tensor.is_constant else self._values[tensor.key]


def _dump_fields(call: Call) -> dict[str, Any]:
    """How activations are dumped, which the call says of the output `*`."""
    if call.params:
        raise refusal("model_params", "params", f"a model takes no params, but {quote(list(call.params))} came")
    fields: dict[str, Any] = {}
    for name, spec in call.outputs.items():
        fields |= spec.stated()
        if name not in (EVERY, "output") or not _DUMP_FIELDS.issuperset(fields):
            message = f'for a model, state only outputs["*"], with any of {", ".join(sorted(_DUMP_FIELDS))}'
            raise refusal("model_outputs", f"outputs.{name[:200]}", message)
    return fields


def layer_cases(model: Model, inputs: Mapping[str, Any], call: Call) -> Iterator[Case]:
    """A node of several operators gets a case for each but its reshapes. One that makes constants gets none."""
    dump, run = _dump_fields(call), _Run(model, as_arrays(inputs))
    convention = {it.value: it for it in Convention}.get(model.graph.format, Convention.ACL)
    call, digits = call.replace(convention=convention), max(len(str(len(model.graph.nodes))), 3)
    for index, operations in sorted(run.trace.operations.items()):
        node = model.graph.nodes[index]
        steps = [it for it in operations if not all(tensor.is_constant for tensor in it.outputs.values())]
        steps = [it for it in steps if not it.node.operator.is_view] or steps
        layer = {"index": index, "name": node.name, "operator": node.operator, "outputs": list(node.outputs)}
        for step, operation in enumerate(steps):
            name = f"{index:0{digits}}{f'.{step:02}' * (len(steps) > 1)}_{operation.name}"
            yield _case(name, operation, run, call, dump, layer)


def _case(name: str, operation: Operation, run: _Run, call: Call, dump: dict[str, Any], layer: dict[str, Any]) -> Case:
    node, channels_last = operation.node, channels_last_by_default(call.convention or Convention.ACL)
    infos, payloads = {}, {}
    for port, info in node.inputs.items():
        tensor = operation.inputs[port]
        infos[port] = storage.complete(info.stated() | ({} if tensor.is_constant else dump), channels_last, port)
        payloads[port] = storage.payload_of(run.value(tensor), infos[port])
    outputs = {
        port: TensorSpec(**(info.stated() | dump | ({"shape": None} if node.operator.bounded_outputs else {})))
        for port, info in node.outputs.items()
    }
    resolution = resolve(node.operator, node.params.model_dump(exclude_none=True), infos, outputs, call.convention)
    results = {port: run.value(tensor) for port, tensor in operation.outputs.items()}
    return make_case(name, resolution, call, payloads, results, {"layer": layer})
