"""The integer steps by which LiteRT's reference kernels work on quantised tensors.

Each function takes stored values less their zero point, as int64, and gives the same for the output, unclamped.
Ratios of scales are taken in float32 wherever LiteRT takes them so.
"""

import math

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo

_ONE = 2**31
_HIGHEST = _ONE - 1


def centred(stored: Array, info: TensorInfo) -> Array:
    return np.asarray(stored.astype(np.int64) - info.zero_point)


def multiplier_and_shift(ratio: float) -> tuple[int, int]:
    """ratio = multiplier / 2^31 * 2^shift."""
    fraction, shift = math.frexp(min(float(ratio), 2.0**30))
    multiplier = math.floor(fraction * _ONE + 0.5)
    if multiplier == _ONE:
        multiplier, shift = multiplier // 2, shift + 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def _high_product(first: Array | int, second: Array | int) -> Array:
    return np.asarray((np.multiply(first, second, dtype=np.int64) + 2**30) >> 31)


def _shift_left(values: Array, shift: Array | int) -> Array:
    return np.asarray(np.clip(np.clip(values, -_ONE, _HIGHEST) << np.minimum(shift, 31), -_ONE, _HIGHEST))


def _shift_right(values: Array, shift: Array | int) -> Array:
    """Ties go away from zero."""
    shift = np.minimum(shift, 62)
    return np.asarray(np.sign(values) * ((np.abs(values) + ((np.int64(1) << shift) >> 1)) >> shift))


def multiply(values: Array, multiplier: Array | int, shift: Array | int) -> Array:
    """Rounds twice: after the product, and after the shift."""
    return _shift_right(_high_product(_shift_left(values, np.maximum(shift, 0)), multiplier), np.maximum(-shift, 0))


def rescale(values: Array, ratio: float) -> Array:
    return multiply(values, *multiplier_and_shift(ratio))


def _on_one_scale(a: Array, b: Array, scales: tuple[float, ...], headroom: int) -> tuple[Array, Array, float]:
    twice = 2 * max(scales[:2])
    return rescale(a << headroom, scales[0] / twice), rescale(b << headroom, scales[1] / twice), twice / 2**headroom


def add(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    a, b, scale = _on_one_scale(a, b, scales, 20 if bits == 8 else 15)
    return rescale(a + b, scale / scales[2])


def sub(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    a, b, scale = _on_one_scale(a, b, scales, 20 if bits == 8 else 15)
    return rescale(a - b, scale / scales[2])


def squared_difference(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    a, b, scale = _on_one_scale(a, b, scales, 7 if bits == 8 else 0)
    return rescale((a - b) ** 2, scale * scale / scales[2])


def mul(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    first, second, output = np.array(scales, np.float32)
    return rescale(a * b, first * second / output)


def prelu(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    first, _, output = np.array(scales, np.float32)
    return np.where(a >= 0, rescale(a, first / output), mul(a, b, scales, bits))


def _bit_length(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1], np.int64)


def _reciprocal(values: Array) -> tuple[Array, Array]:
    """Of positive integers, by three Newton steps with two integer bits: a multiplier, and a shift to the right."""
    length = _bit_length(values)
    half = (values << (32 - length)) >> 1
    estimate = 1515870810 + _high_product(half, -1010580540)  # 48/17 - 32/17 * half
    for _ in range(3):
        estimate = estimate + _shift_left(_high_product(estimate, 2**29 - _high_product(half, estimate)), 2)
    return _shift_left(estimate, 1), length - 1


def div(a: Array, b: Array, scales: tuple[float, ...], bits: int) -> Array:
    first, second, output = np.array(scales, np.float32)
    multiplier, shift = multiplier_and_shift(first / (second * output))
    a = np.where(b < 0, -a, a)
    inverse, inverse_shift = _reciprocal(np.maximum(np.abs(b), 1))
    headroom = 31 - _bit_length(np.where(a < 0, ~a, a))
    quotient = multiply(_high_product(a << headroom, inverse), multiplier, shift - inverse_shift - headroom)
    return np.where(b == 0, np.sign(a) * _HIGHEST, quotient)


def comparable(values: Array, scale: float) -> Array:
    """Real values in steps of 1/256."""
    return rescale(values << 8, scale)


def absolute(values: Array, scale: float, output_scale: float) -> Array:
    return rescale(np.abs(values), float(np.float32(scale) / np.float32(output_scale)))


def rsqrt(values: Array, scale: float, output_scale: float) -> Array:
    """By five Newton steps with three integer bits. LiteRT refuses negative values; here they give a real 0."""
    pairs = (31 - _bit_length(np.maximum(values, 1))) // 2 - 1
    half = _shift_right((np.maximum(values, 1) << (2 * pairs)) >> 1, 1)
    estimate = np.full(values.shape, 2**28, np.int64)
    for _ in range(5):
        cube = _shift_left(_high_product(_high_product(estimate, estimate), estimate), 6)
        estimate = _shift_left(_high_product(2**28 + 2**27, estimate) - _high_product(half, cube), 3)
    estimate, shift = _high_product(estimate, 1518500250), 11 - pairs  # sqrt(2) / 2
    estimate = np.where(values <= 1, _HIGHEST, estimate << np.maximum(-shift, 0))
    shift = np.where(values <= 1, 0, np.maximum(shift, 0))
    root = multiply(np.ones_like(values), estimate, 20 - shift)
    multiplier, output_shift = multiplier_and_shift(
        1 / np.float64(np.sqrt(np.float32(scale)) * np.float32(output_scale))
    )
    return np.select([values > 0, values == 0], [multiply(root, multiplier, output_shift - 20), _HIGHEST], 0)


def mean(sums: Array, count: int, ratio: float) -> Array:
    """The division by the count is folded into the multiplier, which truncates."""
    multiplier, shift = multiplier_and_shift(ratio)
    extra = min(count.bit_length() - 1, 32, 31 + shift)
    return multiply(sums, (multiplier << extra) // count, shift - extra)
