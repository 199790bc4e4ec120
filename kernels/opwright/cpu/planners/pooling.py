"""Plans pooling."""

import math
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.rounding import Rounding
from opwright.core.settings import settings
from opwright.cpu.kernels.pool_general import GeneralArgs, GeneralAxis, pool_general
from opwright.cpu.kernels.pool_methods import SHORT_SUM_CELLS, Method, Requantization, arithmetic
from opwright.cpu.kernels.pool_pixels import PIXEL_METHODS, PixelArgs, chunks_of, pool_pixels
from opwright.cpu.kernels.pool_planes import PlaneArgs, pool_planes
from opwright.cpu.kernels.pool_separable import (
    ANY_STRIDE,
    MOST_BLOCK_ROWS,
    ROWS_AT_ONCE,
    SeparableArgs,
    lanes_of,
    pool_separable,
)
from opwright.cpu.plan import INPUT, NOWHERE, OUTPUT, SCRATCH, Buffer, Kernel, Plan, Step, always
from opwright.cpu.target import LANES, VECTOR_BYTES
from opwright.ops.contract import Node
from opwright.ops.pooling.params import IndexScope, PoolKind, PoolParams, counted_range, slides_of
from opwright.ops.windows import Slide

Pool = Node[PoolParams]
# A quarter of the first-level cache, which leaves room for the rows that stream through it.
_BUFFER_BYTES = 8 << 10
# Up to here an int32 holds any 8-bit sum, and a float32 any divisor.
_MOST_CELLS = 1 << 23
# The input is fetched this far beyond the rows that the next row of windows reads.
_AHEAD_BYTES = 2 << 10
# A smaller input is likely to be in the second-level cache already.
_CACHED_BYTES = 512 << 10
_GLOBAL_ROW = 512
_NEVER = 2.0
_FRACTIONS = {
    Rounding.HALF_EVEN: (_NEVER, -_NEVER),
    Rounding.HALF_AWAY: (0.5, -0.5),
    Rounding.HALF_UP: (0.5, math.nextafter(-0.5, -1)),
    Rounding.TRUNCATE: (_NEVER, -_NEVER),
    Rounding.FLOOR: (_NEVER, -1e-300),
}


