"""The integer steps by which LiteRT's reference kernels work on quantised tensors.

Each function takes stored values less their zero point, as int64, and gives the same for the output, unclamped.
"""

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.numerics.fixed_point import (
    HIGHEST,
    bit_length,
    high_multiply,
    rounding_shift_right,
    scale_by,
    scale_rounding_twice,
    split_multiplier,
)
from opwright.numerics.fixed_point_functions import inverse_square_root, reciprocal


def centred(stored: Array, info: TensorInfo) -> Array:
    return np.asarray(stored.astype(np.int64) - info.zero_point)


def _on_one_scale(a: Array, b: Array, scales: tuple[float, ...], headroom: int) -> tuple[Array, Array, float]:
    twice = 2 * max(scales[:2])
    return scale_by(a << headroom, scales[0] / twice), scale_by(b << headroom, scales[1] / twice), twice / 2**headroom


def add(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    a, b, scale = _on_one_scale(a, b, scales, 20 if bits == 8 else 15)
    return scale_by(a + b, scale / scales[2])


def sub(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    a, b, scale = _on_one_scale(a, b, scales, 20 if bits == 8 else 15)
    return scale_by(a - b, scale / scales[2])


def squared_difference(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    a, b, scale = _on_one_scale(a, b, scales, 7 if bits == 8 else 0)
    return scale_by((a - b) ** 2, scale * scale / scales[2])


def mul(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    first, second, output = scales
    return scale_by(a * b, first * second / output)


def narrowing_mul(a: Array, b: Array) -> Array:
    """From two fractions of 16 bits to one of 8."""
    return rounding_shift_right(high_multiply(a, b, 15), 8)


def prelu(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    first, _, output = scales
    return np.where(a >= 0, scale_by(a, first / output), mul(a, b, scales, bits))


def div(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    """For quotients below one step LiteRT may shift by 32 or more, which C leaves undefined. Here they round."""
    first, second, output = scales
    multiplier, shift = split_multiplier(first / (second * output))
    a = np.where(b < 0, -a, a)
    inverse, inverse_shift = reciprocal(np.maximum(np.abs(b), 1), 31)
    headroom = 31 - bit_length(np.where(a < 0, ~a, a))
    quotient = scale_rounding_twice(
        high_multiply(a << headroom, inverse), multiplier, np.maximum(shift - inverse_shift - headroom, -62)
    )
    return np.where(b == 0, np.sign(a) * HIGHEST, quotient)


def comparable(values: Array, scale: float) -> Array:
    """Real values in steps of 1/256."""
    return scale_by(values << 8, scale)


def absolute(values: Array, scale: float, output_scale: float) -> Array:
    return scale_by(np.abs(values), scale / output_scale)


def sqrt(values: Array, scale: float, output_scale: float) -> Array:
    """LiteRT works in float32 here, and truncates."""
    roots = np.sqrt(np.maximum(values, 0).astype(np.float32) * np.float32(scale))
    return np.asarray(np.trunc(roots / np.float32(output_scale)), np.float64)


def rsqrt(values: Array, scale: float, output_scale: float) -> Array:
    """LiteRT refuses negative values; here they give a real 0."""
    estimate, shift = inverse_square_root(np.maximum(values, 1))
    root = scale_rounding_twice(np.ones_like(values), estimate, 20 + shift)
    multiplier, output_shift = split_multiplier(1 / (np.sqrt(scale) * output_scale))
    return np.select([values > 0, values == 0], [scale_rounding_twice(root, multiplier, output_shift - 20), HIGHEST], 0)


def mean_multiplier(count: int, ratio: float) -> tuple[int, int]:
    """The division by the count is folded into the multiplier, which truncates."""
    multiplier, shift = map(int, split_multiplier(ratio))
    extra = min(count.bit_length() - 1, 32, 31 + shift)
    return (multiplier << extra) // count, shift - extra


def mean(sums: Array, count: int, ratio: float) -> Array:
    return scale_rounding_twice(sums, *mean_multiplier(count, ratio))
