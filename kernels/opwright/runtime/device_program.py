"""A program for an OpenCL device: weights stay there, and so does every tensor between input and output."""

from collections.abc import Callable, Collection, Hashable, Mapping, MutableMapping, Sequence
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any

from opwright.backends.interface import VIEW, NodePlan
from opwright.backends.opencl import plan as opencl
from opwright.backends.opencl.device import Bound, Memory, chosen_device
from opwright.core.deadline import check_deadline
from opwright.core.dtypes import Array
from opwright.ops.contract.operator import Arrays
from opwright.runtime.arena import Lifetime
from opwright.runtime.cpu_program import CpuProgram
from opwright.runtime.device_times import DeviceTimes, record_times
from opwright.runtime.program import PackedWeights, Program, Task
from opwright.runtime.staging import copy_from_pinned, copy_to_pinned, touched_empty

# After so much work for each compute unit the host waits for the device, so that it sees Ctrl-C and deadlines.
_MOST_QUEUED_WORK = 1 << 30


class DeviceProgram(Program):
    """A task whose plan is not the device's has its tensors fetched and its results sent back.

    Threads take turns on the device.
    """

    streams = 1
    """How many runs may be under way at once. Each has its own part of the device's arena."""

    def __init__(
        self,
        tasks: Sequence[Task],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Array],
        packed: PackedWeights | None,
        plans: Sequence[NodePlan],
        shared: Collection[str] = (),
    ) -> None:
        """`shared` names inputs that all streams read from the first one's part of the arena."""
        super().__init__(tasks, inputs, outputs, constants, [plan.kernel for plan in plans])
        self.device = chosen_device()
        self._tasks, self._plans, self._shared = tasks, plans, shared
        read = {name: task.node.inputs[port] for task in tasks for port, name in task.inputs.items()}
        self._infos = read | self._infos
        self._offsets = self._lay_out(self._lifetimes())
        self._stream_bytes = self.arena_bytes
        self.arena_bytes *= self.streams
        self._stages: list[list[Callable[[], None]]] = []
        """For each stream and task."""
        self._bursts: list[list[Callable[[], None]]] = []
        """The same, with neighbouring launches joined up to the work that may be queued."""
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
        for root in map(self._root, [*self._outputs, *self._shared]):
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

    def _part(self, key: Hashable, stream: int) -> Memory:
        """Never kept, so that an idle program does not hold on to an arena that has been replaced."""
        start = 0 if key in self._shared else stream * self._stream_bytes
        return self.device.arena(self.arena_bytes).after(start + self._offsets[key])

    def _bind(self) -> None:
        """Gives every launch its parts of the device's arena, unless they still hold."""
        self.device.arena(self.arena_bytes)
        if self._arena_number != self.device.arena_number:
            alone = [range(index, index + 1) for index in range(len(self._tasks))]
            launches = [[self._launches(it.start, stream) for it in alone] for stream in range(self.streams)]
            self._stages, self._bursts = (
                [[self._stage(tasks, own, stream) for tasks in groups] for stream, own in enumerate(launches)]
                for groups in (alone, self._burst_ranges())
            )
            self._arena_number = self.device.arena_number

    def _burst_ranges(self) -> list[range]:
        starts, queued = [0], 0
        for index, task in enumerate(self._tasks):
            if index and (queued > _MOST_QUEUED_WORK or self._on_cpu.keys() & {index - 1, index}):
                starts, queued = [*starts, index], 0
            queued += task.node.operator.work(task.node) // self.device.traits.units
        return [range(*it) for it in pairwise([*starts, len(self._tasks)])]

    def _stage(self, tasks: range, launches: Sequence[list[Bound]], stream: int) -> Callable[[], None]:
        if tasks.start in self._on_cpu:
            return partial(self._run_on_cpu, *self._on_cpu[tasks.start], stream)
        return partial(self.device.enqueue, [launch for index in tasks for launch in launches[index]], stream)

    def _launches(self, index: int, stream: int) -> list[Bound]:
        task, plan, resident = self._tasks[index], self._plans[index], self._resident[index]
        if not isinstance(plan, opencl.Plan):
            return []
        ports = {**task.inputs, **task.outputs}

        def memory(name: str) -> Memory:
            return resident.get(name) or self._part(self._root(ports[name]) if name in ports else (index, name), stream)

        launches = [it.launch for name, it in plan.packings.items() if name not in resident]
        launches += plan.launches
        return [self.device.bind(it, [memory(name) if name else None for name in it.buffers]) for it in launches]

    def _send(self, arrays: Arrays, stream: int) -> None:
        for name, array in arrays.items():
            self.device.upload(self._part(name, stream), array, stream, copy_to_pinned)

    def _receive(self, arrays: Arrays, stream: int) -> None:
        """They are filled once the device has finished."""
        for name, array in arrays.items():
            if (root := self._root(name)) in self._constants:
                array[...] = self._constants[root].reshape(array.shape)
            else:
                self.device.download(array, self._part(root, stream), stream, copy_from_pinned)

    def _allocate(self, name: str) -> Array:
        return touched_empty(self._infos[name].shape, self._infos[name].dtype.numpy)

    def _run_on_cpu(self, program: Program, fetched: list[str], stream: int) -> None:
        self._receive(arrays := {name: self._allocate(name) for name in fetched}, stream)
        self.device.finish()
        self._send(program.run(arrays), stream)

    def launch(self, stream: int = 0) -> None:
        """Starts every task on the inputs that are in the arena. The device is held, and `run` was its last use."""
        for number, burst in enumerate(self._bursts[stream]):
            if number:
                self.device.finish()
            check_deadline()
            burst()

    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        device = self.device
        with device.held():
            self._bind()
            began = perf_counter()
            self._send({name: inputs[name] for name in self._inputs}, 0)
            uploaded = perf_counter()
            if seconds is None:
                self.launch()
            else:
                device.finish()
                for stage in self._stages[0]:
                    started = perf_counter()
                    stage()
                    device.finish()
                    seconds.append(perf_counter() - started)
            results = {name: out[name] if out and name in out else self._allocate(name) for name in self._outputs}
            device.finish()
            computed = perf_counter()
            self._receive(results, 0)
            device.finish()
            record_times(DeviceTimes(uploaded - began, computed - uploaded, perf_counter() - computed))
        return results
