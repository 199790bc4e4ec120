"""Puts nodes in an order in which they can run."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.graph.form import GraphNode


def in_order(nodes: Sequence[GraphNode], given: set[str], outputs: Sequence[str]) -> list[GraphNode]:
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
