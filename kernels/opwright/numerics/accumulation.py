"""Running sums in float16 or bfloat16, in which every step is rounded and so the order counts."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import FLOATS, Array, DType
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Schema
from opwright.numerics.rounding import round_to_float

# The bits of the fraction, and the least normal number.
_FORMS = {DType.FLOAT16: (10, 2.0**-14), DType.BFLOAT16: (7, 2.0**-126)}
_BLOCK = 1 << 15
"""Values that stay in the cache through the passes of one step."""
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


class Factors(NamedTuple):
    """Steps of a running sum: for each index of axis 0, a product that is added to the sums at `where`.

    The two have one rank, and a product has the size of those sums, if not their shape.
    """

    where: Any
    first: Array
    second: Array


def is_half(accumulator: DType | None) -> bool:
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
    """With the bias, which runs along the last axis. For channels_outer the factors take turns, a step each."""
    sums, offsets = np.zeros(shape), np.zeros(1) if bias is None else bias.reshape(-1).astype(np.float64)
    if steps.bias is BiasStep.FIRST:
        sums += narrowed(offsets, dtype)
    if steps.products is Products.ROUNDED_OPERANDS:
        factors = (Factors(where, narrowed(first, dtype), narrowed(second, dtype)) for where, first, second in factors)
    if steps.order is SumOrder.CHANNELS_OUTER:
        sums = _summed(sums, list(factors), dtype, steps.products)
    else:
        for where, first, second in factors:
            whole = np.broadcast_shapes(first.shape[1:], second.shape[1:])
            running = sums[where].reshape(whole)
            for cut, *pieces in _blocks(whole, first, second):
                running[cut] = _summed(running[cut], [Factors(..., *pieces)], dtype, steps.products)
            sums[where] = running.reshape(sums[where].shape)
    if steps.bias is BiasStep.LAST:
        return narrowed(sums + narrowed(offsets, dtype), dtype)
    return sums + offsets if steps.bias is BiasStep.AFTER else sums


def _blocks(shape: tuple[int, ...], first: Array, second: Array) -> Iterator[tuple[Any, Array, Array]]:
    size = math.prod(shape)
    axis = next((axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= _BLOCK), 0)
    axis = next((later for later in range(axis, len(shape)) if shape[later] > 1), axis)
    count = max(shape[axis] * _BLOCK // max(size, 1), 1)
    for start in range(0, shape[axis] if size else 0, count):
        cut = (*[slice(None)] * axis, slice(start, start + count))
        a, b = (it if it.shape[axis + 1] == 1 else it[:, *cut] for it in (first, second))
        yield cut, a, b


def _summed(start: Array, factors: list[Factors], dtype: DType, products: Products) -> Array:
    sums = _summed_in_range(start, factors, dtype, products) if factors and start.size else start
    if np.isfinite(sums).all():
        return sums
    sums = start.copy()
    for step in range(len(factors[0].first) if factors else 0):
        for where, first, second in factors:
            before = sums[where]
            if products in (Products.FUSED, Products.ROUNDED_OPERANDS):
                term = (first[step] * second[step]).reshape(before.shape)
            else:
                term = np.multiply(first[step], second[step], dtype=np.float32).reshape(before.shape)
            if products is Products.FLOAT32:
                before = before.astype(np.float32)
            elif products is not Products.FUSED:
                term = narrowed(term, dtype)
            sums[where] = narrowed(before + term, dtype)
    return sums


def _summed_in_range(start: Array, factors: list[Factors], dtype: DType, products: Products) -> Array:
    """The steps of `_summed`, in place and mostly in float32. A sum that comes near overflow ends not finite.

    Everything is scaled by a power of two at which the rounding itself overflows just before the narrow type would.
    """
    wide = np.finfo(np.float64 if products is Products.FUSED else np.float32)
    (bits, least), kind = _FORMS[dtype], wide.dtype.type
    spare = wide.nmant - bits
    scale = 2.0 ** max(wide.maxexp - spare - (2 - math.frexp(least)[1]), 0)
    integers = np.dtype(f"i{wide.dtype.itemsize}")
    exponent, floor = (np.array(it, kind).view(integers) for it in (np.inf, least * scale))
    lift, splitter = np.array(1.5 * 2.0**spare, kind), np.array(2.0**spare + 1, kind)
    rounds_terms = products in (Products.ROUNDED, Products.ROUNDED_OPERANDS)

    def narrow(values: Array) -> Array:
        carrier = values.view(integers) & exponent
        carrier = np.maximum(carrier, floor, out=carrier).view(kind)
        carrier *= lift
        values += carrier
        values -= carrier
        return values

    def multiplied(first: Array, second: Array, shape: tuple[int, ...]) -> Array:
        a, b = first.astype(kind, order="C"), second.astype(kind, order="C")
        some = np.multiply(a, b * kind(scale)).reshape(-1, *shape)
        return narrow(some) if rounds_terms else some

    def terms(first: Array, second: Array, shape: tuple[int, ...]) -> Iterator[Array]:
        """Small ones are worked out many at a time. Large ones are not kept while other factors take their turn."""
        count = max(min(_BLOCK, 16 * _BLOCK // len(factors)) // max(math.prod(shape), 1), 1)
        for at in range(0, len(first), count):
            if count > 1:
                yield from multiplied(first[at : at + count], second[at : at + count], shape)
            else:
                yield multiplied(first[at : at + 1], second[at : at + 1], shape)[0]

    sums = (start * scale).astype(kind)
    turns = [(sums[where], terms(first, second, sums[where].shape)) for where, first, second in factors]
    for _ in range(len(factors[0].first)):
        for running, source in turns:
            term = next(source)
            running += term
            if rounds_terms:
                # Veltkamp's split. It knows no subnormals, but a sum of two narrow numbers is exact among those.
                np.multiply(running, splitter, term)
                np.subtract(term, running, running)
                np.subtract(term, running, running)
            else:
                narrow(running)
    return np.asarray(sums.astype(np.float64) / scale)


def matrix_factors(a: Array, b: Array) -> Iterator[Factors]:
    """The steps of a @ b, in the order of K."""
    rank = max(a.ndim, b.ndim)
    a, b = (it.reshape((1,) * (rank - it.ndim) + it.shape) for it in (a, b))
    yield Factors(..., np.moveaxis(a, -1, 0)[..., None], np.moveaxis(b, -2, 0)[..., None, :])
