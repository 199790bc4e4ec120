"""Multiplies by weights of 2, 4 or 8 bits as they lie in memory. They become floats only in registers.

A step loads a few bytes of one column, a byte to a lane, and so gets one vector for each field of a byte. The input is
first spread into that order. Lanes run along K, and are summed when a tile of rows and columns is done.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, inline_kernel
from opwright.backends.cpu.target import LANES, REGISTERS
from opwright.backends.cpu.vector.registers import TABLE_LANES, look_up_floats, sum_each
from opwright.core.dtypes import DType
from opwright.ops.linear.matmul_nbits import BITS, LEAST_BLOCK

F32 = DType.FLOAT32
TILE_ROWS, TILE_COLUMNS = REGISTERS // 8, 4
"""Their sums take half of the registers."""
_STEP_BYTES = tuple(lanes for lanes in (4, 8, 16) if lanes <= LANES)
_AHEAD_BYTES = 4096


class ZeroPoints(Enum):
    MIDDLE = "middle"
    PACKED = "packed"
    FLOATS = "floats"


def step_bytes(bits: int, block_size: int) -> int:
    """A step stays within a block."""
    return min(LANES, block_size * bits // 8)


class SpreadArgs(NamedTuple):
    """An item is a row."""

    source: Address
    spread: Address
    depth: int
    padded_depth: int


@family(WIDENED, BITS, _STEP_BYTES, where=lambda _, bits, lanes: lanes >= step_bytes(bits, LEAST_BLOCK))
def spread_fields(dtype: DType, bits: int, lanes: int) -> KernelFunction:
    """Each row as float32 in the order of the weights' fields, with zeros up to the end of the last block."""
    fields = 8 // bits

    def spread_step(a: SpreadArgs, row: Any, step: Any) -> None:
        at = step * (lanes * fields)
        x = vec.load_float32(a.source + (row * a.depth + at), lanes * fields, a.depth - at)
        for field in range(fields):
            of_field = vec.pick(x, range(field, lanes * fields, fields))
            vec.store(a.spread + (row * a.padded_depth + at + field * lanes), of_field)

    def body(a: SpreadArgs, begin: Any, end: Any) -> None:
        steps = a.padded_depth // (lanes * fields)
        for_range(begin, end, lambda row: for_range(0, steps, partial(spread_step, a, row)))

    return inline_kernel(unpacker(SpreadArgs, source=dtype, spread=F32), body)


class NbitsArgs(NamedTuple):
    """An item is one tile of columns in one block of rows."""

    spread: Address
    target: Address
    weights: Address
    scales: Address
    zero_points: Address
    zero_points_row: int
    bias: Address
    has_bias: bool
    rows: int
    columns: int
    blocks: int
    block_bytes: int
    block_rows: int


class _Block:
    """The scale and the zero point of one block of one column."""

    def __init__(self, a: NbitsArgs, bits: int, kind: ZeroPoints, column: Any, block: Any) -> None:
        self._bits, self._mask = bits, 2**bits - 1
        self._scale = vec.to_float32(a.scales[column * a.blocks + block])
        zero_points = a.zero_points + column * a.zero_points_row
        self._zero: Any = 2.0 ** (bits - 1)
        if kind is ZeroPoints.PACKED:
            byte = vec.to_int32(zero_points[(block * bits) >> 3])
            self._zero = vec.to_float32((byte >> ((block * bits) & 7)) & self._mask)
        elif kind is ZeroPoints.FLOATS:
            self._zero = vec.to_float32(zero_points[block])

    def _real(self, values: vec.Value) -> Any:
        return (values - self._zero) * self._scale

    def weights(self, packed: vec.Value, field: int) -> Any:
        shifted = packed >> field * self._bits
        if packed.lanes == TABLE_LANES and self._bits <= 4:
            every_value = vec.constant(F32, [lane & self._mask for lane in range(TABLE_LANES)], TABLE_LANES)
            return look_up_floats(self._real(every_value), shifted)
        return self._real(vec.to_float32(shifted & self._mask))


