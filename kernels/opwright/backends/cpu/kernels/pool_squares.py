"""The commonest halving windows with channels first, in registers: down a window's rows, then along them by shuffling.

An item is a band of output rows, counted through the planes. It is walked a vector of columns at a time, so that what
the padding decides is worked out once for the whole band.
"""

import itertools
from functools import reduce
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, inline_kernel
from opwright.backends.cpu.kernels.pool_methods import REQUANTIZATION_TYPES, Method, Requantization, applies, arithmetic
from opwright.backends.cpu.kernels.pool_separable import WINDOW_WORDS
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.numerics.windows import Slide

SQUARES = (2, 3)
"""The sides of the windows."""
STRIDE = 2
"""Along a row. With a stride of 1, two passes are faster."""
_LINE_BYTES, _TAIL = 64, 4


class SquareArgs(NamedTuple):
    source: Address
    source_size: int
    target: Address
    height_windows: Address
    """For each window: the offset of its first cell inside the input, how many are inside, and how many count."""
    plane_step: int
    output_height: int
    width: Slide
    rows: int
    band_rows: int
    ahead: int
    """How far on the input is fetched."""
    divisors: Address
    """How many columns count, for each output column."""
    whole_count: int
    """How many rows count in a window that meets no padding."""
    requantization: Requantization


def sums_in_float32(method: Method, dtype: DType) -> bool:
    return applies(method, dtype) and arithmetic(method, dtype).accumulator is DType.FLOAT32


@family(Method, WIDENED, SQUARES, where=lambda method, dtype, _: sums_in_float32(method, dtype))
def pool_squares(method: Method, dtype: DType, window: int) -> KernelFunction:
    how, stride = arithmetic(method, dtype), STRIDE
    # The columns that a vector of windows covers, as (first, count) for each register.
    pieces = [(LANES * index, LANES) for index in range(stride)] + [(LANES * stride, _TAIL)] * (window > stride)
    span = sum(count for _, count in pieces)

    def cells(start: Any) -> tuple[vec.Value, ...]:
        return tuple(how.enter(vec.load(start + first, count)) for first, count in pieces)

    def combined(first: Any, second: Any) -> tuple[vec.Value, ...]:
        return tuple(map(how.combine, first, second))

    def cells_near_the_ends(a: SquareArgs, at: Any) -> Any:
        """A row may be read on into its neighbours, but not out of the tensor."""

        def copied() -> Any:
            buffer = vec.stack_buffer(dtype, span)

            def copy(index: Any) -> None:
                buffer[index] = a.source[vec.clamp(at + index, 0, a.source_size - 1)]

            for_range(0, span, copy)
            return buffer

        return cells(vec.choose((at >= 0) & (at + span <= a.source_size), lambda: a.source + at, copied, rare=True))

    def walk_down(a: SquareArgs, x: Any, first_row: Any, rows: Any) -> None:
        left = x * stride - a.width.before
        columns = [vec.lane_numbers(count) + vec.to_int32(left + first) for first, count in pieces]
        inside = [vec.bitcast(column, DType.UINT32) < a.width.size for column in columns]
        across = vec.load(a.divisors + x, LANES)
        whole = across * vec.to_float32(a.whole_count)
        whole_inverse, whole_starts = (
            1.0 / whole,
            vec.at_least(a.source_size - (window - 1) * a.width.size - span + 1, 0),
        )

        def one_row(_: Any, place: Any) -> Any:
            def whole_window() -> Any:
                for row, line in itertools.product(
                    range(stride), range(0, LANES * stride, _LINE_BYTES // dtype.itemsize)
                ):
                    vec.prefetch(a.source + at + a.ahead + row * a.width.size + line)
                lines = (cells(a.source + at + row * a.width.size) for row in range(window))
                return reduce(combined, lines), whole, whole_inverse

            def at_an_edge() -> Any:
                def add(row: Any, totals: Any) -> Any:
                    return combined(totals, cells_near_the_ends(a, at + row * a.width.size))

                nothing = tuple(vec.constant(how.accumulator, how.identity, count) for _, count in pieces)
                divisor = across * vec.to_float32(high[2])
                return vec.fold(high[1], nothing, add), divisor, 1.0 / divisor

            corner, y, to, room = place
            high = a.height_windows + WINDOW_WORDS * y
            at = corner + high[0]
            is_whole = (high[1] == window) & (vec.bitcast(at, DType.UINT64) < whole_starts)
            totals, divisor, inverse = vec.choose(is_whole, whole_window, at_an_edge, rare=True)
            line = vec.join([vec.where(mask, total, how.identity) for mask, total in zip(inside, totals)])
            taps = (vec.pick(line, range(tap, tap + LANES * stride, stride)) for tap in range(window))
            result = how.finish(reduce(how.combine, taps), divisor, inverse, a.requantization)
            vec.choose(room >= LANES, lambda: vec.store(to, result), lambda: vec.store(to, result, room), rare=True)
            plane_ends = y + 1 == a.output_height
            corner, y = vec.where(plane_ends, corner + a.plane_step, corner), vec.where(plane_ends, 0, y + 1)
            return corner, y, to + a.width.windows, room - a.width.windows

        plane, y = divided(first_row, a.output_height)
        target = a.target + (first_row * a.width.windows + x)
        vec.fold(rows, (plane * a.plane_step + left, y, target, rows * a.width.windows - x), one_row)

    def body(a: SquareArgs, begin: Any, end: Any) -> None:
        def band(number: Any) -> None:
            rows, last = vec.at_most(a.rows - number * a.band_rows, a.band_rows), (a.width.windows - 1) & -LANES
            # A row's last vector runs over into the start of the next, so it goes first.
            for_range(0, last // LANES + 1, lambda back: walk_down(a, last - back * LANES, number * a.band_rows, rows))

        for_range(begin, end, band)

    types = {"source": dtype, "target": dtype, "height_windows": DType.INT64, "divisors": DType.FLOAT32}
    return inline_kernel(unpacker(SquareArgs, **types, **REQUANTIZATION_TYPES), body)
