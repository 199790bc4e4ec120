"""Lane-by-lane operations beyond Python's operators, and conversions between element types."""

import math
from typing import Any

from llvmlite import ir

from opwright.backends.cpu import target
from opwright.backends.cpu.vector.bridge import inline
from opwright.backends.cpu.vector.values import (
    Pointer,
    Value,
    as_value,
    broadcast,
    builder,
    call_llvm,
    cast,
    constant,
    element_type,
    mangled,
    unify,
)
from opwright.core.dtypes import DType

F32, I32, U32, U16 = DType.FLOAT32, DType.INT32, DType.UINT32, DType.UINT16


def _intrinsic(name: str, *operands: Any) -> Value:
    values = unify(*operands)
    kind = values[0].ir.type
    return values[0].holding(call_llvm(f"llvm.{name}.{mangled(kind)}", kind, *(value.ir for value in values)))


@inline
def splat(scalar: Any, lanes: int) -> Value:
    return broadcast(as_value(scalar), lanes)


@inline
def full_like(model: Value, scalar: Any) -> Value:
    return unify(model, scalar)[1]


def lane_numbers(lanes: int, dtype: DType = I32) -> Value:
    return constant(dtype, range(lanes), lanes)


@inline
def where(condition: Any, chosen: Any, other: Any) -> Any:
    condition = as_value(condition)
    if isinstance(chosen, Pointer):
        return Pointer(chosen.dtype, builder().select(condition.ir, chosen.ir, other.ir))
    a, b = (value if value.lanes else broadcast(value, condition.lanes) for value in unify(chosen, other))
    return a.holding(builder().select(condition.ir, a.ir, b.ir))


@inline
def fma(a: Any, b: Any, c: Any) -> Value:
    """a * b + c, rounded once wherever the CPU can."""
    return _intrinsic("fma" if target.FMA else "fmuladd", a, b, c)


@inline
def at_least(x: Any, low: Any) -> Value:
    """One instruction. A NaN in `x` stays; one in `low` is ignored."""
    x, low = unify(x, low)
    result: Value = where(low > x, low, x)
    return result


@inline
def at_most(x: Any, high: Any) -> Value:
    x, high = unify(x, high)
    result: Value = where(high < x, high, x)
    return result


@inline
def clamp(x: Any, low: Any, high: Any) -> Value:
    return at_most(at_least(x, low), high)


@inline
def maximum(a: Any, b: Any) -> Value:
    """Propagates NaN from either side. `llvm.maximum` also orders signed zeros, which is slow except on Arm.

    Were a's own NaN chosen, LLVM would merge the two choices into twice as many instructions.
    """
    a, b = unify(a, b)
    if not a.dtype.is_float:
        return at_least(a, b)
    return _intrinsic("maximum", a, b) if target.ARM else where(a != a, math.nan, at_least(b, a))


@inline
def minimum(a: Any, b: Any) -> Value:
    a, b = unify(a, b)
    if not a.dtype.is_float:
        return at_most(a, b)
    return _intrinsic("minimum", a, b) if target.ARM else where(a != a, math.nan, at_most(b, a))


@inline
def absolute(x: Value) -> Value:
    return _intrinsic("fabs", x) if x.dtype.is_float else where(x < 0, -x, x)


@inline
def copysign(magnitude: Any, sign: Any) -> Value:
    return _intrinsic("copysign", magnitude, sign)


@inline
def sqrt(x: Value) -> Value:
    return _intrinsic("sqrt", x)


@inline
def floor(x: Value) -> Value:
    return _intrinsic("floor", x)


@inline
def trunc(x: Value) -> Value:
    return _intrinsic("trunc", x)


@inline
def rint(x: Value) -> Value:
    """To the nearest whole number, ties to even."""
    return _intrinsic("rint", x)


@inline
def round_to_int32(x: Value) -> Value:
    """Ties to even, for a float32 below 2**22: adding 1.5 * 2**23 leaves the integer in the low bits."""
    whole: Value = bitcast(x + 12582912.0, I32) - 0x4B400000
    return whole


@inline
def quotient(dividend: Value, divisor: Any, reciprocal: Any) -> Value:
    """A division for the price of three products: exact whenever the true quotient is representable."""
    if not target.FMA:
        exact: Value = dividend / divisor
        return exact
    estimate = dividend * reciprocal
    return fma(fma(-estimate, divisor, dividend), reciprocal, estimate)


def bitcast(x: Value, dtype: DType) -> Value:
    """The same bits as another type; the lane count follows."""
    lanes = x.lanes and x.lanes * x.dtype.itemsize // dtype.itemsize
    return Value(dtype, lanes, builder().bitcast(x.ir, element_type(dtype, lanes)))


def convert(x: Value, dtype: DType) -> Value:
    """Any type to any other. Floats round to nearest; a float that becomes an integer is truncated and must fit."""
    if x.dtype is dtype:
        return x
    if x.dtype is DType.FLOAT16:
        return convert(_from_half(x), dtype)
    if x.dtype is DType.BFLOAT16:
        return convert(bitcast(cast(bitcast(x, U16), U32) << 16, F32), dtype)
    if dtype is DType.FLOAT16:
        return _to_half(cast(x, F32))
    if dtype is DType.BFLOAT16:
        x = cast(x, F32)
        bits = bitcast(x, U32)
        rounded = where(x != x, bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
        return bitcast(cast(rounded >> 16, U16), dtype)
    # Vector conversions between floats and integers are at least 32 bits wide.
    narrow = (x.dtype.is_float and dtype.itemsize < 4) or (dtype.is_float and x.dtype.itemsize < 4)
    return cast(cast(x, I32) if narrow else x, dtype)


@inline
def to_float32(x: Any) -> Value:
    return convert(as_value(x), F32)


@inline
def to_int32(x: Any) -> Value:
    return convert(as_value(x), I32)


def _half_type(lanes: int | None) -> Any:
    return ir.VectorType(ir.HalfType(), lanes) if lanes else ir.HalfType()


def _from_half(x: Value) -> Value:
    if target.HALF_CONVERSION:
        half = builder().bitcast(x.ir, _half_type(x.lanes))
        return Value(F32, x.lanes, builder().fpext(half, element_type(F32, x.lanes)))
    # LLVM would call a run-time library that is not linked. Scaling moves the exponent, subnormals included.
    bits = cast(bitcast(x, U16), U32)
    shifted = (bits & 0x7FFF) << 13
    finite = bitcast(bitcast(shifted, F32) * 2.0**112, U32)
    return bitcast(where(shifted >= 0x0F800000, shifted | 0x7F800000, finite) | ((bits & 0x8000) << 16), F32)


def _to_half(x: Value) -> Value:
    if target.HALF_CONVERSION:
        half = builder().fptrunc(x.ir, _half_type(x.lanes))
        return Value(DType.FLOAT16, x.lanes, builder().bitcast(half, element_type(U16, x.lanes)))
    bits = bitcast(absolute(x), U32)
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    # Adding a half lets the float adder round a subnormal into the low bits.
    subnormal = bitcast(absolute(x) + 0.5, U32) - 0x3F000000
    half = where(x != x, 0x7E00, where(bits < (113 << 23), subnormal, at_most(normal, 0x7C00)))
    return bitcast(cast(half | ((bitcast(x, U32) >> 16) & 0x8000), U16), DType.FLOAT16)
