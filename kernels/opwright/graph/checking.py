"""Checks a graph before any input has come, at sizes that stand in for the free ones."""

from collections.abc import Iterator
from weakref import WeakValueDictionary

from opwright.core.dtypes import Array
from opwright.core.status import Code, OpwrightError
from opwright.graph.description import FreeDimension
from opwright.graph.form import Graph, GraphInput
from opwright.graph.trace import Problems, Trace, check_size, check_wiring
from opwright.ops.contract.operator import Infos

# (batch, other axes). A network for pictures of any size still needs some cells, and often a multiple of 32.
_OTHER_SIZES = ((1, 224), (1, 256), (8, 8))


def _sized(declared: GraphInput, batch: int, other: int) -> tuple[int, ...]:
    sizes = enumerate(declared.info.shape)
    return tuple((other if axis else batch) if axis in declared.free else size for axis, size in sizes)


def required_inputs(graph: Graph) -> dict[str, GraphInput]:
    return {name: declared for name, declared in graph.inputs.items() if name not in graph.constants}


def _candidates(graph: Graph) -> Iterator[Infos]:
    inputs = required_inputs(graph)
    yield {name: declared.info for name, declared in inputs.items()}
    if any(axis for declared in inputs.values() for axis in declared.free):
        for sizes in _OTHER_SIZES:
            yield {name: declared.info.replace(shape=_sized(declared, *sizes)) for name, declared in inputs.items()}


def checked_trace(
    graph: Graph, folded: "WeakValueDictionary[str, Array]", problems: Problems | None = None, work_divisor: int = 1
) -> Trace:
    """Raises one error that lists every problem, after those that the caller has found."""
    check_size(len(graph.nodes))
    known = problems or Problems()
    check_wiring(graph, known)
    errors = []
    for inputs in _candidates(graph):
        trace, found = Trace(graph, inputs, folded, work_divisor=work_divisor), known.copy()
        trace.check(found)
        try:
            found.raise_if_any()
            return trace
        except OpwrightError as error:
            errors.append(error)
        if known.violations:
            break
    shapeless = any(declared.any_rank for declared in required_inputs(graph).values())
    if shapeless and not known.violations and errors[0].status.code is Code.INVALID_ARGUMENT:
        return Trace(graph, next(_candidates(graph)), folded)
    raise errors[0]


def free_dimensions(trace: Trace, folded: "WeakValueDictionary[str, Array]") -> list[FreeDimension]:
    """Those of the inputs, and the axes of the outputs that are seen to change with them."""
    graph, inputs = trace.graph, required_inputs(trace.graph)
    found = {(name, axis): label for name, declared in inputs.items() for axis, label in declared.free.items()}
    for label in dict.fromkeys(found.values()):
        doubled = {}
        for name, declared in inputs.items():
            info = trace.tensors[name].info
            shape = [size * (2 if declared.free.get(axis) == label else 1) for axis, size in enumerate(info.shape)]
            doubled[name] = info.replace(shape=tuple(shape))
        other = Trace(graph, doubled, folded, graph.outputs)
        other.check(problems := Problems())
        for name in graph.outputs:
            if name in trace.tensors and name in other.tensors and not problems.violations:
                pairs = enumerate(zip(trace.tensors[name].shape, other.tensors[name].shape))
                found |= {(name, axis): label for axis, (before, after) in pairs if before != after}
    return [FreeDimension(tensor=name, axis=axis, name=label) for (name, axis), label in found.items()]
