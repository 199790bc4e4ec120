"""From a ModelProto to a Graph: functions inlined, nodes put in order, and all that cannot run listed at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto

from opwright.core.dtypes import Array
from opwright.core.schema import quote
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, Violation, parse, refusal
from opwright.core.tensor import MAX_RANK, TensorInfo
from opwright.graph.form import Constant, Graph, GraphInput, GraphNode
from opwright.importers.onnx.context import CheckedNode, require, unsupported
from opwright.importers.onnx.nodes import Subgraph, checked_attributes, domain_of, find_translator, text, translate
from opwright.importers.onnx.registry import translators
from opwright.importers.onnx.tensors import DTYPES, ReadExternal, TensorReader, type_name

_DEEPEST_NESTING = 32
_FIRST_IR_WITH_DEFAULTS = 4
"""Before it every initializer had to be listed as an input, so being listed meant nothing."""


@dataclass(frozen=True)
class Scope:
    """The main graph, a branch, or one call of a function."""

    opsets: Mapping[str, int]
    prefix: str = ""
    names: Mapping[str, str] = field(default_factory=dict)
    """The tensors that have another name outside."""
    parent: "Scope | None" = None
    """Where a branch looks up the rest."""
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0

    def name(self, local: str) -> str:
        local = text(local)
        if local in self.names or not local:
            return self.names.get(local, "")
        return self.parent.name(local) if self.parent else self.prefix + local


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


class Importer:
    def __init__(self, read_external: ReadExternal, functions: Iterable[FunctionProto] = ()) -> None:
        self.constants: dict[str, Array] = {}
        self._reader = TensorReader(read_external)
        self._functions = {(domain_of(it.domain), it.name, it.overload): it for it in functions}
        self._unsupported_types: dict[str, str] = {}
        """The tensors, and other values, of a type that Opwright lacks."""
        self._faults: list[tuple[Code, Violation]] = []
        self._count = 0

    def graph(self, model: ModelProto) -> Graph:
        proto, scope = model.graph, Scope(opsets_of(model.opset_import))
        self._read_initializers(proto, scope)
        inputs = {}
        for value in proto.input:
            name = text(value.name)
            if kind := _unsupported_type(value):
                self._unsupported_types[name] = kind
            elif name not in self.constants or model.ir_version >= _FIRST_IR_WITH_DEFAULTS:
                inputs[name] = _graph_input(value, self.constants.get(name))
        nodes = self.nodes(proto.node, scope)
        outputs = list(dict.fromkeys(text(value.name) for value in proto.output))
        self.stop_if_broken()
        for value in (*proto.input, *proto.output):
            if kind := self._unsupported_types.get(text(value.name), ""):
                message = f"{quote(value.name)} is {kind}, which is not supported"
                raise refusal("onnx_supported", "model", message, code=Code.UNSUPPORTED)
        nodes = _in_order(nodes, {*inputs, *self.constants}, outputs)
        return Graph("onnx", inputs, {name: Constant.of(it) for name, it in self.constants.items()}, nodes, outputs)

    def stop_if_broken(self) -> None:
        if self._faults:
            codes = [code for code, _ in self._faults]
            code = Code.INVALID_ARGUMENT if Code.INVALID_ARGUMENT in codes else codes[0]
            raise OpwrightError.of([violation for _, violation in self._faults], code)

    def _read_initializers(self, proto: GraphProto, scope: Scope) -> None:
        dense = [(tensor, partial(self._reader.dense, tensor)) for tensor in proto.initializer]
        sparse = [(tensor.values, partial(self._reader.sparse, tensor)) for tensor in proto.sparse_initializer]
        for tensor, read in dense + sparse:
            if tensor.data_type in DTYPES:
                self.constants[scope.name(tensor.name)] = read()
            else:
                self._unsupported_types[scope.name(tensor.name)] = f"of type {type_name(tensor.data_type)}"

    def nodes(self, protos: Sequence[NodeProto], scope: Scope) -> list[GraphNode]:
        nodes = []
        for index, proto in enumerate(protos):
            self._count += 1
            if self._count > (limit := 5 * settings().max_graph_nodes) or scope.depth > _DEEPEST_NESTING:
                message = f"the model has more than {limit} nodes (5 x OPWRIGHT_MAX_GRAPH_NODES)"
                message += f", or nests over {_DEEPEST_NESTING} deep"
                raise refusal("graph_size", "nodes", message, code=Code.LIMIT_EXCEEDED)
            name = scope.prefix + (text(proto.name) or f"{text(proto.op_type)}_{index}")
            try:
                nodes += self._node(proto, name, scope)
            except OpwrightError as error:
                if error.status.code is Code.LIMIT_EXCEEDED:
                    raise
                message = f"node {quote(name)} ({text(proto.op_type)[:80]}): {error.status.description}"
                violation = Violation(
                    rule=error.status.violations[0].rule, field=f"nodes.{name[:200]}", message=message
                )
                self._faults.append((error.status.code, violation))
        return nodes

    def _node(self, proto: NodeProto, name: str, scope: Scope) -> list[GraphNode]:
        given = {
            text(it.name): scope.attributes[it.ref_attr_name] if it.ref_attr_name else it
            for it in proto.attribute
            if not it.ref_attr_name or it.ref_attr_name in scope.attributes
        }
        inputs, outputs = [*map(scope.name, proto.input)], [*map(scope.name, proto.output)]
        key = (domain_of(proto.domain), proto.op_type)
        if key not in translators() and (function := self._functions.get((*key, proto.overload))):
            inner = call_scope(function, inputs, outputs, given, f"{name}#{self._count}/", scope)
            return self.nodes(function.node, inner)

        translator, signature = find_translator(proto, scope.opsets)
        for tensor in filter(self._unsupported_types.__contains__, inputs):
            raise unsupported(f"its input {quote(tensor)} is {self._unsupported_types[tensor]}: not supported")
        attributes = checked_attributes(proto, given, translator, signature, self._reader)
        if proto.op_type == "Constant":
            self.constants[outputs[0]] = _constant_value(attributes)
            return []
        if proto.op_type == "Dropout" and len(inputs) > 2 and np.any(self.constants.get(inputs[2], False)):
            raise unsupported("training mode is not supported")
        if proto.op_type == "If":
            inputs += self._read_branches(attributes, f"{name}#{self._count}/", scope)
        checked = CheckedNode(proto.op_type, scope.opsets.get("", 0), attributes, tuple(map(bool, outputs)))
        return [GraphNode(name, proto.op_type, inputs, outputs, partial(translate, translator, checked))]

    def _read_branches(self, attributes: dict[str, Any], prefix: str, scope: Scope) -> list[str]:
        """Replaces each branch by a Subgraph. Gives the outer tensors that they read, which become the node's inputs."""
        captured: dict[str, None] = {}
        for branch in ("then_branch", "else_branch"):
            proto = attributes[branch]
            own = [*(it.name for it in proto.initializer), *(name for node in proto.node for name in node.output)]
            names = {text(name): f"{prefix}{branch}/{text(name)}" for name in own if name}
            inner = replace(scope, prefix=f"{prefix}{branch}/", names=names, parent=scope, depth=scope.depth + 1)
            self._read_initializers(proto, inner)
            body = Subgraph(self.nodes(proto.node, inner), [inner.name(value.name) for value in proto.output])
            computed = {name for node in body.nodes for name in node.outputs}
            read = [*(name for node in body.nodes for name in node.inputs), *body.outputs]
            outer = dict.fromkeys(name for name in read if name and name not in computed)
            attributes[branch] = body._replace(nodes=_in_order(body.nodes, set(outer), body.outputs))
            captured |= outer
        attributes["captured"] = tuple(captured)
        return list(captured)


