"""Element-wise kernels to, from and between quantised tensors."""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.broadcasting import MapArgs, map_kernel
from opwright.backends.cpu.kernels.loops import WIDENED, fold_vectors, for_range, inline_kernel, to_float64
from opwright.backends.cpu.target import AVX2, LANES, VECTOR_BYTES
from opwright.backends.cpu.vector.tables import gather, look_up_bytes
from opwright.core.dtypes import EIGHT_BIT, FLOATS, INTEGERS, UNSIGNED, DType
from opwright.numerics.rounding import Rounding

RANGE_CHUNK = 8192
"""The elements of which one item finds the range."""
TABULATED_STEPS = range(-128, 256)
"""All that a type of at most 8 bits can tell apart."""
_GATHER_LANES = 8
# Further than this from the zero point, 16 bits have saturated.
_MOST_STEPS = 2.0**17


def _whole_steps(steps: vec.Value, rounding: Rounding) -> vec.Value:
    """As int32. NaN gives 0."""
    steps = vec.clamp(vec.where(steps == steps, steps, 0.0), -_MOST_STEPS, _MOST_STEPS)
    if rounding is Rounding.HALF_EVEN:
        return vec.round_to_int32(steps)
    if rounding is Rounding.HALF_AWAY:
        # With the float just below a half, the sum rounds up to the next integer for ties and for nothing less.
        return vec.to_int32(steps + vec.copysign(0.49999997, steps))
    if rounding is Rounding.TRUNCATE:
        return vec.to_int32(steps)
    below = vec.floor(steps)
    return vec.to_int32(below if rounding is Rounding.FLOOR else vec.where(steps >= below + 0.5, below + 1.0, below))


@family(WIDENED, WIDENED, (*EIGHT_BIT, DType.UINT16, DType.INT16), Rounding, EITHER)
def map_quantized(source: DType, scales: DType, target: DType, rounding: Rounding, divide: bool) -> KernelFunction:
    """The operands are the values, the scales and the zero points. The target has 8 or 16 bits."""

    def formula(_: MapArgs, x: vec.Value, scale: vec.Value, zero_point: vec.Value) -> vec.Value:
        steps = _whole_steps(x / scale if divide else x * (1.0 / scale), rounding)
        return vec.clamp(steps + vec.to_int32(zero_point), *target.limits)

    return map_kernel([source, scales, target], target, formula)


@family([dtype for dtype in INTEGERS if dtype.itemsize <= 4], WIDENED, FLOATS)
def map_dequantized(source: DType, scales: DType, target: DType) -> KernelFunction:
    """The operands are the values, the scales and the zero points."""

    def formula(_: MapArgs, stored: vec.Value, scale: vec.Value, zero_point: vec.Value) -> vec.Value:
        if source.itemsize < 4 and target is DType.FLOAT32:
            return vec.to_float32(vec.to_int32(stored) - vec.to_int32(zero_point)) * scale
        real = (to_float64(stored) - to_float64(zero_point)) * to_float64(scale)
        return _rounded_to_odd(real) if target.itemsize == 2 else real

    return map_kernel([source, scales, source], target, formula)


def _rounded_to_odd(x: vec.Value) -> vec.Value:
    """A float32 that rounds to 16 bits, or fewer, as x itself would.

    It keeps 13 bits: two more than float16 has, and few enough for float32 to hold them among bfloat16's subnormals.
    """
    bits, dropped = vec.bitcast(x, DType.INT64), (1 << 40) - 1
    return vec.to_float32(vec.bitcast((bits | ((bits & dropped) + dropped)) & ~dropped, DType.FLOAT64))


def _scaled(args: MapArgs, x: vec.Value, scale: vec.Value, divide: bool) -> Any:
    scale = vec.to_float32(to_float64(scale) * args.constants.a)
    return x / scale if divide else x * (1.0 / scale)


@family(EITHER)
def map_to_narrow_floats(divide: bool) -> KernelFunction:
    """As `map_quantized`, of float32 operands, with a factor of every scale. The table has a byte for each bfloat16."""

    def formula(args: MapArgs, x: vec.Value, scale: vec.Value, zero_point: vec.Value) -> vec.Value:
        steps = to_float64(_scaled(args, x, scale, divide))
        points = to_float64(zero_point)
        bits = vec.bitcast(_rounded_to_odd(vec.where(points == 0.0, steps, steps + points)), DType.UINT32)
        # Rounded to odd once more, which leaves four bits more than any narrow float has.
        return gather(args.table, vec.convert((bits | ((bits & 0xFFFF) + 0xFFFF)) >> 16, DType.UINT16))

    return map_kernel([DType.FLOAT32] * 3, DType.UINT8, formula, _GATHER_LANES)


