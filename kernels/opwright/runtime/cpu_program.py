"""A program for the CPU: the plans of the cpu back end and of the reference, as one table of steps."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from opwright.backends.cpu.plan import HostStep, Packing, Plan, Step
from opwright.backends.interface import NodePlan
from opwright.backends.reference import ReferencePlan, run_reference
from opwright.core.dtypes import Array
from opwright.core.memory import aligned_copy, aligned_empty
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Infos
from opwright.runtime.arena import Lifetime
from opwright.runtime.chains import Candidate, chained, cut_into_chains
from opwright.runtime.program import PackedWeights, Program, Task
from opwright.runtime.schedule import ARENA, FIRST_EXTERNAL, Place, Schedule, Stage

# Aligning an output costs a microsecond or two, which only a larger one pays back.
_LEAST_ALIGNED_BYTES = 16 << 10


def _as_steps(plan: NodePlan) -> Plan:
    if isinstance(plan, ReferencePlan):
        return Plan(plan.kernel, [HostStep(partial(run_reference, plan.node), tuple(plan.node.inputs))])
    return plan if isinstance(plan, Plan) else Plan(plan.kernel)


def _allocator(info: TensorInfo) -> Callable[[], Array]:
    empty: Callable[..., Any] = aligned_empty if info.nbytes >= _LEAST_ALIGNED_BYTES else np.empty
    return partial(empty, info.shape, info.dtype.numpy)


def _same_rows(written: TensorInfo, read: TensorInfo) -> bool:
    return written.layout == read.layout and bool(read.layout and read.layout.channels_last)


class CpuProgram(Program):
    def __init__(
        self,
        tasks: Sequence[Task],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Array],
        packed: PackedWeights | None,
        node_plans: Sequence[NodePlan],
        in_chains: bool = True,
    ) -> None:
        super().__init__(tasks, inputs, outputs, constants, node_plans)
        plans = list(map(_as_steps, node_plans))
        self._packed = {} if packed is None else packed

        # An output is computed in place, unless its bytes are an input's, a constant's or another output's.
        owners = {self._root(name): name for name in reversed(outputs) if self._root(name) in self._infos}
        owners = dict(reversed(owners.items()))
        self._allocators = [(name, _allocator(self._infos[name])) for name in owners.values()]
        sources = {name: owners.get(self._root(name), self._root(name)) for name in outputs}
        self._copied = {name: source for name, source in sources.items() if owners.get(self._root(name)) != name}
        self._places: dict[Hashable, tuple[int, int]] = {
            name: (FIRST_EXTERNAL + index, 0) for index, name in enumerate([*inputs, *owners])
        }

        chains = self._chains(tasks, plans) if in_chains else {}
        self._apart: Callable[[], Program] | None = None
        """The same with every task on its own, so that each can be timed."""
        self._own_packed: PackedWeights = {}
        if chains:
            self._apart = cache(partial(CpuProgram, tasks, inputs, outputs, constants, self._own_packed, plans, False))
        offsets = self._lay_out(self._lifetimes(tasks, plans, chains))
        self._places |= {key: (ARENA, offset) for key, offset in offsets.items()}
        stages = {index: self._stage(index, task, plan) for index, (task, plan) in enumerate(zip(tasks, plans))}
        for chain, layers in chains.items():
            stages[chain.start] = chained(layers, [stages[chain.start], *map(stages.pop, chain[1:])])
        self._schedule = Schedule(list(stages.values()), self.arena_bytes, len(inputs) + len(owners))

    def _packs_constants(self, task: Task, packing: Packing) -> bool:
        return all(self._is_constant(task.inputs[port]) for port in packing.sources)

    def _chains(self, tasks: Sequence[Task], plans: Sequence[Plan]) -> dict[range, list[Candidate]]:
        readers = Counter([*(name for task in tasks for name in task.inputs.values()), *self._outputs])
        runs: list[dict[int, Candidate]] = []
        for index, (task, plan) in enumerate(zip(tasks, plans)):
            packings = plan.packings.values()
            if plan.by_rows and len(plan.steps) == 1 and all(self._packs_constants(task, it) for it in packings):
                source = task.inputs["input"]
                fed = runs and index - 1 in runs[-1] and tasks[index - 1].outputs["output"] == source
                if not (fed and readers[source] == 1 and _same_rows(tasks[index - 1].node.output, task.node.input)):
                    runs.append({})
                weight_bytes = sum(packing.info.nbytes for packing in packings)
                runs[-1][index] = Candidate(plan.by_rows, task.node.output.nbytes, weight_bytes)
        chains = {}
        for run in runs:
            first, layers = min(run), list(run.values())
            for cut in cut_into_chains(layers):
                chains[range(first + cut.start, first + cut.stop)] = layers[cut.start : cut.stop]
        return chains

    def _lifetimes(
        self, tasks: Sequence[Task], plans: Sequence[Plan], chains: Iterable[range]
    ) -> dict[Hashable, Lifetime]:
        """A chain's tasks run at one moment, and the tensors between them take no room."""
        lifetimes: dict[Hashable, Lifetime] = {}
        moments = {index: chain[-1] for chain in chains for index in chain}
        for index, (task, plan) in enumerate(zip(tasks, plans)):
            moment = moments.get(index, index)
            for root in map(self._root, task.inputs.values()):
                if root in lifetimes:
                    lifetimes[root] = Lifetime(*lifetimes[root][:2], moment)
            for name in task.outputs.values():
                if name not in self._roots and name not in self._places:
                    lifetimes[name] = Lifetime(self._infos[name].nbytes * (moment == index), moment, moment)
            repacked = {name: it.info for name, it in plan.packings.items() if not self._packs_constants(task, it)}
            for name, info in (plan.temporaries | repacked).items():
                lifetimes[index, name] = Lifetime(info.nbytes, index, index)
        return lifetimes

    def _place(self, key: Hashable, info: TensorInfo) -> Place:
        if key in self._places:
            return Place(*self._places[key], info)
        assert isinstance(key, str)
        constant = self._constants[key]
        return Place.fixed(constant if constant.flags.c_contiguous else aligned_copy(constant), info)

    def _stage(self, index: int, task: Task, plan: Plan) -> Stage:
        infos: Infos = task.node.inputs | task.node.outputs
        ports = {**task.inputs, **task.outputs}
        places = {port: self._place(self._root(name), infos[port]) for port, name in ports.items() if port in infos}
        places |= {name: self._place((index, name), info) for name, info in plan.temporaries.items()}
        places |= {name: Place.fixed(aligned_copy(table)) for name, table in plan.tables.items()}
        steps: list[Step | HostStep] = []
        for name, packing in plan.packings.items():
            if self._packs_constants(task, packing):
                key = (name, packing.form, *(self._root(task.inputs[port]) for port in packing.sources))
                if key not in self._packed:
                    array = aligned_empty(packing.info.shape, packing.info.dtype.numpy)
                    Schedule([Stage(packing.steps, {**places, name: Place.fixed(array, packing.info)})], 0, 0).run(())
                    self._packed.setdefault(key, array)
                places[name] = Place.fixed(self._own_packed.setdefault(key, self._packed[key]), packing.info)
            else:
                places[name] = self._place((index, name), packing.info)
                steps += packing.steps
        return Stage([*steps, *plan.steps], places)

    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        if seconds is not None and self._apart:
            return self._apart().run(inputs, out, seconds)
        # On small tensors, comprehensions here would take longer than the kernels.
        results = {}
        for name, allocate in self._allocators:
            results[name] = out[name] if out and name in out else allocate()
        external = (*map(inputs.__getitem__, self._inputs), *results.values())
        if seconds is None:
            self._schedule.run(external)
        else:
            marks: list[float] = []
            self._schedule.run(external, lambda: marks.append(time.perf_counter()))
            seconds += [after - before for before, after in pairwise(marks)]
        return self._with_copies(results, inputs, out or {}) if self._copied else results

    def _with_copies(self, results: Arrays, inputs: Arrays, out: Arrays) -> Arrays:
        for name, source in self._copied.items():
            array = next(found[source] for found in (results, inputs, self._constants) if source in found)
            array = array.reshape(self._infos[name].shape) if name in self._infos else array
            results[name] = out[name] if name in out else aligned_empty(array.shape, array.dtype)
            results[name][...] = array
        return {name: results[name] for name in self._outputs}
