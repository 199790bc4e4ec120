"""Elementary functions of float32 vectors, within three units in the last place. NaN gives NaN.

The polynomials are minimax fits of the relative error, lowest power first.
"""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from opwright.backends.cpu import target
from opwright.backends.cpu.vector.arithmetic import (
    F32,
    I32,
    absolute,
    at_least,
    at_most,
    bitcast,
    convert,
    copysign,
    fma,
    full_like,
    where,
)
from opwright.backends.cpu.vector.bridge import inline
from opwright.backends.cpu.vector.lanes import join, split
from opwright.backends.cpu.vector.values import Value, call_llvm

_EXP = (0.49999997, 0.16666546, 0.04166744, 0.008366259, 0.0013870304)
"""(exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2."""
_LOG = (-0.49999988, 0.33333325, -0.250016, 0.20002002, -0.16608764, 0.14181177, -0.13244627, 0.12908785, -0.07623394)
"""(log(1 + f) - f) / f**2 for 1 + f between the roots of a half and of two."""
_ERF_NEAR = (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.0051871627, -0.0007997865, 7.8069745e-05)
"""erf(x) / x - 1 in x**2, up to 1."""
_ERF_FAR = (-1.8496056, -2.6389627, -0.84317356, -0.041252423, 0.0094280755, -0.0014575361, 8.266885e-05)
"""log(erfc(x)) in x - 1, for x from 1 to 4."""
_TAIL = (0.11964723, 0.12041545, 0.10258122, 0.117095314, -0.024243068, 0.16001421, -0.11342282, 0.01291033, 0.00500218)
"""The normal distribution's tail beyond t, times exp(t**2 / 2) / u, in u = 1 / (1 + 0.3 t), for t up to 14.5."""

# The first part is short enough for its product with any exponent to be exact.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to a whole number, which then stands in the low bits.
_ROUNDER, _ROUNDER_BITS = 12582912.0, 0x4B400000
_ROOT_OF_HALF_BITS = 0x3F3504F3


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _reduced(x: Value, correction: Value | None = None) -> tuple[Value, Value]:
    """(n + _ROUNDER, m) with exp(x + correction) = 2**n * (1 + m)."""
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    if correction is not None:
        r += correction
    return rounded, fma(r * r, polynomial(r, _EXP), r)


def _power_of_two(exponent: Value) -> Value:
    return bitcast((exponent + 127) << 23, F32)


def _scaled(x: Value, rounded: Value) -> Value:
    """x * 2**n, where 2**n itself may be out of range."""
    if target.AVX512 and x.lanes and x.lanes % 16 == 0:
        name, every_lane, usual_rounding = "llvm.x86.avx512.mask.scalef.ps.512", ir.IntType(16)(-1), ir.IntType(32)(4)
        return join(
            [
                part.holding(call_llvm(name, part.ir.type, part.ir, n.ir, part.ir, every_lane, usual_rounding))
                for part, n in zip(split(x, 16), split(rounded - _ROUNDER, 16))
            ]
        )
    n = bitcast(rounded, I32) - _ROUNDER_BITS
    return x * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))


def _exp_to_89(x: Value, correction: Value | None = None) -> Value:
    # An underflow takes x86 a hundred cycles, and masked attention scores would all cause one.
    vanishes = x < -104.0
    rounded, m = _reduced(where(vanishes, 0.0, x), correction)
    result: Value = where(vanishes, 0.0, _scaled(m + 1.0, rounded))
    return result


@inline
def exp(x: Value) -> Value:
    return _exp_to_89(at_most(x, 89.0))


@inline
def exp_of_negative(x: Value) -> Value:
    """exp for x <= 0."""
    return _exp_to_89(x)


@inline
def expm1_to_88(x: Value) -> Value:
    """exp(x) - 1 for x <= 88."""
    rounded, m = _reduced(at_least(x, -20.0))
    power = _power_of_two(bitcast(rounded, I32) - _ROUNDER_BITS)
    return fma(power, m, power - 1.0)


@inline
def expm1(x: Value) -> Value:
    result: Value = where(x > 20.0, exp(x), expm1_to_88(x))
    return result


def _log_of_normal(x: Value, exponent_offset: Any = None) -> Value:
    bits = bitcast(x, I32) - _ROOT_OF_HALF_BITS
    exponent = convert(bits >> 23, F32)
    if exponent_offset is not None:
        exponent += exponent_offset
    f = bitcast((bits & 0x7FFFFF) + _ROOT_OF_HALF_BITS, F32) - 1.0
    return fma(exponent, _LN2_HIGH, fma(f * f, polynomial(f, _LOG), exponent * _LN2_LOW) + f)


@inline
def log(x: Value) -> Value:
    subnormal = x < 2.0**-126
    usual = _log_of_normal(where(subnormal, x * 2.0**23, x), where(subnormal, full_like(x, -23.0), 0.0))
    special = where(x == 0.0, -math.inf, where(x < 0.0, math.nan, x))
    result: Value = where((x > 0.0) & (x < math.inf), usual, special)
    return result


@inline
def log1p_of_positive(x: Value) -> Value:
    """log(1 + x) for a finite x >= 0. The second term restores what rounding the sum lost."""
    whole = x + 1.0
    return _log_of_normal(whole) + (x - (whole - 1.0)) / whole


@inline
def sigmoid(x: Value) -> Value:
    small = exp_of_negative(-absolute(x))
    result: Value = where(x < 0.0, small, 1.0) / (small + 1.0)
    return result


@inline
def softplus(x: Value) -> Value:
    return at_least(x, 0.0) + log1p_of_positive(exp_of_negative(-absolute(x)))


@inline
def tanh(x: Value) -> Value:
    grown = expm1_to_88(at_most(absolute(x), 10.0) * 2.0)
    return copysign(grown / (grown + 2.0), x)


@inline
def erf(x: Value) -> Value:
    size = at_most(absolute(x), 4.0)
    near = fma(size, polynomial(size * size, _ERF_NEAR), size)
    far = -expm1_to_88(polynomial(size - 1.0, _ERF_FAR))
    return copysign(where(size > 1.0, far, near), x)


@inline
def gelu(x: Value) -> Value:
    """Within eight units. It is built on the tail, since 1 + erf would cancel for a negative x."""
    t = at_most(absolute(x), 14.5)
    u = 1.0 / fma(t, 0.3, 1.0)
    half = t * -0.5
    exponent = half * t
    bell = _exp_to_89(exponent, fma(half, t, -exponent))
    return fma(-(t * u * polynomial(u, _TAIL)), bell, at_least(x, 0.0))
