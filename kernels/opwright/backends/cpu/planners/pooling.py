"""Plans pooling."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from opwright.backends.cpu.kernels.pool_general import GeneralArgs, GeneralAxis, pool_general
from opwright.backends.cpu.kernels.pool_methods import SHORT_SUM_CELLS, arithmetic
from opwright.backends.cpu.kernels.pool_pixels import (
    ANY_SIDE,
    PIXEL_METHODS,
    UNROLLED_SIDES,
    PixelArgs,
    chunks_of,
    pool_pixels,
)
from opwright.backends.cpu.kernels.pool_planes import PlaneArgs, pool_planes
from opwright.backends.cpu.kernels.pool_separable import (
    ANY_STRIDE,
    MOST_BLOCK_ROWS,
    ROWS_AT_ONCE,
    SeparableArgs,
    lanes_of,
    pool_separable,
)
from opwright.backends.cpu.kernels.pool_squares import SQUARES, STRIDE, SquareArgs, pool_squares, sums_in_float32
from opwright.backends.cpu.plan import INPUT, NOWHERE, OUTPUT, SCRATCH, Buffer, Kernel, Plan, Step, always
from opwright.backends.cpu.planners.pool_geometry import (
    Geometry,
    Pool,
    cost_of,
    divides,
    global_passes,
    is_ordinary,
    method_of,
    requantization_of,
    window_table,
)
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.numerics.windows import Slide
from opwright.ops.pooling.params import IndexScope, PoolKind, counted_range, slides_of

# A quarter of the first-level cache, which leaves room for the rows that stream through it.
_BUFFER_BYTES = 8 << 10
# The input is fetched this far beyond the rows that the next row of windows reads.
_AHEAD_BYTES = 2 << 10
# A smaller input is likely to be in a cache, from where the hardware prefetches it well enough.
_CACHED_BYTES = 4 << 20
_PASSED_BYTES = 256 << 10
_GLOBAL_ROW, _LONGEST_SUM = 512, 1024
_BAND_BYTES = 4 << 10


def _is_whole_planes(node: Pool) -> bool:
    geometry = Geometry.of(node)
    return geometry.is_global and geometry.channels == 1 and is_ordinary(node)


def _plan_planes(node: Pool, plan: Plan) -> None:
    planes, cells = node.output.size, node.input.size // node.output.size
    arguments = PlaneArgs(INPUT, OUTPUT, planes, cells, cells if divides(node.params) else 1, requantization_of(node))
    plan.steps.append(
        Step(pool_planes(method_of(node, short=False), node.input.dtype), arguments, planes, cost_of(node))
    )


def _pixel_passes(node: Pool) -> list[Geometry]:
    return global_passes(node, _GLOBAL_ROW, _LONGEST_SUM)


def _separable_passes(node: Pool) -> list[Geometry]:
    return global_passes(node, _GLOBAL_ROW // node.input.extent("C"), _LONGEST_SUM * ROWS_AT_ONCE)


def _in_passes(
    add: Callable[[Pool, Plan, Geometry, Buffer, Buffer], None],
    passes_of: Callable[[Pool], list[Geometry]],
    node: Pool,
    plan: Plan,
) -> None:
    geometry = Geometry.of(node)
    *before, last = (geometry.is_global and passes_of(node)) or [geometry]
    source = INPUT
    for first in before:
        source = plan.temporary("<bands>", TensorInfo(shape=(last.size,), dtype=node.input.dtype))
        add(node, plan, first, INPUT, source)
    add(node, plan, last, source, OUTPUT)


def _is_by_pixel(node: Pool) -> bool:
    geometry = Geometry.of(node)
    (depth, height, width), method = geometry.slides, method_of(node, short=geometry.cells <= SHORT_SUM_CELLS)
    chunks = chunks_of(method, node.input.dtype, ANY_SIDE)
    if not (is_ordinary(node) and method in PIXEL_METHODS and geometry.channels >= max(chunks[-1], 4)):
        return False
    if geometry.is_global:
        # Each chunk of channels is a pass over the picture, so there must be one, or the picture in the cache.
        return bool(_pixel_passes(node)) and (
            geometry.channels in chunks or node.input.nbytes <= geometry.planes * _PASSED_BYTES
        )
    # Overlapping windows share work in two passes, and the hardware prefetches only so many rows.
    apart = 4 * geometry.cells <= 9 * height.stride * width.stride and max(height.window, width.window) <= ROWS_AT_ONCE
    return depth == Slide() and apart and all(window_table(node.params, it, 1)[:, 1].all() for it in (height, width))


def _add_pixels(node: Pool, plan: Plan, geometry: Geometry, source: Buffer, target: Buffer) -> None:
    params, dtype = node.params, node.input.dtype
    (_, height, width), channels, method = geometry.slides, geometry.channels, method_of(node, short=True)
    side = height.window if height.window == width.window in UNROLLED_SIDES else ANY_SIDE
    # A chunk's loops cost about as much as a register of channels does.
    chunks, register = [it for it in chunks_of(method, dtype, side) if it <= channels], lanes_of(method, dtype)
    row_step = width.size * channels
    arguments = PixelArgs(
        source=source,
        target=target,
        height_windows=plan.table(window_table(params, height, row_step)),
        width_windows=plan.table(window_table(params, width, channels)),
        item_step=height.size * row_step,
        height_tap_step=height.dilation * row_step,
        width_tap_step=width.dilation * channels,
        output_height=height.windows,
        output_width=width.windows,
        channels=channels,
        chunk=min(chunks, key=lambda chunk: -(-channels // chunk) * (chunk + register)),
        requantization=requantization_of(node),
    )
    cost = cost_of(node) * geometry.size // node.input.size
    plan.steps.append(Step(pool_pixels(method, dtype, side), arguments, geometry.planes * height.windows, cost))


def _is_small_square(node: Pool) -> bool:
    geometry = Geometry.of(node)
    depth, height, width = geometry.slides
    square = (
        width.stride == STRIDE
        and width.window in SQUARES
        and height.span == height.window == width.span == width.window
    )
    plain = geometry.channels == 1 and depth == Slide() and width.size < 2**30 and is_ordinary(node)
    return square and plain and sums_in_float32(method_of(node, short=False), node.input.dtype)


def _plan_squares(node: Pool, plan: Plan) -> None:
    params, dtype, geometry = node.params, node.input.dtype, Geometry.of(node)
    _, height, width = geometry.slides
    rows, row_step = geometry.planes * height.windows, height.stride * width.size
    band_rows = max(_BAND_BYTES // (row_step * dtype.itemsize), 4)
    arguments = SquareArgs(
        source=INPUT,
        source_size=node.input.size,
        target=OUTPUT,
        height_windows=plan.table(window_table(params, height, width.size)),
        plane_step=height.size * width.size,
        output_height=height.windows,
        width=width,
        rows=rows,
        band_rows=band_rows,
        ahead=band_rows * row_step + width.size,
        divisors=plan.table(np.pad(window_table(params, width, 1)[:, 2].astype(np.float32), (0, LANES), "edge")),
        whole_count=height.window if divides(params) else 1,
        requantization=requantization_of(node),
    )
    code = pool_squares(method_of(node, short=False), dtype, width.window)
    plan.steps.append(Step(code, arguments, -(-rows // band_rows), cost_of(node)))


def _add_separable(node: Pool, plan: Plan, geometry: Geometry, source: Buffer, target: Buffer) -> None:
    params, dtype = node.params, node.input.dtype
    (depth, height, width), channels = geometry.slides, geometry.channels
    method = method_of(node, short=geometry.cells <= SHORT_SUM_CELLS)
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

    counted = window_table(params, width, 1)[:, 2].astype(np.float32)
    vary = bool((counted != counted[0]).any())
    flat = tiles == 1 and (channels == 1 or (stride == 1 and not (vary and channels >= 4 * LANES)))
    spacing = stride if flat and stride <= 2 else ANY_STRIDE if flat else 1
    divisors = np.pad(counted.repeat(channels if flat else 1), (0, 4 * lanes), "edge") if vary else counted[:1]

    row_step = width.size * channels
    heights, plane_step = window_table(params, height, row_step), depth.size * height.size * row_step
    little_padding = max(width.before, width.reach - width.size) * channels <= lanes and width.reach > 0
    few_taps = depth == Slide() and height.window <= ROWS_AT_ONCE and heights[:, 1].all()
    roomy_planes = max(geometry.size - 4 * lanes, 0) // plane_step
    # A lone window is read a group of rows at a time, so what comes next is the next group.
    rows_ahead = height.stride if height.windows > 1 else min(height.window, ROWS_AT_ONCE)
    arguments = SeparableArgs(
        source=source,
        source_size=geometry.size,
        target=target,
        buffer=SCRATCH,
        buffer_row=buffer_row,
        depth_windows=plan.table(window_table(params, depth, height.size * row_step)),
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
        ahead=_AHEAD_BYTES // dtype.itemsize + rows_ahead * row_step,
        fetched_taps=(height.stride if height.windows > 1 else height.window) * (node.input.nbytes > _CACHED_BYTES),
        block_rows=block_rows,
        segments=segments,
        segment_windows=segment_windows,
        tiles=tiles,
        tile_channels=tile_channels,
        flat=flat,
        divisors=plan.table(divisors),
        divisors_vary=int(vary),
        requantization=requantization_of(node),
    )
    # The lanes of a last vector that are not stored still read the buffer.
    scratch = (block_rows * buffer_row + lanes * (6 + 4 * (stride if flat else 1))) * itemsize
    items = -(-rows // block_rows) * segments * tiles
    cost = cost_of(node) * geometry.size // node.input.size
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
        divides=divides(params),
        padding_value=-source.zero_point if params.pad_with_stored_zero else 0,
        requantization=requantization_of(node),
    )
    maximum = params.kind is PoolKind.MAX
    narrow = not maximum and params.accumulator in (DType.FLOAT16, DType.BFLOAT16)
    code = pool_general(source.dtype, maximum, params.accumulator if narrow and params.accumulator else DType.FLOAT64)
    rows = node.output.size // (slides[2].windows * arguments.channels)
    plan.steps.append(Step(code, arguments, rows, node.operator.work(node)))


_POOLS = ("pool2d", "pool3d")
KERNELS = [
    Kernel("pool_planes", _POOLS, _is_whole_planes, _plan_planes),
    Kernel("pool_pixels", _POOLS, _is_by_pixel, partial(_in_passes, _add_pixels, _pixel_passes)),
    Kernel("pool_squares", _POOLS, _is_small_square, _plan_squares),
    Kernel("pool_separable", _POOLS, is_ordinary, partial(_in_passes, _add_separable, _separable_passes)),
    Kernel("pool_general", _POOLS, always, _plan_general),
]
