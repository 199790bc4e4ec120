"""Plans powers, and trigonometric and hyperbolic functions."""

from typing import Any

from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.kernels.special_functions import (
    EXPONENTS,
    SPECIAL_FUNCTIONS,
    map_power,
    map_special_function,
)
from opwright.backends.cpu.plan import Kernel, Plan
from opwright.backends.cpu.planners.broadcasting import add_map, ports
from opwright.backends.cpu.planners.lines import on_floats
from opwright.ops.contract.operator import Node


def _plan_function(node: Node[Any], plan: Plan) -> None:
    code = map_special_function(node.operator.name, node.input.dtype)
    add_map(plan, code, node.output.shape, ports(node, "input"), cost=60)


def _supports_power(node: Node[Any]) -> bool:
    return node.output.dtype in WIDENED and node.inputs["b"].dtype in EXPONENTS


def _plan_power(node: Node[Any], plan: Plan) -> None:
    code = map_power(node.output.dtype, node.inputs["b"].dtype)
    add_map(plan, code, node.output.shape, ports(node, "a", "b"), cost=120)


KERNELS = [
    Kernel("map_special_function", tuple(SPECIAL_FUNCTIONS), on_floats, _plan_function),
    Kernel("map_power", ("pow",), _supports_power, _plan_power),
]
