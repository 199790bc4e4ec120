"""What the programs for the CPU share: where inputs, outputs and weights lie, and how a schedule is run on them."""

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from opwright.backends.cpu.plan import HostStep, Packing, Plan
from opwright.backends.interface import NodePlan
from opwright.backends.reference import ReferencePlan, run_reference
from opwright.core.dtypes import Array, DType
from opwright.core.memory import aligned_copy, aligned_empty
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays
from opwright.runtime.encoding import Place, Stage, encode
from opwright.runtime.program import PackedWeights, Program, Task
from opwright.runtime.schedule import Schedule
from opwright.runtime.step_table import FIRST_EXTERNAL

# Aligning an output costs a microsecond or two, which only a larger one pays back.
_LEAST_ALIGNED_BYTES = 16 << 10


def as_steps(plan: NodePlan) -> Plan:
    if isinstance(plan, ReferencePlan):
        return Plan(plan.kernel, [HostStep(partial(run_reference, plan.node), tuple(plan.node.inputs))])
    return plan if isinstance(plan, Plan) else Plan(plan.kernel)


@lru_cache(maxsize=1024)
def _allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
    is_large = math.prod(shape) * dtype.itemsize >= _LEAST_ALIGNED_BYTES
    empty: Callable[..., Any] = aligned_empty if is_large else np.empty
    return partial(empty, shape, dtype.numpy)


class ScheduledProgram(Program):
    _schedule: Schedule
    _apart: Callable[[], Program] | None = None
    """Where some tasks run as one step: the same with every task on its own, so that each can be timed."""

    def __init__(
        self,
        tasks: Sequence[Task],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Array],
        packed: PackedWeights | None,
        kernels: Sequence[str],
    ) -> None:
        super().__init__(tasks, inputs, outputs, constants, kernels)
        self._packed = {} if packed is None else packed
        # An output is computed in place, unless its bytes are an input's, a constant's or another output's.
        owners = {self._root(name): name for name in reversed(outputs) if self._root(name) in self._infos}
        self._owners = owners = dict(reversed(owners.items()))
        sources = {name: owners.get(self._root(name), self._root(name)) for name in outputs}
        self._copied = {name: source for name, source in sources.items() if owners.get(self._root(name)) != name}
        self._slots = {name: FIRST_EXTERNAL + index for index, name in enumerate([*inputs, *owners])}
        """Of the tensors that are the caller's arrays."""

    def _allocate_outputs_as(self, infos: Mapping[str, TensorInfo]) -> None:
        self._output_infos = infos
        self._allocators = {name: _allocator(infos[name].shape, infos[name].dtype) for name in self._owners.values()}

    def _constant_place(self, name: str, info: TensorInfo | None) -> Place:
        constant = self._constants[self._root(name)]
        return Place.fixed(constant if constant.flags.c_contiguous else aligned_copy(constant), info)

    def _packs_constants(self, task: Task, packing: Packing) -> bool:
        return all(self._is_constant(task.inputs[port]) for port in packing.sources)

    def _packed_weights(
        self, task: Task, name: str, packing: Packing, places: Mapping[str, Place]
    ) -> tuple[Hashable, Array]:
        """A packing of constants with its key, made now unless another program has made it."""
        key = (name, packing.form, *(self._root(task.inputs[port]) for port in packing.sources))
        if (array := self._packed.get(key)) is None:
            infos = packing.buffers(name)
            arrays = {own: aligned_empty(info.shape, info.dtype.numpy) for own, info in infos.items()}
            own_places = {own: Place.fixed(arrays[own], info) for own, info in infos.items()}
            Schedule(encode([Stage(packing.steps, {**places, **own_places})]), 0, 0).run(())
            array = self._packed.setdefault(key, arrays[name])
        return key, array

    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        if seconds is not None and self._apart:
            return self._apart().run(inputs, out, seconds)
        # On small tensors, comprehensions here would take longer than the kernels.
        results = {}
        external: list[Array] = []
        for name in self._inputs:
            external.append(inputs[name])
        for name, allocate in self._allocators.items():
            results[name] = array = out[name] if out and name in out else allocate()
            external.append(array)
        if seconds is None:
            self._schedule.run(tuple(external))
        else:
            marks: list[float] = []
            self._schedule.run(tuple(external), lambda: marks.append(time.perf_counter()))
            seconds += [after - before for before, after in pairwise(marks)]
        return self._with_copies(results, inputs, out or {}) if self._copied else results

    def _with_copies(self, results: Arrays, inputs: Arrays, out: Arrays) -> Arrays:
        for name, source in self._copied.items():
            array = next(found[source] for found in (results, inputs, self._constants) if source in found)
            array = array.reshape(self._output_infos[name].shape) if name in self._output_infos else array
            results[name] = out[name] if name in out else aligned_empty(array.shape, array.dtype)
            results[name][...] = array
        return {name: results[name] for name in self._outputs}
