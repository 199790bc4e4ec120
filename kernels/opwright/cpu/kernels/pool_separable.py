"""Pooling in two passes through a buffer in the first-level cache: down the window's rows, then along its columns.

The tensor is [planes, depth, height, width, channels]; with channels first, each channel is a plane of one channel.
The first pass is contiguous in either layout. The buffer holds the padding, so the second has no edge cases.
"""

from typing import Any, NamedTuple

from opwright.core.dtypes import DType
from opwright.cpu import vector as vec
from opwright.cpu.compiler import Address, KernelFunction, family, subroutine, unpacker
from opwright.cpu.kernels.pool_methods import REQUANTIZATION_TYPES, Method, Requantization, arithmetic
from opwright.cpu.target import VECTOR_BYTES
from opwright.ops.windows import Slide

ANY_STRIDE = 0
MOST_BLOCK_ROWS = 32
# The hardware prefetches only so many streams, and summing in groups also keeps long sums accurate.
_ROWS_AT_ONCE = 8


class SeparableArgs(NamedTuple):
    """Sizes and steps count elements."""

    source: Address
    source_size: int
    target: Address
    buffer: Address
    buffer_row: int
    depth_windows: Address
    """For each window: the offset of its first cell inside the input, how many are inside, and how many count."""
    height_windows: Address
    plane_step: int
    depth_tap_step: int
    height_tap_step: int
    output_depth: int
    output_height: int
    width: Slide
    channels: int
    rows: int
    """Of the whole output. An item is a block of rows, or one segment of one row in one tile of channels."""
    block_rows: int
    segments: int
    segment_windows: int
    tiles: int
    tile_channels: int
    flat: bool
    """Whether the second pass runs along columns and channels together, rather than pixel by pixel."""
    divisors: Address
    """How many columns count: for each output element of a row if `flat`, and otherwise for each pixel."""
    reciprocals: Address
    divisors_vary: int
    requantization: Requantization


def lanes_of(method: Method, dtype: DType) -> int:
    return VECTOR_BYTES // arithmetic(method, dtype).accumulator.itemsize


