"""From a ModelProto to a Graph."""

from dataclasses import replace
from typing import Any

from onnx import ModelProto

from opwright.core.schema import quote
from opwright.graph.builder import Builder
from opwright.graph.form import Constant, Graph, GraphNode
from opwright.graph.sequences import TensorSequence
from opwright.importers.onnx.context import unsupported
from opwright.importers.onnx.kv_cache import kv_cache_of
from opwright.importers.onnx.ordering import in_order
from opwright.importers.onnx.protos import opsets_of, text
from opwright.importers.onnx.reader import NodeReader
from opwright.importers.onnx.scopes import Scope
from opwright.importers.onnx.tensors import ReadExternal
from opwright.importers.onnx.values import declared_tensor, unsupported_type

_FIRST_IR_WITH_DEFAULTS = 4
"""Before it every initializer had to be listed as an input, so being listed meant nothing."""


def read_graph(model: ModelProto, read_external: ReadExternal) -> Graph:
    """Raises one error that lists all that cannot run."""
    proto, scope = model.graph, Scope(opsets_of(model.opset_import))
    reader = NodeReader(read_external, model.functions)
    reader.read_initializers(proto, scope)
    inputs = {}
    for value in proto.input:
        name = text(value.name)
        if kind := unsupported_type(value):
            reader.refuse(f"the input {quote(name)} is {kind}, which is not supported")
        elif name not in reader.constants or model.ir_version >= _FIRST_IR_WITH_DEFAULTS:
            inputs[name] = declared_tensor(value, reader.constants.get(name))
    nodes = reader.nodes(proto.node, scope)
    for value in proto.output:
        name, is_tensor = text(value.name), value.type.WhichOneof("value") in (None, "tensor_type")
        if kind := reader.unsupported_types.get(name) or ("" if is_tensor else unsupported_type(value)):
            reader.refuse(f"the output {quote(name)} is {kind}, which is not supported")
    reader.stop_if_broken()
    outputs = list(dict.fromkeys(text(value.name) for value in proto.output))
    nodes = in_order(nodes, {*inputs, *reader.constants}, outputs)
    untyped = {text(value.name) for value in proto.output if not value.type.HasField("tensor_type")}
    nodes = [node if untyped.isdisjoint(node.outputs) else _without_sequences(node, untyped) for node in nodes]
    constants = {name: Constant.of(it) for name, it in reader.constants.items()}
    declared = {text(it.name): declared_tensor(it) for it in proto.output if not unsupported_type(it)}
    graph = Graph("onnx", inputs, constants, nodes, outputs, declared_outputs=declared)
    return replace(graph, kv_cache=kv_cache_of(graph))


def _without_sequences(node: GraphNode, outputs: set[str]) -> GraphNode:
    """The node, refusing to give a sequence for one of the model's `outputs`, whose types the file leaves out."""

    def translate(builder: Builder, inputs: list[Any]) -> Any:
        results: Any = node.translate and node.translate(builder, inputs)
        for name, result in zip(node.outputs, results):
            if name in outputs and isinstance(result, TensorSequence):
                raise unsupported(f"the output {quote(name)} is a sequence, which is not supported")
        return results

    return replace(node, translate=translate)
