"""cast, quantize and dequantize to and from the narrow types. A table knows each type, so one kernel serves all."""

from typing import Any

import numpy as np

from opwright.backends.cpu.kernels import quantization as kernels
from opwright.backends.cpu.kernels.broadcasting import Constants
from opwright.backends.cpu.kernels.elementwise import map_cast
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.plan import Kernel, Plan
from opwright.backends.cpu.planners.broadcasting import Source, add_map, ports, table_source
from opwright.backends.cpu.planners.quantization import has_whole_blocks, scaled_operands
from opwright.core.dtypes import DType
from opwright.numerics.conversion import converted, every_stored_value
from opwright.numerics.rounding import ExponentRounding, Overflow, Rounding, round_to_narrow, saturate
from opwright.ops.contract.operator import Node
from opwright.ops.quantization.operators import Scaling

_COST = 40


def _widens(node: Node[Any]) -> bool:
    return all(info.dtype in WIDENED or info.dtype.itemsize == 1 for info in node.inputs.values())


def _float_values(dtype: DType) -> Any:
    with np.errstate(invalid="ignore"):
        return converted(every_stored_value(dtype), DType.FLOAT32)


def _in_float32(node: Node[Any], plan: Plan, source: Source) -> Source:
    """The source itself, or a temporary with the same values. Those that are no inputs are float32 already."""
    info = node.inputs.get(source.buffer.name)
    if info is None or info.dtype is DType.FLOAT32:
        return source
    wide = plan.temporary(f"wide {source.buffer.name}", info.replace(dtype=DType.FLOAT32, quantization=None))
    if info.dtype in WIDENED:
        code, table = map_cast(info.dtype, DType.FLOAT32, False), None
    else:
        code, table = kernels.map_table(DType.UINT8, DType.UINT32), _float_values(info.dtype)
    add_map(plan, code, source.shape, [source], table=table, target=wide)
    return source._replace(buffer=wide)


def _add_rounding(
    node: Node[Any], plan: Plan, sources: list[Source], rounding: Rounding, divide: bool, tensor_scale: float
) -> None:
    dtype = node.output.dtype
    if dtype.is_float:
        exponents = getattr(node.params, "exponent_rounding", ExponentRounding.NEAREST)
        with np.errstate(invalid="ignore"):
            values = _float_values(DType.BFLOAT16).astype(np.float64)
            table = round_to_narrow(values, dtype, node.params.overflow, exponents)
        code = kernels.map_to_narrow_floats(divide)
    else:
        table, code = (
            saturate(np.array(kernels.TABULATED_STEPS), dtype),
            kernels.map_to_narrow_integers(rounding, divide),
        )
    sources = [_in_float32(node, plan, source) for source in sources]
    add_map(plan, code, sources[0].shape, sources, Constants(tensor_scale), table=table.view(np.uint8), cost=_COST)


def _supports_cast(node: Node[Any]) -> bool:
    target = node.output.dtype
    wraps = target.is_integer and node.params.overflow is Overflow.WRAP
    return node.input.dtype in WIDENED and target.is_narrow and not wraps


def _plan_cast(node: Node[Any], plan: Plan) -> None:
    unit = [table_source(plan, np.array(number, np.float32)) for number in (1, 0)]
    _add_rounding(node, plan, [*ports(node, "input"), *unit], Rounding.TRUNCATE, False, 1)


def _supports_quantize(node: Node[Any]) -> bool:
    target, points = node.output.dtype, node.inputs.get("zero_point")
    whole_points = target.is_float or not points or points.dtype.is_integer
    return node.input.dtype in WIDENED and target.itemsize == 1 and whole_points and _supports_scales(node)


def _plan_quantize(node: Node[Any], plan: Plan) -> None:
    params, sources = node.params, scaled_operands(node, plan, node.output, DType.FLOAT32)
    _add_rounding(
        node, plan, sources, params.result_rounding, params.scaling is Scaling.DIVIDE, params.tensor_scale or 1
    )


def _supports_scales(node: Node[Any]) -> bool:
    return _widens(node) and has_whole_blocks(node)


def _plan_dequantize(node: Node[Any], plan: Plan) -> None:
    stored, *others = scaled_operands(node, plan, node.input, DType.FLOAT32)
    sources = [stored, *(_in_float32(node, plan, source) for source in others)]
    code, table = kernels.map_from_narrow(node.output.dtype), _float_values(node.input.dtype)
    add_map(plan, code, stored.shape, sources, Constants(node.params.tensor_scale or 1), table=table, cost=_COST)


KERNELS = [
    Kernel("map_cast_narrow", ("cast",), _supports_cast, _plan_cast),
    Kernel("map_quantize_narrow", ("quantize",), _supports_quantize, _plan_quantize),
    Kernel("map_dequantize_narrow", ("dequantize",), _supports_scales, _plan_dequantize),
]
