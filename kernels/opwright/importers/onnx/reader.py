"""From NodeProtos to graph nodes: functions are inlined, subgraphs are read, and all that cannot run is collected."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from opwright.core.dtypes import Array
from opwright.core.schema import quote
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, Violation, refusal
from opwright.graph.builder import Builder
from opwright.graph.form import GraphNode, Tensor
from opwright.importers.onnx.context import CheckedNode, NodeContext, Subgraph, invalid, require, unsupported
from opwright.importers.onnx.nodes import checked_attributes, find_translator
from opwright.importers.onnx.ordering import in_order
from opwright.importers.onnx.protos import domain_of, text
from opwright.importers.onnx.registry import Translator, translators
from opwright.importers.onnx.scopes import Scope
from opwright.importers.onnx.tensors import DTYPES, ReadExternal, TensorReader, type_name
from opwright.importers.onnx.values import declared_or_empty

_DEEPEST_NESTING = 32


class NodeReader:
    def __init__(self, read_external: ReadExternal, functions: Iterable[FunctionProto] = ()) -> None:
        self.constants: dict[str, Array] = {}
        """Of subgraphs and functions too."""
        self.unsupported_types: dict[str, str] = {}
        """The initializers of a type that Opwright lacks."""
        self._tensors = TensorReader(read_external)
        self._functions = {(domain_of(it.domain), it.name, it.overload): it for it in functions}
        self._faults: dict[tuple[Code, str, str, str], list[str]] = {}
        """The names of the nodes, by code, rule, operator and message."""
        self._missing: set[str] = set()
        self._count = 0

    def refuse(self, message: str) -> None:
        """Notes something unsupported that belongs to no node."""
        self._faults[Code.UNSUPPORTED, "onnx_supported", "", message] = []

    def stop_if_broken(self) -> None:
        """Nodes with the same fault share a violation, so that one frequent operator does not hide the others."""
        violations = []
        for (_, rule, op_type, message), names in self._faults.items():
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            subject = f"node {quote(names[0])}{others} ({op_type[:80]}): " if names else ""
            field = f"nodes.{names[0][:200]}" if names else "model"
            violations.append(Violation(rule=rule, field=field, message=subject + message))
        if codes := [code for code, *_ in self._faults]:
            code = Code.INVALID_ARGUMENT if Code.INVALID_ARGUMENT in codes else codes[0]
            missing = f"missing operators {', '.join(sorted(self._missing)[:200])}" if len(self._missing) > 1 else ""
            raise OpwrightError.of(violations, code, missing)

    def read_initializers(self, proto: GraphProto, scope: Scope) -> None:
        dense = [(tensor, partial(self._tensors.dense, tensor)) for tensor in proto.initializer]
        sparse = [(tensor.values, partial(self._tensors.sparse, tensor)) for tensor in proto.sparse_initializer]
        for tensor, read in dense + sparse:
            if tensor.data_type in DTYPES:
                self.constants[scope.name(tensor.name)] = read()
            else:
                self.unsupported_types[scope.name(tensor.name)] = f"of type {type_name(tensor.data_type)}"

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
                status = error.status
                if status.code is Code.LIMIT_EXCEEDED:
                    raise
                fault = (status.code, status.violations[0].rule, text(proto.op_type), status.description)
                self._faults.setdefault(fault, []).append(name)
        return nodes

    def _node(self, proto: NodeProto, name: str, scope: Scope) -> list[GraphNode]:
        given = {
            text(it.name): scope.attributes[it.ref_attr_name] if it.ref_attr_name else it
            for it in proto.attribute
            if not it.ref_attr_name or it.ref_attr_name in scope.attributes
        }
        inputs, outputs = [*map(scope.name, proto.input)], [*map(scope.name, proto.output)]
        key, prefix = (domain_of(proto.domain), proto.op_type), f"{name}#{self._count}/"
        if key not in translators() and (function := self._functions.get((*key, proto.overload))):
            return self.nodes(function.node, scope.call(function, inputs, outputs, given, prefix))

        # Subgraphs come first, so that their faults are listed even if this node is refused.
        subgraphs = {
            attribute: self._subgraph(it.g, scope.subgraph(it.g, f"{prefix}{attribute}/"))
            for attribute, it in given.items()
            if it.type == AttributeProto.GRAPH
        }
        if key not in translators():
            self._missing.add(".".join(filter(None, map(text, key)))[:80])
        translator, signature = find_translator(proto, scope.opsets)
        for tensor in filter(self.unsupported_types.__contains__, inputs):
            raise unsupported(f"its input {quote(tensor)} is {self.unsupported_types[tensor]}, which is not supported")
        attributes = checked_attributes(proto, given, translator, signature, self._tensors) | subgraphs
        if proto.op_type == "Constant":
            self.constants[outputs[0]] = _constant_value(attributes)
            return []
        if proto.op_type == "Dropout" and len(inputs) > 2 and np.any(self.constants.get(inputs[2], False)):
            raise unsupported("training mode is not supported")
        captured = tuple(dict.fromkeys(name for subgraph in subgraphs.values() for name in subgraph.captured))
        wanted = tuple(map(bool, outputs))
        checked = CheckedNode(name, proto.op_type, scope.opsets.get("", 0), attributes, wanted, captured)
        return [GraphNode(name, proto.op_type, [*inputs, *captured], outputs, partial(_translate, translator, checked))]

    def _subgraph(self, proto: GraphProto, scope: Scope) -> Subgraph:
        self.read_initializers(proto, scope)
        inputs = [name for value in proto.input if (name := scope.name(value.name)) not in self.constants]
        subgraph = self.subgraph_of(proto.node, inputs, [scope.name(value.name) for value in proto.output], scope)
        return subgraph._replace(declared=[*map(declared_or_empty, proto.output)])

    def subgraph_of(
        self, protos: Sequence[NodeProto], inputs: Sequence[str], outputs: Sequence[str], scope: Scope
    ) -> Subgraph:
        nodes = self.nodes(protos, scope)
        own = {*inputs, *(name for node in nodes for name in node.outputs)}
        read = [*(name for node in nodes for name in node.inputs), *outputs]
        captured = tuple(dict.fromkeys(name for name in read if name and name not in own))
        return Subgraph(inputs, in_order(nodes, {*inputs, *captured}, outputs), outputs, captured)


def _constant_value(attributes: Mapping[str, Any]) -> Array:
    require(len(attributes) == 1, f"it must have one value, not {len(attributes)}")
    ((name, value),) = attributes.items()
    return value if isinstance(value, np.ndarray) else np.array(value, np.int64 if "int" in name else np.float32)


def _translate(translator: Translator, checked: CheckedNode, builder: Builder, inputs: list[Any]) -> list[Any]:
    count = len(inputs) - len(checked.captured)
    node = NodeContext(checked, builder, inputs[:count], dict(zip(checked.captured, inputs[count:])))
    try:
        results = translator.translate(node)
    except (IndexError, OverflowError, ValueError, ZeroDivisionError) as error:
        # Translators name the usual mistakes themselves. A damaged file can hold any other.
        shapes = [it and list(it.shape) for it in inputs[:10]]
        raise invalid(f"its attributes and its inputs, {shapes}, do not fit together: {error}") from error
    listed = [results] if isinstance(results, Tensor) else results
    # In ONNX a tensor has neither layout nor scales: each node that reads it says what it means.
    bare = [it and it.tagged(layout=None, quantization=None) for it in listed]
    return bare[: len(checked.wanted)] + [None] * (len(checked.wanted) - len(bare))
