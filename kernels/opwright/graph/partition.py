"""The parts in which a graph is planned and run.

Most graphs are one partition. Where a computed value decides later shapes, or a loop runs, the partition ends, and
the rest of the graph is planned once that result is there. A template is a partition with symbolic sizes: it holds
the translation, the passes and the packed weights, and gives the partition for any sizes that pass its guards.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opwright.backends.interface import REFERENCE
from opwright.core.call import Backend
from opwright.core.collector import collector_paused
from opwright.core.deadline import check_deadline
from opwright.core.dtypes import DType
from opwright.core.forking import cached_property
from opwright.core.recording import active_recording
from opwright.core.status import OpwrightError, refusal
from opwright.core.symbols import free_size, value_at
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Operation
from opwright.graph.lowering import LoweredGraph, NeedsPlainSizes, within_limit
from opwright.graph.passes import optimise
from opwright.graph.passes.rewriter import Rewriter
from opwright.graph.state import KernelRun, ModelState, RunRecord
from opwright.graph.tensor import Tensor
from opwright.graph.trace import Trace, at_node
from opwright.ops.contract.operator import Arrays, Node, Operator
from opwright.runtime.copying import check_out, contiguous
from opwright.runtime.node_function import node_function
from opwright.runtime.plan_cache import PlanCache
from opwright.runtime.program import Shortcut
from opwright.runtime.selection import plan_node
from opwright.runtime.signatures import infos_at, with_sizes

SYMBOLIC_SIZES = range(2, 1 << 40)
"""Sizes of 0 and 1 change how tensors broadcast and which kernels suit, so they get templates of their own."""
_MOST_SYMBOLS = 32
_MOST_TEMPLATES = 32
_MOST_FOLLOWERS = 16


class ControlFlow(Operator[Any]):
    """An operation that runs graphs of its own. Only its run tells the shapes and types of its outputs."""

    bounded_outputs = True

    def run(self, inputs: Arrays, state: ModelState) -> Arrays:
        raise NotImplementedError


class Templates:
    """Those that start at one point of a graph."""

    def __init__(self, state: ModelState) -> None:
        self._state = state
        self._entries: list[tuple[Hashable, PartitionTemplate]] = []
        """The last used comes first."""

    def partition(self, key: Hashable, given: Sequence[int], make: Callable[[], "PartitionTemplate"]) -> "Partition":
        """`key` holds all that is not symbolic, and `given` the values that a template's formula starts from."""
        with collector_paused(), self._state.planning:
            for position, (its_key, template) in enumerate(self._entries):
                if its_key == key and (terms := template.formula.evaluate(given)):
                    self._entries.insert(0, self._entries.pop(position))
                    return Partition(template, given, terms)
            try:
                template = make()
            except Exception as error:
                if len(given) > 1:
                    raise NeedsPlainSizes from error
                raise
            self._entries[:] = (key, template), *self._entries[: _MOST_TEMPLATES - 1]
            return Partition(template, given, template.recording.values)


