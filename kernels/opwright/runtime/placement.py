"""Whether the back end `auto` takes an OpenCL device for some nodes: an estimate of their time on either side."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.backends.interface import VIEW, NodePlan
from opwright.backends.opencl import plan as opencl
from opwright.backends.opencl.device import Device, chosen_device
from opwright.core.settings import settings
from opwright.core.status import OpwrightError
from opwright.core.symbols import total
from opwright.ops.contract.operator import Node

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
    return total(info.nbytes for info in (*node.inputs.values(), *node.outputs.values()))


class Workload(NamedTuple):
    launches: int
    work: int
    touched_bytes: int
    moved_bytes: int
    """Those that go to the device and come back."""

    @classmethod
    def of(cls, nodes: Sequence[Node[Any]], moved_bytes: int) -> "Workload":
        nodes = [node for node in nodes if not node.operator.is_view]
        return cls(
            len(nodes), total(node.operator.work(node) for node in nodes), total(map(_bytes, nodes)), moved_bytes
        )


def _device_wins(load: Workload, units: int) -> bool:
    on_cpu = max(load.work / _CPU_WORK_PER_THREAD, load.touched_bytes / _CPU_BYTES_PER_THREAD) / settings().threads
    on_device = _RUN_SECONDS + load.launches * _LAUNCH_SECONDS + load.moved_bytes / _TRANSFER_BYTES
    return on_cpu > _LEAST_GAIN * (on_device + load.work / (_GPU_WORK_PER_UNIT * units))


def suitable_device(load: Workload) -> Device | None:
    """A GPU that would win if it had a kernel and room for every node."""
    # No driver is loaded for work on which even the largest GPU would lose.
    if not _device_wins(load, _MOST_UNITS):
        return None
    try:
        device = chosen_device()
    except OpwrightError:
        return None
    suits = device.traits.is_gpu and device.traits.units >= _LEAST_UNITS
    return device if suits and _device_wins(load, device.traits.units) else None


def promising_device(nodes: Sequence[Node[Any]], moved_bytes: int) -> Device | None:
    """A GPU that would win if it had a kernel for every node."""
    device = suitable_device(Workload.of(nodes, moved_bytes))
    largest = (_bytes(node) for node in nodes if not node.operator.is_view)
    return device if device and 2 * max(largest) + moved_bytes <= device.most_buffer_bytes else None


def plans_pay_off(device: Device, nodes: Sequence[Node[Any]], plans: Sequence[NodePlan], moved_bytes: int) -> bool:
    """A node that stays on the CPU adds its transfers. Its own time is the same either way."""
    on_device = [node for node, plan in zip(nodes, plans) if isinstance(plan, opencl.Plan)]
    on_cpu = [node for node, plan in zip(nodes, plans) if not isinstance(plan, opencl.Plan) and plan.kernel != VIEW]
    waits = int(len(on_cpu) * _RUN_SECONDS * _TRANSFER_BYTES)
    return _device_wins(Workload.of(on_device, moved_bytes + sum(map(_bytes, on_cpu)) + waits), device.traits.units)
