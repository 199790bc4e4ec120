"""gather, and resize one axis after another."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.gather import TakeArgs, blend_rows, take_rows
from opwright.backends.cpu.kernels.indices import IndexRule
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.plan import INPUT, NOWHERE, OUTPUT, Buffer, Kernel, Plan, Step
from opwright.backends.cpu.planners.indices import checked_indices
from opwright.backends.cpu.planners.strided import run_lanes
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Node
from opwright.ops.indexing.indices import IndexParams, OutOfRange, placed
from opwright.ops.resize.params import Border, Coordinates, Interpolation
from opwright.ops.resize.tables import AxisTable, axis_tables


def take_step(source: Buffer, target: Buffer, info: TensorInfo, axis: int, indices: Buffer, count: int) -> Step:
    run, rows = math.prod(info.shape[axis + 1 :]) * info.dtype.itemsize, math.prod(info.shape[:axis]) * count
    arguments = TakeArgs(source, target, indices, info.shape[axis], count, run, NOWHERE, 1)
    return Step(take_rows(run_lanes(run)), arguments, rows, rows * (2 + run // 32))


def index_rule(params: IndexParams) -> IndexRule:
    way = params.out_of_range
    return IndexRule(params.negative_indices, way is not OutOfRange.CLAMP, way is OutOfRange.ERROR)


def _plan_gather(node: Node[Any], plan: Plan) -> None:
    params, count = node.params, node.inputs["indices"].size
    rule = index_rule(params)
    rows = checked_indices(node, plan, "indices", {"input": params.axis}, partial(placed, params=params), rule)
    plan.steps.append(take_step(INPUT, OUTPUT, node.input, params.axis, rows, count))


def _passes(node: Node[Any], plan: Plan, between: DType) -> Iterator[tuple[AxisTable, Buffer, TensorInfo, Buffer]]:
    """Each axis's table, source and target. The innermost axis is the slowest, so it meets the smallest tensor."""

    def order(table: AxisTable) -> tuple[bool, int]:
        grows = len(table.indices) > node.input.shape[table.axis]
        return grows, -table.axis if grows else table.axis

    tables, source, info = sorted(axis_tables(node), key=order), INPUT, node.input
    for table in tables:
        shape = (*info.shape[: table.axis], len(table.indices), *info.shape[table.axis + 1 :])
        result = TensorInfo(shape=shape, dtype=between)
        target = OUTPUT if table is tables[-1] else plan.temporary(f"along {table.axis}", result)
        yield table, source, info, target
        source, info = target, result


def _reads_no_border(node: Node[Any]) -> bool:
    params = node.params
    return (
        bool(params.axes)
        and params.border is Border.REPLICATE
        and params.coordinates is not Coordinates.TF_CROP_AND_RESIZE
    )


def _supports_nearest(node: Node[Any]) -> bool:
    copies = node.params.mode is Interpolation.NEAREST and node.input.quantization == node.output.quantization
    return copies and _reads_no_border(node)


def _plan_nearest(node: Node[Any], plan: Plan) -> None:
    for table, source, info, target in _passes(node, plan, node.input.dtype):
        indices = plan.table(np.ascontiguousarray(table.indices[:, 0], np.int64))
        plan.steps.append(take_step(source, target, info, table.axis, indices, len(table.indices)))


def _supports_linear(node: Node[Any]) -> bool:
    two_taps = node.params.mode is Interpolation.LINEAR and not node.params.antialias
    return two_taps and node.input.dtype in WIDENED and _reads_no_border(node)


def _plan_linear(node: Node[Any], plan: Plan) -> None:
    for table, source, info, target in _passes(node, plan, DType.FLOAT32):
        (count, taps), inner = table.indices.shape, math.prod(info.shape[table.axis + 1 :])
        indices = plan.table(np.ascontiguousarray(table.indices.T, np.int64))
        weights = plan.table(np.ascontiguousarray(table.weights.T, np.float32))
        arguments = TakeArgs(source, target, indices, info.shape[table.axis], count, inner, weights, taps)
        code = blend_rows(info.dtype, node.output.dtype if target == OUTPUT else DType.FLOAT32, inner == 1)
        rows = math.prod(info.shape[: table.axis]) * count
        plan.steps.append(Step(code, arguments, rows, rows * taps * (1 + 2 * inner // LANES)))


KERNELS = [
    Kernel("take_rows", ("gather",), lambda node: not node.params.batch_dims, _plan_gather),
    Kernel("resize_nearest", ("resize",), _supports_nearest, _plan_nearest),
    Kernel("resize_linear", ("resize",), _supports_linear, _plan_linear),
]
