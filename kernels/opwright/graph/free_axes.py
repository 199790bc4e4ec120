"""Which axes of a model's inputs and outputs may change from run to run."""

from collections.abc import Iterator

from opwright.graph.checking import Folded, required_inputs
from opwright.graph.trace import Trace

Axes = dict[tuple[str, int], str]
"""The name of each (tensor, axis)."""

# Strides can map a small size and its double to the same output size.
_LEAST_OTHER_SIZE = 64


def free_axes(trace: Trace, folded: Folded) -> Axes:
    """Those of the inputs; and those of the outputs that the file calls free, or that are not seen to stay fixed."""
    graph = trace.graph
    inputs = required_inputs(graph)
    found = {(name, axis): label for name, declared in inputs.items() for axis, label in declared.free.items()}
    fixed_batches = [declared.free[0] for declared in inputs.values() if declared.fixed_batch and 0 in declared.free]
    following: Axes = {}
    uncertain = _after_data_dependent_shapes(trace)
    for label in dict.fromkeys(found.values()):
        if label in fixed_batches:
            following |= {(name, 0): label for name in graph.outputs}
        elif other := _with_larger_axes(trace, folded, label):
            following |= dict.fromkeys(_changed_axes(trace, other), label)
        else:
            uncertain.update(graph.outputs)
    for name in graph.outputs:
        declared = graph.declared_outputs.get(name)
        rank = trace.tensors[name].rank if name in trace.tensors else declared.info.rank if declared else 0
        stated = declared.free if declared and not declared.any_rank and declared.info.rank == rank else None
        for axis in range(rank):
            # An importer makes up such a name too, where the file has none.
            made_up = f"{name}[{axis}]"
            own = stated.get(axis) if stated is not None else made_up if name in uncertain else None
            if chosen := (own if own != made_up else None) or following.get((name, axis)) or own:
                found.setdefault((name, axis), chosen)
    return found


def _with_larger_axes(trace: Trace, folded: Folded, label: str) -> Trace | None:
    """The trace in which the inputs' axes of this name are larger, if that works."""
    larger = {}
    for name, declared in required_inputs(trace.graph).items():
        info = trace.tensors[name].info
        shape = [
            max(2 * size, _LEAST_OTHER_SIZE if axis else 2) if declared.free.get(axis) == label else size
            for axis, size in enumerate(info.shape)
        ]
        larger[name] = info.replace(shape=tuple(shape))
    other = Trace(trace.graph, larger, folded, trace.graph.outputs)
    return None if any(other.checks()) else other


def _changed_axes(trace: Trace, other: Trace) -> Iterator[tuple[str, int]]:
    for name in trace.graph.outputs:
        if name in trace.tensors and name in other.tensors:
            pairs = enumerate(zip(trace.tensors[name].shape, other.tensors[name].shape))
            yield from ((name, axis) for axis, (before, after) in pairs if before != after)


def _after_data_dependent_shapes(trace: Trace) -> set[str]:
    """The tensors that follow from one whose shape the data decides, for which the trace has only an upper bound."""
    names: set[str] = set()
    for index, node in enumerate(trace.graph.nodes):
        operations = trace.operations.get(index, ())
        if not names.isdisjoint(node.inputs) or any(it.node.operator.bounded_outputs for it in operations):
            names.update(filter(None, node.outputs))
    return names
