"""The back end of OpenCL kernels."""

from functools import cache
from typing import Any

from opwright.backends.interface import Backend, has_empty_tensor
from opwright.backends.opencl.plan import MOST_ELEMENTS, Kernel, Plan, Traits
from opwright.core.forking import delay_fork
from opwright.ops.contract.operator import Node


@cache
@delay_fork()
def _kernels_for(operator: str) -> list[Kernel]:
    from opwright.backends.opencl.selection import KERNELS  # The CPU's start need not pay for these planners.

    return [kernel for kernel in KERNELS if operator in kernel.operators]


class OpenClBackend(Backend):
    def __init__(self, traits: Traits) -> None:
        self._traits = traits

    def kernel_names(self, operator: str) -> list[str]:
        return list(dict.fromkeys(kernel.name for kernel in _kernels_for(operator)))

    def supports(self, node: Node[Any]) -> bool:
        is_view = node.operator.is_view and node.input.size <= MOST_ELEMENTS
        return is_view or has_empty_tensor(node) or self._choose_kernel(node) is not None

    def plan(self, node: Node[Any]) -> Plan | None:
        if (kernel := self._choose_kernel(node)) is None:
            return None
        plan = Plan(kernel.name, self._traits)
        kernel.plan(node, plan)
        return plan

    def _choose_kernel(self, node: Node[Any]) -> Kernel | None:
        fits = all(0 < info.size <= MOST_ELEMENTS for info in (*node.inputs.values(), *node.outputs.values()))
        if not fits or node.operator.needs_reference(node):
            return None
        return next((it for it in _kernels_for(node.operator.name) if it.supports(node, self._traits)), None)
