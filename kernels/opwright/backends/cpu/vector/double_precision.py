"""Elementary functions of float64 vectors, to about 1e-11 of the result: enough to round rightly to float32.

They serve functions that would lose digits in float32, such as a power or the sine of a large angle. The arguments
come from float32, so none is subnormal. The polynomials are Taylor series.
"""

import math
from typing import Any

from opwright.backends.cpu.vector.arithmetic import (
    absolute,
    bitcast,
    convert,
    copysign,
    floor,
    fma,
    full_like,
    maximum,
    where,
)
from opwright.backends.cpu.vector.control import choose
from opwright.backends.cpu.vector.lanes import reduce_lanes
from opwright.backends.cpu.vector.transcendental import polynomial
from opwright.backends.cpu.vector.values import Value, call_llvm, mangled
from opwright.core.dtypes import DType

F64, I64 = DType.FLOAT64, DType.INT64

_EXP = [1 / math.factorial(power) for power in range(10)]
_ATANH = [1 / power for power in range(1, 14, 2)]
_ATAN = [(-1) ** index / (2 * index + 1) for index in range(12)]
_SIN = [(-1) ** index / math.factorial(2 * index + 1) for index in range(8)]

# Adding this rounds to a whole number, which then stands in the low bits.
_ROUNDER = 1.5 * 2**52
_ROOT_OF_HALF_BITS = 0x3FE6A09E667F3BCD
# The first part has 29 bits, so that its product with a count of quarter turns is exact up to _LARGEST_ANGLE.
_PI_HIGH = math.floor(math.pi * 2**27) / 2**27
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)
_LARGEST_ANGLE = 2.0**22


def exp(x: Value) -> Any:
    """Far beyond float32's range it gives 0 and infinity a little early."""
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    rest = fma(rounded - _ROUNDER, -math.log(2), x)
    usual = polynomial(rest, _EXP) * bitcast((bitcast(rounded, I64) + 1023) << 52, F64)
    return where(x < -700.0, 0.0, where(x > 700.0, math.inf, usual))


def log(x: Value) -> Any:
    """The exponent, and 2 atanh((m - 1) / (m + 1)) for a mantissa m between the roots of a half and of two."""
    exponent = (bitcast(x, I64) - _ROOT_OF_HALF_BITS) >> 52
    mantissa = bitcast(bitcast(x, I64) - (exponent << 52), F64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    whole = convert(convert(exponent, DType.INT32), F64)
    usual = fma(ratio + ratio, polynomial(ratio * ratio, _ATANH), whole * math.log(2))
    return where((x > 0.0) & (x < math.inf), usual, where(x == 0.0, -math.inf, where(x < 0.0, math.nan, x)))


def power(base: Value, exponent: Any) -> Any:
    """With the special cases of C's pow."""
    exponent, size = full_like(base, exponent), absolute(base)
    magnitude = where((exponent == 0.0) | (size == 1.0), 1.0, exp(log(size) * exponent))
    is_whole = floor(exponent) == exponent
    is_odd = is_whole & (floor(exponent * 0.5) * 2.0 != exponent)
    is_complex = (base < 0.0) & (size < math.inf) & ~is_whole
    return where(is_complex, math.nan, where(is_odd, copysign(magnitude, base), magnitude))


def _sinusoid(name: str, x: Value, phase: float) -> Any:
    """sin(x + phase * pi). The rare vector with a huge angle goes to the C library's function of that name."""

    def reduced() -> Any:
        rounded = fma(x, 1 / math.pi, phase) + _ROUNDER
        half_turns = rounded - _ROUNDER - phase
        rest = (x - half_turns * _PI_HIGH) - half_turns * _PI_LOW
        sine = rest * polynomial(rest * rest, _SIN)
        return bitcast(bitcast(sine, I64) ^ (bitcast(rounded, I64) << 63), F64)

    def from_library() -> Value:
        return x.holding(call_llvm(f"llvm.{name}.{mangled(x.ir.type)}", x.ir.type, x.ir))

    is_huge = convert(absolute(x) > _LARGEST_ANGLE, DType.UINT8)
    return choose(reduce_lanes(is_huge, maximum) == 0, reduced, from_library, rare=True)


def sin(x: Value) -> Any:
    return _sinusoid("sin", x, 0.0)


def cos(x: Value) -> Any:
    return _sinusoid("cos", x, 0.5)


def atan(x: Value) -> Any:
    """From the nearest of the angles 0, pi / 4 and pi / 2."""
    size = absolute(x)
    near, far = size < math.sqrt(2) - 1, size > math.sqrt(2) + 1
    rest = where(near, size, where(far, -1.0, size - 1.0)) / where(near, 1.0, where(far, size, size + 1.0))
    start = where(near, 0.0, where(far, full_like(x, math.pi / 2), math.pi / 4))
    return copysign(fma(rest, polynomial(rest * rest, _ATAN), start), x)
