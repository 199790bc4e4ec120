"""A float convolution with few filters, such as a network's last layer or a filter on sound.

Lanes that ran along the filters would be nearly empty, so they run along the window's rows instead, each of which is
contiguous with channels last. The source has no padding. An item is a stretch of one row of the output.
"""

from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import divided, fold_vectors, for_range, for_steps, inline_kernel
from opwright.backends.cpu.kernels.output_stage import STAGE_TYPES, STAGES, Stage, StageArgs, stage_functions
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector.registers import sum_each
from opwright.core.dtypes import DType
from opwright.numerics.windows import Slide

F32 = DType.FLOAT32
ITEM_PIXELS = 128
_PIXELS_AT_ONCE = min(LANES, 8)


class DotsArgs(NamedTuple):
    source: Address
    target: Address
    weights: Address
    """[filter][height][width][channel]."""
    bias: Address
    channels: int
    filters: int
    height: Slide
    width: Slide
    stage: StageArgs


def _sums(a: DotsArgs, corners: list[vec.Pointer], number: Any) -> vec.Value:
    """Of one filter, for the window at each corner."""
    run = a.width.window * a.channels

    def add_row(row: Any, sums: Any) -> Any:
        weights = a.weights + (number * a.height.window + row) * run
        below = row * a.height.dilation * a.width.size * a.channels
        starts = [vec.in_register(corner + below) for corner in corners]

        def add(at: Any, part: Any, totals: Any) -> Any:
            factor = vec.load_float32(weights + at, LANES, part)
            return tuple(vec.fma(vec.load_float32(x + at, LANES, part), factor, it) for x, it in zip(starts, totals))

        return fold_vectors(run, LANES, sums, add)

    return sum_each(vec.fold(a.height.window, (vec.constant(F32, 0, LANES),) * len(corners), add_row))


@family([stage for stage in STAGES if stage.dtype.is_float])
def convolution_dots(stage: Stage) -> KernelFunction:
    _, apply = stage_functions(stage, _PIXELS_AT_ONCE)

    def some_pixels(a: DotsArgs, line: vec.Pointer, target: vec.Pointer, first: Any) -> None:
        """Pixels past the last repeat it."""
        pixels = [vec.at_most(first + index, a.width.windows - 1) for index in range(_PIXELS_AT_ONCE)]
        corners = [line + pixel * a.width.stride * a.channels for pixel in pixels]

        def apply_filter(number: Any) -> None:
            results = apply(a.stage, None, _sums(a, corners, number) + a.bias[number])
            for pixel, result in zip(pixels, vec.split(vec.convert(results, stage.dtype), 1)):
                vec.store(target + (pixel * a.filters + number), result)

        for_range(0, a.filters, apply_filter)

    def convolve(a: DotsArgs, item: Any) -> None:
        row, stretch = divided(item, (a.width.windows + (ITEM_PIXELS - 1)) // ITEM_PIXELS)
        picture, y = divided(row, a.height.windows)
        line = a.source + (picture * a.height.size + y * a.height.stride) * a.width.size * a.channels
        target, first = a.target + row * a.width.windows * a.filters, stretch * ITEM_PIXELS
        stop = vec.at_most(first + ITEM_PIXELS, a.width.windows)
        for_steps(first, stop, _PIXELS_AT_ONCE, partial(some_pixels, a, line, target))

    unpack = unpacker(DotsArgs, **dict.fromkeys(("source", "target", "weights"), stage.dtype), bias=F32, **STAGE_TYPES)
    return inline_kernel(unpack, lambda a, begin, end: for_range(begin, end, partial(convolve, a)))
