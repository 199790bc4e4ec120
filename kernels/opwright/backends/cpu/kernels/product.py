"""The register-tiled product behind every convolution, fully connected layer and matmul."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.looping import for_range, when
from opwright.backends.cpu.kernels.product_args import (
    BLOCK,
    BLOCK_ROW,
    CACHE_LINE_WORDS,
    COLUMN_COUNT,
    FIRST_COLUMN,
    FIRST_ROW,
    JOB_WORDS,
    MATRIX,
    MATRIX_WORDS,
    ROW_COUNT,
    SUMS_AT,
    TILE_ROWS,
    TILE_VECTORS,
    ProductArgs,
    Word,
    pointer_types,
)
from opwright.backends.cpu.target import ARM, LANES
from opwright.backends.cpu.vector.dots import dot_pairs, dot_quads

# The last rows of a block go two at a time, which wastes less than one more tall tile would. An odd one goes twice.
_SHORT_ROWS = 2
MULTIPLY_ADD: dict[Word, Callable[..., Any]] = {
    Word.FLOAT: lambda sums, a, b: vec.fma(a, b, sums),
    Word.PAIRS: dot_pairs,
    Word.QUADS: dot_quads,
}


class Strip(NamedTuple):
    """Some rows of one panel, over one block of K. The pointers are those of its first row."""

    rows: Any
    columns: Any
    words: Any
    first: Any
    last: Any
    """Whether this block of K is the first, and whether it is the last."""
    lines: Any
    panel: Any
    ahead: Any
    bias: Any
    sums: Any
    target: Any
    addend: Any


@family(Word)
def product(word: Word) -> KernelFunction:
    unpack = unpacker(ProductArgs, **pointer_types(word, word.sum, word.sum))
    multiply_add = MULTIPLY_ADD[word]
    # PAIRS' steps are twice as long already, and on Arm LLVM would pair the loads of two steps, and so spill.
    busiest_unroll = 1 if ARM else 2 if word is Word.PAIRS else 4

    def tile(block: Any, s: Strip, vectors: int, number: Any, rows: list[Any]) -> None:
        """Adds the strip's words of K to registers for these rows. `number` counts the strip's tiles."""
        a = unpack(block)
        starts = [vec.in_register(s.lines + row * a.line_words) for row in rows]
        ahead = s.ahead + number * s.words * a.fetch_step
        # Only the busiest tile is worth the time to compile a longer loop.
        unroll = busiest_unroll if (len(rows), vectors) == (TILE_ROWS, TILE_VECTORS) else 2
        counts = [*[None] * (vectors - 1), s.columns - (vectors - 1) * LANES]

        def registers(start: Any, counts: Sequence[Any] = (None,) * vectors) -> tuple[vec.Value, ...]:
            return tuple(vec.load(start + vector * LANES, LANES, count) for vector, count in enumerate(counts))

        def step(k: Any, totals: Any) -> Any:
            weights = registers(s.panel + k * (vectors * LANES))
            factors = (vec.splat(start[k], LANES) for start in starts)
            return tuple(
                tuple(multiply_add(total, factor, weight) for total, weight in zip(row, weights))
                for row, factor in zip(totals, factors)
            )

        def steps(index: Any, totals: Any) -> Any:
            for k in range(unroll):
                if k % 2 == 0:
                    vec.prefetch(ahead + (index * unroll + k) * a.fetch_step, 2)
                totals = step(index * unroll + k, totals)
            return totals

        def combined(combine: Any, others: Any) -> Any:
            return tuple(tuple(map(combine, ours, theirs)) for ours, theirs in zip(totals, others))

        def store_result(adds: bool) -> None:
            for row, results in zip(rows, totals):
                for vector, (total, count) in enumerate(zip(results, counts)):
                    if adds:
                        addend = vec.load(s.addend + row * a.addend_row + vector * LANES, LANES, count)
                        total = vec.fma(total, a.alpha, addend)
                    at = s.target + row * a.target_row + vector * LANES
                    vec.store(at, vec.clamp(total, a.stage.low, a.stage.high), count)

        def fetch_addend() -> None:
            for row, column in itertools.product(rows, range(0, vectors * LANES, CACHE_LINE_WORDS)):
                vec.prefetch(s.addend + row * a.addend_row + column, 2)

        def store_results() -> None:
            vec.choose(a.has_addend, lambda: store_result(True), lambda: store_result(False))

        def store_sums() -> None:
            for row, results in zip(rows, totals):
                for vector, total in enumerate(results):
                    vec.store(s.sums + row * a.sums_row + vector * LANES, total)

        def with_earlier_blocks() -> Any:
            return combined(operator.add, [registers(s.sums + row * a.sums_row) for row in rows])

        when(a.has_addend if word is Word.FLOAT else False, fetch_addend)
        # Each block of K is summed on its own, which keeps the rounding error of a long sum small.
        totals = (tuple(vec.where(s.first, value, 0) for value in registers(s.bias)),) * len(rows)
        totals = vec.fold(s.words // unroll, totals, steps)
        totals = vec.fold(s.words & unroll - 1, totals, lambda k, sofar: step((s.words & -unroll) + k, sofar))
        # Read again, so that the clamps take no registers from the loop above.
        a = unpack(block)
        totals = vec.choose(s.first, lambda: totals, with_earlier_blocks)
        vec.choose(s.last & (a.finish == 0) if word is Word.FLOAT else False, store_results, store_sums)

    @vec.inline
    def multiply_strip(block: int, s: Strip) -> None:
        """Every shape of tile is in this one kernel, so that a new tensor shape never compiles anything."""
        tall = s.rows // TILE_ROWS

        def of_width(vectors: int) -> None:
            def tall_tile(number: Any) -> None:
                tile(block, s, vectors, number, [number * TILE_ROWS + row for row in range(TILE_ROWS)])

            def short_tile(number: Any) -> None:
                first = tall * TILE_ROWS + number * _SHORT_ROWS
                tile(
                    block,
                    s,
                    vectors,
                    tall + number,
                    [vec.at_most(first + row, s.rows - 1) for row in range(_SHORT_ROWS)],
                )

            def these() -> None:
                for_range(0, tall, tall_tile)
                for_range(0, (s.rows - tall * TILE_ROWS + (_SHORT_ROWS - 1)) // _SHORT_ROWS, short_tile)

            vec.choose(vectors == 1 or s.columns > (vectors - 1) * LANES, these, lambda: of_width(vectors - 1))

        of_width(TILE_VECTORS)

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        job = vec.stack_words(JOB_WORDS)
        panels = (a.columns + a.panel_columns - 1) // a.panel_columns
        if a.item_rows:
            start_row, stop_row, index, first_panel = begin * a.item_rows, end * a.item_rows, 0, 0
            first_row, item = start_row, 0
            end = a.matrix_count * panels * ((stop_row - start_row + a.block_rows - 1) // a.block_rows)
        else:
            rest, first_panel = divmod(begin, panels)
            index, row_block = divmod(rest, (a.rows + a.block_rows - 1) // a.block_rows)
            start_row, stop_row, first_row, item = 0, a.rows, row_block * a.block_rows, begin
        while item < end:
            matrix = a.matrices + index * MATRIX_WORDS
            rows = min(a.block_rows, stop_row - first_row)
            count = min(panels - first_panel, end - item, a.panels_at_once)
            for first_word in range(0, a.words, a.block_words):
                words = min(a.block_words, a.words - first_word)
                last = first_word + words == a.words
                lines = a.source + (matrix[0] + matrix[1] + first_row * a.line_words + first_word)
                job[MATRIX] = index
                if a.gather:
                    job[FIRST_ROW], job[ROW_COUNT], job[BLOCK] = first_row, rows, first_word // a.block_words
                    vec.call_at(a.gather, block, vec.address_in(job), 0)
                    lines = a.lines
                for panel in range(count):
                    column = (first_panel + panel) * a.panel_columns
                    columns = min(a.panel_columns, a.columns - column)
                    width = (columns + LANES - 1) & -LANES
                    weights = a.weights + (matrix[2] + column * a.words + first_word * width)
                    # While the tiles work, they fetch the weights that come next.
                    ahead = weights + a.words * width
                    if panel + 1 == count and last:
                        ahead = weights + words * width
                    elif panel + 1 == count:
                        ahead = a.weights + (matrix[2] + (first_panel * a.words + first_word + words) * a.panel_columns)
                    row = 0
                    while row < rows:
                        height = min(rows - row, a.strip_rows)
                        sums_at = row * a.sums_row + panel * a.panel_columns if a.block_words < a.words else 0
                        target = a.target + (matrix[3] + (first_row + row) * a.target_row + column)
                        addend = a.addend + (matrix[5] + (first_row + row) * a.addend_row + column)
                        line, bias, sums = lines + row * a.line_words, a.bias + (matrix[4] + column), a.sums + sums_at
                        first = first_word == 0
                        multiply_strip(
                            block,
                            Strip(
                                height, columns, words, first, last, line, weights, ahead, bias, sums, target, addend
                            ),
                        )
                        if last and a.finish:
                            job[FIRST_ROW], job[ROW_COUNT], job[BLOCK_ROW] = first_row + row, height, row
                            job[FIRST_COLUMN], job[COLUMN_COUNT], job[SUMS_AT] = column, columns, sums_at
                            vec.call_at(a.finish, block, vec.address_in(job), 0)
                        ahead += a.strip_rows // TILE_ROWS * words * a.fetch_step
                        row += height
            item += count
            first_panel += count
            if first_panel == panels:
                first_panel, first_row = 0, first_row + rows
                if first_row == stop_row:
                    first_row, index = start_row, index + 1

    return kernel
