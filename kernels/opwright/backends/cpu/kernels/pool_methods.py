"""The arithmetic of pooling: how cells enter an accumulator, combine, and become a result."""

import math
import operator
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.vector import Value
from opwright.core.dtypes import EIGHT_BIT, FLOATS, DType

SHORT_SUM_CELLS = 128
"""So many differences of 8-bit values fit in an int16."""


class Method(Enum):
    MAX = "max"
    MEAN = "mean"
    ROOT = "root"
    SHORT_MEAN = "short_mean"
    """8-bit, in int16, with the same quantisation in and out, and ties to even or away."""
    REQUANTIZED_MEAN = "requantized_mean"
    REQUANTIZED_MAX = "requantized_max"


POOLED = (*FLOATS, *EIGHT_BIT, DType.INT16)


def applies(method: Method, dtype: DType) -> bool:
    if method is Method.SHORT_MEAN:
        return dtype in EIGHT_BIT
    return method is Method.MAX or dtype.is_float == (method in (Method.MEAN, Method.ROOT))


class Requantization(NamedTuple):
    """Of an integer result. Without `to_even`, a fraction of at least `up`, or at most `down`, moves a whole step."""

    input_zero: int
    input_scale: float
    output_scale: float
    zero_before_rounding: int
    zero_after_rounding: int
    to_even: bool
    up: float
    down: float


REQUANTIZATION_TYPES = dict.fromkeys(("input_scale", "output_scale", "up", "down"), DType.FLOAT64)


class Arithmetic(NamedTuple):
    accumulator: DType
    identity: float
    enter: Callable[[Value], Value]
    combine: Callable[[Value, Value], Value]
    finish: Callable[[Value, Any, Any, Requantization], Value]
    """Of an accumulator, with the divisor and its approximate reciprocal in float32."""
    divides: bool = True
    centres: bool = False
    """Whether the input's zero point must be taken off the accumulator, once for each cell."""


def arithmetic(method: Method, dtype: DType) -> Arithmetic:
    # The squares of float32 and bfloat16 values overflow and underflow in float32 long before their root does.
    needs_float64 = dtype is DType.FLOAT64 or (method is Method.ROOT and dtype is not DType.FLOAT16)
    wide = DType.FLOAT64 if needs_float64 else DType.FLOAT32

    def widened(x: Value) -> Value:
        return vec.convert(x, wide)

    def requantized_max(best: Value, divisor: Any, reciprocal: Any, how: Requantization) -> Value:
        return requantize(vec.to_int32(best) - how.input_zero, 1.0, how, dtype)

    match method:
        case Method.MAX if dtype in (DType.FLOAT16, DType.BFLOAT16):
            return _ordered_bits(dtype)
        case Method.MAX | Method.REQUANTIZED_MAX:
            finish = requantized_max if method is Method.REQUANTIZED_MAX else lambda best, *_: best
            lowest = -math.inf if dtype.is_float else dtype.limits[0]
            return Arithmetic(dtype, lowest, lambda x: x, vec.maximum, finish, divides=False)
        case Method.MEAN:
            return Arithmetic(wide, 0, widened, operator.add, _mean)
        case Method.ROOT:
            return Arithmetic(
                wide, 0, lambda x: widened(x) * widened(x), operator.add, lambda *it: vec.sqrt(_mean(*it))
            )
        case Method.SHORT_MEAN:
            return Arithmetic(
                DType.INT16, 0, lambda x: vec.convert(x, DType.INT16), operator.add, _short_mean, centres=True
            )
        case Method.REQUANTIZED_MEAN:
            return Arithmetic(
                DType.INT32,
                0,
                vec.to_int32,
                operator.add,
                lambda total, divisor, _, how: requantize(total, divisor, how, dtype),
                centres=True,
            )


def _ordered_bits(dtype: DType) -> Arithmetic:
    """A maximum of 16-bit floats without widening them: their bits become integers that sort as they do.

    Flipping the magnitude of negative numbers sorts everything but negative NaNs, which come lowest. Taking off their
    count wraps those round to the top, beside the positive ones.
    """
    negative_nans = 0x3FF if dtype is DType.FLOAT16 else 0x7F

    def flipped(bits: Value) -> Value:
        return bits ^ ((bits >> 15) & 0x7FFF)

    return Arithmetic(
        DType.INT16,
        -0x8000,
        lambda x: flipped(vec.bitcast(x, DType.INT16)) - negative_nans,
        vec.maximum,
        lambda key, *_: vec.bitcast(flipped(key + negative_nans), dtype),
        divides=False,
    )


def _mean(total: Value, divisor: Any, reciprocal: Any, how: Requantization) -> Value:
    if total.dtype is DType.FLOAT64:
        return total / vec.convert(divisor, DType.FLOAT64)
    mean = vec.quotient(total, divisor, reciprocal)
    # The correction inside `quotient` turns an infinity into NaN.
    finite: Value = vec.where(mean == mean, mean, total)
    return finite


def _short_mean(total: Value, divisor: Any, reciprocal: Any, how: Requantization) -> Value:
    mean = vec.quotient(vec.to_float32(total), divisor, reciprocal) + how.zero_before_rounding
    # Any other fraction is at least 1/256 from a tie, so this nudge moves ties, and only ties, away from zero.
    nudge = vec.to_float32(vec.where(how.to_even, 1.0, 1.0 + 2.0**-22))
    return vec.round_to_int32(mean * nudge) + how.zero_after_rounding


def requantize(steps: Value, divisor: Any, how: Requantization, dtype: DType) -> Value:
    """In float64, where both products are exact, so that a true tie is seen as one."""
    divisor = vec.convert(divisor, DType.FLOAT64) if isinstance(divisor, Value) else divisor
    real = vec.convert(steps, DType.FLOAT64) * how.input_scale / (divisor * how.output_scale)
    real += how.zero_before_rounding
    whole = vec.trunc(real)
    whole = vec.where(real - whole >= how.up, whole + 1, vec.where(real - whole <= how.down, whole - 1, whole))
    rounded = vec.where(how.to_even, vec.rint(real), whole) + how.zero_after_rounding
    return vec.to_int32(vec.clamp(rounded, *dtype.limits))
