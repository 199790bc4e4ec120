"""The strided copy of a view, when its call names the back end opencl."""

from functools import lru_cache

import numpy as np

from opwright.backends.opencl import plan as opencl
from opwright.backends.opencl.device import Device, chosen_device
from opwright.core.dtypes import Array, DType
from opwright.core.forking import delay_fork
from opwright.core.memory import aligned_empty
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Node
from opwright.ops.registry import find_operator
from opwright.runtime.copying import contiguous
from opwright.runtime.device_program import DeviceProgram
from opwright.runtime.program import Task

DEVICE_COPY = "opencl_copy"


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
    program = _gatherer(chosen_device(), array.shape, strides, length, DType.of(span.dtype))
    return program.run({"input": span})["output"].view(array.dtype)


@lru_cache(maxsize=64)
@delay_fork()
def _gatherer(
    device: Device, shape: tuple[int, ...], strides: tuple[int, ...], length: int, dtype: DType
) -> DeviceProgram:
    from opwright.backends.opencl.planners.moving import add_gather

    operator, plan = find_operator("copy"), opencl.Plan(DEVICE_COPY, device.traits)
    infos = {"input": TensorInfo(shape=(length,), dtype=dtype)}, {"output": TensorInfo(shape=shape, dtype=dtype)}
    node = Node(operator, operator.params(), *infos)
    add_gather(node, plan, shape, list(strides))
    return DeviceProgram([Task.alone(node)], ["input"], ["output"], {}, None, [plan])
