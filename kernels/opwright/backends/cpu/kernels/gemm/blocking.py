"""The loops round the micro-kernel, outermost first: blocks of rows, blocks of K, panels of columns, strips of rows."""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction, subroutine
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.gemm.arguments import (
    TILE_ROWS,
    GemmArgs,
    OutputJob,
    PackingJob,
    Word,
    gemm_unpacker,
    read_offsets,
)
from opwright.backends.cpu.kernels.gemm.microkernel import Strip, strip_multiplier
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.kernels.records import call_with
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType


class Share(NamedTuple):
    """One thread's items: so many panels, from this one on, through these rows of one matrix after another."""

    panels: int
    matrix: int
    row: int
    panel: int
    first_row: int
    stop_row: int


class RowBlock(NamedTuple):
    """A block of rows of one matrix, and the panels that it is multiplied by while it is packed."""

    matrix: int
    first_row: int
    rows: int
    first_panel: int
    stop_panel: int


class DepthBlock(NamedTuple):
    """A block of K, with the lines that hold it for a block of rows."""

    first_word: int
    words: int
    lines: Any


@subroutine
def _share_of(shape: Any, blocking: Any, panels: int, begin: int, end: int) -> Share:
    if blocking.item_rows:
        first_row, stop_row = begin * blocking.item_rows, end * blocking.item_rows
        row_blocks = (stop_row - first_row + blocking.block_rows - 1) // blocking.block_rows
        count, matrix, row, panel = shape.matrices * row_blocks * panels, 0, first_row, 0
    else:
        first_row, stop_row, count = 0, shape.rows, end - begin
        rest, panel = divmod(begin, panels)
        matrix, row_block = divmod(rest, (shape.rows + blocking.block_rows - 1) // blocking.block_rows)
        row = row_block * blocking.block_rows
    return Share(count, matrix, row, panel, first_row, stop_row)


def _weights_at(a: GemmArgs, rows: RowBlock, panel: Any, word: Any, width: Any) -> Any:
    panel_start = read_offsets(a.offsets, rows.matrix).weights + panel * a.blocking.panel_columns * a.shape.words
    return a.weights + (panel_start + word * width)


@vec.inline
def _sums_at(a: GemmArgs, rows: RowBlock, panel: Any, row: Any) -> Any:
    """Sums that wait for another block of K have a place each. Otherwise all strips use the same."""
    own_place = row * a.output.sums_row + (panel - rows.first_panel) * a.blocking.panel_columns
    return vec.where(a.blocking.block_words < a.shape.words, own_place, 0)


@vec.inline
def _strip_at(a: GemmArgs, rows: RowBlock, depth: DepthBlock, panel: Any, row: Any) -> Strip:
    """`row` counts from the block's first."""
    offsets, column = read_offsets(a.offsets, rows.matrix), panel * a.blocking.panel_columns
    columns = vec.at_most(a.shape.columns - column, a.blocking.panel_columns)
    width, stop_word = (columns + (LANES - 1)) & -LANES, depth.first_word + depth.words
    weights, is_last = _weights_at(a, rows, panel, depth.first_word, width), stop_word == a.shape.words
    # While the tiles work, they fetch the weights that come next: of the next panel, or of the next block of K.
    next_block = _weights_at(a, rows, rows.first_panel, stop_word, a.blocking.panel_columns)
    after_last_panel = vec.where(is_last, weights + depth.words * width, next_block)
    next_weights = vec.where(panel + 1 < rows.stop_panel, weights + a.shape.words * width, after_last_panel)
    return Strip(
        rows=vec.at_most(rows.rows - row, a.blocking.strip_rows),
        columns=columns,
        words=depth.words,
        is_first=depth.first_word == 0,
        is_last=is_last,
        lines=depth.lines + row * a.packing.line_words,
        weights=weights,
        next_weights=next_weights + row // TILE_ROWS * depth.words * a.blocking.fetch_step,
        bias=a.bias + (offsets.channel + column),
        sums=a.output.sums + _sums_at(a, rows, panel, row),
        target=a.target + (offsets.target + (rows.first_row + row) * a.shape.target_row + column),
        addend=a.addend.addends + (offsets.addend + (rows.first_row + row) * a.addend.row + column),
    )


@vec.inline
def _lines_at(a: GemmArgs, rows: RowBlock, first_word: Any) -> Any:
    offsets = read_offsets(a.offsets, rows.matrix)
    in_place = a.source + (offsets.source + offsets.line + rows.first_row * a.packing.line_words + first_word)
    return vec.where(a.packing.code == 0, in_place, a.packing.lines)


@family(Word, (*WIDENED, DType.INT32), where=Word.holds)
def gemm(word: Word, target: DType) -> KernelFunction:
    """`target` is the type that the micro-kernel stores, where there is no output stage."""
    unpack, multiply_strip = gemm_unpacker(word, word.sum, target), strip_multiplier(word, target)

    @subroutine
    def multiply_panel(block: int, rows: RowBlock, depth: DepthBlock, panel: int) -> None:
        a, row = unpack(block), 0
        while row < rows.rows:
            strip = _strip_at(a, rows, depth, panel, row)
            multiply_strip(block, strip)
            if strip.is_last and a.output.code:
                column, sums_at = panel * a.blocking.panel_columns, _sums_at(a, rows, panel, row)
                job = OutputJob(rows.matrix, rows.first_row + row, strip.rows, column, strip.columns, row, sums_at)
                call_with(a.output.code, block, job)
            row += strip.rows

    @subroutine
    def multiply_rows(block: int, rows: RowBlock) -> None:
        a, first_word, depth_block = unpack(block), 0, 0
        while first_word < a.shape.words:
            if a.packing.code:
                call_with(a.packing.code, block, PackingJob(rows.matrix, rows.first_row, rows.rows, depth_block))
            words = min(a.blocking.block_words, a.shape.words - first_word)
            depth = DepthBlock(first_word, words, _lines_at(a, rows, first_word))
            for panel in range(rows.first_panel, rows.stop_panel):
                multiply_panel(block, rows, depth, panel)
            first_word, depth_block = first_word + words, depth_block + 1

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        panels = (a.shape.columns + a.blocking.panel_columns - 1) // a.blocking.panel_columns
        share = _share_of(a.shape, a.blocking, panels, begin, end)
        left, matrix, row, panel = share.panels, share.matrix, share.row, share.panel
        while left > 0:
            rows = min(a.blocking.block_rows, share.stop_row - row)
            count = min(panels - panel, left, a.blocking.panels_at_once)
            multiply_rows(block, RowBlock(matrix, row, rows, panel, panel + count))
            left, panel = left - count, panel + count
            if panel == panels:
                row, panel = row + rows, 0
            if row == share.stop_row:
                matrix, row = matrix + 1, share.first_row

    return kernel
