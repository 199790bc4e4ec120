"""Whether nodes run on an OpenCL device or on the CPU, and the program for either."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from opwright.backends.cpu.plan import Plan
from opwright.backends.opencl import plan as opencl
from opwright.backends.opencl.device import Device, chosen_device
from opwright.core.call import Backend
from opwright.core.dtypes import Array, DType
from opwright.core.memory import aligned_empty
from opwright.core.settings import settings
from opwright.core.status import OpwrightError
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Node
from opwright.ops.registry import find_operator
from opwright.runtime.copying import contiguous
from opwright.runtime.device_program import DevicePlan, DeviceProgram
from opwright.runtime.program import PackedWeights, Program, Task
from opwright.runtime.selection import VIEW, plan_node

AnyProgram = Program | DeviceProgram
DEVICE_COPY = "opencl_copy"

# Rough rates for `auto`, each rounded in the CPU's favour. docs/gpu.md shows what they pick.
_CPU_WORK_PER_THREAD = 60e9
_CPU_BYTES_PER_THREAD = 20e9
_GPU_WORK_PER_UNIT = 30e9
_LEAST_UNITS = 16
_MOST_UNITS = 256
_TRANSFER_BYTES = 4e9
_RUN_SECONDS, _LAUNCH_SECONDS = 200e-6, 15e-6
_LEAST_GAIN = 1.5


def _bytes(node: Node[Any]) -> int:
    return sum(info.nbytes for info in (*node.inputs.values(), *node.outputs.values()))


def _device_wins(nodes: Sequence[Node[Any]], moved_bytes: int, units: int) -> bool:
    work, touched = sum(node.operator.work(node) for node in nodes), sum(map(_bytes, nodes))
    on_cpu = max(work / _CPU_WORK_PER_THREAD, touched / _CPU_BYTES_PER_THREAD) / settings().threads
    on_device = _RUN_SECONDS + len(nodes) * _LAUNCH_SECONDS + moved_bytes / _TRANSFER_BYTES
    return on_cpu > _LEAST_GAIN * (on_device + work / (_GPU_WORK_PER_UNIT * units))


def _automatic_device(nodes: Sequence[Node[Any]], moved_bytes: int) -> Device | None:
    # No driver is loaded for work on which even the largest GPU would lose.
    if not _device_wins(nodes, moved_bytes, _MOST_UNITS):
        return None
    try:
        device = chosen_device()
    except OpwrightError:
        return None
    fits = 2 * max(map(_bytes, nodes)) + moved_bytes <= device.most_buffer_bytes
    suits = device.traits.is_gpu and device.traits.units >= _LEAST_UNITS and fits
    return device if suits and _device_wins(nodes, moved_bytes, device.traits.units) else None


def _plan_on(device: Device, node: Node[Any]) -> Plan:
    from opwright.backends.opencl.selection import plan_launches  # The CPU's start need not pay for these planners.

    launched = plan_launches(node, device.traits)
    return DevicePlan(launched.kernel, device=device, launched=launched) if launched else plan_node(node)


def plan_nodes(nodes: Sequence[Node[Any]], backend: Backend, moved_bytes: int) -> list[Plan]:
    """The plans of one program, whose inputs and outputs, constants aside, have `moved_bytes`."""
    if backend is Backend.OPENCL:
        return [_plan_on(chosen_device(), node) for node in nodes]
    working = [node for node in nodes if not node.operator.is_view]
    if backend is Backend.AUTO and (device := _automatic_device(working, moved_bytes)):
        plans = [_plan_on(device, node) for node in nodes]
        # A node on the CPU adds its transfers. Its own time is the same either way.
        on_cpu = [node for node, it in zip(nodes, plans) if not isinstance(it, DevicePlan) and it.kernel != VIEW]
        moved = [node for node, it in zip(nodes, plans) if isinstance(it, DevicePlan)]
        waits = int(len(on_cpu) * _RUN_SECONDS * _TRANSFER_BYTES)
        if _device_wins(moved, moved_bytes + sum(map(_bytes, on_cpu)) + waits, device.traits.units):
            return plans
    return [plan_node(node, backend) for node in nodes]


def make_program(
    tasks: Sequence[Task],
    inputs: Sequence[str],
    outputs: Sequence[str],
    constants: Mapping[str, Array],
    packed: PackedWeights | None,
    plans: Sequence[Plan],
) -> AnyProgram:
    if any(isinstance(plan, DevicePlan) for plan in plans):
        return DeviceProgram(tasks, inputs, outputs, constants, packed, plans)
    return Program(tasks, inputs, outputs, constants, packed, plans=plans)


def gathered_on_device(array: Array) -> Array:
    """A dense copy, for which the device is sent the array's whole span of memory, holes and all."""
    if not array.size:
        return aligned_empty(array.shape, array.dtype)
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = contiguous(array)
    strides = tuple(stride // array.itemsize for stride in array.strides)
    length = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, strides))
    if length > opencl.MOST_ELEMENTS:
        return gathered_on_device(contiguous(array))
    span = np.lib.stride_tricks.as_strided(array.view(f"u{array.itemsize}"), (length,), (array.itemsize,))
    return (
        _gatherer(chosen_device(), array.shape, strides, length, DType.of(span.dtype))
        .as_function()(span)
        .view(array.dtype)
    )


@lru_cache(maxsize=64)
def _gatherer(
    device: Device, shape: tuple[int, ...], strides: tuple[int, ...], length: int, dtype: DType
) -> DeviceProgram:
    from opwright.backends.opencl.planners.moving import add_gather

    operator, launched = find_operator("copy"), opencl.Plan(DEVICE_COPY, device.traits)
    infos = {"input": TensorInfo(shape=(length,), dtype=dtype)}, {"output": TensorInfo(shape=shape, dtype=dtype)}
    node = Node(operator, operator.params(), *infos)
    add_gather(node, launched, shape, list(strides))
    task = Task(node, {"input": "input"}, {"output": "output"})
    plan = DevicePlan(DEVICE_COPY, device=device, launched=launched)
    return DeviceProgram([task], ["input"], ["output"], {}, None, [plan])
