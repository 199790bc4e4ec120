"""A list of nodes for fixed shapes, made ready to run: plans chosen, weights packed, memory laid out."""

import time
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any

from opwright.backends.cpu.plan import HostStep, Packing, Plan, Step
from opwright.core.call import Backend
from opwright.core.dtypes import Array
from opwright.core.memory import aligned_copy, aligned_empty
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Infos, Node
from opwright.runtime.arena import Lifetime, pack, peak_live_bytes
from opwright.runtime.chains import Candidate, chained, cut_into_chains
from opwright.runtime.schedule import ARENA, FIRST_EXTERNAL, Place, Schedule, Stage
from opwright.runtime.selection import VIEW, plan_node

PackedWeights = dict[Hashable, Array]
"""Belongs to whoever owns the constants, and is shared by all the programs that they build."""


@dataclass(frozen=True)
class Task:
    """A node, and the name of the tensor at each of its ports."""

    node: Node[Any]
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


def _same_rows(written: TensorInfo, read: TensorInfo) -> bool:
    return written.layout == read.layout and bool(read.layout and read.layout.channels_last)


class Program:
    """Runs tasks in order. Any number of threads may call `run` at once.

    Tensors are dense and in native byte order. No task may have `bounded_outputs`.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Array] | None = None,
        packed: PackedWeights | None = None,
        backend: Backend = Backend.AUTO,
        plans: Sequence[Plan] | None = None,
        in_chains: bool = True,
    ) -> None:
        plans = plans or [plan_node(task.node, backend) for task in tasks]
        self.kernels = [plan.kernel for plan in plans]
        """The name of each task's kernel."""
        self._inputs = list(inputs)
        self._constants = constants or {}
        self._packed = {} if packed is None else packed
        self._infos = {name: task.node.outputs[port] for task in tasks for port, name in task.outputs.items()}
        self._roots: dict[str, str] = {}
        for task, plan in zip(tasks, plans):
            if plan.kernel == VIEW:
                self._roots[task.outputs["output"]] = self._root(task.inputs["input"])

        # An output is computed in place, unless its bytes are an input's, a constant's or another output's.
        owners = {self._root(name): name for name in reversed(outputs) if self._root(name) in self._infos}
        self._computed = [(name, self._infos[name].shape, self._infos[name].dtype.numpy) for name in owners.values()]
        self._copied = {name: owners.get(self._root(name), self._root(name)) for name in outputs}
        self._copied = {name: source for name, source in self._copied.items() if name not in owners.values()}
        self._outputs = list(outputs)
        self._places: dict[Hashable, tuple[int, int]] = {
            name: (FIRST_EXTERNAL + index, 0) for index, name in enumerate([*inputs, *owners])
        }

        chains = self._chains(tasks, plans) if in_chains else {}
        self._apart: Callable[[], Program] | None = None
        """The same with every task on its own, so that each can be timed."""
        self._own_packed: PackedWeights = {}
        if chains:
            apart = partial(Program, tasks, inputs, outputs, constants, self._own_packed, backend, plans, False)
            self._apart = cache(apart)
        lifetimes = self._lifetimes(tasks, plans, chains)
        offsets, self.arena_bytes = pack(lifetimes)
        self.peak_live_bytes = peak_live_bytes(lifetimes)
        """The least that the arena could be."""
        self._places |= {key: (ARENA, offset) for key, offset in offsets.items()}
        stages = [self._stage(index, task, plan) for index, (task, plan) in enumerate(zip(tasks, plans))]
        for chain, layers in reversed(chains.items()):
            stages[chain.start : chain.stop] = [chained(layers, stages[chain.start : chain.stop])]
        self._schedule = Schedule(stages, self.arena_bytes, len(inputs) + len(owners))

    def _root(self, name: str) -> str:
        return self._roots.get(name, name)

    def _is_constant(self, task: Task, packing: Packing) -> bool:
        return all(self._root(task.inputs[port]) in self._constants for port in packing.sources)

    def _chains(self, tasks: Sequence[Task], plans: Sequence[Plan]) -> dict[range, list[Candidate]]:
        readers = Counter([*(name for task in tasks for name in task.inputs.values()), *self._outputs])
        runs: list[dict[int, Candidate]] = []
        for index, (task, plan) in enumerate(zip(tasks, plans)):
            packings = plan.packings.values()
            if plan.by_rows and len(plan.steps) == 1 and all(self._is_constant(task, it) for it in packings):
                source = task.inputs["input"]
                fed = runs and index - 1 in runs[-1] and tasks[index - 1].outputs["output"] == source
                if not (fed and readers[source] == 1 and _same_rows(tasks[index - 1].node.output, task.node.input)):
                    runs.append({})
                weight_bytes = sum(packing.info.nbytes for packing in packings)
                runs[-1][index] = Candidate(plan.by_rows, task.node.output.nbytes, weight_bytes)
        chains = (list(run)[cut.start : cut.stop] for run in runs for cut in cut_into_chains(list(run.values())))
        layers = ChainMap(*runs)
        return {range(chain[0], chain[-1] + 1): [layers[index] for index in chain] for chain in chains}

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
                    lifetimes[root] = lifetimes[root]._replace(last=moment)
            for name in task.outputs.values():
                if name not in self._roots and name not in self._places:
                    lifetimes[name] = Lifetime(self._infos[name].nbytes * (moment == index), moment, moment)
            repacked = {name: it.info for name, it in plan.packings.items() if not self._is_constant(task, it)}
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
            if self._is_constant(task, packing):
                key = (name, packing.form, *(self._root(task.inputs[port]) for port in packing.sources))
                if key not in self._packed:
                    array = aligned_empty(packing.info.shape, packing.info.dtype.numpy)
                    Schedule([Stage(packing.steps, {**places, name: Place.fixed(array, packing.info)})], 0, 0).run([])
                    self._packed.setdefault(key, array)
                places[name] = Place.fixed(self._own_packed.setdefault(key, self._packed[key]), packing.info)
            else:
                places[name] = self._place((index, name), packing.info)
                steps += packing.steps
        return Stage([*steps, *plan.steps], places)

    def as_function(self) -> Callable[..., Array]:
        """`run` at its cheapest, for a program that computes one output, on inputs in the order that it was given."""
        [(_, shape, dtype)] = self._computed

        def run(*inputs: Array) -> Array:
            result = aligned_empty(shape, dtype)
            self._schedule.run((*inputs, result))
            return result

        return self._schedule.small_function(shape, dtype) or run

    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        """The outputs, in `out`'s arrays where it has them. With `seconds`, each task's time is appended to it.

        The caller has checked every array: C-contiguous, of the planned shape and dtype, and `out` apart from inputs.
        """
        if seconds is not None and self._apart:
            return self._apart().run(inputs, out, seconds)
        out = out or {}
        results = {
            name: out[name] if name in out else aligned_empty(shape, dtype) for name, shape, dtype in self._computed
        }
        external = [*(inputs[name] for name in self._inputs), *results.values()]
        if seconds is None:
            self._schedule.run(external)
        else:
            marks: list[float] = []
            self._schedule.run(external, lambda: marks.append(time.perf_counter()))
            seconds += [after - before for before, after in pairwise(marks)]
        if not self._copied and len(results) == 1:
            return results
        for name, source in self._copied.items():
            array = next(found[source] for found in (results, inputs, self._constants) if source in found)
            array = array.reshape(self._infos[name].shape) if name in self._infos else array
            results[name] = out[name] if name in out else aligned_empty(array.shape, array.dtype)
            results[name][...] = array
        return {name: results[name] for name in self._outputs}
