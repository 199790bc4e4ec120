"""Softmax and its logarithm along one axis of a float tensor."""

import math
import operator
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.lines import Cursor, Geometry, Row, Tile, over_lines
from opwright.backends.cpu.kernels.loops import WIDENED, inline_kernel, to_float64
from opwright.backends.cpu.vector import transcendental as fn
from opwright.core.dtypes import DType

F32, F64 = DType.FLOAT32, DType.FLOAT64


class SoftmaxArgs(NamedTuple):
    source: Address
    target: Address
    geometry: Geometry
    beta: float


@family(WIDENED, EITHER, EITHER)
def softmax_lines(dtype: DType, logarithm: bool, contiguous: bool) -> KernelFunction:
    """beta is positive. A NaN passes the maximum by, and then spoils the sum."""
    keeps = dtype is F32 and not logarithm

    def algorithm(args: SoftmaxArgs, line: Row | Tile) -> None:
        (peak,) = line.fold(F32, -math.inf, vec.at_least, lambda at: at.load(args.source))

        def below(at: Cursor) -> Any:
            return (at.load(args.source) - at.read(peak)) * args.beta

        def power(at: Cursor) -> Any:
            value = fn.exp_of_negative(below(at))
            if keeps:
                at.store(args.target, value)
            return value

        if logarithm:
            # The maxima are counted apart, which keeps a logarithm near 0 accurate.
            others, peaks = line.fold(
                F64,
                0.0,
                operator.add,
                lambda at: to_float64(vec.where(below(at) == 0.0, 0.0, power(at))),
                lambda at: to_float64(below(at) == 0.0),
            )
            offset = line.derive(lambda a, b: fn.log1p_of_positive(vec.to_float32(a + (b - 1.0))), others, peaks)
            line.each(lambda at: at.store(args.target, below(at) - at.read(offset)))
            return
        (total,) = line.fold(F64, 0.0, operator.add, lambda at: to_float64(power(at)))
        factor = line.derive(lambda it: vec.to_float32(1.0 / it), total)
        line.each(lambda at: at.store(args.target, (at.load(args.target) if keeps else power(at)) * at.read(factor)))

    return inline_kernel(unpacker(SoftmaxArgs, source=dtype, target=dtype), over_lines(contiguous, algorithm))
