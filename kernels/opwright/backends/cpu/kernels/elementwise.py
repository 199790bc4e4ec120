"""Element-wise kernels on floats, plain integers and masks. A bool tensor is given to them as uint8."""

import operator
from collections.abc import Callable
from typing import Any

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.activations import FUSED, activation_function
from opwright.backends.cpu.kernels.broadcasting import MapArgs, map_kernel
from opwright.backends.cpu.kernels.loops import WIDENED, to_float64
from opwright.backends.cpu.target import VECTOR_BYTES
from opwright.backends.cpu.vector import transcendental as fn
from opwright.core.dtypes import FLOATS, INTEGERS, UNSIGNED, WIDE_TYPES, DType
from opwright.numerics.activations import ActivationFunction

Formulas = dict[str, Callable[..., Any]]

FUNCTIONS: Formulas = {
    "abs": vec.absolute,
    "neg": operator.neg,
    "sign": lambda x: vec.where(x > 0, 1, vec.where(x < 0, -1, vec.absolute(x))),
    "square": lambda x: x * x,
    "floor": vec.floor,
    "ceil": lambda x: -vec.floor(-x),
    "round": vec.rint,
    "reciprocal": lambda x: 1.0 / x,
    "sqrt": vec.sqrt,
    "rsqrt": lambda x: 1.0 / vec.sqrt(x),
    "exp": fn.exp,
    "log": fn.log,
    "tanh": fn.tanh,
    "erf": fn.erf,
}
_WRAPPING: Formulas = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "maximum": vec.maximum,
    "minimum": vec.minimum,
    "squared_difference": lambda a, b: (a - b) * (a - b),
}
FLOAT_OPERATIONS: Formulas = {
    **_WRAPPING,
    "div": operator.truediv,
    "prelu": lambda a, b: vec.where(a >= 0.0, a, a * b),
}
INTEGER_OPERATIONS: Formulas = {
    **_WRAPPING,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}
RELATIONS: Formulas = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a | b) != 0,
    "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
}


def _two_registers(dtype: DType) -> int:
    return min(2 * VECTOR_BYTES // (max(dtype.itemsize, 4) if dtype.is_float else dtype.itemsize), 64)


def _activated(function: ActivationFunction, x: vec.Value, args: MapArgs) -> vec.Value:
    return activation_function(function)(vec.to_float32(x), args.constants.a, args.constants.b)


@family(FUSED, WIDENED)
def map_activation(function: ActivationFunction, dtype: DType) -> KernelFunction:
    return map_kernel([dtype], dtype, lambda args, x: _activated(function, x, args))


@family(FUNCTIONS, WIDENED)
def map_function(name: str, dtype: DType) -> KernelFunction:
    return map_kernel([dtype], dtype, lambda _, x: FUNCTIONS[name](x))


@family(FLOAT_OPERATIONS, WIDENED, FUSED)
def map_floats(name: str, dtype: DType, function: ActivationFunction) -> KernelFunction:
    return map_kernel([dtype] * 2, dtype, lambda args, a, b: _activated(function, FLOAT_OPERATIONS[name](a, b), args))


@family(WIDENED, FUSED)
def map_scaled_product(dtype: DType, function: ActivationFunction) -> KernelFunction:
    """The scale is the constant c. In float32 the product might overflow before it is scaled."""

    def formula(args: MapArgs, a: vec.Value, b: vec.Value) -> vec.Value:
        return _activated(function, to_float64(a) * to_float64(b) * args.constants.c, args)

    return map_kernel([dtype] * 2, dtype, formula)


@family(WIDENED, [DType.FLOAT64], (ActivationFunction.IDENTITY, *FUSED))
def map_normalized(dtype: DType, terms: DType, function: ActivationFunction) -> KernelFunction:
    """(x - mean) * factor + offset, in the type of those three."""

    def formula(args: MapArgs, x: vec.Value, mean: vec.Value, factor: vec.Value, offset: vec.Value) -> vec.Value:
        return _activated(function, vec.fma(vec.convert(x, terms) - mean, factor, offset), args)

    return map_kernel([dtype, terms, terms, terms], dtype, formula)


@family(
    INTEGER_OPERATIONS,
    INTEGERS,
    EITHER,
    where=lambda name, dtype, saturate: not saturate or (name in _WRAPPING and dtype.limits[1] < 2**31),
)
def map_integers(name: str, dtype: DType, saturate: bool) -> KernelFunction:
    """With `saturate`, the exact result must fit in 64 bits."""
    wide = DType.INT32 if dtype.itemsize == 1 or dtype is DType.INT16 else DType.INT64

    def formula(_: MapArgs, a: vec.Value, b: vec.Value) -> Any:
        if saturate:
            return vec.clamp(INTEGER_OPERATIONS[name](vec.convert(a, wide), vec.convert(b, wide)), *dtype.limits)
        return INTEGER_OPERATIONS[name](a, b)

    return map_kernel([dtype] * 2, dtype, formula, _two_registers(wide if saturate else dtype))


@family(INTEGERS)
def map_clipped_integers(dtype: DType) -> KernelFunction:
    return map_kernel([dtype] * 3, dtype, lambda _, x, low, high: vec.clamp(x, low, high), _two_registers(dtype))


@family(RELATIONS, (*INTEGERS, *FLOATS), where=lambda name, dtype: dtype is DType.UINT8 or "logical" not in name)
def map_relation(name: str, dtype: DType) -> KernelFunction:
    """A mask that holds the constant a for true."""

    def formula(args: MapArgs, a: vec.Value, b: vec.Value) -> Any:
        return vec.where(RELATIONS[name](a, b), vec.convert(args.constants.a, DType.UINT8), 0)  # type: ignore[arg-type]

    return map_kernel([dtype] * 2, DType.UINT8, formula, _two_registers(dtype))


@family(UNSIGNED)
def map_selected(bits: DType) -> KernelFunction:
    def formula(_: MapArgs, condition: vec.Value, x: vec.Value, y: vec.Value) -> Any:
        return vec.where(condition != 0, x, y)

    return map_kernel([DType.UINT8, bits, bits], bits, formula, _two_registers(bits))


def _saturated_float(x: vec.Value, target: DType) -> Any:
    low, high = target.limits
    # The highest integer may be no float, but the power of two above it is.
    above = x >= float(high + 1)
    inside = vec.where(above | (x != x), 0.0, vec.at_least(x, float(low)))
    return vec.where(above, high, vec.convert(inside, DType.INT32 if high < 2**31 else DType.INT64))


def _is_cast(source: DType, target: DType, saturate: bool) -> bool:
    return not saturate or (source.is_integer and target.is_integer)


@family(WIDE_TYPES, WIDE_TYPES, EITHER, where=_is_cast)
def map_cast(source: DType, target: DType, saturate: bool) -> KernelFunction:
    """Either type may be bool. `saturate` speaks of two integer types; floats always saturate."""

    def formula(_: MapArgs, x: vec.Value) -> Any:
        if DType.BOOL in (source, target):
            return vec.convert(x != 0, DType.UINT8)
        if source.is_float and target.is_integer:
            return _saturated_float(x, target)
        if saturate:
            return vec.clamp(x, max(source.limits[0], target.limits[0]), min(source.limits[1], target.limits[1]))
        return x

    stored = [DType.UINT8 if dtype is DType.BOOL else dtype for dtype in (source, target)]
    return map_kernel(stored[:1], stored[1], formula)
