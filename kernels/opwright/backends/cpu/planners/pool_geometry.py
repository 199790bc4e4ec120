"""What all the pooling planners need to know of a node."""

import math
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.kernels.pool_methods import Method, Requantization
from opwright.backends.cpu.target import VECTOR_BYTES
from opwright.core.dtypes import Array, DType
from opwright.core.settings import settings
from opwright.core.symbols import applied
from opwright.numerics.rounding import Rounding
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Node
from opwright.ops.pooling.params import PoolKind, PoolParams, counted_range, slides_of

Pool = Node[PoolParams]
# Up to here an int32 holds any sum of 8-bit values, or of 16-bit ones, and a float32 any divisor.
_MOST_CELLS, _MOST_INT16_CELLS = 1 << 23, 1 << 15
_NEVER = 2.0
_FRACTIONS = {
    Rounding.HALF_EVEN: (_NEVER, -_NEVER),
    Rounding.HALF_AWAY: (0.5, -0.5),
    Rounding.HALF_UP: (0.5, math.nextafter(-0.5, -1)),
    Rounding.TRUNCATE: (_NEVER, -_NEVER),
    Rounding.FLOOR: (_NEVER, -1e-300),
}
_LEAST_SHARED_BYTES = 512 << 10


class Geometry(NamedTuple):
    """The input as [planes, depth, height, width, channels]."""

    planes: int
    slides: tuple[Slide, ...]
    channels: int

    @classmethod
    def of(cls, node: Pool) -> "Geometry":
        slides = [
            slide for slide in slides_of(node) if (slide.size, slide.windows, slide.window) != (1, 1, 1) or slide.before
        ]
        batch, channels = node.input.extent("N"), node.input.extent("C")
        padded = (*[Slide()] * (3 - len(slides)), *slides)
        assert node.input.layout
        return cls(batch, padded, channels) if node.input.layout.channels_last else cls(batch * channels, padded, 1)

    @property
    def cells(self) -> int:
        return math.prod(slide.window for slide in self.slides)

    @property
    def size(self) -> int:
        return self.planes * self.channels * math.prod(slide.size for slide in self.slides)

    @property
    def is_global(self) -> bool:
        return all(s.window == s.size == s.span and s.windows == 1 and not s.before for s in self.slides)


def divides(params: PoolParams) -> bool:
    return params.kind is PoolKind.AVG or (params.kind is PoolKind.L2 and params.l2_mean)


def requantization_of(node: Pool) -> Requantization:
    params, source, result = node.params, node.input, node.output
    inside = result.zero_point if params.round_with_zero_point else 0
    return Requantization(
        *(source.zero_point, source.scale, result.scale, inside, result.zero_point - inside),
        params.result_rounding is Rounding.HALF_EVEN,
        *_FRACTIONS[params.result_rounding],
    )


def method_of(node: Pool, short: bool) -> Method:
    params, source, result = node.params, node.input, node.output
    unchanged = (source.scale, source.zero_point) == (result.scale, result.zero_point)
    if params.kind is PoolKind.MAX:
        return Method.MAX if unchanged else Method.REQUANTIZED_MAX
    if source.dtype.is_float:
        return Method.MEAN if params.kind is PoolKind.AVG else Method.ROOT
    nearest = params.result_rounding in (Rounding.HALF_EVEN, Rounding.HALF_AWAY)
    fits_int16 = short and source.dtype.itemsize == 1
    return Method.SHORT_MEAN if fits_int16 and unchanged and nearest else Method.REQUANTIZED_MEAN


def is_ordinary(node: Pool) -> bool:
    """Whether the call has none of the quirks, and none of the mostly-padding windows, that need the general kernel."""
    params, dtype = node.params, node.input.dtype
    if params.kind is PoolKind.MAX:
        plain = not params.indices and (params.use_inf_as_limit or not dtype.is_float)
    else:
        plain = params.accumulator in (DType.INT32, DType.FLOAT32) or params.accumulator is dtype is DType.FLOAT64
        plain &= not (params.pad_with_stored_zero and node.input.zero_point)
    geometry = Geometry.of(node)
    modest = all(
        max(slide.span, slide.stride, slide.before, slide.after) <= slide.size + 64 for slide in geometry.slides
    )
    return plain and modest and geometry.cells <= (_MOST_INT16_CELLS if dtype is DType.INT16 else _MOST_CELLS)


def cost_of(node: Pool) -> int:
    return (node.input.nbytes * 2 + node.output.size * sum(slide.window for slide in slides_of(node))) // VECTOR_BYTES


def window_table(params: PoolParams, slide: Slide, step: int) -> Array:
    """For each window: the offset of its first cell inside the input, how many are inside, and how many count."""
    starts = np.arange(slide.windows, dtype=np.int64) * slide.stride - slide.before

    def taps_before(edge: int) -> Array:
        return np.asarray((edge - starts + slide.dilation - 1) // slide.dilation).clip(0, slide.window)

    low, high = counted_range(params, slide)
    counted = np.maximum(taps_before(high) - taps_before(low), 1) if divides(params) else np.ones_like(starts)
    first = starts + taps_before(0) * slide.dilation
    return np.stack([first * step, taps_before(slide.size) - taps_before(0), counted], axis=1)


def _bands(node: Pool, geometry: Geometry) -> int:
    """Into how many equal parts a global window is cut, so that each thread has one."""
    wanted = -(-settings().threads // geometry.planes)
    # Their results are stored in the input's type, which must not round them more than a sum does.
    repeats = method_of(node, short=False) is Method.MAX or node.input.dtype in (DType.FLOAT32, DType.FLOAT64)
    if not repeats or node.input.nbytes <= _LEAST_SHARED_BYTES:
        return 1
    return next((count for count in range(wanted, 4 * wanted) if geometry.cells % count == 0), 1)


def _largest_divisor(number: int, most: int) -> int:
    return next(count for count in range(max(min(most, number), 1), 0, -1) if number % count == 0)


def global_passes(node: Pool, widest: int, tallest: int) -> list[Geometry]:
    """A global window ignores a plane's shape, so its rows can be as long as suits a kernel, up to `widest`.

    A second pass pools the results of the first's bands. There are none if a float sum would run over more than
    `tallest` rows, and so drift.
    """

    def reshaped(planes: int, cells: int) -> Geometry:
        width = applied(_largest_divisor, cells, max(widest, 1))
        return Geometry(planes, (Slide(), Slide(cells // width, cells // width), Slide(width, width)), whole.channels)

    whole = Geometry.of(node)
    bands = _bands(node, whole)
    first = reshaped(whole.planes * bands, whole.cells // bands)
    if first.slides[1].size > tallest and method_of(node, short=False) in (Method.MEAN, Method.ROOT):
        return []
    return [first, reshaped(whole.planes, bands)] if bands > 1 else [first]
