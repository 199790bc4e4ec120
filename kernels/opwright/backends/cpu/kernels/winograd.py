"""3x3 convolution with stride 1 by Winograd's F(2x2, 3x3): 16 products for a patch of four pixels, in place of 36.

This is the largest patch whose every output reads only its own window, so a NaN spreads no further than it should,
and whose transforms only add and halve. An item is a block of patches.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.gemm.arguments import GemmArgs, Word, pointer_types
from opwright.backends.cpu.kernels.loops import for_range
from opwright.backends.cpu.kernels.output_stage import STAGES, Stage, StageArgs, stage_functions
from opwright.backends.cpu.plan import Code
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.numerics.windows import Slide

F32 = DType.FLOAT32
POSITIONS = 16


class WinogradArgs(NamedTuple):
    gemm: GemmArgs
    """A matrix for each position, from and to the scratch. It comes first, so this block is the GEMM's too."""
    multiply: Code
    source: Address
    target: Address
    addend: Address
    has_addend: bool
    bias: Address
    padding: Address
    """A pixel of zeros."""
    channels: int
    height: Slide
    width: Slide
    patches: int
    block_patches: int
    source_matrix: int
    """From one position's matrix to the next, in the GEMM's source and in its target."""
    target_matrix: int
    stage: StageArgs


def _on_both_axes(transform: Callable[..., Sequence[Any]], rows: Sequence[Sequence[Any]]) -> list[Any]:
    down = zip(*(transform(*column) for column in zip(*rows)))
    return [value for row in down for value in transform(*row)]


def _spread(a: Any, b: Any, c: Any, d: Any) -> Sequence[Any]:
    return a - c, b + c, c - b, b - d


def _collect(a: Any, b: Any, c: Any, d: Any) -> Sequence[Any]:
    return a + (b + c), (b - c) - d


def _for_channels(count: Any, step: Callable[[Any], None]) -> None:
    """The last vector overlaps the one before."""
    for_range(0, (count + (LANES - 1)) // LANES, lambda index: step(vec.at_most(index * LANES, count - LANES)))


def _for_patches(a: WinogradArgs, first: Any, count: Any, step: Callable[[Any, Any, Any, Any], None]) -> None:
    """`step(index, item, y, x)`, with the corner of the patch in the output."""
    across, down = (a.width.windows + 1) // 2, (a.height.windows + 1) // 2

    def one(index: Any, corner: Any) -> Any:
        item, y, x = corner
        step(index, item, 2 * y, 2 * x)
        row_ends = x + 1 == across
        item_ends = row_ends & (y + 1 == down)
        y = vec.where(item_ends, 0, vec.where(row_ends, y + 1, y))
        return vec.where(item_ends, item + 1, item), y, vec.where(row_ends, 0, x + 1)

    row = first // across
    vec.fold(count, (row // down, row - row // down * down, first - row * across), one)


def _transform_input(a: WinogradArgs, index: Any, item: Any, y: Any, x: Any) -> None:
    def pixel(high: Any, wide: Any) -> Any:
        inside = (vec.bitcast(high, DType.UINT64) < a.height.size) & (vec.bitcast(wide, DType.UINT64) < a.width.size)
        return vec.where(
            inside, a.source + ((item * a.height.size + high) * a.width.size + wide) * a.channels, a.padding
        )

    def vector(channel: Any) -> None:
        cells = [[vec.load(start + channel, LANES) for start in row] for row in pixels]
        for position, value in enumerate(_on_both_axes(_spread, cells)):
            vec.store(line + channel + position * a.source_matrix, value)

    pixels = [[pixel(y - a.height.before + i, x - a.width.before + j) for j in range(4)] for i in range(4)]
    line = a.gemm.source + index * a.gemm.packing.line_words
    _for_channels(a.channels, vector)


@family([stage for stage in STAGES if stage.dtype is F32])
def winograd_3x3(stage: Stage) -> KernelFunction:
    """For at least a vector of channels on either side."""
    _, apply = stage_functions(stage, LANES)
    unpack = unpacker(WinogradArgs, **pointer_types(Word.FLOAT, F32, F32), addend=F32, padding=F32)

    def transform_output(a: WinogradArgs, index: Any, item: Any, y: Any, x: Any) -> None:
        def vector(channel: Any) -> None:
            def load(position: int) -> vec.Value:
                return vec.load(line + channel + position * a.target_matrix, LANES)

            def with_addend() -> Any:
                return tuple(total + vec.load(a.addend + at + channel, LANES) for total, at in zip(totals, offsets))

            bias = vec.load(a.bias + channel, LANES)
            sums = _on_both_axes(_collect, [[load(4 * i + j) for j in range(4)] for i in range(4)])
            totals = tuple(total + bias for total in sums)
            results = vec.choose(a.has_addend, with_addend, lambda: totals)
            # A cell past the edge has the address of its neighbour inside, which is stored after it.
            for total, at in reversed(list(zip(results, offsets))):
                vec.store(a.target + at + channel, apply(a.stage, None, total))

        highs, wides = (y, vec.at_most(y + 1, a.height.windows - 1)), (x, vec.at_most(x + 1, a.width.windows - 1))
        pixels = [(item * a.height.windows + high) * a.width.windows + wide for high in highs for wide in wides]
        offsets = [pixel * a.gemm.shape.columns for pixel in pixels]
        line = a.gemm.target + index * a.gemm.shape.target_row
        _for_channels(a.gemm.shape.columns, vector)

    @vec.inline
    def run_block(block: Any, number: Any) -> None:
        a = unpack(block)
        first = number * a.block_patches
        count = vec.at_most(a.patches - first, a.block_patches)
        _for_patches(a, first, count, lambda *patch: _transform_input(a, *patch))
        vec.call_at(a.multiply, block, 0, count)
        _for_patches(a, first, count, lambda *patch: transform_output(a, *patch))

    def kernel(block: int, begin: int, end: int) -> None:
        for number in range(begin, end):
            run_block(block, number)

    return kernel
