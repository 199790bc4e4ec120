"""Plans divisions, shifts and signs of plain integers, and the masks of NaN and the infinities."""

from typing import Any

from opwright.backends.cpu.kernels import integer_arithmetic as kernels
from opwright.backends.cpu.kernels.broadcasting import Constants
from opwright.backends.cpu.plan import Kernel, Plan
from opwright.backends.cpu.planners.broadcasting import add_map, ports
from opwright.backends.cpu.planners.lines import on_floats
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import INTEGERS
from opwright.numerics.activations import NO_ACTIVATION
from opwright.ops.contract.operator import Node


def _on_indices(node: Node[Any]) -> bool:
    is_plain = not node.output.quantization and getattr(node.params, "activation", NO_ACTIVATION).is_identity
    return is_plain and node.output.dtype in kernels.INDEX_TYPES


def _plan_division(node: Node[Any], plan: Plan) -> None:
    name = "fmod" if getattr(node.params, "fmod", False) else node.operator.name
    code = kernels.map_integer_division(name, node.output.dtype)
    add_map(plan, code, node.output.shape, ports(node, "a", "b"), cost=20 * LANES)


def _plan_function(node: Node[Any], plan: Plan) -> None:
    code = kernels.map_integer_function(node.operator.name, node.output.dtype)
    add_map(plan, code, node.output.shape, ports(node, "input"))


def _plan_shift(node: Node[Any], plan: Plan) -> None:
    add_map(plan, kernels.map_shift(node.operator.name, node.output.dtype), node.output.shape, ports(node, "a", "b"))


def _plan_not_finite(node: Node[Any], plan: Plan) -> None:
    params, true = node.params, node.params.true_value
    if node.operator.name == "is_nan":
        marks = Constants(a=true)
    else:
        marks = Constants(b=true * params.detect_positive, c=true * params.detect_negative)
    add_map(plan, kernels.map_not_finite(node.input.dtype), node.output.shape, ports(node, "input"), marks)


KERNELS = [
    Kernel("map_integer_division", ("div", "floor_div", "mod"), _on_indices, _plan_division),
    Kernel("map_integer_function", tuple(kernels.INTEGER_FUNCTIONS), _on_indices, _plan_function),
    Kernel("map_shift", kernels.SHIFTS, lambda node: node.output.dtype in INTEGERS, _plan_shift),
    Kernel("map_not_finite", ("is_nan", "is_inf"), on_floats, _plan_not_finite),
]
