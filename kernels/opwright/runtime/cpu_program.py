"""A program for the CPU: the plans of the cpu back end and of the reference, as one table of steps."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from opwright.backends.cpu.plan import HostStep, Plan, Step
from opwright.backends.interface import NodePlan
from opwright.core.dtypes import Array
from opwright.core.memory import aligned_copy
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Infos
from opwright.runtime.arena import Lifetime
from opwright.runtime.chains import Candidate, chained, cut_into_chains
from opwright.runtime.encoding import Place, Stage, encode
from opwright.runtime.program import PackedWeights, Shortcut, Task
from opwright.runtime.schedule import Schedule
from opwright.runtime.scheduled_program import ScheduledProgram, as_steps
from opwright.runtime.step_table import ARENA

# NumPy's flags C_CONTIGUOUS and ALIGNED.
_DENSE = 0x1 | 0x100


def _same_rows(written: TensorInfo, read: TensorInfo) -> bool:
    return written.layout == read.layout and bool(read.layout and read.layout.channels_last)


class CpuProgram(ScheduledProgram):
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
        super().__init__(tasks, inputs, outputs, constants, packed, [plan.kernel for plan in node_plans])
        plans = list(map(as_steps, node_plans))
        self._allocate_outputs_as({name: self._infos[name] for name in outputs if name in self._infos})
        self._places: dict[Hashable, tuple[int, int]] = {name: (slot, 0) for name, slot in self._slots.items()}

        chains = self._chains(tasks, plans) if in_chains else {}
        self._own_packed: PackedWeights = {}
        if chains:
            self._apart = cache(partial(CpuProgram, tasks, inputs, outputs, constants, self._own_packed, plans, False))
        offsets = self._lay_out(self._lifetimes(tasks, plans, chains))
        self._places |= {key: (ARENA, offset) for key, offset in offsets.items()}
        stages = {index: self._stage(index, task, plan) for index, (task, plan) in enumerate(zip(tasks, plans))}
        for chain, layers in chains.items():
            stages[chain.start] = chained(layers, [stages[chain.start], *map(stages.pop, chain[1:])])
        self._schedule = Schedule(encode(list(stages.values())), self.arena_bytes, len(self._slots))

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
            repacked = (it.buffers(name) for name, it in plan.packings.items() if not self._packs_constants(task, it))
            for buffers in (plan.temporaries, *repacked):
                lifetimes |= {(index, name): Lifetime(info.nbytes, index, index) for name, info in buffers.items()}
        return lifetimes

    def _place(self, key: Hashable, info: TensorInfo) -> Place:
        if key in self._places:
            return Place(*self._places[key], info)
        assert isinstance(key, str)
        return self._constant_place(key, info)

    def _stage(self, index: int, task: Task, plan: Plan) -> Stage:
        infos: Infos = task.node.inputs | task.node.outputs
        ports = {**task.inputs, **task.outputs}
        places = {port: self._place(self._root(name), infos[port]) for port, name in ports.items() if port in infos}
        places |= {name: self._place((index, name), info) for name, info in plan.temporaries.items()}
        places |= {name: Place.fixed(aligned_copy(table)) for name, table in plan.tables.items()}
        steps: list[Step | HostStep] = []
        for name, packing in plan.packings.items():
            if self._packs_constants(task, packing):
                key, array = self._packed_weights(task, name, packing, places)
                places[name] = Place.fixed(self._own_packed.setdefault(key, array), packing.info)
            else:
                places |= {own: self._place((index, own), info) for own, info in packing.buffers(name).items()}
                steps += packing.steps
        return Stage([*steps, *plan.steps], places)

    def shortcut(self, names: Mapping[str, str], arrays: Arrays) -> Shortcut | None:
        given = [names[name] for name in self._inputs]
        if self._copied or sorted(given) != sorted(arrays):
            return None
        expected = [(name, arrays[name].shape, arrays[name].dtype) for name in given]
        allocators, schedule = list(self._allocators.items()), self._schedule

        def run(inputs: Mapping[str, Any]) -> Arrays | None:
            if len(inputs) != len(expected):
                return None
            external, results = [], {}
            for name, shape, dtype in expected:
                array = inputs.get(name)
                if type(array) is not np.ndarray or array.shape != shape or array.dtype is not dtype:
                    return None
                if array.flags.num & _DENSE != _DENSE:
                    return None
                external.append(array)
            for name, allocate in allocators:
                results[name] = array = allocate()
                external.append(array)
            schedule.run(tuple(external))
            return results

        return run
