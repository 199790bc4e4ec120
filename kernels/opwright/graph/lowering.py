"""From optimised operations to the program that runs them."""

from collections.abc import Callable, Collection, Sequence

from opwright.backends.interface import VIEW, NodePlan
from opwright.core.call import Backend
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal
from opwright.core.symbols import pinned, total, value_at
from opwright.graph.builder import Operation
from opwright.graph.epilogues import fuse_epilogues
from opwright.graph.form import Graph
from opwright.graph.passes.rewriter import Rewriter
from opwright.graph.state import ModelState
from opwright.graph.tensor import Tensor
from opwright.graph.trace import at_node
from opwright.ops.contract.operator import Infos, Node
from opwright.ops.movement.reshaping import ReshapeParams
from opwright.ops.registry import find_operator
from opwright.runtime.placement import Workload, suitable_device
from opwright.runtime.program import Program, Task
from opwright.runtime.resizable_program import ResizableProgram
from opwright.runtime.selection import check_backend, device_plans, make_program, plan_node
from opwright.runtime.signatures import has_symbols


class NeedsPlainSizes(Exception):
    """Symbolic sizes will not do. Planning with plain ones then succeeds, or gives the error with real numbers."""

    def __init__(self, at_these_sizes_only: bool = False) -> None:
        self.at_these_sizes_only = at_these_sizes_only


def within_limit(amount: int, setting: str, what: str) -> None:
    if amount > (limit := getattr(settings(), setting)):
        message = f"{what.format(amount)}, above the limit of {limit} (OPWRIGHT_{setting.upper()})"
        raise refusal(setting, "inputs", message, f"at most {limit}", amount, code=Code.LIMIT_EXCEEDED)


def _host_operations(graph: Graph, rewriter: Rewriter, state: ModelState) -> list[Operation]:
    """What runs when no device does."""
    for operation in rewriter.operations:
        try:
            check_backend(operation.node, state.backend)
        except OpwrightError as error:
            node = graph.nodes[operation.sources[0]]
            raise at_node(error, operation.sources[0], node.name, node.operator) from None
    return fuse_epilogues(rewriter, state.precision) if state.passes else rewriter.operations


def plan_operations(graph: Graph, rewriter: Rewriter, state: ModelState, moved_bytes: int) -> dict[Operation, NodePlan]:
    """For plain sizes. `moved_bytes` go in and come out. Under opencl, a node without a kernel runs on the CPU."""
    if plans := device_plans([it.node for it in rewriter.operations], state.backend, moved_bytes):
        return dict(zip(rewriter.operations, plans))
    operations = _host_operations(graph, rewriter, state)
    # The builder gives equal operations one node.
    nodes = {id(operation.node): operation.node for operation in operations}
    by_node = {key: plan_node(node, state.backend) for key, node in nodes.items()}
    return {operation: by_node[id(operation.node)] for operation in operations}


def _inner(key: str) -> str:
    """Keeps a Program's own tensors apart from its outputs, which have the names that the caller chose."""
    return f"\0{key}"


def _task(operation: Operation) -> Task:
    inputs, outputs = (
        {port: _inner(tensor.key) for port, tensor in side.items()} for side in (operation.inputs, operation.outputs)
    )
    return Task(operation.node, inputs, outputs)


def _view(tensor: Tensor, name: str) -> Task:
    params = ReshapeParams.model_construct(shape=tensor.shape, zero_copies_size=False)
    node = Node(find_operator("reshape"), params, {"input": tensor.info}, {"output": tensor.info})
    return Task(node, {"input": _inner(tensor.key)}, {"output": name})


class LoweredGraph:
    """It is made inside the recording of its sizes."""

    def __init__(
        self, graph: Graph, rewriter: Rewriter, state: ModelState, given: Collection[str], outputs: Infos
    ) -> None:
        """`given` are the keys that a run supplies, and `outputs` describes the rewriter's targets by name."""
        nodes = [operation.node for operation in rewriter.operations]
        read = [*(it for operation in rewriter.operations for it in operation.inputs.values()), *rewriter.targets]
        self.input_tensors = {
            tensor.key: tensor for tensor in read if tensor.key in given or tensor.key in rewriter.builder.sizes
        }
        self.inputs = {_inner(key): key for key in self.input_tensors}
        """The key for each of the program's inputs."""
        output_bytes = total(info.nbytes for info in outputs.values())
        within_limit(output_bytes, "max_output_bytes", "the outputs would take {} bytes")
        within_limit(total(node.operator.work(node) for node in nodes), "max_work", "it would take {} operations")
        moved_bytes = output_bytes + total(tensor.info.nbytes for tensor in self.input_tensors.values())
        constants = {_inner(tensor.key): rewriter.builder.value(tensor) for tensor in read if tensor.is_constant}
        views = [*map(_view, rewriter.targets, outputs)]

        self.program: Callable[[Sequence[int]], Program]
        """For some values of the recording's terms."""
        if any(map(has_symbols, [*nodes, *outputs.values()])):
            self.operations = _host_operations(graph, rewriter, state)
            tasks = [*map(_task, self.operations), *views]
            self._resizable = ResizableProgram(tasks, list(self.inputs), list(outputs), constants, state.packed)
            self._workload = Workload.of(nodes, moved_bytes) if state.backend is Backend.AUTO else None
            self.program = self._resized
            return
        planned = plan_operations(graph, rewriter, state, pinned(moved_bytes))
        self.operations = list(planned)
        tasks, plans = [*map(_task, planned), *views], [*planned.values(), *[NodePlan(VIEW)] * len(views)]
        packed = dict(state.packed.items())
        program = make_program(tasks, list(self.inputs), list(outputs), constants, packed, plans)
        # The program keeps only those of this dict's arrays that it uses.
        state.packed.update(packed)
        packed.clear()
        self.program = lambda terms: program

    def _resized(self, terms: Sequence[int]) -> Program:
        if self._workload and suitable_device(Workload(*(value_at(it, terms) for it in self._workload))):
            raise NeedsPlainSizes(at_these_sizes_only=True)
        return self._resizable.resized(terms)
