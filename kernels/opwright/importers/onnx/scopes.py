"""Names inside subgraphs and function calls, which become unique names of one graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from onnx import AttributeProto, FunctionProto, GraphProto

from opwright.importers.onnx.context import require
from opwright.importers.onnx.protos import opsets_of, text


@dataclass(frozen=True)
class Scope:
    """The main graph, a subgraph, or one call of a function."""

    opsets: Mapping[str, int]
    prefix: str = ""
    names: Mapping[str, str] = field(default_factory=dict)
    """The tensors that have another name outside."""
    parent: "Scope | None" = None
    """Where a subgraph looks up the rest."""
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Those of the function's call."""
    depth: int = 0

    def name(self, local: str) -> str:
        local = text(local)
        if local in self.names or not local:
            return self.names.get(local, "")
        return self.parent.name(local) if self.parent else self.prefix + local

    def subgraph(self, proto: GraphProto, prefix: str) -> Self:
        own = [
            *(value.name for value in (*proto.input, *proto.initializer)),
            *(tensor.values.name for tensor in proto.sparse_initializer),
            *(name for node in proto.node for name in node.output),
        ]
        names = {text(name): prefix + text(name) for name in own if name}
        return replace(self, prefix=prefix, names=names, parent=self, depth=self.depth + 1)

    def call(
        self,
        function: FunctionProto,
        inputs: Sequence[str],
        outputs: Sequence[str],
        given: Mapping[str, AttributeProto],
        prefix: str,
    ) -> "Scope":
        fits = len(inputs) <= len(function.input) and len(outputs) <= len(function.output)
        require(fits, f"its function has only {len(function.input)} inputs and {len(function.output)} outputs")
        names = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs))
        names |= {formal: actual for formal, actual in zip(function.output, outputs) if actual}
        attributes = {it.name: it for it in function.attribute_proto} | dict(given)
        opsets = {**self.opsets, **opsets_of(function.opset_import)}
        return Scope(opsets, prefix, names, None, attributes, self.depth + 1)
