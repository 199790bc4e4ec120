"""Which OpenCL kernel runs a node."""

from typing import Any

from opwright.backends.opencl.plan import MOST_ELEMENTS, Kernel, Plan, Traits
from opwright.backends.opencl.planners import elementwise, moving, pooling, products, resizing, rows
from opwright.ops.contract.operator import Node

KERNELS = [kernel for module in (moving, pooling, products, elementwise, rows, resizing) for kernel in module.KERNELS]


def choose(node: Node[Any], traits: Traits) -> Kernel | None:
    if not all(0 < info.size <= MOST_ELEMENTS for info in (*node.inputs.values(), *node.outputs.values())):
        return None
    if node.operator.needs_reference(node):
        return None
    return next((it for it in KERNELS if node.operator.name in it.operators and it.supports(node, traits)), None)


def plan_launches(node: Node[Any], traits: Traits) -> Plan | None:
    """None if no kernel serves the node. Nothing is compiled yet."""
    if (kernel := choose(node, traits)) is None:
        return None
    plan = Plan(kernel.name, traits)
    kernel.plan(node, plan)
    return plan
