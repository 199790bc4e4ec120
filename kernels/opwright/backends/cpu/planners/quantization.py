"""quantize, dequantize and dynamic_quantize."""

from typing import Any

import numpy as np

from opwright.backends.cpu.kernels import quantization as kernels
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.plan import INPUT, Buffer, Kernel, Plan, Step, always
from opwright.backends.cpu.planners.broadcasting import Source, add_map, table_source
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.core.tensor import UNIT_QUANTIZATION, TensorInfo
from opwright.numerics.rounding import Rounding
from opwright.ops.contract.operator import Node
from opwright.ops.quantization.operators import Scaling

_QUANTIZE_COST = 16


def _scale_dtype(node: Node[Any]) -> DType:
    return node.inputs["scale"].dtype if "scale" in node.inputs else DType.FLOAT32


def has_whole_blocks(node: Node[Any]) -> bool:
    return not any(size % block for size, block in zip(node.input.shape, node.params.block_size or ()))


def _supports_scales(node: Node[Any], stored: TensorInfo) -> bool:
    return not stored.dtype.is_narrow and has_whole_blocks(node) and _scale_dtype(node) in WIDENED


def scaled_operands(node: Node[Any], plan: Plan, stored: TensorInfo, point_type: DType) -> list[Source]:
    """The values, the scales and the zero points, which have `point_type` unless they are an input.

    Each axis of a tensor in blocks becomes two.
    """
    shape, scale = stored.shape, node.inputs.get("scale")
    if scale is None:
        scales, points = (stored.quantization or UNIT_QUANTIZATION).along(stored.rank)
        return [Source(INPUT, shape), table_source(plan, scales), table_source(plan, points.astype(point_type.numpy))]
    if scale.size == 1:
        spread = []
    elif node.params.block_size:
        spread = [part for count in scale.shape for part in (count, 1)]
        shape = tuple(part for pair in zip(scale.shape, node.params.block_size) for part in pair)
    else:
        spread = [scale.size if axis == node.params.axis % stored.rank else 1 for axis in range(stored.rank)]
    if given := node.inputs.get("zero_point"):
        zero_points = Source(Buffer("zero_point"), spread if given.size > 1 else ())
    else:
        zero_points = table_source(plan, np.zeros((), point_type.numpy))
    return [Source(INPUT, shape), Source(Buffer("scale"), spread), zero_points]


def _supports_quantize(node: Node[Any]) -> bool:
    return node.input.dtype in WIDENED and node.output.dtype.itemsize <= 2 and _supports_scales(node, node.output)


def _plan_quantize(node: Node[Any], plan: Plan) -> None:
    params, sources = node.params, scaled_operands(node, plan, node.output, node.output.dtype)
    code = kernels.map_quantized(
        node.input.dtype,
        _scale_dtype(node),
        node.output.dtype,
        params.result_rounding,
        params.scaling is Scaling.DIVIDE,
    )
    add_map(plan, code, sources[0].shape, sources, cost=_QUANTIZE_COST)


def _plan_dequantize(node: Node[Any], plan: Plan) -> None:
    sources = scaled_operands(node, plan, node.input, node.input.dtype)
    code = kernels.map_dequantized(node.input.dtype, _scale_dtype(node), node.output.dtype)
    add_map(plan, code, sources[0].shape, sources)


def _plan_dynamic(node: Node[Any], plan: Plan) -> None:
    dtype, size, scale, zero_point = node.input.dtype, node.input.size, Buffer("scale"), Buffer("zero_point")
    chunks = -(-size // kernels.RANGE_CHUNK)
    ranges = plan.temporary("ranges", TensorInfo(shape=(chunks, 2), dtype=DType.FLOAT32))
    plan.steps += [
        Step(kernels.find_ranges(dtype), kernels.RangeArgs(INPUT, size, ranges), chunks, 2 * size // LANES),
        Step(kernels.span_ranges(), kernels.SpanArgs(ranges, chunks, scale, zero_point), 1, chunks),
    ]
    code = kernels.map_quantized(dtype, DType.FLOAT32, DType.UINT8, Rounding.HALF_EVEN, True)
    add_map(plan, code, (size,), [Source(INPUT, (size,)), Source(scale), Source(zero_point)], cost=_QUANTIZE_COST)


KERNELS = [
    Kernel("map_quantize", ("quantize",), _supports_quantize, _plan_quantize),
    Kernel("map_dequantize", ("dequantize",), lambda node: _supports_scales(node, node.input), _plan_dequantize),
    Kernel("map_dynamic_quantize", ("dynamic_quantize",), always, _plan_dynamic),
]
