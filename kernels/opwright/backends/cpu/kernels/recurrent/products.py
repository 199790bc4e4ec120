"""Rows times a matrix that is packed in panels, for the few rows that one step of a recurrence has.

A panel is PANEL columns wide. It holds their biases and then, for each value of a row, their weights. 8-bit weights
come in pairs along the row, so that a word of two int16 values multiplies both at once.
"""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, for_vectors, inline_kernel
from opwright.backends.cpu.target import LANES, REGISTERS
from opwright.backends.cpu.vector.dots import dot_pairs
from opwright.core.dtypes import DType

PANEL = 4 * LANES
TILE_ROWS = 4 if REGISTERS == 32 else 2
BLOCK_ROWS = 64
"""The rows of the input that are multiplied by one panel while it is in the cache."""


class Matrix(NamedTuple):
    panels: Address
    panel_count: int
    """In each direction."""
    panel_bytes: int
    depth: int
    """The words in a row that it multiplies: values, or pairs of int16."""


class Rows(NamedTuple):
    start: vec.Pointer
    stride: Any

    def at(self, row: Any) -> vec.Pointer:
        start: vec.Pointer = self.start + self.stride * row
        return start


def sum_type(dtype: DType) -> DType:
    return DType.FLOAT32 if dtype.is_float else DType.INT32


def _multiply_tile(targets: list[vec.Pointer], sources: list[vec.Pointer], panel: vec.Pointer, depth: Any) -> None:
    columns, is_float = range(0, PANEL, LANES), targets[0].dtype.is_float
    biases = vec.reinterpret(panel, targets[0].dtype)

    def add_floats(index: Any, sums: Any) -> Any:
        weights = [vec.load(biases + (index + 1) * PANEL + column, LANES) for column in columns]
        values = [vec.splat(vec.to_float32(source[index]), LANES) for source in sources]
        return tuple(tuple(map(vec.fma, [value] * len(row), weights, row)) for value, row in zip(values, sums))

    def add_pairs(index: Any, sums: Any) -> Any:
        pairs = vec.reinterpret(biases + PANEL, DType.INT8) + index * (2 * PANEL)
        widened = [vec.convert(vec.load(pairs + 2 * column, 2 * LANES), DType.INT16) for column in columns]
        weights = [vec.bitcast(it, DType.INT32) for it in widened]
        values = [vec.splat(vec.reinterpret(source, DType.INT32)[index], LANES) for source in sources]
        return tuple(tuple(map(dot_pairs, row, [value] * len(row), weights)) for value, row in zip(values, sums))

    # The bias comes last, so that small terms are not rounded to its size.
    first = (vec.constant(targets[0].dtype, 0, LANES),) * len(columns)
    for target, row in zip(targets, vec.fold(depth, (first,) * len(sources), add_floats if is_float else add_pairs)):
        for column, sums in zip(columns, row):
            vec.store(target + column, sums + vec.load(biases + column, LANES))


def multiply(target: Rows, source: Rows, rows: Any, matrix: Matrix, first_panel: Any, panels: Any) -> None:
    """The target's rows start at the column of `first_panel`."""

    def by_panel(index: Any) -> None:
        panel = matrix.panels + (first_panel + index) * matrix.panel_bytes

        def in_tiles(done: Any, height: int) -> Any:
            def tile(number: Any) -> None:
                numbers = [done + number * height + row for row in range(height)]
                targets = [target.at(row) + index * PANEL for row in numbers]
                _multiply_tile(targets, [source.at(row) for row in numbers], panel, matrix.depth)

            for_range(0, tiles := (rows - done) // height, tile)
            return done + tiles * height

        in_tiles(in_tiles(0, TILE_ROWS), 1)

    for_range(0, panels, by_panel)


class InputArgs(NamedTuple):
    source: Address
    target: Address
    weights: Matrix
    rows: int
    source_row: int
    all_panels: int
    """Of all directions together."""


@family((*WIDENED, DType.INT16))
def recurrent_inputs(dtype: DType) -> KernelFunction:
    """An item is a block of rows times one panel."""

    def body(args: InputArgs, begin: Any, end: Any) -> None:
        sources, targets = Rows(args.source, args.source_row), Rows(args.target, args.all_panels * PANEL)

        def block(item: Any) -> None:
            number, panel = divided(item, args.all_panels)
            first = number * BLOCK_ROWS
            target = targets._replace(start=targets.at(first) + panel * PANEL)
            rows = vec.at_most(args.rows - first, BLOCK_ROWS)
            multiply(target, sources._replace(start=sources.at(first)), rows, args.weights, panel, 1)

        for_range(begin, end, block)

    return inline_kernel(unpacker(InputArgs, source=dtype, target=sum_type(dtype), panels=DType.UINT8), body)


class CentreArgs(NamedTuple):
    source: Address
    target: Address
    source_row: int
    target_row: int
    zero_point: int


@family()
def centre_rows() -> KernelFunction:
    """From int8 to int16 less the zero point. A row of odd length gets one more value, whose weights are 0."""

    def body(args: CentreArgs, begin: Any, end: Any) -> None:
        def row(number: Any) -> None:
            source, target = args.source + number * args.source_row, args.target + number * args.target_row

            def centre(index: Any, part: Any) -> None:
                values = vec.convert(vec.load(source + index, LANES, part), DType.INT16)
                vec.store(target + index, values - args.zero_point, part)

            for_vectors(args.source_row, LANES, centre)

        for_range(begin, end, row)

    return inline_kernel(unpacker(CentreArgs, source=DType.INT8, target=DType.INT16), body)
