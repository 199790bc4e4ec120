"""A program for an OpenCL device: weights stay there, and so does every tensor between input and output."""

from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from opwright.backends.interface import VIEW, NodePlan
from opwright.backends.opencl import plan as opencl
from opwright.backends.opencl.device import Bound, Memory, chosen_device
from opwright.core.deadline import check_deadline
from opwright.core.dtypes import Array
from opwright.core.memory import aligned_empty
from opwright.ops.contract.operator import Arrays
from opwright.runtime.arena import Lifetime
from opwright.runtime.cpu_program import CpuProgram
from opwright.runtime.device_times import DeviceTimes, record_times
from opwright.runtime.program import PackedWeights, Program, Task

# After so much work for each compute unit the host waits for the device, so that it sees Ctrl-C and deadlines.
_MOST_QUEUED_WORK = 1 << 30


class DeviceProgram(Program):
    """A task whose plan is not the device's has its tensors fetched and its results sent back.

    Threads take turns on the device.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Array],
        packed: PackedWeights | None,
        plans: Sequence[NodePlan],
    ) -> None:
        super().__init__(tasks, inputs, outputs, constants, [plan.kernel for plan in plans])
        self.device = chosen_device()
        self._tasks, self._plans = tasks, plans
        self._work = [task.node.operator.work(task.node) // self.device.traits.units for task in tasks]
        read = {name: task.node.inputs[port] for task in tasks for port, name in task.inputs.items()}
        self._infos = read | self._infos
        self._offsets = self._lay_out(self._lifetimes())
        self._stages: list[Callable[[], None]] = []
        self._arena_number = -1
        packed = {} if packed is None else packed
        self._on_cpu = {
            index: self._cpu_program(task, plan, packed)
            for index, (task, plan) in enumerate(zip(tasks, plans))
            if not isinstance(plan, opencl.Plan) and plan.kernel != VIEW
        }
        with self.device.held():
            self._resident = [
                self._settle(task, plan, packed) if isinstance(plan, opencl.Plan) else {}
                for task, plan in zip(tasks, plans)
            ]

    def _lifetimes(self) -> dict[Hashable, Lifetime]:
        def born(nbytes: int, index: int) -> Lifetime:
            return Lifetime(
                opencl.ceil_div(max(nbytes, 1), self.device.alignment) * self.device.alignment, index, index
            )

        lifetimes: dict[Hashable, Lifetime] = {name: born(self._infos[name].nbytes, 0) for name in self._inputs}
        for index, (task, plan) in enumerate(zip(self._tasks, self._plans)):
            for root in map(self._root, task.inputs.values()):
                if root in lifetimes:
                    lifetimes[root] = lifetimes[root]._replace(last=index)
            if plan.kernel != VIEW:
                lifetimes |= {name: born(self._infos[name].nbytes, index) for name in task.outputs.values()}
            if isinstance(plan, opencl.Plan):
                packings = plan.packings.items()
                repacked = {name: it.nbytes for name, it in packings if not self._is_constant(task.inputs[it.source])}
                for name, nbytes in (plan.temporaries | repacked).items():
                    lifetimes[index, name] = born(nbytes, index)
        for root in map(self._root, self._outputs):
            if root in lifetimes:
                lifetimes[root] = lifetimes[root]._replace(last=len(self._tasks))
        return lifetimes

    def _cpu_program(self, task: Task, plan: NodePlan, packed: PackedWeights) -> tuple[Program, list[str]]:
        """The program, and the tensors that it needs from the device."""
        names = dict.fromkeys(task.inputs.values())
        constants = {name: self._constants[self._root(name)] for name in names if self._is_constant(name)}
        fetched = [name for name in names if name not in constants]
        return CpuProgram([task], fetched, list(task.outputs.values()), constants, packed, [plan]), fetched

    def _settle(self, task: Task, plan: opencl.Plan, packed: MutableMapping[Hashable, Any]) -> dict[str, Memory]:
        """Puts a task's tables and weights on the device. The weights are shared with the owner's other programs."""
        device = self.device
        resident = {name: device.holding(table) for name, table in plan.tables.items()}
        for name, packing in plan.packings.items():
            if (root := self._root(task.inputs[packing.source])) in self._constants:
                if (key := (device, root, packing.form)) not in packed:
                    memories = [device.holding(self._constants[root]), device.allocate(packing.nbytes)]
                    device.enqueue([device.bind(packing.launch, memories)])
                    device.finish()
                    packed[key] = memories[1]
                resident[name] = packed[key]
        for port in task.inputs.keys() & {name for launch in plan.launches for name in launch.buffers if name}:
            if (root := self._root(task.inputs[port])) in self._constants:
                if (device, root) not in packed:
                    packed[device, root] = device.holding(self._constants[root])
                resident[port] = packed[device, root]
        return resident

    def _part(self, key: Hashable) -> Memory:
        """Never kept, so that an idle program does not hold on to an arena that has been replaced."""
        return self.device.arena(self.arena_bytes).after(self._offsets[key])

    def _bind(self) -> None:
        """Gives every launch its parts of the device's arena, unless they still hold."""
        self.device.arena(self.arena_bytes)
        if self._arena_number != self.device.arena_number:
            self._stages = [
                partial(self._run_on_cpu, *self._on_cpu[index])
                if index in self._on_cpu
                else partial(self.device.enqueue, self._launches(index))
                for index in range(len(self._tasks))
            ]
            self._arena_number = self.device.arena_number

    def _launches(self, index: int) -> list[Bound]:
        task, plan, resident = self._tasks[index], self._plans[index], self._resident[index]
        if not isinstance(plan, opencl.Plan):
            return []
        ports = {**task.inputs, **task.outputs}

        def memory(name: str) -> Memory:
            return resident.get(name) or self._part(self._root(ports[name]) if name in ports else (index, name))

        launches = [it.launch for name, it in plan.packings.items() if name not in resident]
        launches += plan.launches
        return [self.device.bind(it, [memory(name) if name else None for name in it.buffers]) for it in launches]

    def _fetch(self, name: str, array: Array | None = None) -> Array:
        info, root = self._infos[name], self._root(name)
        array = aligned_empty(info.shape, info.dtype.numpy) if array is None else array
        if root in self._constants:
            array[...] = self._constants[root].reshape(array.shape)
        else:
            self.device.download(array, self._part(root))
        return array

    def _run_on_cpu(self, program: Program, fetched: list[str]) -> None:
        for name, array in program.run({name: self._fetch(name) for name in fetched}).items():
            self.device.upload(self._part(name), array)

    def launch(self) -> None:
        """Starts every task on the inputs that are in the arena. The device is held, and `run` was its last use."""
        queued = 0
        for stage, work in zip(self._stages, self._work):
            if queued > _MOST_QUEUED_WORK:
                self.device.finish()
                queued = 0
            check_deadline()
            stage()
            queued += work

    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        device = self.device
        with device.held():
            self._bind()
            began = perf_counter()
            for name in self._inputs:
                device.upload(self._part(name), inputs[name])
            uploaded = perf_counter()
            if seconds is None:
                self.launch()
            else:
                for stage in self._stages:
                    started = perf_counter()
                    stage()
                    device.finish()
                    seconds.append(perf_counter() - started)
            device.finish()
            computed = perf_counter()
            results = {name: self._fetch(name, (out or {}).get(name)) for name in self._outputs}
            record_times(DeviceTimes(uploaded - began, computed - uploaded, perf_counter() - computed))
        return results
