"""The element-wise work that models do on indices, sizes and masks: divisions, shifts, signs and tests."""

import math
import operator
from collections.abc import Callable
from typing import Any

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.broadcasting import MapArgs, map_kernel
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import INTEGERS, DType

INDEX_TYPES = (DType.INT32, DType.INT64)


def _divided(a: Any, b: Any, rounds_down: bool) -> tuple[Any, Any]:
    """The quotient and the remainder; both 0 where b is 0. The CPU traps on b = 0, and on the lowest value over -1."""
    is_unsafe = (b == 0) | (b == -1)
    quotient = vec.where(is_unsafe, a * b, a / vec.where(is_unsafe, 1, b))
    remainder = vec.where(is_unsafe, 0, a - quotient * b)
    if not rounds_down:
        return quotient, remainder
    was_rounded_up = (remainder != 0) & ((remainder ^ b) < 0)
    return vec.where(was_rounded_up, quotient - 1, quotient), vec.where(was_rounded_up, remainder + b, remainder)


DIVISIONS: dict[str, Callable[..., Any]] = {
    "div": lambda a, b: _divided(a, b, False)[0],
    "fmod": lambda a, b: _divided(a, b, False)[1],
    "floor_div": lambda a, b: _divided(a, b, True)[0],
    "mod": lambda a, b: _divided(a, b, True)[1],
}
INTEGER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": vec.absolute,
    "neg": operator.neg,
    "sign": lambda x: vec.clamp(x, -1, 1),
    "square": lambda x: x * x,
    "bitwise_not": operator.invert,
}
SHIFTS = ("shift_left", "shift_right")


@family(DIVISIONS, INDEX_TYPES)
def map_integer_division(name: str, dtype: DType) -> KernelFunction:
    # Each lane is divided on its own, so more of them would only make the code longer.
    return map_kernel([dtype] * 2, dtype, lambda _, a, b: DIVISIONS[name](a, b), 4)


@family(INTEGER_FUNCTIONS, INDEX_TYPES)
def map_integer_function(name: str, dtype: DType) -> KernelFunction:
    return map_kernel([dtype], dtype, lambda _, x: INTEGER_FUNCTIONS[name](x), LANES)


@family(SHIFTS, INTEGERS)
def map_shift(name: str, dtype: DType) -> KernelFunction:
    """A count outside the type's width shifts every bit out."""
    last = 8 * dtype.itemsize - 1

    def formula(_: MapArgs, a: Any, b: Any) -> Any:
        fits = (b >= 0) & (b <= last)
        if name == "shift_left":
            return vec.where(fits, a << (b & last), 0)
        return vec.where(fits, a >> (b & last), a >> last >> 1)

    return map_kernel([dtype] * 2, dtype, formula, LANES)


@family(WIDENED)
def map_not_finite(dtype: DType) -> KernelFunction:
    """A mask that holds the constant a for NaN, b for +inf and c for -inf."""

    def formula(args: MapArgs, x: Any) -> Any:
        marks = args.constants
        return vec.where(x != x, marks.a, vec.where(x == math.inf, marks.b, vec.where(x == -math.inf, marks.c, 0.0)))

    return map_kernel([dtype], DType.UINT8, formula, LANES)
