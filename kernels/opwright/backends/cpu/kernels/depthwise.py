"""Depthwise convolution with channels last. An item is one row of the output.

8-bit values are multiplied in float32 too: up to MOST_EXACT_TAPS, every partial sum is an exact integer there.
"""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.output_stage import (
    STAGE_TYPES,
    STAGES,
    SUMMED,
    Stage,
    StageArgs,
    follows,
    stage_functions,
)
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.numerics.windows import Slide

MOST_EXACT_TAPS = 2**24 // 255**2
_PIXELS_AT_ONCE = 4


class DepthwiseArgs(NamedTuple):
    source: Address
    target: Address
    weights: Address
    """float32 [tap][channel], with the zero point taken off. Like the bias, it has a vector's worth to spare."""
    bias: Address
    """For 8 bits it also takes off what the input's zero point adds, so the input is used as it is stored."""
    padding: Address
    """A vector of real zeros, in the source's type."""
    channels: int
    height: Slide
    width: Slide
    stage: StageArgs
    row_mask: int = -1
    """The source may be a ring of rows, as many as a power of two."""


def _parts(dtype: DType, stage: Stage, lanes: int) -> tuple[Any, Any, Any]:
    """Unpacking, what a vector of channels needs besides its weights, and the way from a sum to the target."""
    bias_type = DType.FLOAT32 if dtype.is_float else DType.INT32
    types = {"source": dtype, "padding": dtype, "target": stage.dtype, "weights": DType.FLOAT32, "bias": bias_type}
    load_terms, apply = stage_functions(stage, lanes)

    @vec.inline
    def channel_terms(a: DepthwiseArgs, channel: Any) -> tuple[Any, Any, Any]:
        bias = vec.load(a.bias + channel, lanes)
        start = bias if dtype.is_float else vec.constant(DType.FLOAT32, 0, lanes)
        return start, bias, load_terms(a.stage, channel)

    @vec.inline
    def store(a: DepthwiseArgs, terms: Any, target: Any, total: vec.Value, count: Any) -> None:
        total = total if dtype.is_float else vec.to_int32(total) + terms[1]
        vec.store(target, apply(a.stage, terms[2], total), count)

    return unpacker(DepthwiseArgs, **types, **STAGE_TYPES), channel_terms, store


def _slides(dtype: DType, stage: Stage, lanes: int, window: int) -> bool:
    return follows(dtype, stage) and lanes >= (4 if window == 3 else LANES)


