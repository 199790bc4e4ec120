"""Multiplies an input that is rounded to int8 by 4-bit weights, a whole register of their bytes in a step.

A 32-bit word holds eight weights of one block, so each lane has an exact integer sum and one pair of scales. A row of
the input is first rounded into four planes, each with a word for every word of a column of weights: the factors of the
low fields, those of the high fields, the negated sum of all eight, and the block's scale.
"""

from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import WIDENED, fold_vectors, for_range, inline_kernel
from opwright.backends.cpu.kernels.matmul_nbits import TILE_COLUMNS, NbitsArgs, Tile, ZeroPoints, tiled_kernel
from opwright.backends.cpu.target import LANES, VECTOR_BYTES
from opwright.backends.cpu.vector.dots import dot_nibbles
from opwright.core.dtypes import DType
from opwright.ops.linear.matmul_nbits import INPUT_STEPS, LEAST_BLOCK

F32, I32 = DType.FLOAT32, DType.INT32
PLANES, WORD_WEIGHTS = 4, 8
_LOWS, _HIGHS, _NEGATED_SUMS, _SCALES = range(PLANES)
_MIDDLE = 8
_CACHE_LINE_BYTES = 64


def blocks_in_a_step(block_size: int) -> int:
    """1 also where a step is only a part of a block."""
    return max(LANES * WORD_WEIGHTS // block_size, 1)


class RoundingArgs(NamedTuple):
    """An item is a row."""

    source: Address
    planes: Address
    depth: int
    blocks: int
    block_size: int


@family(WIDENED)
def round_blocks(dtype: DType) -> KernelFunction:
    def round_block(a: RoundingArgs, row: Any, block: Any) -> None:
        words, parts = a.blocks * a.block_size // WORD_WEIGHTS, a.block_size // LEAST_BLOCK

        def load(part: Any) -> vec.Value:
            at = block * a.block_size + part * LEAST_BLOCK
            return vec.load_float32(a.source + (row * a.depth + at), LEAST_BLOCK, a.depth - at)

        zeros = vec.constant(F32, 0, LEAST_BLOCK)
        sizes = vec.fold(parts, zeros, lambda part, sofar: vec.maximum(sofar, vec.absolute(load(part))))
        largest = vec.reduce_lanes(sizes, vec.maximum)
        # The difference turns the scale of a block with an infinity into NaN.
        scale = largest / INPUT_STEPS + (largest - largest)

        def store(part: Any) -> None:
            steps = vec.where(scale > 0.0, load(part) / scale, zeros)
            whole = vec.round_to_int32(vec.clamp(steps, -INPUT_STEPS, INPUT_STEPS))
            first = a.planes + (row * PLANES * words + (block * parts + part) * (LEAST_BLOCK // WORD_WEIGHTS))
            for plane, field in zip((_LOWS, _HIGHS), _even_and_odd(whole)):
                vec.store(vec.reinterpret(first + plane * words, DType.INT8), field)
            for _ in range(WORD_WEIGHTS.bit_length() - 1):
                even, odd = _even_and_odd(whole)
                whole = even + odd
            vec.store(vec.reinterpret(first + _NEGATED_SUMS * words, I32), -whole)
            vec.store(first + _SCALES * words, vec.splat(scale, LEAST_BLOCK // WORD_WEIGHTS))

        for_range(0, parts, store)

    def body(a: RoundingArgs, begin: Any, end: Any) -> None:
        for_range(begin, end, lambda row: for_range(0, a.blocks, partial(round_block, a, row)))

    return inline_kernel(unpacker(RoundingArgs, source=dtype, planes=F32), body)


def _even_and_odd(x: vec.Value) -> list[vec.Value]:
    assert x.lanes
    return [vec.pick(x, range(first, x.lanes, 2)) for first in (0, 1)]


class _Blocks:
    """The scales and zero points of one step's blocks, lane by lane."""

    def __init__(self, a: NbitsArgs, count: int, word: Any, is_whole: bool) -> None:
        self._a, self._count = a, count
        self._of_lane = [lane * count // LANES for lane in range(LANES)]
        self._first = word // (a.block_bytes >> 2 if count == 1 else LANES // count)
        self._left = None if is_whole else a.blocks - self._first

    def _floats(self, table: vec.Pointer) -> vec.Value:
        return vec.pick(vec.load_float32(table + self._first, self._count, self._left), self._of_lane)

    def scales(self, column: Any) -> vec.Value:
        return self._floats(self._a.scales + column * self._a.blocks)

    def zero_points(self, kind: ZeroPoints, column: Any) -> vec.Value:
        table = self._a.zero_points + column * self._a.zero_points_row
        if kind is ZeroPoints.FLOATS:
            return self._floats(table)
        left = None if self._left is None else (self._left + 1) >> 1
        stored = vec.to_int32(vec.load(table + (self._first >> 1), (self._count + 1) // 2, left))
        shifts = ((vec.constant(I32, self._of_lane, LANES) + self._first) & 1) << 2
        return vec.to_float32((vec.pick(stored, [block // 2 for block in self._of_lane]) >> shifts) & 15)


@family(WIDENED, [1 << power for power in range(blocks_in_a_step(LEAST_BLOCK).bit_length())], ZeroPoints)
def matmul_nibbles(dtype: DType, blocks_at_once: int, kind: ZeroPoints) -> KernelFunction:
    def accumulate(a: NbitsArgs, tile: Tile) -> Any:
        words = tile.column_bytes >> 2
        lines = [vec.reinterpret(vec.in_register(a.spread + row * PLANES * words), I32) for row in tile.rows]

        def add_step(word: Any, part: Any, sums: Any) -> Any:
            for at in range(0, VECTOR_BYTES, _CACHE_LINE_BYTES // TILE_COLUMNS):
                tile.fetch_ahead(4 * word + at)
            blocks = _Blocks(a, blocks_at_once, word, part is None)
            packed = [vec.load(vec.reinterpret(start, I32) + word, LANES, part) for start in tile.packed]
            scales = [blocks.scales(column) for column in tile.columns]
            zeros = [None if kind is ZeroPoints.MIDDLE else blocks.zero_points(kind, it) for it in tile.columns]
            totals, updated = iter(sums), []
            for start in lines:
                planes = [vec.load(start + (plane * words + word), LANES, part) for plane in range(PLANES)]
                for fields, scale, zero in zip(packed, scales, zeros):
                    both_scales = scale * vec.bitcast(planes[_SCALES], F32)
                    updated.append(vec.fma(_centred_products(planes, fields, zero), both_scales, next(totals)))
            return tuple(updated)

        return fold_vectors(words, LANES, (vec.constant(F32, 0, LANES),) * (len(lines) * TILE_COLUMNS), add_step)

    return tiled_kernel(dtype, kind, accumulate)


def _centred_products(planes: list[vec.Value], fields: vec.Value, zero_points: vec.Value | None) -> vec.Value:
    negated = planes[_NEGATED_SUMS]
    factors = (vec.bitcast(it, DType.UINT8) for it in (fields, planes[_LOWS], planes[_HIGHS]))
    if zero_points is None:
        return vec.to_float32(dot_nibbles(negated * _MIDDLE, *factors))
    products = vec.to_float32(dot_nibbles(vec.constant(I32, 0, LANES), *factors))
    return vec.fma(zero_points, vec.to_float32(negated), products)
