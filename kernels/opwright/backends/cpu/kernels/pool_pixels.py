"""Pooling with channels last and windows that hardly overlap: each pixel is reduced in registers, in one pass.

It reads a few rows straight through, which the hardware prefetches better than instructions do.
"""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import divided, for_range, inline_kernel
from opwright.backends.cpu.kernels.pool_methods import (
    POOLED,
    REQUANTIZATION_TYPES,
    Method,
    Requantization,
    applies,
    arithmetic,
)
from opwright.backends.cpu.kernels.pool_separable import WINDOW_WORDS, lanes_of, reduced
from opwright.core.dtypes import DType

PIXEL_METHODS = (Method.MAX, Method.MEAN, Method.ROOT, Method.SHORT_MEAN)
ANY_SIDE, UNROLLED_SIDES = 0, (2, 3)


class PixelArgs(NamedTuple):
    """An item is one row of the output. Every window has a cell inside the input."""

    source: Address
    target: Address
    height_windows: Address
    """For each window: the offset of its first cell inside the input, how many are inside, and how many count."""
    width_windows: Address
    item_step: int
    height_tap_step: int
    width_tap_step: int
    output_height: int
    output_width: int
    channels: int
    chunk: int
    """One of `chunks_of`, and at most `channels`. The last chunk overlaps the one before."""
    requantization: Requantization


def chunks_of(method: Method, dtype: DType, side: int) -> list[int]:
    """The numbers of channels that can be reduced together."""
    return [lanes_of(method, dtype) * halves // 2 for halves in (16, 8, 4, 2, 1)[side != ANY_SIDE :]]


@family(PIXEL_METHODS, POOLED, (ANY_SIDE, *UNROLLED_SIDES), where=lambda method, dtype, _: applies(method, dtype))
def pool_pixels(method: Method, dtype: DType, side: int) -> KernelFunction:
    """A square window of this `side` needs no loops where it meets no padding."""
    how = arithmetic(method, dtype)

    def reduce_row(a: PixelArgs, row: Any, chunk: int) -> None:
        item, y = divided(row, a.output_height)
        high = a.height_windows + WINDOW_WORDS * y
        line, height, counted_rows = a.source + item * a.item_step + high[0], high[1], high[2]

        def window(corner: Any, rows: Any, columns: Any) -> Any:
            def along(first: Any) -> Any:
                return reduced(how, lambda at: how.enter(vec.load(at, chunk)), first, a.width_tap_step, columns)

            return reduced(how, along, corner, a.height_tap_step, rows)

        def pixel(x: Any) -> None:
            def some_channels(index: Any) -> None:
                channel = vec.at_most(index * chunk, a.channels - chunk)
                total = vec.choose(
                    (height == side) & (width == side) if side else False,
                    lambda: window(corner + channel, side, side),
                    lambda: window(corner + channel, height, width),
                )
                total = total - height * width * a.requantization.input_zero if how.centres else total
                vec.store(target + channel, how.finish(total, divisor, inverse, a.requantization))

            wide, target = a.width_windows + WINDOW_WORDS * x, a.target + (row * a.output_width + x) * a.channels
            corner, width, divisor = line + wide[0], wide[1], vec.to_float32(counted_rows * wide[2])
            inverse = 1.0 / divisor
            for_range(0, (a.channels + (chunk - 1)) // chunk, some_channels)

        for_range(0, a.output_width, pixel)

    def body(a: PixelArgs, begin: Any, end: Any) -> None:
        def by_chunk(chunk: int, *smaller: int) -> None:
            def rows() -> None:
                for_range(begin, end, lambda row: reduce_row(a, row, chunk))

            vec.choose(a.chunk == chunk if smaller else True, rows, lambda: by_chunk(*smaller))

        by_chunk(*chunks_of(method, dtype, side))

    tables = dict.fromkeys(("height_windows", "width_windows"), DType.INT64)
    return inline_kernel(unpacker(PixelArgs, source=dtype, target=dtype, **tables, **REQUANTIZATION_TYPES), body)
