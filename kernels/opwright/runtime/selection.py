"""Which kernel runs a node."""

from collections import defaultdict
from functools import cache, partial
from typing import Any

import numpy as np

from opwright.backends.cpu.plan import HostStep, Kernel, Plan
from opwright.backends.opencl.device import chosen_device
from opwright.backends.opencl.plan import MOST_ELEMENTS
from opwright.core.call import Backend
from opwright.core.status import Code, refusal
from opwright.ops.contract.operator import Arrays, Node

REFERENCE, VIEW, EMPTY = "reference", "view", "empty"


@cache
def _cpu_kernels() -> dict[str, list[Kernel]]:
    from opwright.backends.cpu.selection import KERNELS  # It imports Numba, which `import opwright` need not pay for.

    kernels = defaultdict(list)
    for kernel in KERNELS:
        for operator in kernel.operators:
            kernels[operator].append(kernel)
    return dict(kernels)


def kernels_for(operator: str) -> list[Kernel]:
    """In order of preference. An operator without any runs on its NumPy reference."""
    return _cpu_kernels().get(operator, [])


def check_backend(node: Node[Any], backend: Backend) -> None:
    """Refuses a back end that is named and cannot serve."""
    if backend is Backend.OPENCL:
        from opwright.backends.opencl.selection import choose  # The CPU's start need not pay for these planners.

        traits = chosen_device().traits
        is_view = node.operator.is_view and node.input.size <= MOST_ELEMENTS
        if not (is_view or _has_empty_tensor(node) or choose(node, traits)):
            message = f"{node.operator.name}: no opencl kernel serves this call; with backend auto it runs on the CPU"
            raise refusal("backend_supports", "backend", message, actual=backend, code=Code.UNSUPPORTED)
    if backend is Backend.CPU and not (node.operator.is_view or _has_empty_tensor(node) or choose_kernel(node)):
        message = f"{node.operator.name}: no cpu kernel serves this call; with backend auto it runs on the reference"
        raise refusal("backend_supports", "backend", message, actual=backend, code=Code.UNSUPPORTED)


def _has_empty_tensor(node: Node[Any]) -> bool:
    return not all(info.size for info in (*node.inputs.values(), *node.outputs.values()))


def choose_kernel(node: Node[Any]) -> Kernel | None:
    """For a node without an empty tensor."""
    if node.operator.needs_reference(node):
        return None
    return next((kernel for kernel in kernels_for(node.operator.name) if kernel.supports(node)), None)


def plan_node(node: Node[Any], backend: Backend = Backend.AUTO) -> Plan:
    """The best plan, falling back on the reference. Nothing is compiled yet."""
    if backend is not Backend.REFERENCE:
        if node.operator.is_view:
            return Plan(VIEW)
        if not any(info.size for info in node.outputs.values()):
            return Plan(EMPTY)
        if not _has_empty_tensor(node) and (kernel := choose_kernel(node)):
            plan = Plan(kernel.name)
            kernel.plan(node, plan)
            return plan
    return Plan(REFERENCE, [HostStep(partial(run_reference, node), tuple(node.inputs))])


def run_reference(node: Node[Any], inputs: Arrays) -> Arrays:
    """The reference's outputs, checked against the shape rule. They may be views of the inputs."""
    if not any(info.size for info in node.outputs.values()):
        return {name: np.empty(info.shape, info.dtype.numpy) for name, info in node.outputs.items()}
    with np.errstate(all="ignore"):
        results = node.operator.reference(node, inputs)
    outputs = {name: np.asarray(results[name]) for name in node.outputs}
    for name, array in outputs.items():
        info = node.outputs[name]
        if array.dtype != info.dtype.numpy or (array.shape != info.shape and not node.operator.bounded_outputs):
            raise AssertionError(
                f"{node.operator.name}'s reference gave {name} as {array.dtype} {array.shape}, "
                f"but its shape rule says {info.dtype} {info.shape}"
            )
    return outputs
