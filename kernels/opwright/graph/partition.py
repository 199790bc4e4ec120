"""A graph, ready to run on inputs of fixed shapes.

Most graphs are one partition: one Program. Where a computed value decides later shapes, the partition ends, and
the rest of the graph is planned for each value that comes up.
"""

import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from opwright.backends.interface import REFERENCE, VIEW, NodePlan
from opwright.backends.reference import run_reference
from opwright.core.call import Backend
from opwright.core.dtypes import Array
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal
from opwright.graph.builder import Operation
from opwright.graph.epilogues import fuse_epilogues
from opwright.graph.form import Graph
from opwright.graph.passes import PASSES, optimise
from opwright.graph.passes.rewriter import Rewriter, Rule
from opwright.graph.tensor import Tensor
from opwright.graph.trace import Trace, at_node
from opwright.ops.contract.operator import Arrays, Infos, Node
from opwright.ops.movement.reshaping import ReshapeParams
from opwright.ops.registry import find_operator
from opwright.runtime.copying import check_out, contiguous
from opwright.runtime.plan_cache import PlanCache
from opwright.runtime.program import Task
from opwright.runtime.selection import check_backend, make_program, plan_nodes, uses_device

_CONTINUATIONS = 16


@dataclass
class ModelState:
    """What all the plans of one model have in common. A derived weight lives as long as some plan holds it."""

    backend: Backend = Backend.AUTO
    passes: Sequence[Rule] = PASSES
    folded: WeakValueDictionary[str, Array] = field(default_factory=WeakValueDictionary)
    packed: WeakValueDictionary[Hashable, Array] = field(default_factory=WeakValueDictionary)
    planning: "threading.RLock" = field(default_factory=threading.RLock)


class KernelRun(NamedTuple):
    """An operation as it runs."""

    sources: tuple[int, ...]
    kernel: str


@dataclass
class RunRecord:
    """What a run did."""

    seconds: list[float] | None
    works: list[KernelRun] = field(default_factory=list)
    infos: Infos = field(default_factory=dict)


def plan_operations(graph: Graph, rewriter: Rewriter, shared: ModelState, ends: Infos) -> dict[Operation, NodePlan]:
    """`ends` are the tensors that go in and come out. Under opencl, a node without a kernel runs on the CPU."""
    operations, backend = rewriter.operations, shared.backend
    for operation in () if backend is Backend.OPENCL else operations:
        try:
            check_backend(operation.node, backend)
        except OpwrightError as error:
            node = graph.nodes[operation.sources[0]]
            raise at_node(error, operation.sources[0], node.name, node.operator) from None
    plans = plan_nodes([it.node for it in operations], backend, sum(info.nbytes for info in ends.values()))
    joins = shared.passes and backend is not Backend.OPENCL and not uses_device(plans)
    return fuse_epilogues(rewriter, plans) if joins else dict(zip(operations, plans))


def _within(amount: int, setting: str, what: str) -> None:
    if amount > (limit := getattr(settings(), setting)):
        message = f"{what.format(amount)}, above the limit of {limit} (OPWRIGHT_{setting.upper()})"
        raise refusal(setting, "inputs", message, f"at most {limit}", amount, code=Code.LIMIT_EXCEEDED)


def _inner(key: str) -> str:
    """Keeps a Program's own tensors apart from its outputs, which have the names that the caller chose."""
    return f"\0{key}"


def _view(tensor: Tensor, name: str) -> Task:
    params = ReshapeParams.model_construct(shape=tensor.shape, zero_copies_size=False)
    node = Node(find_operator("reshape"), params, {"input": tensor.info}, {"output": tensor.info})
    return Task(node, {"input": _inner(tensor.key)}, {"output": name})


