"""Plans fill, range and triangular, with which models make their masks and positions."""

from typing import Any

from opwright.backends.cpu.kernels.elementwise import map_cast
from opwright.backends.cpu.kernels.positions import (
    COUNTED,
    FloatRangeArgs,
    IntegerRangeArgs,
    TriangleArgs,
    count_up,
    keep_triangle,
)
from opwright.backends.cpu.plan import INPUT, OUTPUT, Kernel, Plan, Step, always
from opwright.backends.cpu.planners.broadcasting import add_map, table_source, unsigned
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import WIDE_TYPES, DType
from opwright.numerics.conversion import constant
from opwright.ops.contract.operator import Node

_LOWEST, _HIGHEST = DType.INT64.limits


def _plan_fill(node: Node[Any], plan: Plan) -> None:
    bits = unsigned(node.output.dtype)
    value = constant(node.params.value, node.output.dtype).view(bits.numpy)
    add_map(plan, map_cast(bits, bits, False), (node.output.size,), [table_source(plan, value)], cost=1)


def _supports_range(node: Node[Any]) -> bool:
    numbers, output = (node.params.start, node.params.step), node.output
    is_whole = all(isinstance(number, int) and _LOWEST <= number <= _HIGHEST for number in numbers)
    return output.dtype in COUNTED and not output.quantization and (output.dtype.is_float or is_whole)


def _plan_range(node: Node[Any], plan: Plan) -> None:
    dtype, size = node.output.dtype, node.output.size
    arguments = (FloatRangeArgs if dtype.is_float else IntegerRangeArgs)(OUTPUT, node.params.start, node.params.step)
    plan.steps.append(Step(count_up(dtype), arguments, size, 8 * size // LANES))


def _plan_triangle(node: Node[Any], plan: Plan) -> None:
    params, source, (rows, columns) = node.params, node.input, node.input.shape[-2:]
    bounds = (params.diagonal, _HIGHEST) if params.upper else (_LOWEST, params.diagonal)
    arguments = TriangleArgs(INPUT, OUTPUT, rows, columns, *bounds, source.zero_point)
    code = keep_triangle(unsigned(source.dtype))
    plan.steps.append(Step(code, arguments, source.size // columns, 8 * source.size // LANES))


KERNELS = [
    Kernel("map_fill", ("fill",), always, _plan_fill),
    Kernel("count_up", ("range",), _supports_range, _plan_range),
    Kernel("keep_triangle", ("triangular",), lambda node: node.input.dtype in WIDE_TYPES, _plan_triangle),
]
