"""Scales and zero points that come as inputs: one, one for each index of an axis, or one for each block."""

import math
from typing import Any

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Int, Ints
from opwright.core.tensor import UNIT_QUANTIZATION, TensorInfo
from opwright.numerics.block_scales import SCALE_TYPES, spread_blocks
from opwright.ops.contract.operator import (
    Arity,
    Arrays,
    Node,
    Port,
)

SCALE_PORTS = (
    Port("scale", "In place of a quantization: one scale, a list along axis, or one for each block.", Arity.OPTIONAL),
    Port(
        "zero_point",
        "One, or shaped like scale; left out, 0. Of the stored type, or any beside a narrow one.",
        Arity.OPTIONAL,
    ),
)


class ScaleParams(Params):
    axis: Int = 1
    """The axis along which a `scale` input of rank 1 runs, or which a single block_size cuts. Left out, that
    cuts the axis along which there are fewer scales than values."""
    block_size: Ints | None = None
    """For a `scale` input of the input's rank: the cells that share a scale, along `axis` or along each axis.
    The last block may be short. Left out, the shapes must divide."""
    tensor_scale: float | None = None
    """Multiplies every scale, as NVFP4's second level does."""
    dtype: DType | None = None
    """Of the output. Left out: as the output states, else the zero point's (quantize) or the scale's (dequantize)."""


def check_scales(rules: Rules, params: ScaleParams) -> tuple[int, ...] | None:
    """Checks the `scale` and `zero_point` inputs. Gives a block size for each axis, unless scale is one or a list."""
    source, scale, points = rules.inputs["input"], rules.inputs.get("scale"), rules.inputs.get("zero_point")
    if (factor := params.tensor_scale) is not None:
        message = f"tensor_scale must be a positive number, not {factor}"
        rules.require(0 < factor < math.inf, "scale_positive", "params.tensor_scale", message)
        rules.require(scale, "scale_needed", "inputs.scale", "tensor_scale needs the input scale")
    if scale is None:
        rules.require(points is None, "scale_needed", "inputs.scale", "the input zero_point needs the input scale")
        rules.require(not params.block_size, "scale_needed", "inputs.scale", "block_size needs the input scale")
        return None
    rules.dtype("scale", SCALE_TYPES)
    if points:
        message = (
            f"zero_point must be one value or have the shape of scale, {list(scale.shape)}, not {list(points.shape)}"
        )
        fits = points.shape == scale.shape or points.size == 1
        rules.require(fits, "zero_point_count", "inputs.zero_point.shape", message)
    if scale.size == 1 and not params.block_size:
        return None
    if scale.rank == 1 and source.rank > 1 and not params.block_size:
        size = source.shape[rules.axis("axis", params.axis, source.rank)]
        message = f"there are {scale.size} scales for the {size} indices of axis {params.axis}"
        rules.require(scale.size == size, "scale_count", "inputs.scale.shape", message, size, scale.size)
        return None
    if not rules.rank("scale", source.rank):
        return None
    blocks = params.block_size or tuple(max(size // max(count, 1), 1) for size, count in zip(source.shape, scale.shape))
    if len(blocks) == 1 < source.rank:
        shorter = [axis for axis in range(source.rank) if scale.shape[axis] != source.shape[axis]]
        is_evident = len(shorter) == 1 and "axis" not in rules.stated_params
        cut = shorter[0] if is_evident else rules.axis("axis", params.axis, source.rank)
        blocks = tuple(blocks[0] if axis == cut else 1 for axis in range(source.rank))
    blocks = rules.per_axis("block_size", blocks, source.rank, least=1)
    rules.stop_if_broken()
    wanted = [-(-size // block) for size, block in zip(source.shape, blocks)]
    message = f"blocks of {list(blocks)} in {list(source.shape)} need scales of shape {wanted}, not {list(scale.shape)}"
    rules.require(wanted == list(scale.shape), "scale_count", "inputs.scale.shape", message, wanted, list(scale.shape))
    return blocks


def scales_and_zero_points(node: Node[Any], inputs: Arrays, stored: TensorInfo) -> tuple[Array, Array]:
    """Shaped to broadcast against the tensor."""
    if "scale" not in inputs:
        return (stored.quantization or UNIT_QUANTIZATION).along(stored.rank)

    def spread(values: Array) -> Array:
        if values.size == 1:
            return values.reshape(())
        if not node.params.block_size:
            return values.reshape([-1 if axis == node.params.axis % stored.rank else 1 for axis in range(stored.rank)])
        return spread_blocks(values, stored.shape, node.params.block_size)

    scales = inputs["scale"].astype(np.float64) * (node.params.tensor_scale or 1)
    return spread(scales), spread(inputs.get("zero_point", np.zeros(())).astype(np.float64))


def check_zero_point(rules: Rules, stored: DType) -> None:
    if points := rules.inputs.get("zero_point"):
        message = f"zero_point is {points.dtype}, but the stored values are {stored}"
        fits = points.dtype is stored or (stored.is_narrow and points.dtype is not DType.BOOL)
        rules.require(fits, "same_dtype", "inputs.zero_point.dtype", message, stored, points.dtype)
