"""Which axes of a model's inputs and outputs may change from run to run."""

from opwright.graph.checking import Folded, required_inputs
from opwright.graph.trace import Trace

Axes = dict[tuple[str, int], str]
"""The name of each (tensor, axis)."""

# Strides can map a small size and its double to the same output size.
_LEAST_OTHER_SIZE = 64


def free_axes(trace: Trace, folded: Folded) -> Axes:
    """Those of the inputs; and those of the outputs that the file calls free, or that are seen to follow an input."""
    graph = trace.graph
    inputs = required_inputs(graph)
    found = {(name, axis): label for name, declared in inputs.items() for axis, label in declared.free.items()}
    fixed_batches = [declared.free[0] for declared in inputs.values() if declared.fixed_batch and 0 in declared.free]
    following: Axes = {}
    for label in dict.fromkeys(found.values()):
        if label not in fixed_batches:
            following |= dict.fromkeys(_following(trace, folded, label), label)
    for name in graph.outputs:
        declared = graph.declared_outputs.get(name)
        rank = trace.tensors[name].rank if name in trace.tensors else declared.info.rank if declared else 0
        stated = declared.free if declared and declared.info.rank == rank else {}
        for axis in range(rank):
            # An importer makes up a name such as y[0] where the file has none.
            names = [stated.get(axis), following.get((name, axis)), *(fixed_batches if axis == 0 else ())]
            if ranked := sorted(filter(None, names), key=lambda label: label == f"{name}[{axis}]"):
                found.setdefault((name, axis), ranked[0])
    return found


def _following(trace: Trace, folded: Folded, label: str) -> list[tuple[str, int]]:
    """The outputs' axes that change when the inputs' axes of this name do."""
    graph, larger = trace.graph, {}
    for name, declared in required_inputs(graph).items():
        info = trace.tensors[name].info
        shape = [
            max(2 * size, _LEAST_OTHER_SIZE if axis else 2) if declared.free.get(axis) == label else size
            for axis, size in enumerate(info.shape)
        ]
        larger[name] = info.replace(shape=tuple(shape))
    other = Trace(graph, larger, folded, graph.outputs)
    if any(other.checks()):
        return []
    pairs = (
        (name, trace.tensors[name], other.tensors[name])
        for name in graph.outputs
        if name in trace.tensors and name in other.tensors
    )
    return [
        (name, axis)
        for name, ours, theirs in pairs
        for axis, sizes in enumerate(zip(ours.shape, theirs.shape))
        if sizes[0] != sizes[1]
    ]
