"""Translates a graph's nodes in order, for inputs of given shapes, which may be symbolic."""

import copy
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from opwright.core.dtypes import Array
from opwright.core.schema import quote, suggest
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, Violation, refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Builder, Operation, Undecided
from opwright.graph.constants import Absent, Constants
from opwright.graph.form import Graph, GraphNode
from opwright.graph.rounding import overridden
from opwright.graph.sequences import TensorSequence
from opwright.graph.tensor import Tensor

_MOST_VIOLATIONS = 1000
# Looking for the nearest name reads every name, so doing it for each of many mistakes would take quadratic time.
_MOST_SUGGESTIONS = 10
# Each place where data decides a shape keeps a copy of the trace.
_COPIES_A_NODE = 250


class Problems:
    """Collects refusals, so that one Status lists them all."""

    def __init__(self) -> None:
        self.violations: list[Violation] = []
        self._codes: list[Code] = []

    def add(self, error: OpwrightError) -> None:
        self.violations += error.status.violations
        self._codes.append(error.status.code)

    def copy(self) -> "Problems":
        other = Problems()
        other.violations, other._codes = list(self.violations), list(self._codes)
        return other

    def hint(self, name: str, known: Iterable[str]) -> str:
        return suggest(name, known) if len(self.violations) < _MOST_SUGGESTIONS else ""

    def raise_if_any(self) -> None:
        if self.violations:
            # A fault in the file outweighs a gap in what we offer.
            code = Code.INVALID_ARGUMENT if Code.INVALID_ARGUMENT in self._codes else self._codes[0]
            raise OpwrightError.of(self.violations[:_MOST_VIOLATIONS], code)


def at_node(error: OpwrightError, index: int, name: str, operator: str) -> OpwrightError:
    """The same refusal, naming the node."""
    label = f"node {index} {quote(name)} ({operator[:80]})"
    violations = [
        it.model_copy(update={"field": f"nodes[{index}].{it.field}".rstrip("."), "message": f"{label}: {it.message}"})
        for it in error.status.violations
    ]
    return OpwrightError.of(violations, Code.UNSUPPORTED if error.status.code is Code.NOT_FOUND else error.status.code)


def check_size(nodes: int) -> None:
    if nodes > (limit := settings().max_graph_nodes):
        message = f"the graph has {nodes} nodes, above the limit of {limit} (OPWRIGHT_MAX_GRAPH_NODES)"
        raise refusal("graph_size", "nodes", message, f"at most {limit}", nodes, code=Code.LIMIT_EXCEEDED)


def check_wiring(graph: Graph, problems: Problems) -> None:
    """Every tensor is made once, before it is read."""
    known = dict.fromkeys([*graph.inputs, *graph.constants, *graph.broken])
    made = {name for node in graph.nodes for name in node.outputs}
    for index, node in enumerate(graph.nodes):
        mistakes = []
        for name in filter(None, node.inputs):
            if name in made and name not in known:
                mistakes.append(refusal("node_order", "inputs", f"it reads {quote(name)} before any node gives it"))
            elif name not in known:
                message = f"there is no tensor {quote(name)}{problems.hint(name, known)}"
                mistakes.append(refusal("unknown_tensor", "inputs", message))
        for name in filter(None, node.outputs):
            if name in known:
                mistakes.append(refusal("repeated_tensor", "outputs", f"there already is a tensor {quote(name)}"))
            known[name] = None
        for mistake in mistakes:
            problems.add(at_node(mistake, index, node.name, node.operator))
    for index, name in enumerate(graph.outputs):
        if name not in known:
            message = f"the output {quote(name)} is no tensor of the graph{problems.hint(name, known)}"
            problems.add(refusal("unknown_tensor", f"outputs[{index}]", message))
    if not graph.outputs:
        problems.add(refusal("required", "outputs", "the graph has no outputs"))


def input_key(name: str) -> str:
    return f"input {name}"