def call_scope(
    function: FunctionProto,
    inputs: Sequence[str],
    outputs: Sequence[str],
    given: Mapping[str, AttributeProto],
    prefix: str,
    outer: Scope,
) -> Scope:
    fits = len(inputs) <= len(function.input) and len(outputs) <= len(function.output)
    require(fits, f"its function has only {len(function.input)} inputs and {len(function.output)} outputs")
    names = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs))
    names |= {formal: actual for formal, actual in zip(function.output, outputs) if actual}
    attributes = {it.name: it for it in function.attribute_proto} | dict(given)
    opsets = {**outer.opsets, **opsets_of(function.opset_import)}
    return Scope(opsets, prefix, names, None, attributes, outer.depth + 1)


def _constant_value(attributes: Mapping[str, Any]) -> Array:
    require(len(attributes) == 1, f"it must have one value, not {len(attributes)}")
    ((name, value),) = attributes.items()
    return value if isinstance(value, np.ndarray) else np.array(value, np.int64 if "int" in name else np.float32)


def _unsupported_type(value: ValueInfoProto) -> str:
    kind = value.type.WhichOneof("value")
    if kind != "tensor_type":
        return f"a value of {kind or 'no type'}"
    tensor = value.type.tensor_type
    if len(tensor.shape.dim) > MAX_RANK:
        return f"of rank {len(tensor.shape.dim)}"
    return "" if tensor.elem_type in DTYPES else f"of type {type_name(tensor.elem_type)}"


def _graph_input(value: ValueInfoProto, default: Array | None) -> GraphInput:
    tensor, name = value.type.tensor_type, text(value.name)
    dims = tensor.shape.dim
    free = {
        axis: text(dim.dim_param) or f"{name}[{axis}]"
        for axis, dim in enumerate(dims)
        if not dim.HasField("dim_value") or dim.dim_value < 0
    }
    shape = [1 if axis in free else dim.dim_value for axis, dim in enumerate(dims)]
    described = {"shape": shape if default is None else default.shape, "dtype": DTYPES[tensor.elem_type]}
    return GraphInput(parse(TensorInfo, described, f"inputs.{name}"), free, not tensor.HasField("shape"))


def _in_order(nodes: Sequence[GraphNode], given: set[str], outputs: Sequence[str]) -> list[GraphNode]:
    """The file's own order, unless an editor has left a node before one that it reads from."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in makers or name in given:
                raise refusal("onnx_graph", "model", f"the tensor {quote(name)} is defined twice")
            makers[name] = index
    for reader, names in [*((f"node {quote(it.name)}", it.inputs) for it in nodes), ("the graph's end", outputs)]:
        for name in names:
            if name and name not in makers and name not in given:
                raise refusal("onnx_graph", "model", f"{reader} reads the tensor {quote(name)}, which nothing defines")
    needs = {index: [makers[name] for name in node.inputs if name in makers] for index, node in enumerate(nodes)}
    if all(earlier < index for index, listed in needs.items() for earlier in listed):
        return list(nodes)
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        message = f"node {quote(nodes[error.args[1][0]].name)} depends on its own output"
        raise refusal("onnx_graph", "model", message) from None
