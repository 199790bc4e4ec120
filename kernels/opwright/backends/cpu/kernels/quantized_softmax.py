"""Softmax and its logarithm on quantised tensors, rounded once from float64. The exponentials come from a table."""

import math
import operator
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.lines import Cursor, Geometry, Row, Tile, over_lines
from opwright.backends.cpu.kernels.loops import inline_kernel, to_float64
from opwright.backends.cpu.vector.tables import gather
from opwright.core.dtypes import EIGHT_BIT, DType

F64 = DType.FLOAT64
QUANTIZED = (*EIGHT_BIT, DType.INT16)
# With these the series' first term left out is below 2**-53 of the whole.
_LOG_TERMS = 17


class QuantizedSoftmaxArgs(NamedTuple):
    source: Address
    target: Address
    geometry: Geometry
    exponentials: Address
    """exp(-distance * step), for each distance of a stored value from the line's peak."""
    step: float
    flip: int
    """All ones if beta is negative: flipping every bit reverses the order of integers."""
    output_scale: float
    output_zero: int


def _log(x: vec.Value) -> Any:
    """Of a float64 of at least 1: its exponent, and 2 atanh((m - 1) / (m + 1)) for its mantissa m."""
    exponent = (vec.bitcast(x, DType.INT64) >> 52) - 1023
    mantissa = vec.bitcast(vec.bitcast(x, DType.INT64) - (exponent << 52), F64)
    ratio, series = (mantissa - 1.0) / (mantissa + 1.0), vec.full_like(x, 0.0)
    for term in reversed(range(_LOG_TERMS)):
        series = vec.fma(series, ratio * ratio, 2 / (2 * term + 1))
    return vec.fma(ratio, series, to_float64(exponent) * math.log(2))


@family(QUANTIZED, QUANTIZED, EITHER, EITHER)
def quantized_softmax(source: DType, target: DType, logarithm: bool, contiguous: bool) -> KernelFunction:
    def algorithm(args: QuantizedSoftmaxArgs, line: Row | Tile) -> None:
        def value(at: Cursor) -> Any:
            return vec.to_int32(at.load(args.source) ^ args.flip)

        # Lanes past the line's end hold 0, which may lie above the peak, so their distance is bounded.
        def distance(at: Cursor) -> Any:
            return vec.at_least(at.read(peak) - value(at), 0)

        def write(at: Cursor) -> None:
            if logarithm:
                real = to_float64(distance(at)) * -args.step - at.read(divisor)
            else:
                real = gather(args.exponentials, distance(at)) / at.read(divisor)
            steps = vec.rint(real / args.output_scale) + args.output_zero
            at.store(args.target, vec.clamp(steps, *target.limits))

        (peak,) = line.fold(DType.INT32, source.limits[0], vec.at_least, value)
        (total,) = line.fold(F64, 0.0, operator.add, lambda at: gather(args.exponentials, distance(at)))
        divisor = line.derive(_log, total) if logarithm else total
        line.each(write)

    wide = dict.fromkeys(("exponentials", "step", "output_scale"), F64)
    unpack = unpacker(QuantizedSoftmaxArgs, source=source, target=target, **wide)
    return inline_kernel(unpack, over_lines(contiguous, algorithm))
