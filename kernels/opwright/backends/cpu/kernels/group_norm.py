"""The statistics of instance and group normalisation: first of each channel, then of each group."""

import operator
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.lines import Cursor, Geometry, Row, Tile, over_lines
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, inline_kernel, to_float64
from opwright.core.dtypes import DType

F64 = DType.FLOAT64


class MomentArgs(NamedTuple):
    source: Address
    geometry: Geometry
    means: Address
    variances: Address
    share: float
    """1 / length."""


@family(WIDENED, EITHER)
def line_moments(dtype: DType, contiguous: bool) -> KernelFunction:
    def algorithm(args: MomentArgs, line: Row | Tile) -> None:
        # Measured from one of the values, so that a large mean does not cancel the variance.
        origin = line.derive(to_float64, line.first(args.source))

        def shifted(at: Cursor) -> Any:
            return to_float64(at.load(args.source)) - at.read(origin)

        def variance(total: Any, squares: Any) -> Any:
            return vec.at_least(squares - total * total * args.share, 0.0) * args.share

        sums = line.fold(F64, 0.0, operator.add, shifted, lambda at: shifted(at) * shifted(at))
        line.emit(args.means, line.derive(lambda start, total: start + total * args.share, origin, sums[0]))
        line.emit(args.variances, line.derive(variance, *sums))

    unpack = unpacker(MomentArgs, source=dtype, means=F64, variances=F64, share=F64)
    return inline_kernel(unpack, over_lines(contiguous, algorithm))


class GroupArgs(NamedTuple):
    """An item is one group of one batch item."""

    means: Address
    factors: Address
    """Each channel's variance, which is replaced by its factor, as its mean is by the group's."""
    offsets: Address
    gamma: Address
    beta: Address
    groups: int
    members: int
    epsilon: float
    common_gamma: float
    common_beta: float


@family(WIDENED)
def group_terms(affine: DType) -> KernelFunction:
    def body(args: GroupArgs, begin: Any, end: Any) -> None:
        def combine(item: Any) -> None:
            first, channel = item * args.members, divided(item, args.groups)[1] * args.members
            means, factors = args.means + first, args.factors + first

            def average(term: Any) -> Any:
                return vec.fold(args.members, vec.constant(F64, 0), lambda i, total: total + term(i)) / args.members

            mean = average(lambda i: means[i])
            variance = average(lambda i: factors[i] + (means[i] - mean) * (means[i] - mean))
            factor = args.common_gamma / vec.sqrt(variance + args.epsilon)

            def write(i: Any) -> None:
                means[i], factors[i] = mean, factor * to_float64(args.gamma[channel + i])
                args.offsets[first + i] = to_float64(args.beta[channel + i]) + args.common_beta

            for_range(0, args.members, write)

        for_range(begin, end, combine)

    wide = dict.fromkeys(("means", "factors", "offsets", "epsilon", "common_gamma", "common_beta"), F64)
    return inline_kernel(unpacker(GroupArgs, gamma=affine, beta=affine, **wide), body)
