"""Running sums in float16 or bfloat16, in which every step is rounded and so the order counts."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from opwright.core.dtypes import FLOATS, Array, DType
from opwright.core.rounding import round_to_float
from opwright.core.schema import Choice, Schema
from opwright.ops.rules import Rules

# The bits of the fraction, and the least normal number.
_FORMS = {DType.FLOAT16: (10, 2.0**-14), DType.BFLOAT16: (7, 2.0**-126)}
_EXPONENT = np.uint64(0x7FF << 52)


class SumOrder(Choice):
    """channels_inner: each tap's channels, tap after tap. channels_outer: each channel's taps, channel after channel.
    by_tap: one step for each tap, whose channels are summed exactly."""

    CHANNELS_INNER = "channels_inner"
    CHANNELS_OUTER = "channels_outer"
    BY_TAP = "by_tap"


class Products(Choice):
    """rounded: a float32 product is rounded to the accumulator's type, then added. rounded_operands: its factors are
    too. fused: the exact product is added. float32: product and sum are float32, and only the sum is rounded again."""

    ROUNDED = "rounded"
    ROUNDED_OPERANDS = "rounded_operands"
    FUSED = "fused"
    FLOAT32 = "float32"


class BiasStep(Choice):
    """Whether the bias starts the running sum, ends it, or is added to its result in a wider type."""

    FIRST = "first"
    LAST = "last"
    AFTER = "after"


class Accumulation(Schema):
    """The steps of a running sum of products in float16 or bfloat16."""

    order: SumOrder = SumOrder.CHANNELS_INNER
    products: Products = Products.ROUNDED
    bias: BiasStep = BiasStep.AFTER


Factors = tuple[Any, Array, Array]
"""An index into the sums, and two arrays whose product is added there."""


def is_narrow(accumulator: DType | None) -> bool:
    return accumulator in _FORMS


def check_accumulator(rules: Rules, accumulator: DType | None, source: DType) -> None:
    allowed = FLOATS if source.is_float else (DType.INT32,)
    message = f"the accumulator for {source} must be one of {', '.join(allowed)}, not {accumulator}"
    rules.require(accumulator in (None, *allowed), "accumulator", "params.accumulator", message)


def narrowed(values: Array, dtype: DType) -> Array:
    """float64 values rounded to float16 or bfloat16, and still in float64."""
    values = np.asarray(values, np.float64)
    if not (values.size and values.ndim and values.min() > -6e4 and values.max() < 6e4):
        return round_to_float(values, dtype).astype(np.float64)
    # Several times faster than a cast: adding a number whose last place is the narrow type's does the rounding.
    bits, least = _FORMS[dtype]
    carrier = (values.view(np.uint64) & _EXPONENT).view(np.float64)
    np.maximum(carrier, least, out=carrier)
    carrier *= 1.5 * 2.0 ** (52 - bits)
    result: Array = values + carrier
    result -= carrier
    return result


def running_sum(
    shape: tuple[int, ...], factors: Iterable[Factors], bias: Array | None, dtype: DType, steps: Accumulation
) -> Array:
    """With the bias, which runs along the last axis."""
    sums, offsets = np.zeros(shape), np.zeros(1) if bias is None else bias.reshape(-1).astype(np.float64)
    if steps.bias is BiasStep.FIRST:
        sums += narrowed(offsets, dtype)
    for where, first, second in factors:
        if steps.products is Products.FUSED:
            total = sums[where] + first * second
        elif steps.products is Products.FLOAT32:
            total = sums[where].astype(np.float32) + np.multiply(first, second, dtype=np.float32)
        elif steps.products is Products.ROUNDED:
            total = sums[where] + narrowed(np.multiply(first, second, dtype=np.float32), dtype)
        else:
            total = sums[where] + narrowed(narrowed(first, dtype) * narrowed(second, dtype), dtype)
        sums[where] = narrowed(total, dtype)
    if steps.bias is BiasStep.LAST:
        return narrowed(sums + narrowed(offsets, dtype), dtype)
    return sums + offsets if steps.bias is BiasStep.AFTER else sums


def matrix_factors(a: Array, b: Array) -> Iterator[Factors]:
    """The steps of a @ b, in the order of K."""
    return ((..., a[..., k, None], b[..., k, None, :]) for k in range(a.shape[-1]))
