"""For kernels that are written wholly as inline functions, which compile fastest and may be composed freely."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction
from opwright.core.dtypes import DType

WIDENED = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)
"""The types that are worked on as float32."""


def inline_kernel(unpack: Callable[[int], Any], body: Callable[[Any, Any, Any], None]) -> KernelFunction:
    """`body` takes the unpacked arguments, `begin` and `end`."""

    @vec.inline
    def run(block: int, begin: int, end: int) -> None:
        body(unpack(block), begin, end)

    def kernel(block: int, begin: int, end: int) -> None:
        run(block, begin, end)

    return kernel


def for_range(begin: Any, end: Any, step: Callable[[Any], None]) -> None:
    vec.fold(end - begin, None, lambda index, _: step(index + begin))


def for_steps(begin: Any, end: Any, size: int, step: Callable[[Any], None]) -> None:
    """As over `range(begin, end, size)`."""
    vec.fold((end - begin + (size - 1)) // size, None, lambda index, _: step(index * size + begin))


def when(condition: Any, action: Callable[[], None]) -> None:
    vec.choose(condition, action, lambda: None)


def fold_vectors(count: Any, lanes: int, state: Any, step: Callable[[Any, Any, Any], Any]) -> Any:
    """`state = step(index, part, state)` over `count` elements. `part` is None, or a short last vector's size."""
    whole, part = count >> (lanes.bit_length() - 1), count & (lanes - 1)
    state = vec.fold(whole, state, lambda index, current: step(index * lanes, None, current))
    return vec.choose(part > 0, lambda: step(whole * lanes, part, state), lambda: state)


def for_vectors(count: Any, lanes: int, step: Callable[[Any, Any], None]) -> None:
    fold_vectors(count, lanes, None, lambda index, part, _: step(index, part))


def divided(dividend: Any, divisor: Any) -> tuple[Any, Any]:
    """`divmod` of integers that are not negative."""
    quotient = dividend / divisor
    return quotient, dividend - quotient * divisor


def widened(x: vec.Value) -> vec.Value:
    """16-bit floats as float32, and anything else as it is."""
    return vec.to_float32(x) if x.dtype in WIDENED else x


def to_float64(x: vec.Value) -> vec.Value:
    return vec.convert(x, DType.FLOAT64)
