"""Between stored values and the numbers that they stand for."""

import math

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.rules import Rules
from opwright.core.tensor import UNIT_QUANTIZATION, TensorInfo
from opwright.numerics.rounding import Overflow, Rounding, round_to_float, round_to_integer, round_to_narrow


def real_values(stored: Array, info: TensorInfo) -> Array:
    """In float64."""
    if not info.quantization:
        return stored.astype(np.float64)
    scales, zero_points = info.quantization.along(stored.ndim)
    real = np.array(stored, np.float64)
    real -= zero_points
    real *= scales
    return real


def nearest_values(real: Array, info: TensorInfo, rounding: Rounding = Rounding.HALF_EVEN) -> Array:
    """Rounded once. Plain integers count as having a scale of 1. Integers saturate, and NaN becomes a real 0."""
    real = np.asarray(real)
    if info.dtype.is_float and not info.quantization:
        return round_to_float(real, info.dtype)
    scales, zero_points = (info.quantization or UNIT_QUANTIZATION).along(real.ndim)
    if info.dtype.is_float:
        return round_to_narrow(real / scales, info.dtype, Overflow.SATURATE)
    return converted(round_to_integer(np.nan_to_num(real / scales), rounding) + zero_points, info.dtype)


def stored_values(real: Array, info: TensorInfo) -> Array:
    """As `nearest_values`, but plain integers truncate, as a cast does."""
    return nearest_values(real, info) if info.quantization else converted(real, info.dtype)


def widened(values: Array) -> Array:
    """In float64, such that rounding again to a narrower float gives what rounding once would."""
    if values.dtype in (np.int64, np.uint64):
        # The bits that float64 would round away are kept as one sticky bit.
        low = values & 0x7FF
        sticky = (values - low) | np.where(low, 0x800, 0).astype(values.dtype)
        values = np.where(np.abs(values.astype(np.float64)) < 2**53, values, sticky)
    return values.astype(np.float64)


def converted(values: Array, dtype: DType) -> Array:
    """The nearest values of another type. Floats are truncated to integers, and integers saturate."""
    values = np.asarray(values)
    source = DType.of(values.dtype)
    if source is dtype:
        return values
    if source.is_narrow:
        # ml_dtypes has no casts between some of its own types. Either of these holds every value.
        return converted(values.astype(np.float32 if source.is_float else np.int8), dtype)
    if dtype is DType.BOOL:
        return np.asarray(values != 0)
    if dtype.is_float:
        direct = dtype in (DType.FLOAT32, DType.FLOAT64)
        return round_to_float(values if direct else widened(values), dtype)
    low, high = dtype.limits
    if source is DType.BOOL:
        return values.astype(dtype.numpy)
    if source.is_integer:
        return np.asarray(np.clip(values, max(low, source.limits[0]), min(high, source.limits[1]))).astype(dtype.numpy)
    wide = values.astype(np.float64)
    # The highest 64-bit integers are no float64, but the power of two above them is.
    above = wide >= float(high + 1)
    inside = np.where(above | np.isnan(wide), 0, np.maximum(wide, float(low))).astype(dtype.numpy)
    return np.where(above, dtype.numpy.type(high), inside)


def constant(value: int | float, dtype: DType) -> Array:
    """One number as a scalar array, converted as `converted` does."""
    if isinstance(value, int) and dtype.is_integer:
        return np.array(min(max(value, dtype.limits[0]), dtype.limits[1]), dtype.numpy)
    if value == 0 and dtype is DType.FLOAT8_E8M0FNU:
        return np.zeros((), dtype.numpy)  # It has no zero; these bits are its least value.
    return converted(np.array(float(value)), dtype)


def every_stored_value(dtype: DType) -> Array:
    """All values of an 8- or 16-bit type, ordered by their bits: the inputs of a lookup table."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype.numpy)


def check_fits(rules: Rules, parameter: str, value: int | float, dtype: DType) -> bool:
    """Floats may be rounded but not overflow; anything else must be held exactly."""
    with np.errstate(all="ignore"):
        held = constant(value, dtype).item()
    fits = math.isfinite(held) == math.isfinite(value) if dtype.is_float else held == value
    if dtype.is_narrow and math.isfinite(value):
        fits = fits and abs(value) <= max(map(abs, dtype.limits))
    return rules.require(
        fits, "value_fits", f"params.{parameter}", f"{parameter} is {value}, which {dtype} cannot hold"
    )
