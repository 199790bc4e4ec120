"""Plans the bilinear resize of quantised tensors along two neighbouring axes."""

import math
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.quantized_resize import TFLITE_WEIGHTS, BilinearArgs, Taps, resize_quantized
from opwright.backends.cpu.plan import INPUT, OUTPUT, Kernel, Plan, Step
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.ops.contract.operator import Node
from opwright.ops.resize.params import Border, Coordinates, Interpolation
from opwright.ops.resize.tables import AxisTable, axis_tables, follows_tflite, stretches_of, tflite_table


def _supports(node: Node[Any]) -> bool:
    params, axes = node.params, sorted(node.params.axes or ())
    if node.input.dtype not in TFLITE_WEIGHTS or len(axes) != 2 or axes[0] + 1 != axes[1]:
        return False
    two_taps = params.mode is Interpolation.LINEAR and not params.antialias
    inside = params.border is Border.REPLICATE and params.coordinates is not Coordinates.TF_CROP_AND_RESIZE
    return two_taps and inside and node.output.dtype is node.input.dtype


def _plan(node: Node[Any], plan: Plan) -> None:
    source, output, as_tflite = node.input, node.output, follows_tflite(node)
    tables = [tflite_table(node, stretch) for stretch in stretches_of(node)] if as_tflite else axis_tables(node)
    working = TFLITE_WEIGHTS[source.dtype] if as_tflite else DType.FLOAT64

    def taps(table: AxisTable) -> Taps:
        cells, weights = np.ascontiguousarray(table.indices), np.ascontiguousarray(table.weights, working.numpy)
        return Taps(plan.table(cells), plan.table(weights), source.shape[table.axis], len(cells))

    # The reference takes the axis that shrinks most first, and the order can decide a tie.
    first = min(tables, key=lambda table: len(table.indices) / source.shape[table.axis])
    rows, columns = sorted(tables, key=lambda table: table.axis)
    inner, items = math.prod(source.shape[columns.axis + 1 :]), math.prod(output.shape[: columns.axis])
    scales = (source.scale, source.zero_point, output.scale, output.zero_point)
    arguments = BilinearArgs(INPUT, OUTPUT, taps(rows), taps(columns), inner, first is rows, *scales)
    cost = 30 * (output.size // inner) * (1 + inner // LANES)
    plan.steps.append(Step(resize_quantized(source.dtype, as_tflite), arguments, items, cost))


KERNELS = [Kernel("resize_quantized", ("resize",), _supports, _plan)]
