"""Binary float formats, including those that no array can hold, such as TF32 and a 14-bit accumulator."""

from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.rounding import Rounding, round_to_integer


class FloatFormat(NamedTuple):
    name: str
    bits: int
    """Of the significand, counting the hidden one."""
    least_exponent: int
    """Of the least normal number, as `frexp` counts."""
    largest: float

    def spacing(self, values: Array) -> Array:
        """The unit in the last place of each float64 value."""
        exponents = np.where(values == 0, self.least_exponent, np.maximum(np.frexp(values)[1], self.least_exponent))
        return np.asarray(np.ldexp(1.0, exponents - self.bits))

    def round(self, values: Array, rounding: Rounding = Rounding.HALF_EVEN) -> Array:
        """From float64 to float64. What lies beyond the largest value becomes infinite."""
        step = np.ldexp(1.0, np.maximum(np.frexp(values)[1], self.least_exponent) - self.bits)
        rounded = round_to_integer(values / step, rounding) * step
        return np.asarray(np.where(np.abs(rounded) > self.largest, np.copysign(np.inf, rounded), rounded))


@cache
def float_format(name: str) -> FloatFormat:
    """For the name of a float dtype, or tf32."""
    if name == "tf32":
        return FLOAT32._replace(name="TF32", bits=11)
    info = ml_dtypes.finfo(np.dtype(name))  # type: ignore[no-untyped-call]
    return FloatFormat(str(name), info.nmant + 1, info.minexp + 1, float(info.max))


FLOAT32, FLOAT16, BFLOAT16 = (float_format(name) for name in ("float32", "float16", "bfloat16"))
