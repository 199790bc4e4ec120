"""The micro-kernel: one tile of the result, summed in registers over one block of K."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.kernels.gemm.arguments import (
    CACHE_LINE_WORDS,
    TILE_ROWS,
    TILE_VECTORS,
    GemmArgs,
    Word,
    gemm_unpacker,
)
from opwright.backends.cpu.kernels.loops import for_range, when
from opwright.backends.cpu.target import ARM, LANES
from opwright.backends.cpu.vector.dots import dot_bfloat16, dot_pairs, dot_quads
from opwright.core.dtypes import DType

# The last rows of a strip go two at a time, which wastes less than one more tall tile would. An odd one goes twice.
_SHORT_ROWS = 2
MULTIPLY_ADD: dict[Word, Callable[..., Any]] = {
    Word.FLOAT: lambda sums, a, b: vec.fma(a, b, sums),
    Word.BFLOATS: dot_bfloat16,
    Word.PAIRS: dot_pairs,
    Word.QUADS: dot_quads,
}
Sums = tuple[vec.Value, ...]
"""A tile's registers, row after row."""


class Strip(NamedTuple):
    """Some rows of one panel, over one block of K. The pointers are those of its first row."""

    rows: Any
    columns: Any
    words: Any
    is_first: Any
    is_last: Any
    """Whether this block of K is the first, and whether it is the last."""
    lines: Any
    weights: Any
    next_weights: Any
    bias: Any
    sums: Any
    target: Any
    addend: Any


class Tile(NamedTuple):
    """Some rows of a strip. Their count, and that of the vectors, are known when compiling."""

    strip: Strip
    number: Any
    rows: Sequence[Any]
    vectors: int

    def cells(self) -> Iterator[tuple[Any, int]]:
        """The row and the first column of each register."""
        return itertools.product(self.rows, range(0, self.vectors * LANES, LANES))

    def load_row(self, start: Any) -> Sums:
        return tuple(vec.load(start + vector * LANES, LANES) for vector in range(self.vectors))

    def lanes_used(self, column: int) -> Any:
        """Only a row's last vector can be short."""
        return self.strip.columns - column if column == (self.vectors - 1) * LANES else None


def _unrolling(word: Word, tile: Tile) -> int:
    # Only the busiest tile is worth the time to compile a longer loop.
    if (len(tile.rows), tile.vectors) != (TILE_ROWS, TILE_VECTORS):
        return 2
    # PAIRS' steps are twice as long already, and on Arm LLVM would pair the loads of two steps, and so spill.
    return 1 if ARM else 2 if word is Word.PAIRS else 4


def _accumulate(word: Word, a: GemmArgs, tile: Tile) -> Any:
    """Each block of K is summed on its own, which keeps the rounding error of a long sum small."""
    strip, unroll, fetch_step = tile.strip, _unrolling(word, tile), a.blocking.fetch_step
    lines = [vec.in_register(strip.lines + row * a.packing.line_words) for row in tile.rows]
    next_weights = strip.next_weights + tile.number * strip.words * fetch_step

    def step(k: Any, sums: Sums) -> Sums:
        weights = tile.load_row(strip.weights + k * (tile.vectors * LANES))
        factors = (vec.splat(line[k], LANES) for line in lines)
        pairs = ((factor, weight) for factor in factors for weight in weights)
        return tuple(MULTIPLY_ADD[word](total, *pair) for total, pair in zip(sums, pairs))

    def unrolled_steps(index: Any, sums: Sums) -> Sums:
        for k in range(unroll):
            if k % 2 == 0:
                vec.prefetch(next_weights + (index * unroll + k) * fetch_step, 2)
            sums = step(index * unroll + k, sums)
        return sums

    start = tuple(vec.where(strip.is_first, bias, 0) for bias in tile.load_row(strip.bias)) * len(tile.rows)
    sums = vec.fold(strip.words // unroll, start, unrolled_steps)
    return vec.fold(strip.words & unroll - 1, sums, lambda k, sofar: step((strip.words & -unroll) + k, sofar))


def _fetch_addend(a: GemmArgs, tile: Tile) -> None:
    for row, column in itertools.product(tile.rows, range(0, tile.vectors * LANES, CACHE_LINE_WORDS)):
        vec.prefetch(tile.strip.addend + row * a.addend.row + column, 2)


def _with_earlier_blocks(a: GemmArgs, tile: Tile, sums: Sums) -> Sums:
    earlier = (vec.load(tile.strip.sums + row * a.output.sums_row + column, LANES) for row, column in tile.cells())
    return tuple(ours + theirs for ours, theirs in zip(sums, earlier))


def _store_sums(a: GemmArgs, tile: Tile, sums: Sums) -> None:
    for (row, column), total in zip(tile.cells(), sums):
        vec.store(tile.strip.sums + row * a.output.sums_row + column, total)


def _store_results(a: GemmArgs, tile: Tile, sums: Sums) -> None:
    """The commonest output stage, straight from the registers: floats, with an addend or none, and a clamp."""

    def store(adds: bool) -> None:
        for (row, column), total in zip(tile.cells(), sums):
            count = tile.lanes_used(column)
            if adds:
                addend = vec.load_float32(tile.strip.addend + row * a.addend.row + column, LANES, count)
                total = vec.fma(total, a.addend.alpha, addend)
            result = vec.clamp(total, a.output.stage.low, a.output.stage.high)
            vec.store(tile.strip.target + row * a.shape.target_row + column, result, count)

    vec.choose(a.addend.is_given, partial(store, True), partial(store, False))


def strip_multiplier(word: Word, target: DType) -> Callable[[int, Strip], None]:
    """An inline function. It holds every shape of tile, so that a new tensor shape never compiles anything."""
    unpack, in_floats = gemm_unpacker(word, word.sum, target), word.sum.is_float

    def multiply_tile(block: int, tile: Tile) -> None:
        a = unpack(block)
        when(in_floats and a.addend.is_given, partial(_fetch_addend, a, tile))
        own = _accumulate(word, a, tile)
        # Read again, so that the clamps take no registers from the loop above.
        a = unpack(block)
        sums = vec.choose(tile.strip.is_first, lambda: own, partial(_with_earlier_blocks, a, tile, own))
        finishes = in_floats and tile.strip.is_last & (a.output.code == 0)
        vec.choose(finishes, partial(_store_results, a, tile, sums), partial(_store_sums, a, tile, sums))

    def multiply_tiles(block: int, strip: Strip, vectors: int) -> None:
        tall_tiles = strip.rows // TILE_ROWS
        tall_rows = tall_tiles * TILE_ROWS

        def tall(number: Any) -> None:
            rows = [number * TILE_ROWS + row for row in range(TILE_ROWS)]
            multiply_tile(block, Tile(strip, number, rows, vectors))

        def short(number: Any) -> None:
            rows = [vec.at_most(tall_rows + number * _SHORT_ROWS + row, strip.rows - 1) for row in range(_SHORT_ROWS)]
            multiply_tile(block, Tile(strip, tall_tiles + number, rows, vectors))

        for_range(0, tall_tiles, tall)
        for_range(0, (strip.rows - tall_rows + (_SHORT_ROWS - 1)) // _SHORT_ROWS, short)

    def in_fewest_vectors(block: int, strip: Strip, most: int) -> None:
        vec.choose(
            most == 1 or strip.columns > (most - 1) * LANES,
            partial(multiply_tiles, block, strip, most),
            partial(in_fewest_vectors, block, strip, most - 1),
        )

    @vec.inline
    def multiply_strip(block: int, strip: Strip) -> None:
        in_fewest_vectors(block, strip, TILE_VECTORS)

    return multiply_strip