class PartitionTemplate:
    """It is made inside the recording of its sizes."""

    def __init__(
        self, state: ModelState, trace: Trace, given: frozenset[str], wanted: Mapping[str, str], is_symbolic: bool
    ) -> None:
        """`given` holds the keys that earlier partitions leave; `wanted` the graph's tensor for each output's name."""
        self.state, self.graph, self.is_symbolic = state, trace.graph, is_symbolic
        undecided, builder = trace.advance(), trace.builder
        self.needed = needed = undecided.needed if undecided else None
        reads = [] if needed is None else [needed] if isinstance(needed, Tensor) else list(needed.inputs.values())

        def computed(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            return {it.key: it for it in tensors if not (it.is_constant or it.key in given or it.key in builder.sizes)}

        targets = computed(reads) if needed else {name: trace.output(tensor) for name, tensor in wanted.items()}
        if needed and targets:
            # Whatever else is needed later comes along, so that nothing is computed twice.
            targets |= computed(trace.still_needed(wanted.values()))
        self.infos = {name: tensor.info for name, tensor in targets.items()}
        rewriter = optimise(builder, list(targets.values()), given, state.passes)
        self.lowered = LoweredGraph(trace.graph, rewriter, state, given, self.infos)
        self.in_place = {} if needed else _caches_to_overwrite(rewriter, self.infos, given)
        sizes = rewriter.builder.sizes
        self.size_tensors = [
            (it, sizes[it.key]) for it in (*self.lowered.input_tensors.values(), *reads) if it.key in sizes
        ]
        self.recording = active_recording.get()
        self.formula = self.recording.formula()
        if needed:
            self.constants = {it.key: builder.value(it) for it in reads if it.is_constant}
            self.followers: PlanCache[Partition] = PlanCache(_MOST_FOLLOWERS, state.planning)
            self._later = Templates(state)
            self._rest = (trace, given.union(targets), wanted)

    def follower(self, terms: Sequence[int], found: Sequence[tuple[Any, Sequence[Any]]]) -> "Partition":
        """`found` has a dtype with numbers: the value that was needed, or the shape of each output that was."""
        is_few = self.is_symbolic and sum(len(numbers) for _, numbers in found) <= _MOST_SYMBOLS

        def is_free(number: Any) -> bool:
            return is_few and type(number) is int and number in SYMBOLIC_SIZES

        def make() -> PartitionTemplate:
            with self.recording.continued(terms).active():
                least = SYMBOLIC_SIZES.start
                return self._following(
                    [
                        (dtype, [free_size(it, least) if is_free(it) else it for it in numbers])
                        for dtype, numbers in found
                    ]
                )

        key = [(dtype, *(None if is_free(it) else repr(it) for it in numbers)) for dtype, numbers in found]
        sizes = [number for _, numbers in found for number in numbers if is_free(number)]
        return self._later.partition(tuple(key), [*terms, *sizes], make)

    def _following(self, found: Sequence[tuple[Any, Sequence[Any]]]) -> "PartitionTemplate":
        (stopped, given, wanted), needed = self._rest, self.needed
        if isinstance(needed, Operation):
            keys = [tensor.key for tensor in needed.outputs.values()]
            infos = {
                key: TensorInfo(shape=tuple(shape), dtype=DType.of(dtype)) for key, (dtype, shape) in zip(keys, found)
            }
            trace, given = stopped.resumed({}, infos), given.union(infos)
        else:
            assert needed
            trace = stopped.resumed({needed.key: list(found[0][1])}, {})
        return PartitionTemplate(self.state, trace, given, wanted, self.is_symbolic)


class Partition:
    """A template at plain sizes."""

    def __init__(self, template: PartitionTemplate, given: Sequence[int], terms: Sequence[int]) -> None:
        self._template, self._given, self._terms = template, tuple(given), terms
        plain = partial(value_at, terms=terms)
        self.infos = infos_at(template.infos, terms)
        self.program = template.lowered.program(terms)
        within_limit(self.program.arena_bytes, "max_output_bytes", "the activations would take {} bytes")
        self._sizes = {
            tensor.key: np.array([*map(plain, values)]).astype(tensor.dtype.numpy).reshape(tensor.shape)
            for tensor, values in template.size_tensors
        }
        if isinstance(template.needed, Operation):
            self._needed_kernel, self._compute_needed = _function_of(
                with_sizes(template.needed.node, plain), template.state
            )

    def shortcut(self, names: Mapping[str, str], arrays: Arrays) -> Shortcut | None:
        """The program's, if that is all there is to run. `names` has the caller's name for each key."""
        if self._template.needed is not None or self._sizes:
            return None
        return self.program.shortcut({own: names[key] for own, key in self._template.lowered.inputs.items()}, arrays)

    def run(
        self,
        arrays: Arrays,
        out: Arrays | None = None,
        record: RunRecord | None = None,
        overwritten: Sequence[str] = (),
    ) -> Arrays:
        """Runs it and those that follow it. `arrays` holds the inputs by key, and is added to.

        `overwritten` names outputs that keep their input's shape, and are written over it where that is safe.
        """
        partition = self
        while partition._template.needed is not None:
            arrays |= partition._run_program(arrays, None, record)
            partition = partition._next(arrays, record)
        in_place = partition._template.in_place
        if overwritten:
            out = {name: arrays[in_place[name]] for name in overwritten if name in in_place}
        elif out:
            others = arrays.keys() - [key for name, key in in_place.items() if out.get(name) is arrays[key]]
            check_outs(out, partition.infos, [arrays[key] for key in others])
        if record:
            record.infos = partition.infos
        return partition._run_program(arrays, out, record)

    def _run_program(self, arrays: Arrays, out: Arrays | None, record: RunRecord | None) -> Arrays:
        if self._sizes:
            arrays |= self._sizes
        seconds = record.seconds if record else None
        inputs = {}
        for name, key in self._template.lowered.inputs.items():
            inputs[name] = arrays[key]
        results = self.program.run(inputs, out, seconds)
        if record:
            record.kernel_runs += self._kernel_runs
            if seconds:
                del seconds[len(record.kernel_runs) :]
        return results

    @cached_property
    def _kernel_runs(self) -> list[KernelRun]:
        return [
            KernelRun(it.sources, kernel) for it, kernel in zip(self._template.lowered.operations, self.program.kernels)
        ]

    def _next(self, arrays: Arrays, record: RunRecord | None) -> "Partition":
        check_deadline()
        template, needed = self._template, self._template.needed
        key: Hashable
        if isinstance(needed, Operation):
            results = self._run_needed(needed, arrays, record)
            key = found = tuple([(array.dtype, array.shape) for array in results])
            return template.followers.get((self._given, key), lambda: template.follower(self._terms, found))
        assert needed
        value = arrays[needed.key]
        return template.followers.get(
            (self._given, value.tobytes()), lambda: template.follower(self._terms, [(None, value.reshape(-1).tolist())])
        )

    def _run_needed(self, operation: Operation, arrays: Arrays, record: RunRecord | None) -> list[Any]:
        template, started = self._template, time.perf_counter()
        inputs = {
            port: (template.constants if it.is_constant else arrays)[it.key] for port, it in operation.inputs.items()
        }
        try:
            results = self._compute_needed(inputs)
        except OpwrightError as error:
            source = template.graph.nodes[operation.sources[0]]
            raise at_node(error, operation.sources[0], source.name, source.operator) from None
        arrays |= {tensor.key: contiguous(results[port]) for port, tensor in operation.outputs.items()}
        if record:
            record.kernel_runs.append(KernelRun(operation.sources, self._needed_kernel))
            if record.seconds is not None:
                record.seconds.append(time.perf_counter() - started)
        return [arrays[tensor.key] for tensor in operation.outputs.values()]


def _caches_to_overwrite(rewriter: Rewriter, outputs: Iterable[str], given: Collection[str]) -> dict[str, str]:
    """For each output that may be written over an input, that input's key: a cache that only its own update reads."""
    updates = {name: rewriter.producer(tensor) for name, tensor in zip(outputs, rewriter.targets)}
    caches = {name: it.inputs["cache"].key for name, it in updates.items() if it and it.name == "update_cache"}
    read = (
        [*rewriter.targets, *(tensor for it in rewriter.operations for tensor in it.inputs.values())] if caches else []
    )
    readers = Counter(tensor.key for tensor in read)
    return {name: key for name, key in caches.items() if key in given and readers[key] == 1}


def _function_of(node: Node[Any], state: ModelState) -> tuple[str, Callable[[Arrays], Arrays]]:
    """The kernel's name and the function for a node whose outputs' shapes only its run can tell."""
    if isinstance(node.operator, ControlFlow):
        return node.operator.name, partial(node.operator.run, state=state)
    plan = plan_node(node, Backend.REFERENCE if state.backend is Backend.REFERENCE else Backend.AUTO)
    return plan.kernel if plan.padded_outputs else REFERENCE, node_function(node, plan)


def check_outs(out: Arrays, infos: Mapping[str, TensorInfo], others: list[Any]) -> None:
    """Refuses arrays that cannot take these outputs. `others` are the run's other arrays."""
    for name, array in out.items():
        if name not in infos:
            raise refusal("unknown_output", "out", f"out holds {name!r}, which is not among the outputs")
        check_out(name, array, infos[name].shape, infos[name].dtype.numpy, others)
        others.append(array)
