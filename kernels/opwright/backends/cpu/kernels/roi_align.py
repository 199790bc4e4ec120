"""RoI align on maps with channels last. The lanes hold channels, and positions are worked out in float64."""

import math
import operator
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, for_vectors, inline_kernel, to_float64
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType

F32, F64, I64 = DType.FLOAT32, DType.FLOAT64, DType.INT64
REGION_NUMBERS = 7
_LANES = 4 * LANES


class RoiAlignArgs(NamedTuple):
    """An item is one bin of one region."""

    source: Address
    target: Address
    regions: Address
    """For each: its batch item; then, down and across, its start, the side of a bin and the samples in one."""
    height: int
    width: int
    channels: int
    bins_down: int
    bins_across: int
    clamps_bins: bool


class _Samples:
    """Those of one bin along one axis."""

    def __init__(self, numbers: vec.Pointer, index: Any, size: Any, clamps: Any) -> None:
        side, self._size = numbers[1], size
        start = numbers[0] + to_float64(index) * side
        first, last = (vec.clamp(it, 0.0, to_float64(size)) for it in (start, start + side))
        self._start, self._side, self._is_filled = vec.where(clamps, first, start), side, ~clamps | (last > first)
        self.count = vec.at_least(vec.convert(numbers[2], I64), 0)

    def combined(self, combine: Any, identity: Any, read: Any) -> Any:
        """Of the two weighted neighbours of every sample. One that lies too far outside the map is 0."""
        size, zeros = to_float64(self._size), vec.full_like(identity, 0.0)

        def add(sample: Any, so_far: Any) -> Any:
            at = self._start + (to_float64(sample) + 0.5) * self._side / to_float64(self.count)
            inside = vec.clamp(at, 0.0, size - 1.0)
            low = vec.convert(inside, I64)
            high, fraction = vec.at_most(low + 1, self._size - 1), inside - to_float64(low)
            counts = self._is_filled & (at >= -1.0) & (at <= size)
            value = vec.choose(
                counts, lambda: combine(read(low) * (1.0 - fraction), read(high) * fraction), lambda: zeros
            )
            return combine(so_far, value)

        return vec.fold(self.count, vec.where(self.count == 0, zeros, identity), add)


@family(WIDENED, EITHER)
def align_regions(dtype: DType, takes_maximum: bool) -> KernelFunction:
    combine = vec.maximum if takes_maximum else operator.add

    def pool_bin(args: RoiAlignArgs, item: Any) -> None:
        rest, column = divided(item, args.bins_across)
        region, row = divided(rest, args.bins_down)
        numbers, identity = args.regions + region * REGION_NUMBERS, -math.inf if takes_maximum else 0.0
        down = _Samples(numbers + 1, row, args.height, args.clamps_bins)
        across = _Samples(numbers + 4, column, args.width, args.clamps_bins)
        image = args.source + vec.convert(numbers[0], I64) * args.height * args.width * args.channels
        share = 1.0 if takes_maximum else 1.0 / to_float64(vec.at_least(down.count * across.count, 1))

        def pool_channels(first: Any, part: Any) -> None:
            def cell(y: Any, x: Any) -> Any:
                return vec.load_float32(image + (y * args.width + x) * args.channels + first, _LANES, part)

            start = vec.constant(F32, identity, _LANES)
            pooled = down.combined(combine, start, lambda y: across.combined(combine, start, lambda x: cell(y, x)))
            vec.store(args.target + item * args.channels + first, pooled * share, part)

        for_vectors(args.channels, _LANES, pool_channels)

    unpack = unpacker(RoiAlignArgs, source=dtype, target=dtype, regions=F64)
    return inline_kernel(unpack, lambda args, begin, end: for_range(begin, end, lambda item: pool_bin(args, item)))