class _Geometry(NamedTuple):
    """The input as [planes, depth, height, width, channels]."""

    planes: int
    slides: tuple[Slide, ...]
    channels: int

    @classmethod
    def of(cls, node: Pool) -> "_Geometry":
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

    @classmethod
    def of_whole_planes(cls, planes: int, cells: int, channels: int) -> "_Geometry":
        """Global pooling ignores a plane's shape, so its rows are made as long as suits the buffer."""
        width = max(count for count in range(1, max(_GLOBAL_ROW // channels, 1) + 1) if cells % count == 0)
        return cls(planes, (Slide(), Slide(cells // width, cells // width), Slide(width, width)), channels)


def _divides(params: PoolParams) -> bool:
    return params.kind is PoolKind.AVG or (params.kind is PoolKind.L2 and params.l2_mean)


def _requantization(node: Pool) -> Requantization:
    params, source, result = node.params, node.input, node.output
    inside = result.zero_point if params.round_with_zero_point else 0
    return Requantization(
        *(source.zero_point, source.scale, result.scale, inside, result.zero_point - inside),
        params.result_rounding is Rounding.HALF_EVEN,
        *_FRACTIONS[params.result_rounding],
    )


def _method(node: Pool, short: bool) -> Method:
    params, source, result = node.params, node.input, node.output
    unchanged = (source.scale, source.zero_point) == (result.scale, result.zero_point)
    if params.kind is PoolKind.MAX:
        return Method.MAX if unchanged else Method.REQUANTIZED_MAX
    if source.dtype.is_float:
        return Method.MEAN if params.kind is PoolKind.AVG else Method.ROOT
    nearest = params.result_rounding in (Rounding.HALF_EVEN, Rounding.HALF_AWAY)
    return Method.SHORT_MEAN if short and unchanged and nearest else Method.REQUANTIZED_MEAN


def _is_ordinary(node: Pool) -> bool:
    """Whether the call has none of the quirks, and none of the mostly-padding windows, that need the general kernel."""
    params, dtype = node.params, node.input.dtype
    if params.kind is PoolKind.MAX:
        plain = not params.indices and (params.use_inf_as_limit or not dtype.is_float)
    else:
        plain = params.accumulator in (DType.INT32, DType.FLOAT32) or params.accumulator is dtype is DType.FLOAT64
        plain &= not (params.pad_with_stored_zero and node.input.zero_point)
    geometry = _Geometry.of(node)
    modest = all(
        max(slide.span, slide.stride, slide.before, slide.after) <= slide.size + 64 for slide in geometry.slides
    )
    return plain and modest and geometry.cells <= _MOST_CELLS


def _is_whole_planes(node: Pool) -> bool:
    geometry = _Geometry.of(node)
    return geometry.is_global and geometry.channels == 1 and _is_ordinary(node)


def _cost(node: Pool) -> int:
    return (node.input.nbytes * 2 + node.output.size * sum(slide.window for slide in slides_of(node))) // VECTOR_BYTES


def _plan_planes(node: Pool, plan: Plan) -> None:
    planes, cells = node.output.size, node.input.size // node.output.size
    arguments = PlaneArgs(INPUT, OUTPUT, planes, cells, cells if _divides(node.params) else 1, _requantization(node))
    plan.steps.append(Step(pool_planes(_method(node, short=False), node.input.dtype), arguments, planes, _cost(node)))


def _window_table(params: PoolParams, slide: Slide, step: int) -> Array:
    """For each window: the offset of its first cell inside the input, how many are inside, and how many count."""
    starts = np.arange(slide.windows, dtype=np.int64) * slide.stride - slide.before

    def taps_before(edge: int) -> Array:
        return np.asarray((edge - starts + slide.dilation - 1) // slide.dilation).clip(0, slide.window)

    low, high = counted_range(params, slide)
    counted = np.maximum(taps_before(high) - taps_before(low), 1) if _divides(params) else np.ones_like(starts)
    first = starts + taps_before(0) * slide.dilation
    return np.stack([first * step, taps_before(slide.size) - taps_before(0), counted], axis=1)


def _is_by_pixel(node: Pool) -> bool:
    geometry = _Geometry.of(node)
    (depth, height, width), method = geometry.slides, _method(node, short=geometry.cells <= SHORT_SUM_CELLS)
    # Overlapping windows share work in two passes, and the hardware prefetches only so many rows.
    apart = 4 * geometry.cells <= 9 * height.stride * width.stride and max(height.window, width.window) <= ROWS_AT_ONCE
    if not (_is_ordinary(node) and depth == Slide() and apart and method in PIXEL_METHODS):
        return False
    inside = all(_window_table(node.params, slide, 1)[:, 1].all() for slide in (height, width))
    return inside and geometry.channels >= max(chunks_of(method, node.input.dtype)[-1], 4)


def _plan_pixels(node: Pool, plan: Plan) -> None:
    params, dtype, geometry = node.params, node.input.dtype, _Geometry.of(node)
    (_, height, width), channels, method = geometry.slides, geometry.channels, _method(node, short=True)
    # A chunk's loops cost about as much as a register of channels does.
    chunks, register = [it for it in chunks_of(method, dtype) if it <= channels], lanes_of(method, dtype)
    row_step = width.size * channels
    arguments = PixelArgs(
        source=INPUT,
        target=OUTPUT,
        height_windows=plan.table(_window_table(params, height, row_step)),
        width_windows=plan.table(_window_table(params, width, channels)),
        item_step=height.size * row_step,
        height_tap_step=height.dilation * row_step,
        width_tap_step=width.dilation * channels,
        output_height=height.windows,
        output_width=width.windows,
        channels=channels,
        chunk=min(chunks, key=lambda chunk: -(-channels // chunk) * (chunk + register)),
        ahead=_AHEAD_BYTES // dtype.itemsize + (height.stride - 1) * row_step * (row_step * dtype.itemsize < 1 << 16),
        requantization=_requantization(node),
    )
    plan.steps.append(Step(pool_pixels(method, dtype), arguments, geometry.planes * height.windows, _cost(node)))


def _bands(node: Pool, geometry: _Geometry) -> int:
    """Into how many equal parts a global window is cut, so that each thread has one. The results are pooled again."""
    wanted = -(-settings().threads // geometry.planes)
    # Those results are stored in the input's type, which must not round them more than a sum does.
    repeats = _method(node, short=False) is Method.MAX or node.input.dtype in (DType.FLOAT32, DType.FLOAT64)
    if not repeats or node.input.nbytes <= _CACHED_BYTES:
        return 1
    return next((count for count in range(wanted, 4 * wanted) if geometry.cells % count == 0), 1)


def _plan_separable(node: Pool, plan: Plan) -> None:
    geometry = _Geometry.of(node)
    planes, cells, channels = geometry.planes, geometry.cells, geometry.channels
    if not geometry.is_global:
        _add_separable(node, plan, geometry, INPUT, OUTPUT)
    elif (bands := _bands(node, geometry)) == 1:
        _add_separable(node, plan, _Geometry.of_whole_planes(planes, cells, channels), INPUT, OUTPUT)
    else:
        parts = plan.temporary("<bands>", node.output.replace(shape=(bands * node.output.size,), layout=None))
        _add_separable(node, plan, _Geometry.of_whole_planes(planes * bands, cells // bands, channels), INPUT, parts)
        _add_separable(node, plan, _Geometry.of_whole_planes(planes, bands, channels), parts, OUTPUT)


def _add_separable(node: Pool, plan: Plan, geometry: _Geometry, source: Buffer, target: Buffer) -> None:
    params, dtype = node.params, node.input.dtype
    (depth, height, width), channels = geometry.slides, geometry.channels
    method = _method(node, short=geometry.cells <= SHORT_SUM_CELLS)
    lanes, itemsize = lanes_of(method, dtype), arithmetic(method, dtype).accumulator.itemsize
    stride = width.stride if width.windows > 1 else 1
    room = _BUFFER_BYTES // itemsize

    # Channels are tiled only when a few windows' worth of them would overflow the buffer.
    least_columns = width.span + (min(width.windows, 4) - 1) * stride
    tile_channels = min(channels, max(room // least_columns // (4 * lanes), 1) * 4 * lanes)
    tiles = -(-channels // tile_channels)
    fitting = max((room // tile_channels - width.span) // stride + 1, min(width.window, 16), 1)
    segments = -(-width.windows // fitting)
    segment_windows = -(-width.windows // segments)
    segments = -(-width.windows // segment_windows)
    # A spare vector on either side: one for alignment, and one for stores that run over.
    buffer_row = (((segment_windows - 1) * stride + width.span) * tile_channels // lanes + 3) * lanes
    rows = geometry.planes * depth.windows * height.windows
    block_rows = max(1, min(room // buffer_row, MOST_BLOCK_ROWS)) if segments == tiles == 1 else 1

    counted = _window_table(params, width, 1)[:, 2].astype(np.float32)
    vary = bool((counted != counted[0]).any())
    flat = tiles == 1 and (channels == 1 or (stride == 1 and not (vary and channels >= 4 * LANES)))
    spacing = stride if flat and stride <= 2 else ANY_STRIDE if flat else 1
    divisors = np.pad(counted.repeat(channels if flat else 1), (0, 4 * lanes), "edge") if vary else counted[:1]

    row_step = width.size * channels
    heights, plane_step = _window_table(params, height, row_step), depth.size * height.size * row_step
    little_padding = max(width.before, width.reach - width.size) * channels <= lanes and width.reach > 0
    few_taps = depth == Slide() and height.window <= ROWS_AT_ONCE and heights[:, 1].all()
    roomy_planes = max(geometry.size - 4 * lanes, 0) // plane_step
    arguments = SeparableArgs(
        source=source,
        source_size=geometry.size,
        target=target,
        buffer=SCRATCH,
        buffer_row=buffer_row,
        depth_windows=plan.table(_window_table(params, depth, height.size * row_step)),
        height_windows=plan.table(heights),
        plane_step=plane_step,
        depth_tap_step=depth.dilation * height.size * row_step,
        height_tap_step=height.dilation * row_step,
        output_depth=depth.windows,
        output_height=height.windows,
        width=width._replace(stride=stride),
        channels=channels,
        rows=rows,
        short_rows=roomy_planes * height.windows if segments == tiles == 1 and little_padding and few_taps else 0,
        ahead=_AHEAD_BYTES // dtype.itemsize + height.stride * row_step * (height.windows > 1),
        fetched_taps=(height.stride if height.windows > 1 else height.window) * (node.input.nbytes > _CACHED_BYTES),
        block_rows=block_rows,
        segments=segments,
        segment_windows=segment_windows,
        tiles=tiles,
        tile_channels=tile_channels,
        flat=flat,
        divisors=plan.table(divisors),
        divisors_vary=int(vary),
        requantization=_requantization(node),
    )
    # The lanes of a last vector that are not stored still read the buffer.
    scratch = (block_rows * buffer_row + lanes * (6 + 4 * (stride if flat else 1))) * itemsize
    items = -(-rows // block_rows) * segments * tiles
    cost = _cost(node) * geometry.size // node.input.size
    plan.steps.append(Step(pool_separable(method, dtype, spacing), arguments, items, cost, scratch))


def _plan_general(node: Pool, plan: Plan) -> None:
    params, source = node.params, node.input
    assert source.layout
    last, channels = source.layout.channels_last, source.extent("C")
    slides = (*[Slide()] * (3 - len(source.layout.spatial)), *slides_of(node))
    in_window, with_channels = (
        params.index_scope is IndexScope.WINDOW,
        params.index_scope in (IndexScope.ITEM, IndexScope.TENSOR),
    )
    sizes = [slide.window if in_window else slide.size for slide in slides]
    axes = []
    for axis, slide in enumerate(slides):
        step = math.prod(sizes[:axis] if params.index_column_major else sizes[axis + 1 :]) if params.indices else 0
        step *= channels if with_channels and last else 1
        geometry = (slide.size, slide.window, slide.stride, slide.dilation, slide.before, slide.windows)
        axes.append(GeneralAxis(*geometry, *counted_range(params, slide), *((0, step) if in_window else (step, 0))))

    unlimited = source.dtype.is_float and params.use_inf_as_limit
    arguments = GeneralArgs(
        INPUT,
        OUTPUT,
        Buffer("indices") if params.indices else NOWHERE,
        params.index_dtype.itemsize if params.indices else 0,
        *(axes[0], axes[1], axes[2]),
        channels=channels if last else 1,
        planes_per_item=1 if last else channels,
        index_per_item=source.size // source.extent("N") if params.index_scope is IndexScope.TENSOR else 0,
        index_per_channel=(1 if last else math.prod(sizes)) if with_channels else 0,
        lowest=-math.inf if unlimited else source.dtype.limits[0],
        squares=params.kind is PoolKind.L2,
        divides=_divides(params),
        padding_value=-source.zero_point if params.pad_with_stored_zero else 0,
        requantization=_requantization(node),
    )
    maximum = params.kind is PoolKind.MAX
    narrow = not maximum and params.accumulator in (DType.FLOAT16, DType.BFLOAT16)
    code = pool_general(source.dtype, maximum, params.accumulator if narrow and params.accumulator else DType.FLOAT64)
    rows = node.output.size // (slides[2].windows * arguments.channels)
    plan.steps.append(Step(code, arguments, rows, node.operator.work(node)))


_POOLS = ("pool2d", "pool3d")
KERNELS = [
    Kernel("pool_planes", _POOLS, _is_whole_planes, _plan_planes),
    Kernel("pool_pixels", _POOLS, _is_by_pixel, _plan_pixels),
    Kernel("pool_separable", _POOLS, _is_ordinary, _plan_separable),
    Kernel("pool_general", _POOLS, always, _plan_general),
]
