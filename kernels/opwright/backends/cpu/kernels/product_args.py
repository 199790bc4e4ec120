"""What the three kernels of a product share: the gather of rows, the register tiles, and the finish of a strip."""

from enum import Enum
from typing import NamedTuple

from opwright.backends.cpu.compiler import Address
from opwright.backends.cpu.kernels.output_stage import STAGE_TYPES, StageArgs
from opwright.backends.cpu.plan import Code
from opwright.backends.cpu.target import LANES, REGISTERS
from opwright.backends.cpu.vector.dots import QUAD_INPUT
from opwright.core.dtypes import DType

TILE_ROWS = 6
TILE_VECTORS = 4 if REGISTERS == 32 else 2
"""With TILE_ROWS, it fills the registers but for a row of weights and a broadcast value."""
TILE_COLUMNS = TILE_VECTORS * LANES
CACHE_LINE_WORDS = 16


class Word(Enum):
    """What each 32-bit word of the gathered rows and of the packed weights holds."""

    FLOAT = "float"
    PAIRS = "pairs"
    """Two int16, with the zero points already taken off."""
    QUADS = "quads"
    """Four bytes. The zero points are made up for afterwards, from the sums of rows and columns."""

    @property
    def element(self) -> DType:
        return {Word.FLOAT: DType.FLOAT32, Word.PAIRS: DType.INT16, Word.QUADS: QUAD_INPUT}[self]

    @property
    def sum(self) -> DType:
        return DType.FLOAT32 if self is Word.FLOAT else DType.INT32

    @property
    def elements(self) -> int:
        return 4 // self.element.itemsize


class Image(NamedTuple):
    """The source as [batch, depth, height, line], where a line is the columns and channels together."""

    size: int
    depth: int
    height: int
    line: int
    output_depth: int
    output_height: int
    output_width: int
    depth_stride: int
    height_stride: int
    line_stride: int


class ProductArgs(NamedTuple):
    """For each matrix, [rows, K] times [K, columns]. An item is one panel of columns in one block of rows."""

    source: Address
    target: Address
    weights: Address
    """[matrix][panel][K in words][the panel's columns]."""
    matrices: Address
    """For each: its offset in the source, in a line of the source, in the weights, in the target, in channels, and
    in the addend."""
    matrix_count: int
    item_rows: int
    """If it is not 0, an item is instead so many rows, in every panel of every matrix."""
    rows: int
    columns: int
    words: int
    target_row: int
    block_rows: int
    panel_columns: int
    block_words: int
    """K is taken in blocks, so that a panel's block stays in the second-level cache."""
    panels_at_once: int
    strip_rows: int
    """So many rows of a panel are finished together, while their sums are in the first-level cache."""
    fetch_step: int
    """How many words of the next panel are fetched in each step of a tile, so that a block's tiles fetch it all."""
    gather: Code | int
    """The kernel that brings a block of rows into `lines`; 0 if the source is read as it lies."""
    finish: Code | int
    """The kernel that takes a strip from `sums` to the target; 0 if the tiles can store float32 themselves."""
    lines: Address
    line_words: int
    sums: Address
    sums_row: int
    bias: Address
    stage: StageArgs
    image: Image
    segments: Address
    """Where each block of K starts in the list that follows, then (z, y, x, length) for each contiguous run."""
    input_zero: Address
    row_sums: Address
    column_sums: Address
    weight_zeros: Address
    has_weight_zeros: bool
    alpha: float
    beta: float
    """The result is alpha * sums + beta * addend."""
    has_addend: bool
    addend: Address
    addend_row: int
    addend_column: int


MATRIX_WORDS, SEGMENT_WORDS = 6, 4
# The words of a job for `gather`, and of one for `finish`.
MATRIX, FIRST_ROW, ROW_COUNT, BLOCK = range(4)
FIRST_COLUMN, COLUMN_COUNT, SUMS_AT, BLOCK_ROW, JOB_WORDS = range(3, 8)


def pointer_types(word: Word, source: DType, target: DType) -> dict[str, DType]:
    return {
        **STAGE_TYPES,
        **dict.fromkeys(("source", "input_zero"), source),
        **dict.fromkeys(("target", "addend"), target),
        **dict.fromkeys(("weights", "lines", "sums", "bias"), word.sum),
        **dict.fromkeys(("matrices", "segments"), DType.INT64),
        **dict.fromkeys(("row_sums", "column_sums", "weight_zeros"), DType.INT32),
    }
