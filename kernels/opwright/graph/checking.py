"""Checks a graph before any input has come, at trial sizes that stand in for the free ones.

No trial has to work. A graph is refused only for a fault that it would have at every size.
"""

from collections.abc import Iterator
from weakref import WeakValueDictionary

from opwright.core.collector import collector_paused
from opwright.core.dtypes import Array
from opwright.core.recording import Recording
from opwright.core.status import Code, OpwrightError
from opwright.graph.executor import symbolic_shapes, with_symbols
from opwright.graph.form import Graph, GraphInput
from opwright.graph.trace import Problems, Trace, check_size, check_wiring
from opwright.ops.contract.operator import Infos

# (batch, other axes). A network for pictures of any size still needs some cells, and often a multiple of 32.
_TRIAL_SIZES = ((1, 224), (1, 256), (8, 8))

Folded = WeakValueDictionary[str, Array]


def required_inputs(graph: Graph) -> dict[str, GraphInput]:
    return {name: declared for name, declared in graph.inputs.items() if name not in graph.constants}


def _sized(declared: GraphInput, batch: int, other: int) -> tuple[int, ...]:
    free = declared.free.keys() - ({0} if declared.fixed_batch else set())
    return tuple((other if axis else batch) if axis in free else size for axis, size in enumerate(declared.info.shape))


def _trials(graph: Graph) -> Iterator[Infos]:
    inputs = required_inputs(graph)
    shapes = [tuple(declared.info.shape for declared in inputs.values())]
    shapes += [tuple(_sized(declared, *sizes) for declared in inputs.values()) for sizes in _TRIAL_SIZES]
    for trial in dict.fromkeys(shapes):
        yield {name: declared.info.replace(shape=shape) for (name, declared), shape in zip(inputs.items(), trial)}


@collector_paused()
def checked_trace(graph: Graph, folded: Folded, problems: Problems | None = None, work_divisor: int = 1) -> Trace:
    """The trace of a trial that works, or else as much as there is of the first.

    Raises one error that lists every problem, after those that the caller has found.
    """
    check_size(len(graph.nodes))
    known = problems or Problems()
    check_wiring(graph, known)
    failures: list[tuple[Infos, Trace, OpwrightError]] = []
    for inputs in _trials(graph):
        trace, found = Trace(graph, inputs, folded, work_divisor=work_divisor), known.copy()
        for fault in filter(None, trace.checks()):
            found.add(fault)
        try:
            found.raise_if_any()
            return trace
        except OpwrightError as error:
            if known.violations:
                raise
            failures.append((inputs, trace, error))
    inputs, trace, first = failures[0]
    if any(declared.any_rank for declared in required_inputs(graph).values()):
        if first.status.code is Code.INVALID_ARGUMENT:
            return Trace(graph, inputs, folded)
        raise first
    always = set.intersection(*({it.message for it in error.status.violations} for _, _, error in failures))
    if always or _fails_whatever_the_sizes(graph, failures[-1][0], folded, work_divisor):
        raise first
    return trace


def _fails_whatever_the_sizes(graph: Graph, inputs: Infos, folded: Folded, work_divisor: int) -> bool:
    """Whether a node fails on symbolic sizes without having compared any."""
    shapes, sizes = symbolic_shapes(graph, inputs)
    with (recording := Recording()).active():
        trace = Trace(graph, with_symbols(inputs, shapes, sizes), folded, work_divisor=work_divisor)
        before = recording.assumptions
        try:
            for fault in trace.checks():
                if fault or recording.fixed:
                    return not recording.fixed and recording.assumptions == before
                before = recording.assumptions
        except Exception:
            pass
    return False
