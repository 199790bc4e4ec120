"""The sizes of a GEMM's blocks, which follow from the caches."""

from opwright.backends.cpu.kernels.gemm.arguments import (
    CACHE_LINE_WORDS,
    TILE_COLUMNS,
    TILE_ROWS,
    TILE_VECTORS,
    Blocking,
    Shape,
)
from opwright.backends.cpu.planners.gemm.problem import ceil_div
from opwright.backends.cpu.target import LANES
from opwright.core.settings import settings
from opwright.core.symbols import larger, smaller

# A panel's block of weights, the next one being fetched, and a block of rows share the second-level cache, which is
# 512 KB on the smallest CPUs that we tune for.
_PANEL_BYTES = 128 << 10
_ROWS_BYTES = 160 << 10
_MOST_BLOCK_ROWS = 16 * TILE_ROWS
_PANELS_AT_ONCE = 8
_STRIP_BYTES = 6 << 10


def even_blocks(size: int, most: int, unit: int, multiple: int = 1) -> int:
    """The size of blocks that are as equal as they can be, and as many as a multiple of `multiple`."""
    count = ceil_div(size, larger(most // unit, 1) * unit)
    if multiple > 1 and count > 1:
        count = ceil_div(count, multiple) * multiple
    return ceil_div(ceil_div(size, count), unit) * unit


def in_odd_lines(words: int) -> int:
    """Rounded up to an odd number of cache lines, so that runs this far apart do not compete for one set."""
    return (ceil_div(words, CACHE_LINE_WORDS) // 2 * 2 + 1) * CACHE_LINE_WORDS


def choose_blocking(shape: Shape, has_output_stage: bool) -> Blocking:
    panel_columns = even_blocks(ceil_div(shape.columns, LANES), TILE_VECTORS, 1) * LANES
    panels = ceil_div(shape.columns, panel_columns)
    block_words = smaller(even_blocks(shape.words, _PANEL_BYTES // (4 * TILE_COLUMNS) * 3 // 2, 16), shape.words)
    most_rows = smaller(_ROWS_BYTES // (4 * block_words), _MOST_BLOCK_ROWS)
    block_rows = even_blocks(shape.rows, most_rows, TILE_ROWS, settings().threads)
    strip_rows = even_blocks(block_rows, _STRIP_BYTES // (4 * panel_columns), TILE_ROWS)
    return Blocking(
        block_rows=block_rows,
        block_words=block_words,
        panel_columns=panel_columns,
        panels_at_once=panels if block_words == shape.words else min(panels, _PANELS_AT_ONCE),
        strip_rows=strip_rows if has_output_stage else block_rows,
        fetch_step=smaller(ceil_div(panel_columns * TILE_ROWS, block_rows), CACHE_LINE_WORDS),
    )
