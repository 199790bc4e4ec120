"""How one integer result of a sum of products comes about, step by step."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.numerics.fixed_point import high_multiply, rounding_shift_right, saturating_shift_left
from opwright.ops.contract.operator import Arrays, Node, Steps
from opwright.ops.linear.requantization import Requantization, Requantizer, operands_of, requantizer_of


def _sums(node: Node[Any], inputs: Arrays) -> Array:
    raw = replace(node, outputs={"output": node.output.replace(dtype=DType.INT64, quantization=None)})
    return node.operator.reference(raw, inputs)["output"]


def unrounded_steps(node: Node[Any], inputs: Arrays, channel_axis: int) -> Array | None:
    """Requantised results before their rounding, within the limits of a fused ReLU."""
    if not (requantizer := requantizer_of(node)) or not (clamp := node.params.activation.clamp()):
        return None
    scales = np.ldexp(requantizer.multiplier.astype(np.float64), requantizer.shift - 31)
    scales = (scales if requantizer.mode.is_fixed_point else requantizer.scale).reshape(-1)
    along = () if scales.size == 1 else (-1, *[1] * (node.output.rank - 1 - channel_axis % node.output.rank))
    steps = _sums(node, inputs) * scales.astype(np.float64).reshape(along) + requantizer.zero_point
    low, high = (limit if np.isinf(limit) else it for limit, it in zip(clamp, (requantizer.low, requantizer.high)))
    return np.asarray(np.clip(steps, low, high))


def product_steps(node: Node[Any], inputs: Arrays, index: tuple[int, ...], channel: int) -> Steps:
    if operands_of(node)[0].dtype not in (*EIGHT_BIT, DType.INT16):
        return []
    total = int(_sums(node, inputs)[index])
    bias = int(inputs["bias"].reshape(-1)[channel]) if "bias" in inputs else 0
    requantizer = requantizer_of(node)
    wide = requantizer is not None and requantizer.wide_sums
    held = total if wide else (total + 2**31) % 2**32 - 2**31
    steps: Steps = [("sum of products", total - bias), ("bias", bias), ("int64 sum" if wide else "int32 sum", held)]
    return steps + (scaling_steps(requantizer, held, channel) if requantizer else [])


def scaling_steps(requantizer: Requantizer, total: int, channel: int) -> Steps:
    arrays = (requantizer.multiplier, requantizer.shift, requantizer.scale)
    multiplier, shift, scale = (array.reshape(-1)[[channel % array.size]] for array in arrays)
    free = replace(requantizer, multiplier=multiplier, shift=shift, scale=scale, low=-(2**62), high=2**62, wraps=None)
    sums, mode = np.array([total]), requantizer.mode
    steps: Steps = [("scale", float(scale[0]))]
    if mode.is_fixed_point:
        steps = [("multiplier", int(multiplier[0])), ("shift", int(shift[0]))]
        scale = np.ldexp(multiplier.astype(np.float64), shift - 31)
    steps.append(("unrounded product", total * float(scale[0])))
    shifted = int(free.apply(sums)[0])
    if mode is Requantization.DOUBLE_ROUNDING and not requantizer.wide_sums:
        high = high_multiply(saturating_shift_left(sums, np.maximum(shift, 0)), multiplier)
        steps.append(("after the rounding high multiply", int(high[0])))
        steps.append(("after the rounding shift", int(rounding_shift_right(high, -np.minimum(shift, 0))[0])))
    else:
        steps.append((f"rounded ({mode})", shifted - requantizer.zero_point))
    stored = replace(free, low=requantizer.low, high=requantizer.high, wraps=requantizer.wraps).apply(sums)
    return [*steps, ("with the zero point", shifted), ("in the output's range", int(stored[0]))]
