"""Pooling in two passes through a buffer in the first-level cache: down the window's rows, then along its columns.

The tensor is [planes, depth, height, width, channels]; with channels first, each channel is a plane of one channel.
The first pass is contiguous in either layout. The buffer holds the padding, so the second has no edge cases.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, subroutine, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.pool_methods import (
    POOLED,
    REQUANTIZATION_TYPES,
    Arithmetic,
    Method,
    Requantization,
    applies,
    arithmetic,
)
from opwright.backends.cpu.target import VECTOR_BYTES
from opwright.core.dtypes import DType
from opwright.numerics.windows import Slide

ANY_STRIDE = 0
MOST_BLOCK_ROWS = 32
# The hardware prefetches only so many streams, and summing in groups also keeps long sums accurate.
ROWS_AT_ONCE = 8
WINDOW_WORDS = 3
_LINE_BYTES = 64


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
    short_rows: int
    """How many rows, from the first, have few taps, little padding, and room to read on."""
    ahead: int
    fetched_taps: int
    """For so many of a window's last rows, the input is fetched `ahead` of where it is read."""
    block_rows: int
    segments: int
    segment_windows: int
    tiles: int
    tile_channels: int
    flat: bool
    """Whether the second pass runs along columns and channels together, rather than pixel by pixel."""
    divisors: Address
    """How many columns count: for each output element of a row if `flat`, and otherwise for each pixel."""
    divisors_vary: int
    requantization: Requantization


def lanes_of(method: Method, dtype: DType) -> int:
    return VECTOR_BYTES // arithmetic(method, dtype).accumulator.itemsize


def reduced(how: Arithmetic, load: Any, first: Any, step: Any, taps: Any) -> Any:
    """At least one tap, combined. A count that is known when compiling needs no loop."""
    if isinstance(taps, int):
        return reduce(how.combine, (load(first + tap * step) for tap in range(taps)))
    return vec.fold(taps - 1, load(first), lambda tap, total: how.combine(total, load(first + (tap + 1) * step)))


