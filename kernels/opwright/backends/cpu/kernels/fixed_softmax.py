"""TFLite's fixed-point softmax over contiguous rows of 8-bit values."""

import operator
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.lines import Cursor, Geometry, Row, over_lines
from opwright.backends.cpu.kernels.loops import inline_kernel
from opwright.backends.cpu.vector.tables import gather
from opwright.core.dtypes import EIGHT_BIT, DType

_HIGHEST, _SUM_BITS = 2**31 - 1, 12


class FixedSoftmaxArgs(NamedTuple):
    source: Address
    target: Address
    geometry: Geometry
    exponentials: Address
    """In Q0, for each distance from the maximum."""


def _high_product(a: Any, b: Any) -> Any:
    return (a * b + 2**30) >> 31


def _headroom(total: Any) -> Any:
    """The leading zeros of a positive 32-bit number, read from the exponent of its float64."""
    return 32 + 1022 - (vec.bitcast(vec.convert(total, DType.FLOAT64), DType.INT64) >> 52)


def _reciprocal(total: Any) -> Any:
    """By three of Newton's steps in Q2, from 48/17 - 32/17 * half."""
    half = (total << _headroom(total)) >> 1
    estimate = _high_product(half, -1010580540) + 1515870810
    for _ in range(3):
        estimate += _high_product(estimate, 2**29 - _high_product(half, estimate)) << 2
    return vec.at_most(estimate << 1, _HIGHEST)


@family(EIGHT_BIT, (*EIGHT_BIT, DType.INT16), where=lambda source, target: target in (source, DType.INT16))
def fixed_softmax(source: DType, target: DType) -> KernelFunction:
    low, high = target.limits

    def algorithm(args: FixedSoftmaxArgs, line: Any) -> None:
        assert isinstance(line, Row)
        (peak,) = line.fold(source, source.limits[0], vec.at_least, lambda at: at.load(args.source))

        def power(at: Cursor) -> Any:
            return gather(args.exponentials, vec.bitcast(at.read(peak) - at.load(args.source), DType.UINT8))

        (total,) = line.fold(DType.INT64, 0, operator.add, lambda at: (power(at) + (1 << _SUM_BITS - 1)) >> _SUM_BITS)
        total = vec.at_most(total, _HIGHEST)
        inverse, shift = _reciprocal(total), _SUM_BITS + 31 - target.bits - _headroom(total)

        def write(at: Cursor) -> None:
            steps = (_high_product(power(at), inverse) + (1 << (shift - 1))) >> shift
            at.store(args.target, vec.at_most(steps + low, high))

        line.each(write)

    unpack = unpacker(FixedSoftmaxArgs, source=source, target=target, exponentials=DType.INT64)
    return inline_kernel(unpack, over_lines(True, algorithm))
