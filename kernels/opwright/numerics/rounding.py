"""Rounding wide values to stored ones, in plain NumPy."""

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.schema import Choice


class Rounding(Choice):
    """How a real number becomes an integer."""

    HALF_EVEN = "half_even"
    HALF_AWAY = "half_away"
    HALF_UP = "half_up"
    TRUNCATE = "truncate"
    FLOOR = "floor"


class Overflow(Choice):
    """What becomes of an integer that its type cannot hold."""

    WRAP = "wrap"
    SATURATE = "saturate"


def round_to_integer(values: Array, rounding: Rounding) -> Array:
    """Whole numbers, still in the floating type of `values`."""
    whole: Array
    with np.errstate(invalid="ignore"):
        # Adding a half before flooring would itself round, so the fraction is compared instead.
        match rounding:
            case Rounding.HALF_EVEN:
                whole = np.rint(values)
            case Rounding.HALF_AWAY:
                whole = np.trunc(values) + np.sign(values) * (np.abs(values - np.trunc(values)) >= 0.5)
            case Rounding.HALF_UP:
                whole = np.floor(values) + (values - np.floor(values) >= 0.5)
            case Rounding.TRUNCATE:
                whole = np.trunc(values)
            case Rounding.FLOOR:
                whole = np.floor(values)
    return whole


def saturate(whole: Array, dtype: DType) -> Array:
    """Whole numbers clamped into an integer type of at most 32 bits."""
    return np.asarray(np.clip(whole, *dtype.limits)).astype(dtype.numpy)


def round_to_float(values: Array, dtype: DType) -> Array:
    """Rounded once, to nearest, ties to even."""
    values = np.asarray(values)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype is DType.BFLOAT16 and values.dtype == np.float64:
            # ml_dtypes goes through float32. Rounding that step to odd makes the second one exact.
            narrow = values.astype(np.float32)
            inexact = np.isfinite(narrow) & (narrow != values)
            truncated = narrow.view(np.uint32) - (inexact & (np.abs(narrow) > np.abs(values)))
            values = np.asarray(truncated | inexact, np.uint32).view(np.float32)
        return values.astype(dtype.numpy)