@family(SUMMED, STAGES, (LANES, LANES // 2), (3, 5), where=_slides)
def depthwise_sliding(dtype: DType, stage: Stage, lanes: int, window: int) -> KernelFunction:
    """For a square window, a horizontal stride of 1 or 2, and at least `lanes` channels.

    The weights stay in registers while the window slides. Each column of the input is loaded once, and added to all
    the sums that are under way.
    """
    unpack, channel_terms, store = _parts(dtype, stage, lanes)

    @vec.inline
    def slide(a: DepthwiseArgs, item: Any, y: Any, channel: Any) -> None:
        terms = channel_terms(a, channel)
        weights = [vec.load(a.weights + tap * a.channels + channel, lanes) for tap in range(window * window)]
        target = a.target + (item * a.height.windows + y) * a.width.windows * a.channels + channel
        zeros = vec.load_float32(a.padding, lanes)
        lines = []
        for tap in range(window):
            high = y * a.height.stride - a.height.before + tap * a.height.dilation
            inside = (high >= 0) & (high < a.height.size)
            line = a.source + (item * a.height.size + high & a.row_mask) * a.width.size * a.channels + channel
            lines.append((vec.where(inside, line, a.padding), vec.where(inside, a.channels, 0)))

        def column(x: Any) -> Any:
            return vec.choose(
                vec.bitcast(x, DType.UINT64) < a.width.size,
                lambda: tuple(vec.load_float32(line + x * step, lanes) for line, step in lines),
                lambda: (zeros,) * window,
                rare=True,
            )

        def by(stride: int) -> None:
            def with_columns(open_sums: Any, x: Any, columns: range) -> tuple[Any, ...]:
                """Adds these columns of window x to its sum, and to those of the windows after it."""
                sums = list(open_sums)
                for number in columns:
                    cells = column(x * stride + number - a.width.before)
                    sums += [terms[0]] * (number % stride == 0)
                    for later, total in enumerate(sums):
                        for row, cell in enumerate(cells):
                            total = vec.fma(cell, weights[window * row + number - later * stride], total)
                        sums[later] = total
                return tuple(sums)

            def step(x: Any, open_sums: Any) -> Any:
                done, *rest = with_columns(open_sums, x, range(window - stride, window))
                store(a, terms, target + x * a.channels, done, None)
                return tuple(rest)

            vec.fold(a.width.windows, with_columns((), 0, range(window - stride)), step)

        vec.choose(a.width.stride == 1, lambda: by(1), lambda: by(2))

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        item, y = divmod(begin, a.height.windows)
        for _ in range(begin, end):
            for channel in range(0, a.channels, lanes):
                slide(a, item, y, min(channel, a.channels - lanes))
            y += 1
            if y == a.height.windows:
                item, y = item + 1, 0

    return kernel


@family(SUMMED, STAGES, where=follows)
def depthwise_any(dtype: DType, stage: Stage) -> KernelFunction:
    """Any window, a few pixels at a time, so that they share each load of the weights."""
    unpack, channel_terms, store = _parts(dtype, stage, LANES)

    @vec.inline
    def pixels(a: DepthwiseArgs, terms: Any, item: Any, y: Any, x: Any, channel: Any) -> None:
        count = a.channels - channel
        xs = [vec.at_most(x + pixel, a.width.windows - 1) for pixel in range(_PIXELS_AT_ONCE)]
        lefts = [pixel * a.width.stride - a.width.before for pixel in xs]
        interior = (lefts[0] >= 0) & (lefts[-1] + (a.width.window - 1) * a.width.dilation < a.width.size)

        def add_row(row: Any, totals: Any) -> Any:
            high = y * a.height.stride - a.height.before + row * a.height.dilation
            inside = (high >= 0) & (high < a.height.size)
            line = a.source + (item * a.height.size + high & a.row_mask) * a.width.size * a.channels + channel

            def cell(column: Any, checked: bool) -> vec.Value:
                if not checked:
                    return vec.load_float32(line + column * a.channels, LANES)
                present = inside & (vec.bitcast(column, DType.UINT64) < a.width.size)
                return vec.load_float32(vec.where(present, line + column * a.channels, a.padding), LANES, count)

            def taps(checked: bool) -> Any:
                def add(tap: Any, sums: Any) -> Any:
                    weight = vec.load(a.weights + (row * a.width.window + tap) * a.channels + channel, LANES)
                    cells = (cell(left + tap * a.width.dilation, checked) for left in lefts)
                    return tuple(vec.fma(value, weight, total) for value, total in zip(cells, sums))

                return vec.fold(a.width.window, totals, add)

            return vec.choose(inside & interior & (count >= LANES), lambda: taps(False), lambda: taps(True))

        target = a.target + (item * a.height.windows + y) * a.width.windows * a.channels + channel
        for pixel, total in zip(xs, vec.fold(a.height.window, (terms[0],) * _PIXELS_AT_ONCE, add_row)):
            store(a, terms, target + pixel * a.channels, total, count)

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        for row in range(begin, end):
            item, y = divmod(row, a.height.windows)
            for next_channel in range(0, a.channels, LANES):
                channel = max(min(next_channel, a.channels - LANES), 0)
                terms = channel_terms(a, channel)
                for x in range(0, a.width.windows, _PIXELS_AT_ONCE):
                    pixels(a, terms, item, y, x, channel)

    return kernel
