"""TFLite's functions of int16 values, which interpolate in small tables."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.numerics.activations import logistic
from opwright.numerics.fixed_point import bit_length, scale_by
from opwright.numerics.rounding import Rounding, round_to_integer

_LOW, _HIGH = DType.INT16.limits


def _rounded(values: Array) -> Array:
    return round_to_integer(values, Rounding.HALF_AWAY)


def _single(value: float) -> float:
    return float(np.float32(value))


def make_table(function: Callable[[Array], Array], low: Any, high: Any, output_scale: Any) -> Array:
    """513 knots from low to high, each moved by half of the error that interpolating leaves at the next midpoint.

    The work is done in the floating type of the arguments.
    """
    step, factor = (high - low) / 512, 65536 / (output_scale * _HIGH - output_scale * _LOW)
    places = low + np.arange(513, dtype=type(step)) * step
    knots, middles = function(places) * factor, function(places[:-1] + step / 2) * factor
    errors = _rounded((knots[1:] + _rounded(knots[:-1])) / 2) - _rounded(middles)
    return np.asarray(
        np.clip(np.nan_to_num(_rounded(knots) - np.append(_rounded(errors / 2), 0)), _LOW, _HIGH), np.int64
    )


def interpolate(table: Array, values: Array) -> Array:
    knot, offset = np.divmod(np.clip(values, _LOW, _HIGH) - _LOW, 128)
    return np.asarray(table[knot] + (((table[knot + 1] - table[knot]) * offset + 64) >> 7))


def softmax16(differences: Array, axis: int, scale: float) -> Array:
    """From differences to the maximum, of this scale, to 2^-15. The table of exp covers -10 to 0."""
    exp = make_table(np.exp, -65535 * _single(10 / 65535), 0.0, _single(2 / 65535))
    exponentials = interpolate(exp, scale_by(differences, scale / (10 / 65535)) + _HIGH)
    sums = exponentials.sum(axis, keepdims=True)
    length = bit_length(sums)
    fraction = (((sums << 31 >> length) + 2**13) >> 14) - 2**16
    inverse = interpolate(
        make_table(lambda x: 1 / (1 + x), 0.0, 65535 * _single(1 / 65535), _single(2 / 65535)), fraction + _LOW
    )
    return np.asarray(np.clip((exponentials * inverse + (1 << length >> 2)) >> (length - 1), 0, _HIGH))


@cache
def _logistic_knots() -> Array:
    """In steps of 1/24 and units of 2^-16, moved as make_table's are."""
    low, middle, high = (logistic((np.arange(255) + offset) / 24) * 2**16 for offset in (0, 0.5, 1))
    return np.append(np.rint(low - ((low + high) / 2 - middle) / 2), 2**16 - 1).astype(np.int64)


def logistic_or_tanh16(values: Array, scale: float, *, tanh: bool) -> Array:
    """To 2^-15. Both read one table, since tanh(x) = 2 * logistic(2x) - 1."""
    multiplier, shift = scale * 4096 * 3, 0
    while multiplier <= _HIGH / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    scaled, bits = (values * int(min(multiplier, 2**31)) + (1 << shift >> 1)) >> shift, 8 if tanh else 9
    knot, offset = np.divmod(np.abs(scaled), 1 << bits)
    low, high = (_logistic_knots()[np.minimum(knot + step, 255)] for step in (0, 1))
    upper = np.where(knot >= 255, 0xFFFF << 8 if tanh else 0x7FFF << 10, (low << bits) + offset * (high - low))
    if tanh:
        return np.asarray(np.where(scaled >= 0, upper - 2**23 + 2**7, 2**23 - upper + 2**7 - 1) >> 8)
    return np.asarray(np.where(scaled >= 0, upper + 2**9, 2**25 - upper + 2**9 - 1) >> 10)