def translated(node: GraphNode, builder: Builder, known: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
    """Emits a node's operations, and gives its outputs by name."""
    assert node.translate
    given = node.translate(builder, [known[name] if name else None for name in node.inputs])
    results = dict(zip(node.outputs, [given] if isinstance(given, Tensor) else given))
    if missing := [name for name in node.outputs if name and results.get(name) is None]:
        raise refusal("unknown_output", "outputs", f"it does not give an output for {quote(missing[0])}")
    return {name: tensor for name, tensor in results.items() if name and tensor}


class Trace:
    """The graph's operations before any pass: each node's own, with nothing fused."""

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, TensorInfo],
        folded: "WeakValueDictionary[str, Array]",
        wanted: Collection[str] | None = None,
        work_divisor: int = 1,
    ) -> None:
        """With `wanted`, only the nodes that those tensors need are translated."""
        self.graph = graph
        self.builder = Builder(Constants(folded, work_divisor))
        self.tensors: dict[str, Tensor] = {}
        """By the graph's own names."""
        self._sequences: dict[str, TensorSequence] = {}
        self.operations: dict[int, Sequence[Operation]] = {}
        """By the index of their node."""
        for name, (info, array) in graph.constants.items():
            self.tensors[name] = Tensor(f"constant {name}", info, True)
            if array is not None:
                self.builder.constants.add(f"constant {name}", array)
        self.tensors |= {name: Tensor(input_key(name), info) for name, info in inputs.items()}
        self._pending = needed_nodes(graph, wanted)
        """Last first."""
        self._copied_nodes = 0

    def advance(self) -> Undecided | None:
        """Goes to the end, or up to a node that cannot be planned before what precedes it has run."""
        while self._pending:
            try:
                self._translate(self._pending[-1])
            except Undecided as undecided:
                return undecided.with_traceback(None)
            self._pending.pop()
        return None

    def resumed(self, values: Mapping[str, list[Any]], infos: Mapping[str, TensorInfo]) -> "Trace":
        """A copy that knows what `advance` stopped for: a tensor's flat values, or the outputs of an operation.

        The node at which it stopped is translated again from its start, and gives the same keys.
        """
        other = copy.copy(self)
        other._copied_nodes += len(self.graph.nodes)
        if other._copied_nodes > (limit := _COPIES_A_NODE * settings().max_graph_nodes):
            message = f"the graph's nodes, times the places where data decides a shape, are more than {limit}"
            message += f" ({_COPIES_A_NODE} x OPWRIGHT_MAX_GRAPH_NODES)"
            raise refusal("graph_size", "nodes", message, code=Code.LIMIT_EXCEEDED)
        other.builder, other._pending = self.builder.fork(), list(self._pending)
        other.tensors, other._sequences, other.operations = (
            dict(self.tensors),
            dict(self._sequences),
            dict(self.operations),
        )
        builder = other.builder
        builder.values, builder.infos = {**builder.values, **values}, {**(builder.infos or {}), **infos}
        while builder.emitted and builder.emitted[-1].sources == (self._pending[-1],):
            builder.emitted.pop()
        return other

    def output(self, name: str) -> Tensor:
        """A sequence comes out as all its values in a row."""
        return self._sequences[name].pack(self.builder)[0] if name in self._sequences else self.tensors[name]

    def still_needed(self, wanted: Iterable[str]) -> list[Tensor]:
        """What the nodes that are left, and the caller, will read of those that are done."""
        names = [*(name for index in self._pending for name in self.graph.nodes[index].inputs), *wanted]
        sequences = (self._sequences[name] for name in names if name in self._sequences)
        items = [tensor for it in sequences for tensor in (*(it.packed or ()), *it.tail)]
        return [*(self.tensors[name] for name in names if name in self.tensors), *items]

    def checks(self) -> Iterator[OpwrightError | None]:
        """Checks each node that can be checked without running anything, and gives its fault or None."""
        self.builder.infos, is_broken = None, False
        while self._pending:
            node, fault = self.graph.nodes[index := self._pending.pop()], None
            try:
                if node.translate and all(
                    name in self.tensors or name in self._sequences for name in filter(None, node.inputs)
                ):
                    self._translate(index)
                    yield None
                    continue
            except Undecided:
                yield None
                continue
            except OpwrightError as error:
                fault = error
            is_broken = is_broken or bool(fault or self.graph.broken) or not node.translate
            if is_broken:
                declared = self.graph.declared
                self.tensors |= {it: Tensor(input_key(it), declared[it]) for it in node.outputs if it in declared}
            yield fault

    def _translate(self, index: int) -> None:
        node, builder = self.graph.nodes[index], self.builder
        builder.sources, first = (index,), len(builder.emitted)
        builder.overrides = partial(overridden, self.graph.rounding, file_name=node.operator)
        known: Any = ChainMap(self.tensors, self._sequences) if self._sequences else self.tensors
        try:
            results = translated(node, builder, known)
        except OpwrightError as error:
            raise at_node(error, index, node.name, node.operator) from None
        except Absent:
            mistake = refusal("value_needed", "inputs", "a constant's values decide its shapes, so give them as data")
            raise at_node(mistake, index, node.name, node.operator) from None
        for name, tensor in results.items():
            if isinstance(tensor, TensorSequence):
                self._sequences[name] = tensor
            else:
                self.tensors[name] = tensor
        self.operations[index] = builder.emitted[first:]


def needed_nodes(graph: Graph, wanted: Collection[str] | None) -> list[int]:
    """The indices of the nodes that those tensors need, the last first."""
    needed, indices = set(wanted or ()), []
    for index in reversed(range(len(graph.nodes))):
        if wanted is None or not needed.isdisjoint(graph.nodes[index].outputs):
            needed.update(filter(None, graph.nodes[index].inputs))
            indices.append(index)
    return indices
