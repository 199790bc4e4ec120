"""Values at which kernels break."""

import math

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import Array, DType
from opwright.core.status import refusal
from opwright.testing.recipes.draft import Draft

SPECIAL = "the input holds NaN or infinity"
TIES = "results fall on ties in rounding"


def put(draft: Draft, port: str, values: Array) -> Array:
    """Stores values in the port's type, within the user's range."""
    dtype, limits = draft.inputs[port].dtype, draft.limits.range_of(port)
    values = np.broadcast_to(values, draft.inputs[port].shape)
    if limits:
        low, high = _stored_range(dtype, limits, port)
        fresh = draft.numbers.random(values.shape)
        values = np.where((values >= low) & (values <= high), values, low * (1 - fresh) + high * fresh)
    if not dtype.is_float:
        low, high = dtype.limits
        # The largest 64-bit integers are no float64 numbers.
        values = np.clip(np.rint(values), low, high if high < 2**53 else np.nextafter(float(high), 0))
    elif dtype.is_narrow:
        values = np.where(np.isfinite(values), np.clip(values, *dtype.limits), values)
    with np.errstate(over="ignore", invalid="ignore"):
        draft.arrays[port] = np.array(values).astype(dtype.numpy, order="C")
    return draft.arrays[port]


def _stored_range(dtype: DType, limits: tuple[float, float], port: str) -> tuple[float, float]:
    """The range's lowest and highest values that the type has."""
    low, high = max(limits[0], dtype.limits[0]), min(limits[1], dtype.limits[1])
    if not dtype.is_float:
        low, high = math.ceil(low), math.floor(high)
    elif low <= high:
        ends = np.array([low, high]).astype(dtype.numpy)
        inwards = np.nextafter(ends, np.array([np.inf, -np.inf], dtype.numpy))
        low, high = np.where([float(ends[0]) < low, float(ends[1]) > high], inwards, ends).astype(float)
    if low > high:
        raise refusal("value_range", "limits.value_range", f"{port} is {dtype}, which has no value in {list(limits)}")
    return low, high


def plain(draft: Draft, port: str, spread: float = 1) -> Array:
    """Normal floats, or integers from the whole of a narrow type."""
    info = draft.inputs[port]
    if info.dtype.is_float:
        return draft.numbers.standard_normal(info.shape) * spread
    low, high = info.dtype.limits
    return np.asarray(draft.numbers.integers(max(low, -(2**15)), min(high, 2**16), info.shape, endpoint=True), float)


def near_zero(draft: Draft, port: str, reach: int) -> Array:
    """Stored values within a few steps of the zero point."""
    info = draft.inputs[port]
    return np.asarray(info.zero_point + draft.numbers.integers(-reach, reach, info.shape, endpoint=True))


def allows_special(draft: Draft, *, compares: bool) -> bool:
    """TFLite clamps every result to the finite range, and ONNX leaves open what a maximum makes of NaN."""
    convention, limits = draft.call.convention, draft.limits
    undefined = convention is Convention.TFLITE or (compares and convention is Convention.ONNX)
    return limits.special_values and not limits.value_range and not undefined


def fill(draft: Draft, port: str = "input", *, special: bool = False) -> Array:
    """Plain values half of the time, and otherwise one of the patterns."""
    info, numbers = draft.inputs[port], draft.numbers
    values, (low, high), roll = plain(draft, port), info.dtype.limits, draft.random.random()
    aim = None
    if value_range := draft.limits.range_of(port):
        low, high = _stored_range(info.dtype, value_range, port)
        fresh = numbers.random(info.shape) if roll < 0.8 else numbers.integers(0, 2, info.shape)
        values = low * (1.0 - fresh) + high * np.asarray(fresh, float)
    elif roll < 0.5:
        pass
    elif roll < 0.65 and low < info.zero_point:
        aim = "all values are negative"
        values = (
            -0.25 - np.abs(values)
            if info.dtype.is_float
            else numbers.integers(max(low, -(2**15)), info.zero_point, info.shape)
        )
    elif not info.dtype.is_float:
        aim, values = "values are at the ends of their type", numbers.choice([float(low), float(high)], info.shape)
        if roll > 0.85:
            aim, values = "many values are equal", near_zero(draft, port, 2)
    elif roll < 0.75:
        aim, values = "sums overflow float16", draft.pick(1, -1) * numbers.uniform(3e4, 6e4, info.shape)
    elif roll < 0.83:
        # Each term loses its fraction once a float16 sum has grown.
        aim, values = "sums stall in float16", 1 + numbers.integers(1, 4, info.shape) / 512
    elif roll < 0.9 or not special:
        aim, values = "many values are equal", numbers.integers(-4, 5, info.shape) / 2
    elif info.size:
        aim, values = SPECIAL, np.array(values)
        places = numbers.integers(0, info.size, 1 + min(info.size // 16, 5))
        values.flat[places] = numbers.choice([np.nan, np.inf, -np.inf], len(places))
    if aim and aim not in draft.aims:
        draft.aims.append(aim)
    return put(draft, port, values)
