"""Plans a graph for the inputs that come. Sizes that may change are symbolic, so that one plan serves many shapes."""

from collections.abc import Mapping, Sequence
from functools import partial

from opwright.core.call import Backend
from opwright.core.recording import Recording
from opwright.core.symbols import free_size
from opwright.graph.form import Graph
from opwright.graph.lowering import NeedsPlainSizes
from opwright.graph.partition import SYMBOLIC_SIZES, Partition, PartitionTemplate, Templates
from opwright.graph.state import ModelState, RunRecord
from opwright.graph.trace import Trace, input_key
from opwright.ops.contract.operator import Arrays, Infos
from opwright.runtime.plan_cache import PlanCache

_MOST_SHAPES = 32

Shapes = dict[str, tuple[int | str, ...]]
"""A name stands for a symbolic size."""


def symbolic_shapes(graph: Graph, inputs: Infos) -> tuple[Shapes, dict[str, int]]:
    """The inputs' shapes, and the size that each name has. Axes of one name and size are one symbol."""
    shapes: Shapes = {}
    sizes: dict[str, int] = {}
    for name, info in inputs.items():
        declared = graph.inputs[name]
        shape: list[int | str] = list(info.shape)
        for axis, size in enumerate(info.shape):
            if size in SYMBOLIC_SIZES and (declared.any_rank or axis in declared.free):
                own = f"{name}[{axis}]"
                label = declared.free.get(axis, own)
                shape[axis] = label = label if sizes.get(label, size) == size else f"{label} of {own}"
                sizes[label] = size
        shapes[name] = tuple(shape)
    return shapes, sizes


def with_symbols(inputs: Infos, shapes: Shapes, sizes: Mapping[str, int]) -> Infos:
    """The inputs with new symbols of the active recording."""
    symbols: dict[int | str, int] = {label: free_size(size, SYMBOLIC_SIZES.start) for label, size in sizes.items()}
    return {
        name: it.replace(shape=tuple(symbols.get(size, size) for size in shapes[name])) for name, it in inputs.items()
    }


class Executor:
    def __init__(self, graph: Graph, state: ModelState) -> None:
        self._graph, self._state = graph, state
        self.is_symbolic = state.backend in (Backend.AUTO, Backend.CPU)
        """False for the back ends whose planners take plain sizes only, and once the graph is seen to need those."""
        self._templates = Templates(state)
        self._by_shapes: PlanCache[Execution] = PlanCache(_MOST_SHAPES, state.planning)

    def for_arrays(self, arrays: Arrays) -> "Execution":
        """For all outputs, from arrays of the inputs' own types. It is remembered."""

        def plan() -> Execution:
            infos = {name: self._graph.inputs[name].info.replace(shape=it.shape) for name, it in arrays.items()}
            return Execution(self, infos, {name: name for name in self._graph.outputs})

        return self._by_shapes.get(tuple([array.shape for array in arrays.values()]), plan)

    def first_partition(self, inputs: Infos, wanted: Mapping[str, str], is_symbolic: bool) -> Partition:
        plain: Shapes = {name: info.shape for name, info in inputs.items()}
        shapes, sizes = symbolic_shapes(self._graph, inputs) if is_symbolic else (plain, {})
        key = (is_symbolic, *wanted.items(), None, *shapes.items())
        make = partial(self._template, inputs, shapes, sizes, wanted, is_symbolic)
        return self._templates.partition(key, [0, *sizes.values()], make)

    def _template(
        self, inputs: Infos, shapes: Shapes, sizes: Mapping[str, int], wanted: Mapping[str, str], is_symbolic: bool
    ) -> PartitionTemplate:
        with Recording().active():
            trace = Trace(self._graph, with_symbols(inputs, shapes, sizes), self._state.folded, wanted.values())
            return PartitionTemplate(self._state, trace, frozenset(map(input_key, inputs)), wanted, is_symbolic)


class Execution:
    """A graph, ready to run on inputs of one shape."""

    def __init__(self, executor: Executor, inputs: Infos, wanted: Mapping[str, str]) -> None:
        """`wanted` holds the graph's tensor for each output's name."""
        self._executor, self._plan = executor, partial(executor.first_partition, inputs, wanted)
        try:
            self.first = self._plan(executor.is_symbolic)
        except NeedsPlainSizes as reason:
            self.first = self._plan(False)
            executor.is_symbolic &= reason.at_these_sizes_only

    @property
    def output_bytes(self) -> int:
        """Up to the first value that decides shapes."""
        return sum(info.nbytes for info in self.first.infos.values())

    def run(
        self,
        arrays: Arrays,
        out: Arrays | None = None,
        record: RunRecord | None = None,
        overwritten: Sequence[str] = (),
    ) -> Arrays:
        """As `Partition.run`."""
        try:
            return self.first.run(arrays, out, record, overwritten)
        except NeedsPlainSizes as reason:
            stays_symbolic = reason.at_these_sizes_only
        if record:
            record.clear()
        first = self._plan(False)
        results = first.run(arrays, out, record, overwritten)
        self.first = first
        self._executor.is_symbolic &= stays_symbolic
        return results
