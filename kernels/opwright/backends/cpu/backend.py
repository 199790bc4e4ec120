"""The back end of Numba kernels."""

from collections import defaultdict
from functools import cache
from typing import Any

from opwright.backends.cpu.plan import Kernel, Plan
from opwright.backends.interface import EMPTY, VIEW, Backend, has_empty_tensor
from opwright.core.forking import delay_fork
from opwright.ops.contract.operator import Node


@cache
@delay_fork()
def _kernels_by_operator() -> dict[str, list[Kernel]]:
    from opwright.backends.cpu.selection import KERNELS  # It imports Numba, which `import opwright` need not pay for.

    kernels = defaultdict(list)
    for kernel in KERNELS:
        for operator in kernel.operators:
            kernels[operator].append(kernel)
    return dict(kernels)


def kernels_for(operator: str) -> list[Kernel]:
    """In order of preference."""
    return _kernels_by_operator().get(operator, [])


def choose_kernel(node: Node[Any]) -> Kernel | None:
    if node.operator.needs_reference(node):
        return None
    empty = {port for port, info in (node.inputs | node.outputs).items() if not info.size}
    kernels = (kernel for kernel in kernels_for(node.operator.name) if empty.issubset(kernel.may_be_empty))
    return next((kernel for kernel in kernels if kernel.supports(node)), None)


class CpuBackend(Backend):
    def kernel_names(self, operator: str) -> list[str]:
        return list(dict.fromkeys(kernel.name for kernel in kernels_for(operator)))

    def supports(self, node: Node[Any]) -> bool:
        return node.operator.is_view or has_empty_tensor(node) or choose_kernel(node) is not None

    def plan(self, node: Node[Any]) -> Plan | None:
        if node.operator.is_view:
            return Plan(VIEW)
        if not any(info.size for info in node.outputs.values()):
            return Plan(EMPTY)
        if (kernel := choose_kernel(node)) is None:
            return None
        plan = Plan(kernel.name)
        kernel.plan(node, plan)
        return plan