class Tile(NamedTuple):
    """Some rows and TILE_COLUMNS columns. Columns past the last repeat it, and are not stored."""

    rows: Sequence[Any]
    columns: Sequence[Any]
    packed: Sequence[vec.Pointer]
    """Each column's weights."""
    column_bytes: Any

    def fetch_ahead(self, at: Any) -> None:
        """For the step at this byte of each column."""
        vec.prefetch(self.packed[-1] + (self.column_bytes + _AHEAD_BYTES + at * TILE_COLUMNS))


def tiled_kernel(
    dtype: DType, zero_points: ZeroPoints, accumulate: Callable[[NbitsArgs, Tile], Sequence[vec.Value]]
) -> KernelFunction:
    """`accumulate` gives a vector for each cell of the tile, row after row, whose lanes add up to its sum."""

    def multiply_tile(a: NbitsArgs, first_column: Any, first_row: Any, rows: int) -> None:
        columns = [vec.at_most(first_column + index, a.columns - 1) for index in range(TILE_COLUMNS)]
        column_bytes = a.blocks * a.block_bytes
        packed = [vec.in_register(a.weights + column * column_bytes) for column in columns]
        sums = accumulate(a, Tile([first_row + row for row in range(rows)], columns, packed, column_bytes))
        count = a.columns - first_column
        bias = vec.load_float32(a.bias + first_column, TILE_COLUMNS, vec.where(a.has_bias, count, 0))
        for row in range(rows):
            totals = sum_each(sums[row * TILE_COLUMNS : (row + 1) * TILE_COLUMNS]) + bias
            vec.store(a.target + ((first_row + row) * a.columns + first_column), totals, count)

    def multiply_item(a: NbitsArgs, item: Any) -> None:
        row_block, tile = divided(item, (a.columns + (TILE_COLUMNS - 1)) // TILE_COLUMNS)
        column, first = tile * TILE_COLUMNS, row_block * a.block_rows
        rows = vec.at_most(a.rows - first, a.block_rows)
        tall = rows // TILE_ROWS
        for_range(0, tall, lambda index: multiply_tile(a, column, first + index * TILE_ROWS, TILE_ROWS))
        for_range(tall * TILE_ROWS, rows, lambda row: multiply_tile(a, column, first + row, 1))

    types = dict.fromkeys(("target", "scales", "bias"), dtype) | {"spread": F32, "weights": DType.UINT8}
    unpack = unpacker(NbitsArgs, zero_points=dtype if zero_points is ZeroPoints.FLOATS else DType.UINT8, **types)
    return inline_kernel(unpack, lambda a, begin, end: for_range(begin, end, partial(multiply_item, a)))


@family(WIDENED, BITS, _STEP_BYTES, ZeroPoints, where=lambda _, bits, lanes, __: lanes >= step_bytes(bits, LEAST_BLOCK))
def matmul_nbits(dtype: DType, bits: int, lanes: int, zero_points: ZeroPoints) -> KernelFunction:
    fields = 8 // bits

    def accumulate(a: NbitsArgs, tile: Tile) -> Any:
        lines = [vec.in_register(a.spread + row * tile.column_bytes * fields) for row in tile.rows]

        def add_step(blocks: list[_Block], at: Any, sums: Any) -> Any:
            tile.fetch_ahead(at)
            loaded = [vec.to_int32(vec.load(start + at, lanes)) for start in tile.packed]
            for field in range(fields):
                weights = [block.weights(values, field) for block, values in zip(blocks, loaded)]
                factors = (vec.load(line + (at * fields + field * lanes), lanes) for line in lines)
                pairs = ((factor, weight) for factor in factors for weight in weights)
                sums = tuple(vec.fma(*pair, total) for pair, total in zip(pairs, sums))
            return sums

        def add_block(block: Any, sums: Any) -> Any:
            blocks = [_Block(a, bits, zero_points, column, block) for column in tile.columns]
            start = block * a.block_bytes
            return vec.fold(a.block_bytes // lanes, sums, lambda step, it: add_step(blocks, start + step * lanes, it))

        return vec.fold(a.blocks, (vec.constant(F32, 0, lanes),) * (len(lines) * TILE_COLUMNS), add_block)

    return tiled_kernel(dtype, zero_points, accumulate)