@family
def pool_separable(method: Method, dtype: DType, spacing: int) -> KernelFunction:
    """`spacing` is how far apart the lanes of an output vector lie in the buffer: 1, 2 or ANY_STRIDE."""
    how = arithmetic(method, dtype)
    lanes = lanes_of(method, dtype)
    wide = 4 * lanes
    few_registers = spacing == ANY_STRIDE or method in (Method.REQUANTIZED_MAX, Method.REQUANTIZED_MEAN)
    wide_output = lanes if few_registers else 2 * lanes if spacing == 2 or method is Method.SHORT_MEAN else wide
    unpack = unpacker(
        SeparableArgs,
        **dict.fromkeys(("source", "target"), dtype),
        **dict.fromkeys(("depth_windows", "height_windows"), DType.INT64),
        **dict.fromkeys(("divisors", "reciprocals"), DType.FLOAT32),
        buffer=how.accumulator,
        **REQUANTIZATION_TYPES,
    )

    @vec.inline
    def identity() -> vec.Value:
        return vec.constant(how.accumulator, how.identity, lanes)

    def reduced(load: Any, first: Any, step: Any, taps: Any) -> Any:
        return vec.fold(taps - 1, load(first), lambda tap, total: how.combine(total, load(first + (tap + 1) * step)))

    @vec.inline
    def reduce_down(a: SeparableArgs, source: Any, line: Any, taps: Any, adds: Any, width: int, count: Any) -> None:
        total = reduced(lambda cells: how.enter(vec.load(cells, width, count)), source, a.height_tap_step, taps)
        if how.centres:
            total -= taps * a.requantization.input_zero
        vec.store(line, vec.choose(adds, lambda: how.combine(vec.load(line, width), total), lambda: total))

    @vec.inline
    def reduce_along(a: SeparableArgs, line: Any, at: Any, window: Any, row_divisor: Any, width: int) -> vec.Value:
        def load(cells: Any) -> vec.Value:
            return vec.load(cells, width * spacing) if spacing else vec.load_strided(cells, a.width.stride, width)

        total = reduced(
            load, line + at * (spacing or a.width.stride), a.width.dilation * a.tile_channels, a.width.window
        )
        total = vec.pick(total, range(0, width * spacing, spacing)) if spacing > 1 else total
        if not how.divides:
            return how.finish(total, None, None, a.requantization)
        tables = (a.divisors, a.reciprocals)
        divisor, reciprocal = vec.choose(
            a.flat & (a.divisors_vary != 0),
            lambda: tuple(vec.load(table + window * a.channels + at, width) for table in tables),
            lambda: tuple(vec.splat(table[window * a.divisors_vary], width) for table in tables),
        )
        return how.finish(total, divisor * row_divisor, reciprocal * (1.0 / row_divisor), a.requantization)

    @subroutine
    def fill(line: Any, start: int, stop: int) -> None:
        for at in range(start, stop, lanes):
            vec.store(line + at, identity())

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        rest, tile = divmod(begin, a.tiles)
        row_block, segment = divmod(rest, a.segments)
        row = row_block * a.block_rows
        rest, y = divmod(row, a.output_height)
        plane, z = divmod(rest, a.output_depth)
        row_divisors = vec.stack_words(MOST_BLOCK_ROWS)
        pitch = a.tile_channels

        for _ in range(begin, end):
            first_window = segment * a.segment_windows
            windows = min(a.segment_windows, a.width.windows - first_window)
            channels = min(pitch, a.channels - tile * pitch)
            first_column = first_window * a.width.stride - a.width.before
            columns = (windows - 1) * a.width.stride + (a.width.window - 1) * a.width.dilation + 1
            left = min(max(-first_column, 0), columns)
            right = min(max(a.width.size - first_column, left), columns)
            runs, length = (1, (right - left) * pitch) if a.tiles == 1 else (right - left, channels)
            # Shifted so that the input's cells, not the padding, start on a vector boundary.
            buffer = a.buffer + (-left * pitch & lanes - 1)
            rows = min(a.block_rows, a.rows - row)

            next_plane, next_z, next_y = plane, z, y
            for index in range(rows):
                line = buffer + index * a.buffer_row
                deep, high = a.depth_windows + 3 * next_z, a.height_windows + 3 * next_y
                row_divisors[index] = deep[2] * high[2]
                corner = next_plane * a.plane_step + deep[0] + high[0] + (first_column + left) * a.channels
                fill(line, 0, (left if deep[1] * high[1] else columns) * pitch)
                adds = False
                for depth_tap in range(deep[1]):
                    for height_tap in range(0, high[1], _ROWS_AT_ONCE):
                        taps = min(high[1] - height_tap, _ROWS_AT_ONCE)
                        for run in range(runs):
                            start = corner + depth_tap * a.depth_tap_step + height_tap * a.height_tap_step
                            start += run * a.channels + tile * pitch
                            source, cells = a.source + start, line + (left + run) * pitch
                            # A last vector may read on into the next row, but not past the tensor.
                            room = a.source_size - start - (taps - 1) * a.height_tap_step
                            at = 0
                            while at + wide <= length:
                                reduce_down(a, source + at, cells + at, taps, adds, wide, None)
                                at += wide
                            while at < length:
                                if at + lanes <= room:
                                    reduce_down(a, source + at, cells + at, taps, adds, lanes, None)
                                else:
                                    reduce_down(a, source + at, cells + at, taps, adds, lanes, room - at)
                                at += lanes
                        adds = True
                fill(line, right * pitch, columns * pitch)
                next_y += 1
                if next_y == a.output_height:
                    next_y, next_z = 0, next_z + 1
                    if next_z == a.output_depth:
                        next_z, next_plane = 0, next_plane + 1

            runs, length = (1, windows * pitch) if a.flat else (windows, channels)
            target = a.target + ((row * a.width.windows + first_window) * a.channels + tile * pitch)
            # A last vector may write on into what this item writes next, but no further.
            room = rows * windows * pitch
            for index in range(rows):
                divisor = vec.to_float32(row_divisors[index])
                for run in range(runs):
                    line = buffer + (index * a.buffer_row + run * a.width.stride * pitch)
                    room = room if a.tiles == 1 else channels
                    at = 0
                    while wide_output > lanes and at + wide_output <= length:
                        vec.store(target + at, reduce_along(a, line, at, first_window + run, divisor, wide_output))
                        at += wide_output
                    while at < length:
                        result = reduce_along(a, line, at, first_window + run, divisor, lanes)
                        if at + lanes <= room:
                            vec.store(target + at, result)
                        else:
                            vec.store(target + at, result, room - at)
                        at += lanes
                    target += length if a.flat else a.channels
                    room -= length

            tile += 1
            if tile == a.tiles:
                tile, segment = 0, segment + 1
                if segment == a.segments:
                    segment, row = 0, row + rows
                    plane, z, y = next_plane, next_z, next_y

    return kernel