class Partition:
    def __init__(self, shared: ModelState, trace: Trace, given: frozenset[str], wanted: Mapping[str, str]) -> None:
        """`given` holds the keys that earlier partitions leave; `wanted` the graph's tensor for each output's name."""
        undecided = trace.advance()
        self._needed = needed = undecided.needed if undecided else None
        if needed is None:
            targets = {name: trace.tensors[tensor] for name, tensor in wanted.items()}
        else:
            reads = [needed] if isinstance(needed, Tensor) else list(needed.inputs.values())
            targets = {it.key: it for it in reads if it.key not in given and not it.is_constant}
            if targets:
                # Whatever else is needed later comes along, so that nothing is computed twice.
                later = [*trace.still_needed(), *(trace.tensors[it] for it in wanted.values() if it in trace.tensors)]
                targets |= {it.key: it for it in later if it.key not in given and not it.is_constant}
            self._constants = {it.key: trace.builder.value(it) for it in reads if it.is_constant}
            self._later: PlanCache[Partition] = PlanCache(_CONTINUATIONS, shared.planning)
            self._rest = (shared, trace, given.union(targets), wanted)
        self.infos = {name: tensor.info for name, tensor in targets.items()}
        rewriter = optimise(trace.builder, list(targets.values()), given, shared.passes)
        self._build(shared, trace.graph, rewriter, given)

    def _build(self, shared: ModelState, graph: Graph, rewriter: Rewriter, given: frozenset[str]) -> None:
        operations = rewriter.operations
        _within(sum(it.nbytes for it in self.infos.values()), "max_output_bytes", "the outputs would take {} bytes")
        _within(sum(it.node.operator.work(it.node) for it in operations), "max_work", "it would take {} operations")
        fed = {_inner(it.key): it.info for each in operations for it in each.inputs.values() if it.key in given}
        planned = plan_operations(graph, rewriter, shared, fed | self.infos)
        operations, plans = list(planned), list(planned.values())
        self._works = [KernelRun(operation.sources, plan.kernel) for operation, plan in zip(operations, plans)]
        tasks = [
            Task(
                operation.node,
                {port: _inner(tensor.key) for port, tensor in operation.inputs.items()},
                {port: _inner(tensor.key) for port, tensor in operation.outputs.items()},
            )
            for operation in operations
        ]
        tasks += map(_view, rewriter.targets, self.infos)
        reads = [*(tensor for operation in operations for tensor in operation.inputs.values()), *rewriter.targets]
        self._reads = {_inner(tensor.key): tensor.key for tensor in reads if tensor.key in given}
        constants = {_inner(tensor.key): rewriter.builder.value(tensor) for tensor in reads if tensor.is_constant}
        packed = dict(shared.packed.items())
        plans += [NodePlan(VIEW)] * len(self.infos)
        self.program = make_program(tasks, list(self._reads), list(self.infos), constants, packed, plans)
        # The Program keeps only this dict's arrays that it uses.
        shared.packed.update(packed)
        packed.clear()
        _within(self.program.arena_bytes, "max_output_bytes", "the activations would take {} bytes")

    def run(self, arrays: Arrays, out: Arrays | None = None, record: RunRecord | None = None) -> Arrays:
        """`arrays` holds the inputs by key, and is added to."""
        partition = self
        while partition._needed is not None:
            arrays |= partition._run_program(arrays, None, record)
            partition = partition._next(arrays, record)
        if out:
            partition._check_out(out, list(arrays.values()))
        if record:
            record.infos = partition.infos
        return partition._run_program(arrays, out, record)

    def _run_program(self, arrays: Arrays, out: Arrays | None, record: RunRecord | None) -> Arrays:
        seconds = record.seconds if record else None
        results = self.program.run({name: arrays[key] for name, key in self._reads.items()}, out, seconds)
        if record:
            record.works += self._works
            if seconds:
                del seconds[len(record.works) :]
        return results

    def _check_out(self, out: Arrays, others: list[Array]) -> None:
        for name, array in out.items():
            if name not in self.infos:
                raise refusal("unknown_output", "out", f"out holds {name!r}, which is not among the outputs")
            check_out(name, array, self.infos[name].shape, self.infos[name].dtype.numpy, others)
            others.append(array)

    def _next(self, arrays: Arrays, record: RunRecord | None) -> "Partition":
        needed = self._needed
        if isinstance(needed, Tensor):
            value = arrays[needed.key]
            return self._later.get(value.tobytes(), lambda: self._plan_rest({needed.key: value.copy()}, {}))
        assert needed
        started, known = time.perf_counter(), arrays | self._constants
        results = run_reference(needed.node, {port: known[tensor.key] for port, tensor in needed.inputs.items()})
        arrays |= {tensor.key: contiguous(results[port]) for port, tensor in needed.outputs.items()}
        if record:
            record.works.append(KernelRun(needed.sources, REFERENCE))
            if record.seconds is not None:
                record.seconds.append(time.perf_counter() - started)
        shapes = {tensor.key: arrays[tensor.key].shape for tensor in needed.outputs.values()}
        return self._later.get(tuple(shapes.values()), lambda: self._plan_rest({}, shapes))

    def _plan_rest(self, values: Arrays, shapes: dict[str, tuple[int, ...]]) -> "Partition":
        shared, stopped, given, wanted = self._rest
        trace = stopped.retry()
        trace.builder.values |= values
        trace.builder.shapes = (trace.builder.shapes or {}) | shapes
        return Partition(shared, trace, given.union(shapes), wanted)
