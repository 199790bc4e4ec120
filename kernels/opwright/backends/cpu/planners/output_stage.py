"""Plans the output stage of a sum of products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.backends.cpu.kernels.gemm.arguments import TILE_COLUMNS
from opwright.backends.cpu.kernels.output_stage import Scaling, Stage, StageArgs
from opwright.backends.cpu.kernels.quantization import map_table
from opwright.backends.cpu.plan import NOWHERE, OUTPUT, Buffer, Plan
from opwright.backends.cpu.planners.broadcasting import Source, add_map
from opwright.backends.cpu.planners.strided import View, add_copy
from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.ops.contract.operator import Node
from opwright.ops.elementwise.activation import activation_table
from opwright.ops.linear.requantization import Requantization, Requantizer, requantizer_of


def per_channel(values: ArrayLike, channels: int, dtype: DType) -> Array:
    """The values, repeated to one for each channel, and spare ones after them so that whole vectors can be loaded."""
    padded = np.zeros(channels + TILE_COLUMNS, dtype.numpy)
    padded[:channels].reshape(-1, np.size(values))[...] = np.reshape(values, -1)
    return padded


def plan_stage(node: Node[Any], plan: Plan, channels: int) -> tuple[Stage, StageArgs]:
    dtype, activation = node.output.dtype, node.params.activation
    a, b = activation.constants
    unused = StageArgs(0, 0, a, b, 0, False, NOWHERE, NOWHERE, NOWHERE, NOWHERE, NOWHERE, NOWHERE)
    if dtype.is_float:
        low, high = activation.clamp() or (-math.inf, math.inf)
        return Stage(dtype, None, None if activation.clamp() else activation.function), unused._replace(
            low=low, high=high
        )
    requantizer = requantizer_of(node)
    if requantizer is None:
        return Stage(dtype, Scaling.RAW), unused

    def table(values: ArrayLike, dtype: DType) -> Buffer:
        return plan.table(per_channel(values, channels, dtype))

    zero = requantizer.zero_point
    arguments = unused._replace(low=requantizer.low - zero, high=requantizer.high - zero, zero_point=zero)
    # A store keeps the low byte, whichever sign the type has.
    if not requantizer.mode.is_fixed_point:
        scaling = Scaling.FLOAT32 if requantizer.mode is Requantization.FLOAT32 else Scaling.FLOAT64
        return Stage(DType.UINT8, scaling), arguments._replace(scale=table(requantizer.scale, DType.FLOAT64))
    left, right, nudge, away = _fixed_point_terms(requantizer)
    return Stage(DType.UINT8, Scaling.HIGH_HALF if right.min() >= 32 else Scaling.WIDE), arguments._replace(
        # Negative sums that a ReLU clamps anyway need no tie-break of their own.
        any_away=bool(away.any()) and requantizer.low < zero,
        multiplier=table(requantizer.multiplier, DType.INT32),
        nudge=table(nudge, DType.INT64),
        away=table(away, DType.INT64),
        left=table(left, DType.INT32),
        right=table(right, DType.INT32),
    )


def _fixed_point_terms(requantizer: Requantizer) -> tuple[Array, Array, Array, Array]:
    shift = np.where(requantizer.multiplier == 0, -1, requantizer.shift).astype(np.int64)
    nothing = np.zeros_like(shift)
    if requantizer.mode is not Requantization.DOUBLE_ROUNDING:
        right = 31 - shift
        return nothing, right, nothing if requantizer.mode is Requantization.TRUNCATE else 1 << right >> 1, nothing
    second = np.maximum(-shift, 0)
    return np.maximum(shift, 0), 31 + second, 2**30 + (1 << second >> 1 << 31), (second > 0) * 2**31


def with_table_pass(plan_sums: Callable[[Node[Any], Plan], None]) -> Callable[[Node[Any], Plan], None]:
    """On 8 bits, an activation that is no clamp is a second pass over the output, as it is in ACL."""

    def plan_both(node: Node[Any], plan: Plan) -> None:
        plan_sums(node, plan)
        output, activation = node.output, node.params.activation
        if output.dtype in EIGHT_BIT and not activation.clamp():
            sums = plan.temporary("<before activation>", output)
            add_copy(plan, View.of(OUTPUT, output), View.of(sums, output), 1)
            code, table = map_table(DType.UINT8, DType.UINT8), activation_table(activation, output, output)
            add_map(plan, code, output.shape, [Source(sums, output.shape)], table=table, cost=8)

    return plan_both
