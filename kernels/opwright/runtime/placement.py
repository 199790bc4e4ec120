"""Whether the back end `auto` takes an OpenCL device for some nodes: an estimate of their time on either side."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.backends.interface import VIEW, NodePlan
from opwright.backends.opencl import plan as opencl
from opwright.backends.opencl.device import Device, chosen_device
from opwright.core.dtypes import DType
from opwright.core.settings import settings
from opwright.core.status import OpwrightError
from opwright.core.symbols import total
from opwright.ops.contract.operator import Node

# Rates a second, and fixed costs. `python -m benchmarks.gpu auto` shows how well they pick.
_CPU_WORK_PER_THREAD, _CPU_BYTES_PER_THREAD, _CPU_PACKED_BYTES_PER_THREAD = 62e9, 14e9, 6e9
_THREAD_EXPONENT = 0.85
_GPU_WORK_PER_UNIT, _GPU_BYTES_PER_UNIT, _TENSOR_CORE_GAIN = 80e9, 15e9, 20
_STAGED_BYTES_PER_THREAD, _BUS_BYTES = 6e9, 35e9
_CPU_NODE_SECONDS, _GPU_NODE_SECONDS, _RUN_SECONDS = 10e-6, 15e-6, 150e-6
_LEAST_UNITS = 16
_LARGEST_GPU = opencl.Traits(is_gpu=True, units=256, has_float64=True, divides_exactly=True, capability=9)
_PRODUCTS = ("conv2d", "conv3d", "fully_connected", "matmul", "gemm", "attention")


def _bytes(node: Node[Any]) -> int:
    return total(info.nbytes for info in (*node.inputs.values(), *node.outputs.values()))


def _suits_tensor_cores(node: Node[Any]) -> bool:
    return node.operator.name in _PRODUCTS and next(iter(node.inputs.values())).dtype is DType.FLOAT16


class Workload(NamedTuple):
    launches: int
    work: int
    tensor_core_work: int
    """A part of `work`."""
    touched_bytes: int
    weight_bytes: int
    moved_bytes: int
    """Those that go to the device and come back."""

    @classmethod
    def of(cls, nodes: Sequence[Node[Any]], moved_bytes: int) -> "Workload":
        nodes = [node for node in nodes if not node.operator.is_view]
        works = [node.operator.work(node) for node in nodes]
        products = total(work for node, work in zip(nodes, works) if _suits_tensor_cores(node))
        layers = (node for node in nodes if node.operator.name in _PRODUCTS)
        weights = total(it.nbytes for node in layers for port, it in node.inputs.items() if port in ("weights", "b"))
        return cls(len(nodes), total(works), products, total(map(_bytes, nodes)), weights, moved_bytes)

    def cpu_seconds(self) -> float:
        shared = self.work / _CPU_WORK_PER_THREAD + self.touched_bytes / _CPU_BYTES_PER_THREAD
        # Weights that come with the call are packed in every run.
        shared += min(self.weight_bytes, self.moved_bytes) / _CPU_PACKED_BYTES_PER_THREAD
        return self.launches * _CPU_NODE_SECONDS + shared / math.pow(settings().threads, _THREAD_EXPONENT)

    def device_seconds(self, traits: opencl.Traits) -> float:
        work = self.work - traits.has_tensor_cores * self.tensor_core_work * (1 - 1 / _TENSOR_CORE_GAIN)
        kernels = (work / _GPU_WORK_PER_UNIT + self.touched_bytes / _GPU_BYTES_PER_UNIT) / traits.units
        transfers = self.moved_bytes / min(_STAGED_BYTES_PER_THREAD * settings().threads, _BUS_BYTES)
        return _RUN_SECONDS + self.launches * _GPU_NODE_SECONDS + kernels + transfers


def _device_wins(load: Workload, traits: opencl.Traits, waits: int = 0) -> bool:
    return load.cpu_seconds() > load.device_seconds(traits) + waits * _RUN_SECONDS


def suitable_device(load: Workload) -> Device | None:
    """A GPU that would win if it had a kernel and room for every node."""
    # No driver is loaded for work on which even the largest GPU would lose.
    if not _device_wins(load, _LARGEST_GPU):
        return None
    try:
        device = chosen_device()
    except OpwrightError:
        return None
    suits = device.traits.is_gpu and device.traits.units >= _LEAST_UNITS
    return device if suits and _device_wins(load, device.traits) else None


def promising_device(nodes: Sequence[Node[Any]], moved_bytes: int) -> Device | None:
    """A GPU that would win if it had a kernel for every node."""
    device = suitable_device(Workload.of(nodes, moved_bytes))
    largest = (_bytes(node) for node in nodes if not node.operator.is_view)
    return device if device and 2 * max(largest) + moved_bytes <= device.most_buffer_bytes else None


def plans_pay_off(device: Device, nodes: Sequence[Node[Any]], plans: Sequence[NodePlan], moved_bytes: int) -> bool:
    """A node that stays on the CPU adds its transfers. Its own time is the same either way."""
    on_device = [node for node, plan in zip(nodes, plans) if isinstance(plan, opencl.Plan)]
    on_cpu = [node for node, plan in zip(nodes, plans) if not isinstance(plan, opencl.Plan) and plan.kernel != VIEW]
    return _device_wins(Workload.of(on_device, moved_bytes + sum(map(_bytes, on_cpu))), device.traits, len(on_cpu))
