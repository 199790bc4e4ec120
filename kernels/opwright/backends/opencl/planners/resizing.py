"""Plans resize: one pass for each axis, from the tables that the operator's geometry gives."""

import math
from typing import Any

import numpy as np

from opwright.backends.opencl.plan import REALS, Kernel, Plan, Sizes, Traits, raw_type, typed
from opwright.backends.opencl.planners.moving import add_gather
from opwright.backends.opencl.planners.strided import axis_sizes
from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.core.tensor import dense_strides
from opwright.numerics.rounding import Rounding
from opwright.ops.contract.operator import Node
from opwright.ops.resize.params import Interpolation
from opwright.ops.resize.tables import (
    FRACTION_BITS,
    AxisTable,
    axis_tables,
    follows_tflite,
    stretches_of,
    tflite_table,
)


def _supports(node: Node[Any], traits: Traits) -> bool:
    has_exact_border = traits.has_float64 or math.isfinite(node.params.border_value)
    return node.input.dtype in REALS or (node.input.dtype in EIGHT_BIT and has_exact_border)


def _plan(node: Node[Any], plan: Plan) -> None:
    if not stretches_of(node) and node.input.quantization == node.output.quantization:
        add_gather(node, plan, (node.input.size,), [1])
    elif not (stretches_of(node) and follows_tflite(node)):
        # Shrinking first keeps every intermediate tensor within the size of the input or the output.
        tables = sorted(axis_tables(node), key=lambda table: len(table.indices) / node.input.shape[table.axis])
        size = node.input.shape[0]
        unchanged = [] if tables else [AxisTable(0, np.arange(size)[:, None], np.ones((size, 1)), np.zeros(size))]
        _add_passes(node, plan, tables or unchanged, False)
    else:
        tables = [tflite_table(node, stretch) for stretch in sorted(stretches_of(node))]
        if node.input.dtype is DType.UINT8:
            _add_float32_bilinear(node, plan, tables)
        else:
            tables.sort(key=lambda table: len(table.indices) / node.input.shape[table.axis])
            _add_passes(node, plan, [it._replace(weights=it.weights / 2**FRACTION_BITS) for it in tables], True)


def _add_passes(node: Node[Any], plan: Plan, tables: list[AxisTable], on_stored_values: bool) -> None:
    source, output, shape, buffer = node.input, node.output, list(node.input.shape), "input"
    working = DType.FLOAT32 if source.dtype.is_float else DType.FLOAT64
    picks = node.params.mode is Interpolation.NEAREST and source.quantization == output.quantization
    picks = picks and not any(table.border.any() for table in tables)
    for number, (axis, indices, weights, border) in enumerate(tables):
        first, last = number == 0, number == len(tables) - 1
        sizes: Sizes = {"size": shape[axis], "resized": len(indices), "inner": math.prod(shape[axis + 1 :])}
        shape[axis] = len(indices)
        sizes |= {"count": math.prod(shape), "taps": indices.shape[1]}
        target = "output" if last else plan.temporary(math.prod(shape) * (source.dtype if picks else working).itemsize)
        buffers = [buffer, target, plan.table(indices.astype(np.int32))]
        buffer = target
        if picks:
            plan.add_map("resize", "pick", {"T": raw_type(source.dtype.itemsize)}, buffers, sizes)
            continue
        with np.errstate(all="ignore"):
            starts = np.where(border == 0, 0, border * node.params.border_value)
            buffers += [plan.table(values.astype(working.numpy)) for values in (weights, starts)]
        dtypes = {"A": source.dtype if first else working, "T": output.dtype if last else working}
        if stored := not source.dtype.is_float:
            scales = (1, 1) if on_stored_values else (source.scale, output.scale)
            zeros = (0, 0) if on_stored_values else (source.zero_point, output.zero_point)
            rounding = Rounding.HALF_AWAY if on_stored_values else Rounding.HALF_EVEN
            sizes |= {"scale": np.float64(scales[0]), "output_scale": np.float64(scales[1]), "zeros": zeros}
            sizes |= {"rounding": list(Rounding).index(rounding), "low": output.dtype.limits[0]}
        plan.add_map("resize", "interpolate_quantized" if stored else "interpolate", typed(dtypes), buffers, sizes)


def _add_float32_bilinear(node: Node[Any], plan: Plan, tables: list[AxisTable]) -> None:
    """TFLite's uint8 form, in which the order of float32 steps decides the last bit."""
    # A missing second axis has the weights 1 and 0, which change nothing.
    unchanged = AxisTable(-1, np.zeros((1, 2)), np.array([[1, 0]]), np.zeros(1))
    axes = [
        (size, stride, next((1 + index for index, it in enumerate(tables) if it.axis == axis), 0))
        for axis, (size, stride) in enumerate(zip(node.output.shape, dense_strides(node.input.shape)))
    ]
    buffers = ["input", "output"]
    for table in (*tables, unchanged)[:2]:
        cells = table.indices * dense_strides(node.input.shape)[table.axis]
        buffers += [plan.table(cells.astype(np.int32)), plan.table(table.weights.astype(np.float32))]
    sizes: Sizes = {"count": node.output.size, **axis_sizes(axes, ("size", "stride", "table"), 8)}
    plan.add_map("resize", "float32_bilinear", {}, buffers, sizes)


KERNELS = [Kernel("opencl_resize", ("resize",), _supports, _plan)]
