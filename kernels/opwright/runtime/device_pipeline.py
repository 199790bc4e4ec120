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

# Smaller or more parts cost more in launches than their overlap saves.
_LEAST_PART_BYTES = 6 << 20
_MOST_PARTS = 4


class PipelinedProgram(DeviceProgram):
    """Its tasks are those of one part. The last part overlaps the one before it, so that all have one size."""

    streams = STREAMS

    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        batch, size = len(inputs[self._inputs[0]]), self._infos[self._inputs[0]].shape[0]
        parts = [slice(start, start + size) for start in (*range(0, batch - size, size), batch - size)]
        results = dict(out or {})

        def results_of(part: slice) -> Arrays:
            for name, info in ((it, self._infos[it]) for it in self._outputs if it not in results):
                results[name] = touched_empty((batch, *info.shape[1:]), info.dtype.numpy)
            return _items(results, part)

        if seconds is not None:
            times: list[list[float]] = [[] for _ in parts]
            for part, its_times in zip(parts, times):
                super().run(_items(inputs, part), results_of(part), its_times)
            seconds += np.sum(times, 0).tolist()
            return {name: results[name] for name in self._outputs}
        with self.device.held():
            self._bind()
            began = perf_counter()
            for number, part in enumerate(parts):
                stream = number % self.streams
                self._send({name: inputs[name][part] for name in self._inputs}, stream)
                uploaded = perf_counter()
                self.launch(stream)
                self._receive(results_of(part), stream)
            self.device.finish()
            record_times(DeviceTimes(uploaded - began, perf_counter() - uploaded, 0))
        return {name: results[name] for name in self._outputs}


def _items(arrays: Arrays, part: slice) -> Arrays:
    return {name: array[part] for name, array in arrays.items()}


def _serves_every_part(task: Task, port: str, batch: int) -> bool:
    """Whether a constant operand is the same for all items."""
    node, info = task.node, task.node.inputs[port]
    if isinstance(node.operator, Elementwise):
        return info.rank < node.output.rank or info.shape[0] == 1
    return port in ("weights", "bias", "b") or batch not in info.shape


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
    batch = infos[inputs[0]].shape[0] if inputs and infos[inputs[0]].rank else 1
    moved_bytes = sum(infos[name].nbytes for name in (*inputs, *outputs))
    parts, varying = min(batch, moved_bytes // _LEAST_PART_BYTES, _MOST_PARTS), infos.keys() - constants.keys()
    on_device = all(isinstance(plan, opencl.Plan) or plan.kernel == VIEW for plan in plans)
    if parts < 2 or not on_device or not all(_can_split(task, varying, batch) for task in tasks):
        return None
    tasks = [_with_batch(task, varying, opencl.ceil_div(batch, parts)) for task in tasks]
    backend = OpenClBackend(chosen_device().traits)
    replanned = [plan if plan.kernel == VIEW else backend.plan(task.node) for task, plan in zip(tasks, plans)]
    plans = [plan for plan in replanned if plan]
    return PipelinedProgram(tasks, inputs, outputs, constants, packed, plans) if len(plans) == len(tasks) else None
