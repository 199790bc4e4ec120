"""The records that the parts of a GEMM share. Sizes and offsets count elements unless they say words."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from opwright.backends.cpu.compiler import Address, unpacker
from opwright.backends.cpu.kernels.output_stage import STAGE_TYPES, StageArgs
from opwright.backends.cpu.kernels.records import table_reader
from opwright.backends.cpu.plan import Code
from opwright.backends.cpu.target import LANES, REGISTERS
from opwright.backends.cpu.vector.dots import QUAD_INPUT
from opwright.core.dtypes import Array, DType

TILE_ROWS = 6
TILE_VECTORS = 4 if REGISTERS == 32 else 2
"""With TILE_ROWS, it fills the registers but for a row of weights and a broadcast value."""
TILE_COLUMNS = TILE_VECTORS * LANES
CACHE_LINE_WORDS = 16


class Word(Enum):
    """What each 32-bit word of the packed rows and of the packed weights holds."""

    FLOAT = "float"
    BFLOATS = "bfloats"
    """Two bfloat16, whose products are summed in float32."""
    PAIRS = "pairs"
    """Two int16, with the zero points already taken off."""
    QUADS = "quads"
    """Four bytes. The zero points are made up for afterwards, from the sums of rows and columns."""

    @property
    def element(self) -> DType:
        floats = {Word.FLOAT: DType.FLOAT32, Word.BFLOATS: DType.BFLOAT16}
        return (floats | {Word.PAIRS: DType.INT16, Word.QUADS: QUAD_INPUT})[self]

    @property
    def sum(self) -> DType:
        return DType.FLOAT32 if self.element.is_float else DType.INT32

    @property
    def elements(self) -> int:
        return 4 // self.element.itemsize

    def holds(self, dtype: DType) -> bool:
        """Whether tensors of this type are ever multiplied so."""
        return self.sum.is_float == dtype.is_float and (self, dtype) != (Word.BFLOATS, DType.FLOAT16)


class Shape(NamedTuple):
    """Each of the matrices is [rows, K] times [K, columns], with K in words."""

    matrices: int
    rows: int
    columns: int
    words: int
    target_row: int
    """From one row of the target to the next."""


class MatrixOffsets(NamedTuple):
    """Where one matrix of a batch, or one group of a convolution, starts. A planner holds all of them as arrays."""

    source: int | Array = 0
    line: int | Array = 0
    """Within each line of the source."""
    weights: int | Array = 0
    target: int | Array = 0
    channel: int | Array = 0
    """In the bias, and in all else that has an entry for each output channel."""
    addend: int | Array = 0


class Blocking(NamedTuple):
    """How the work is cut. An item is one panel of columns in one block of rows."""

    block_rows: int
    block_words: int
    """K is taken in blocks, so that a panel's block stays in the second-level cache."""
    panel_columns: int
    panels_at_once: int
    """So many panels share one packing of a block of rows."""
    strip_rows: int
    """So many rows of a panel are finished together, while their sums are in the first-level cache."""
    fetch_step: int
    """How many words of the next panel are fetched in each step of a tile, so that a block's tiles fetch it all."""
    item_rows: int = 0
    """If it is not 0, an item is instead so many rows, in every panel of every matrix."""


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


class Run(NamedTuple):
    """Neighbouring elements that an output pixel reads, counted from its window's corner."""

    z: int
    y: int
    start: int
    length: int


class RowPacking(NamedTuple):
    code: Code | int
    """The kernel that copies a block of rows into `lines`, or 0 if the source is read in place."""
    lines: Address
    line_words: int
    image: Image
    runs: Address
    first_runs: Address
    """The index of the first run in each block of K, and then the count of all."""


class OutputStage(NamedTuple):
    code: Code | int
    """The kernel that takes a strip from `sums` to the target, or 0 if the micro-kernel stores the results itself."""
    sums: Address
    sums_row: int
    stage: StageArgs


class AddendArgs(NamedTuple):
    """A float result is alpha * sums + beta * addend."""

    alpha: float
    beta: float
    is_given: bool
    addends: Address
    row: int
    column: int


class ZeroPoints(NamedTuple):
    input_zero: Address
    has_weight_zeros: bool
    weight_zeros: Address
    row_sums: Address
    column_sums: Address


class GemmArgs(NamedTuple):
    source: Address
    target: Address
    weights: Address
    """[matrix][panel][K in words][the panel's columns]."""
    bias: Address
    offsets: Address
    """A table of MatrixOffsets."""
    shape: Shape
    blocking: Blocking
    packing: RowPacking
    output: OutputStage
    addend: AddendArgs
    zero_points: ZeroPoints


class PackingJob(NamedTuple):
    matrix: int
    first_row: int
    rows: int
    depth_block: int


class OutputJob(NamedTuple):
    matrix: int
    first_row: int
    rows: int
    first_column: int
    columns: int
    row_in_block: int
    sums_at: int


read_offsets, read_run = table_reader(MatrixOffsets), table_reader(Run)


def pointer_types(word: Word, source: DType, target: DType) -> dict[str, DType]:
    return {
        **STAGE_TYPES,
        **dict.fromkeys(("source", "input_zero"), source),
        **dict.fromkeys(("target", "addends"), target),
        **dict.fromkeys(("weights", "lines", "sums", "bias"), word.sum),
        **dict.fromkeys(("offsets", "runs", "first_runs"), DType.INT64),
        **dict.fromkeys(("row_sums", "column_sums", "weight_zeros"), DType.INT32),
    }


def gemm_unpacker(word: Word, source: DType, target: DType) -> Callable[[int], GemmArgs]:
    return unpacker(GemmArgs, **pointer_types(word, source, target))
