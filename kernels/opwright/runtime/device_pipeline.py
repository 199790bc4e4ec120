"""Runs a large batch on a device in parts, so that one part is copied while another is computed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from opwright.backends.interface import VIEW, NodePlan
from opwright.backends.opencl import plan as opencl
from opwright.backends.opencl.backend import OpenClBackend
from opwright.backends.opencl.device import STREAMS, chosen_device
from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Infos
from opwright.ops.elementwise.base import Elementwise
from opwright.runtime.batch_axis import node_keeps_items_apart
from opwright.runtime.device_program import DeviceProgram
from opwright.runtime.device_times import DeviceTimes, record_times
from opwright.runtime.program import PackedWeights, Program, Task
from opwright.runtime.staging import touched_empty

# Smaller parts cost more in launches than their overlap saves.
_LEAST_PART_BYTES = 6 << 20


class PipelinedProgram(DeviceProgram):
    """Its tasks are those of one part, and each part has a stream.

    The last part overlaps the one before it, so that all have one size.
    """

    streams = STREAMS

    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        shared = {name: inputs[name] for name in self._shared}
        batched = {name: inputs[name] for name in self._inputs if name not in shared}
        batch, size = next((len(array), self._infos[name].shape[0]) for name, array in batched.items())
        parts = [slice(start, start + size) for start in (*range(0, batch - size, size), batch - size)]
        if seconds is not None:
            results, times = self._results(batch, out), [list[float]() for _ in parts]
            for part, its_times in zip(parts, times):
                super().run(shared | _items(batched, part), _items(results, part), its_times)
            seconds += np.sum(times, 0).tolist()
            return results
        with self.device.held():
            self._bind()
            began = perf_counter()
            if shared:
                self._send(shared, 0)
                self.device.finish()
            for stream, part in enumerate(parts):
                self._send(_items(batched, part), stream)
                uploaded = perf_counter()
                self.launch(stream)
            results = self._results(batch, out)
            for stream, part in enumerate(parts):
                self._receive(_items(results, part), stream)
            self.device.finish()
            record_times(DeviceTimes(uploaded - began, perf_counter() - uploaded, 0))
        return results

    def _results(self, batch: int, out: Arrays | None) -> Arrays:
        infos = {name: self._infos[name] for name in self._outputs}
        return {
            name: out[name] if out and name in out else touched_empty((batch, *info.shape[1:]), info.dtype.numpy)
            for name, info in infos.items()
        }


def _items(arrays: Arrays, part: slice) -> Arrays:
    return {name: array[part] for name, array in arrays.items()}


def _holds_weights(task: Task, port: str) -> bool:
    return port in ("weights", "bias") or (port == "b" and task.node.operator.name == "matmul")


def _serves_every_part(task: Task, port: str, batch: int) -> bool:
    """Whether an operand that is not split is the same for all items."""
    node, info = task.node, task.node.inputs[port]
    if isinstance(node.operator, Elementwise):
        return info.rank < node.output.rank or info.shape[0] == 1
    return _holds_weights(task, port) or batch not in info.shape


def _can_split(task: Task, varying: Collection[str], batch: int) -> bool:
    node, ports = task.node, [port for port, name in task.inputs.items() if name in varying]
    scales = (info.quantization for info in (*map(node.inputs.__getitem__, ports), *node.outputs.values()))
    return (
        node_keeps_items_apart(node, ports, batch)
        and all(_serves_every_part(task, port, batch) for port in task.inputs if port not in ports)
        and not any(it and it.per_channel for it in scales)
    )


def _with_batch(task: Task, varying: Collection[str], size: int) -> Task:
    def resized(infos: Infos, names: Mapping[str, str]) -> dict[str, TensorInfo]:
        return {
            port: info.replace(shape=(size, *info.shape[1:])) if names.get(port) in varying else info
            for port, info in infos.items()
        }

    node = task.node
    node = replace(node, inputs=resized(node.inputs, task.inputs), outputs=resized(node.outputs, task.outputs))
    return replace(task, node=node)


def pipelined_program(
    tasks: Sequence[Task],
    inputs: Sequence[str],
    outputs: Sequence[str],
    constants: Mapping[str, Array],
    packed: PackedWeights | None,
    plans: Sequence[NodePlan],
) -> Program | None:
    """None unless the tensors are large, every task runs on the device, and all keep the items of a batch apart."""
    infos = {name: task.node.inputs[port] for task in tasks for port, name in task.inputs.items()}
    infos |= {name: task.node.outputs[port] for task in tasks for port, name in task.outputs.items()}
    weights = {name for task in tasks for port, name in task.inputs.items() if _holds_weights(task, port)}
    shared, batched = weights.intersection(inputs), [name for name in inputs if name not in weights]
    batch = infos[batched[0]].shape[0] if batched and infos[batched[0]].rank else 1
    moved_bytes = sum(infos[name].nbytes for name in (*batched, *outputs))
    parts = min(batch, moved_bytes // _LEAST_PART_BYTES, STREAMS)
    varying = infos.keys() - constants.keys() - shared
    on_device = all(isinstance(plan, opencl.Plan) or plan.kernel == VIEW for plan in plans)
    pays = parts > 1 and sum(infos[name].nbytes for name in shared) <= moved_bytes
    if not (pays and on_device and all(_can_split(task, varying, batch) for task in tasks)):
        return None
    tasks = [_with_batch(task, varying, opencl.ceil_div(batch, parts)) for task in tasks]
    backend = OpenClBackend(chosen_device().traits)
    replanned = [plan if plan.kernel == VIEW else backend.plan(task.node) for task, plan in zip(tasks, plans)]
    plans = [plan for plan in replanned if plan]
    if len(plans) < len(tasks):
        return None
    program = PipelinedProgram(tasks, inputs, outputs, constants, packed, plans, shared)
    return program if program.arena_bytes <= program.device.most_buffer_bytes else None
