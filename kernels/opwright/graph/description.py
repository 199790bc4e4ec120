"""What a model says about itself and about a run."""

from collections import defaultdict
from collections.abc import Sequence

from opwright.backends.interface import VIEW
from opwright.core.status import Answer
from opwright.core.tensor import TensorInfo
from opwright.graph.form import Graph
from opwright.graph.free_axes import Axes
from opwright.graph.selection import numbered_tensors
from opwright.graph.state import KernelRun
from opwright.graph.trace import Trace
from opwright.ops.contract.operator import Infos

FUSED, NONE = "fused", "none"
ANY_AXES = "..."
UNDECIDED = "undecided"
"""The kernel of a node that is planned only when a run brings the values that decide its shapes."""


class NodeKernel(Answer):
    index: int
    name: str
    operator: str
    """What the model's file calls it."""
    kernel: str
    """Several are joined by +. It is `fused` if another node does the work, and `none` if nothing has to run."""
    fused_into: int | None = None
    """The index of that other node."""


class NodeTime(NodeKernel):
    seconds: float


class NodeDescription(NodeKernel):
    output_number: int | None = None
    """The `#index` by which its first output can be asked for."""
    inputs: list[str]
    outputs: dict[str, TensorInfo]
    """Without those whose shape depends on the values of an input."""


class FreeDimension(Answer):
    """An axis whose size may change from run to run. The tensor's TensorInfo shows a size in its place."""

    tensor: str
    axis: int
    name: str


class ModelDescription(Answer):
    format: str
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    free_dimensions: list[FreeDimension]
    shapes: dict[str, list[int | str]] = {}
    """The shape of each input and output, with a name in place of each size that is free, and "..." if its rank is."""
    labels: int
    """How many class names the model has."""
    weight_bytes: int
    nodes: list[NodeDescription]
    input_aliases: dict[str, str] = {}
    """The input that each second name means, such as one from a TFLite signature."""
    output_aliases: dict[str, str] = {}
    warnings: list[str] = []
    """For example, each file of the model's zip or folder that was not used."""


def node_times(
    graph: Graph, kernel_runs: Sequence[KernelRun], seconds: Sequence[float] | None = None
) -> list[NodeTime]:
    """An operation that does the work of several nodes is counted for the first."""
    kernels: dict[int, list[str]] = defaultdict(list)
    times: dict[int, float] = defaultdict(float)
    hosts: dict[int, int] = {}
    for position, ((host, *others), kernel) in enumerate(kernel_runs):
        kernels[host].append(kernel)
        times[host] += seconds[position] if seconds else 0
        hosts |= dict.fromkeys(others, host)
    rows = []
    for index, node in enumerate(graph.nodes):
        kernel = "+".join(dict.fromkeys(name for name in kernels[index] if name != VIEW))
        fused_into = None if kernel else hosts.get(index)
        kernel = kernel or (FUSED if index in hosts else VIEW if kernels[index] else NONE)
        names = {"name": node.name, "operator": node.operator}
        rows.append(NodeTime(index=index, **names, kernel=kernel, fused_into=fused_into, seconds=times[index]))
    return rows


def node_descriptions(trace: Trace, kernel_runs: Sequence[KernelRun]) -> list[NodeDescription]:
    graph, tensors = trace.graph, trace.tensors
    numbers = {name: number for number, name in enumerate(numbered_tensors(graph))}
    return [
        NodeDescription(
            **row.model_dump(exclude={"seconds", "kernel"}),
            kernel=row.kernel if row.index in trace.operations else UNDECIDED,
            output_number=next((numbers.get(name) for name in node.outputs if name), None),
            inputs=list(node.inputs),
            outputs={name: tensors[name].info for name in node.outputs if name in tensors},
        )
        for node, row in zip(graph.nodes, node_times(graph, kernel_runs))
    ]


def named_shapes(trace: Trace, infos: Infos, free: Axes) -> dict[str, list[int | str]]:
    """For the inputs and outputs."""
    graph = trace.graph
    unreached = {name: declared for name, declared in graph.declared_outputs.items() if name not in trace.tensors}
    shapeless = {name for name, declared in (*graph.inputs.items(), *unreached.items()) if declared.any_rank}
    if not shapeless.isdisjoint(graph.inputs):
        shapeless |= {name for name, declared in graph.declared_outputs.items() if declared.any_rank}
    return {
        name: [ANY_AXES]
        if name in shapeless
        else [free.get((name, axis), size) for axis, size in enumerate(info.shape)]
        for name, info in infos.items()
    }
