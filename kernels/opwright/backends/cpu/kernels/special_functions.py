"""Powers, and trigonometric and hyperbolic functions. They are worked out in float64 and rounded."""

import math
from collections.abc import Callable
from typing import Any

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.broadcasting import MapArgs, map_kernel
from opwright.backends.cpu.kernels.loops import WIDENED, to_float64
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector import double_precision as fn
from opwright.core.dtypes import DType

EXPONENTS = (*WIDENED, DType.INT32, DType.INT64)


def _odd(x: vec.Value, cubic: float, of_size: Callable[[Any], Any]) -> Any:
    """An odd function. Near 0, where its formula cancels, it is x + cubic * x**3."""
    size = vec.absolute(x)
    return vec.copysign(vec.where(size < 2.0**-8, vec.fma(size * size, size * cubic, size), of_size(size)), x)


def _half_sum(grown: Any, sign: float) -> Any:
    return (grown + sign / grown) * 0.5


SPECIAL_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "sin": fn.sin,
    "cos": fn.cos,
    "tan": lambda x: fn.sin(x) / fn.cos(x),
    "asin": lambda x: fn.atan(x / vec.sqrt(1.0 - x * x)),
    "acos": lambda x: 2.0 * fn.atan(vec.sqrt((1.0 - x) / (1.0 + x))),
    "atan": fn.atan,
    "sinh": lambda x: _odd(x, 1 / 6, lambda size: _half_sum(fn.exp(size), -1.0)),
    "cosh": lambda x: _half_sum(fn.exp(x), 1.0),
    "asinh": lambda x: _odd(x, -1 / 6, lambda size: fn.log(size + vec.sqrt(size * size + 1.0))),
    "acosh": lambda x: vec.where(x < 1.0, math.nan, fn.log(x + vec.sqrt(x * x - 1.0))),
    "atanh": lambda x: _odd(x, 1 / 3, lambda size: 0.5 * fn.log((1.0 + size) / (1.0 - size))),
}


@family(SPECIAL_FUNCTIONS, WIDENED)
def map_special_function(name: str, dtype: DType) -> KernelFunction:
    return map_kernel([dtype], dtype, lambda _, x: SPECIAL_FUNCTIONS[name](to_float64(x)), LANES)


@family(WIDENED, EXPONENTS)
def map_power(dtype: DType, exponent: DType) -> KernelFunction:
    def formula(_: MapArgs, a: vec.Value, b: vec.Value) -> Any:
        # Most powers in models are squares or cubes.
        x, is_general = to_float64(a), vec.to_int32((b != 2) & (b != 3))
        return vec.choose(
            vec.reduce_lanes(is_general, vec.at_least) == 0,
            lambda: x * x * vec.where(b == 3, x, 1.0),
            lambda: fn.power(x, to_float64(b)),
        )

    return map_kernel([dtype, exponent], dtype, formula, LANES)