@family(Method, POOLED, (1, 2, ANY_STRIDE), where=lambda method, dtype, _: applies(method, dtype))
def pool_separable(method: Method, dtype: DType, spacing: int) -> KernelFunction:
    """`spacing` is how far apart the lanes of an output vector lie in the buffer: 1, 2 or ANY_STRIDE."""
    how = arithmetic(method, dtype)
    lanes = lanes_of(method, dtype)
    wide, how_divides = 4 * lanes, how.divides
    few_registers = spacing == ANY_STRIDE or method in (Method.REQUANTIZED_MAX, Method.REQUANTIZED_MEAN)
    wide_output = lanes if few_registers else 2 * lanes if spacing == 2 or method is Method.SHORT_MEAN else wide
    unpack = unpacker(
        SeparableArgs,
        **dict.fromkeys(("source", "target"), dtype),
        **dict.fromkeys(("depth_windows", "height_windows"), DType.INT64),
        divisors=DType.FLOAT32,
        buffer=how.accumulator,
        **REQUANTIZATION_TYPES,
    )

    @vec.inline
    def identity() -> vec.Value:
        return vec.constant(how.accumulator, how.identity, lanes)

    def down(a: SeparableArgs, source: Any, taps: Any, width: int, count: Any = None) -> Any:
        def fetch(tap: Any, _: None) -> None:
            for line in range(0, width, _LINE_BYTES // dtype.itemsize):
                vec.prefetch(source + (taps - 1 - tap) * a.height_tap_step + a.ahead + line, 2)

        vec.fold(vec.at_most(taps, a.fetched_taps), None, fetch)
        total = reduced(how, lambda cells: how.enter(vec.load(cells, width, count)), source, a.height_tap_step, taps)
        return total - taps * a.requantization.input_zero if how.centres else total

    def by_length(length: Any, widest: int, action: Callable[[int], Any]) -> None:
        """Does `action` for the fewest registers, up to `widest` lanes, that hold `length`."""
        narrower = widest == lanes or length > widest // 2
        vec.choose(narrower, lambda: action(widest), lambda: by_length(length, widest // 2, action))

    @vec.inline
    def reduce_down(a: SeparableArgs, source: Any, line: Any, taps: Any, adds: Any, width: int, count: Any) -> None:
        total = down(a, source, taps, width, count)
        vec.store(line, vec.choose(adds, lambda: how.combine(vec.load(line, width), total), lambda: total))

    @vec.inline
    def reduce_short_rows(a: SeparableArgs, source: Any, cells: Any, length: Any, y: Any, rows: Any) -> None:
        """The first pass over rows of one plane, without the bookkeeping that would outweigh a narrow row's work."""

        def of_width(width: int) -> None:
            def one_row(index: Any, _: None) -> None:
                high, line = a.height_windows + WINDOW_WORDS * (y + index), cells + index * a.buffer_row
                first, taps = source + high[0], high[1]

                def chunk(number: Any, _: None) -> None:
                    vec.store(line + number * width, down(a, first + number * width, taps, width))

                vec.fold((length + (wide - 1)) // wide, None, chunk) if width == wide else chunk(0, None)
                vec.store(line - lanes, identity())
                vec.store(line + length, identity())

            vec.fold(rows, None, one_row)

        by_length(length, wide, of_width)

    @vec.inline
    def reduce_along(a: SeparableArgs, source: Any, target: Any, lines: Any, room: Any, at: Any, divisors: Any) -> None:
        """The second pass, for a few vectors of each line. `source`, `target` and `room` are each (first, step)."""
        count, length = lines
        per_line, per_line_step, per_lane, per_lane_varies = divisors

        def of_width(width: int) -> None:
            def load(cells: Any) -> vec.Value:
                return vec.load(cells, width * spacing) if spacing else vec.load_strided(cells, a.width.stride, width)

            def lane_divisors() -> Any:
                return vec.choose(
                    per_lane_varies, lambda: vec.load(per_lane + at, width), lambda: vec.splat(per_lane[0], width)
                )

            def one_line(index: Any, _: None) -> None:
                first = source[0] + index * source[1] + at * (spacing or a.width.stride)
                total = reduced(how, load, first, a.width.dilation * a.tile_channels, a.width.window)
                total = vec.pick(total, range(0, width * spacing, spacing)) if spacing > 1 else total
                factor = per_line[index * per_line_step]
                result = how.finish(total, across * factor, inverse * (1.0 / factor), a.requantization)
                to, left = target[0] + index * target[1] + at, room[0] - index * room[1] - at
                vec.choose(left >= width, lambda: vec.store(to, result), lambda: vec.store(to, result, left), rare=True)

            across = lane_divisors()
            inverse = 1.0 / across
            vec.fold(count, None, one_line)

        by_length(length - at, wide_output, of_width)

    @vec.inline
    def new_divisors() -> vec.Pointer:
        return vec.stack_buffer(DType.FLOAT32, MOST_BLOCK_ROWS)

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
        row_divisors = new_divisors()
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
            buffer = a.buffer + (lanes + (-left * pitch & lanes - 1))
            rows = min(a.block_rows, a.rows - row)

            next_plane, next_z, next_y, index = plane, z, y, 0
            while index < rows:
                line = buffer + index * a.buffer_row
                deep, high = a.depth_windows + WINDOW_WORDS * next_z, a.height_windows + WINDOW_WORDS * next_y
                corner = next_plane * a.plane_step + deep[0] + (first_column + left) * a.channels
                done = 1
                if row + index < a.short_rows:
                    done = min(rows - index, a.output_height - next_y)
                    reduce_short_rows(a, a.source + corner, line + left * pitch, length, next_y, done)
                else:
                    fill(line, 0, (left if deep[1] * high[1] else columns) * pitch)
                    adds = False
                    for depth_tap in range(deep[1]):
                        for height_tap in range(0, high[1], ROWS_AT_ONCE):
                            taps = min(high[1] - height_tap, ROWS_AT_ONCE)
                            for run in range(runs):
                                start = corner + high[0] + depth_tap * a.depth_tap_step + height_tap * a.height_tap_step
                                start += run * a.channels + tile * pitch
                                source, cells = a.source + start, line + (left + run) * pitch
                                # A last vector may read on into the next row, but not past the tensor.
                                room = a.source_size - start - (taps - 1) * a.height_tap_step
                                at = 0
                                while at + wide <= length:
                                    reduce_down(a, source + at, cells + at, taps, adds, wide, None)
                                    at += wide
                                while at < length:
                                    reduce_down(a, source + at, cells + at, taps, adds, lanes, room - at)
                                    at += lanes
                            adds = True
                    fill(line, right * pitch, columns * pitch)
                for offset in range(done if how_divides else 0):
                    row_divisors[index + offset] = deep[2] * high[WINDOW_WORDS * offset + 2]
                index, next_y = index + done, next_y + done
                if next_y == a.output_height:
                    next_y, next_z = 0, next_z + 1
                    if next_z == a.output_depth:
                        next_z, next_plane = 0, next_plane + 1

            # A line is a row if the pass is flat, and otherwise a pixel. Its last vector may write on into what this
            # item writes next, which is why the end of a line goes first; but no further than the item.
            target = a.target + ((row * a.width.windows + first_window) * a.channels + tile * pitch)
            row_length, vary = windows * pitch, a.divisors_vary
            for index in range(1 if a.flat else rows):
                if a.flat:
                    lines, source_step, target_step = (rows, row_length), a.buffer_row, row_length
                    divisors = (row_divisors, 1, a.divisors + first_window * pitch * vary, vary != 0)
                else:
                    lines, source_step, target_step = (windows, channels), a.width.stride * pitch, a.channels
                    divisors = (a.divisors + first_window * vary, vary, row_divisors + index, False)
                space = ((rows - index) * row_length, target_step) if a.tiles == 1 else (channels, 0)
                ends = (buffer + index * a.buffer_row, source_step), (target + index * row_length, target_step)
                for at in range((lines[1] - 1) & -wide_output, -1, -wide_output):
                    reduce_along(a, ends[0], ends[1], lines, space, at, divisors)

            tile += 1
            if tile == a.tiles:
                tile, segment = 0, segment + 1
                if segment == a.segments:
                    segment, row = 0, row + rows
                    plane, z, y = next_plane, next_z, next_y

    return kernel