@family(Rounding, EITHER)
def map_to_narrow_integers(rounding: Rounding, divide: bool) -> KernelFunction:
    """As `map_to_narrow_floats`, with a byte for each of the TABULATED_STEPS."""
    lowest, highest = TABULATED_STEPS[0], TABULATED_STEPS[-1]

    def formula(args: MapArgs, x: vec.Value, scale: vec.Value, zero_point: vec.Value) -> vec.Value:
        steps = _whole_steps(_scaled(args, x, scale, divide), rounding) + vec.to_int32(zero_point)
        return gather(args.table, vec.clamp(steps, lowest, highest) - lowest)

    return map_kernel([DType.FLOAT32] * 3, DType.UINT8, formula, _GATHER_LANES)


@family(FLOATS)
def map_from_narrow(target: DType) -> KernelFunction:
    """As `map_dequantized`, with a factor of every scale. The table has a float32 for each stored byte."""

    def formula(args: MapArgs, stored: vec.Value, scale: vec.Value, zero_point: vec.Value) -> vec.Value:
        values = gather(vec.reinterpret(args.table, DType.FLOAT32), stored)
        real = (to_float64(values) - to_float64(zero_point)) * (to_float64(scale) * args.constants.a)
        return _rounded_to_odd(real) if target.itemsize == 2 else real

    return map_kernel([DType.UINT8, DType.FLOAT32, DType.FLOAT32], target, formula, _GATHER_LANES)


@family(UNSIGNED[:2], UNSIGNED)
def map_table(source: DType, target: DType) -> KernelFunction:
    """Both types are unsigned, and stand for any of their size."""
    if AVX2 and source is target is DType.UINT8:
        return map_kernel([source], target, lambda args, x: look_up_bytes(args.table, x), VECTOR_BYTES)
    return map_kernel([source], target, lambda args, x: gather(vec.reinterpret(args.table, target), x), _GATHER_LANES)


@family()
def map_pair_table() -> KernelFunction:
    """A table of 256 rows, which the first byte picks, and 256 columns."""

    def formula(args: MapArgs, a: vec.Value, b: vec.Value) -> vec.Value:
        return gather(args.table, (vec.convert(a, DType.UINT16) << 8) | vec.convert(b, DType.UINT16))

    return map_kernel([DType.UINT8] * 2, DType.UINT8, formula, _GATHER_LANES)


def bilinear(a: Any, b: Any, terms: Any) -> Any:
    """Of float64 vectors, or arrays: a planner checks on arrays that these very steps give what it wants."""
    return a * (b * terms.a + terms.b) + (b * terms.c + terms.d)


@family(EIGHT_BIT)
def map_bilinear(dtype: DType) -> KernelFunction:
    """`bilinear`, rounded to even. The table holds three int32: a zero point to add, and the bounds."""

    def formula(args: MapArgs, a: vec.Value, b: vec.Value) -> vec.Value:
        steps = vec.to_int32(vec.rint(bilinear(to_float64(a), to_float64(b), args.constants)))
        words = vec.reinterpret(args.table, DType.INT32)
        return vec.clamp(steps + words[0], words[1], words[2])

    return map_kernel([dtype] * 2, dtype, formula)


class RangeArgs(NamedTuple):
    source: Address
    size: int
    ranges: Address
    """(lowest, highest) of each chunk, with 0 and without NaN."""


@family(WIDENED)
def find_ranges(dtype: DType) -> KernelFunction:
    lanes = 4 * LANES

    def body(args: RangeArgs, begin: Any, end: Any) -> None:
        def find(chunk: Any) -> None:
            def widen(index: Any, part: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
                x = vec.load_float32(args.source + chunk * RANGE_CHUNK + index, lanes, part)
                return vec.at_most(state[0], x), vec.at_least(state[1], x)

            zeros, count = vec.constant(DType.FLOAT32, 0, lanes), args.size - chunk * RANGE_CHUNK
            low, high = fold_vectors(vec.at_most(count, RANGE_CHUNK), lanes, (zeros, zeros), widen)
            args.ranges[2 * chunk] = vec.reduce_lanes(low, vec.at_most)
            args.ranges[2 * chunk + 1] = vec.reduce_lanes(high, vec.at_least)

        for_range(begin, end, find)

    return inline_kernel(unpacker(RangeArgs, source=dtype, ranges=DType.FLOAT32), body)


class SpanArgs(NamedTuple):
    ranges: Address
    chunks: int
    scale: Address
    zero_point: Address


@family()
def span_ranges() -> KernelFunction:
    """One item: the scale and the zero point with which uint8 spans all the ranges."""

    def body(args: SpanArgs, begin: Any, end: Any) -> None:
        def widen(chunk: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
            return vec.at_most(state[0], args.ranges[2 * chunk]), vec.at_least(state[1], args.ranges[2 * chunk + 1])

        low, high = vec.fold(args.chunks, (vec.constant(DType.FLOAT32, 0),) * 2, widen)
        scale = vec.where(high > low, (high - low) / 255.0, 1.0)
        args.scale[0] = scale
        args.zero_point[0] = vec.clamp(_whole_steps(-low / scale, Rounding.HALF_EVEN), 0, 255)

    return inline_kernel(unpacker(SpanArgs, ranges=DType.FLOAT32, scale=DType.FLOAT32, zero_point=DType.UINT8), body)
