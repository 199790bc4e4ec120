"""The register-tiled product behind every convolution, fully connected layer and matmul."""

import operator
from typing import Any

from opwright.cpu import vector as vec
from opwright.cpu.compiler import KernelFunction, unpacker
from opwright.cpu.families import family
from opwright.cpu.kernels.product_args import (
    BLOCK,
    BLOCK_ROW,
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
from opwright.cpu.target import LANES
from opwright.cpu.vector.dots import dot_pairs, dot_quads

# The last rows of a block go two at a time, which wastes less than one more tall tile would.
_SHORT_ROWS = 2
_UNROLL = 2
_LINE_WORDS = 16


@family(Word)
def product(word: Word) -> KernelFunction:
    unpack = unpacker(ProductArgs, **pointer_types(word, word.sum, word.sum))
    multiply_add = {Word.FLOAT: lambda sums, a, b: vec.fma(a, b, sums), Word.PAIRS: dot_pairs, Word.QUADS: dot_quads}[
        word
    ]

    def tile(a: ProductArgs, height: int, vectors: int, rows: Any, columns: Any, at: Any, depth: Any) -> None:
        """Adds `words` of K to a tile of `height` x `vectors` registers. Rows past the last repeat it."""
        (lines, panel, ahead, ahead_step, bias, sums, target), (words, first, last) = at, depth
        numbers = [vec.at_most(rows - 1, row) if row else 0 for row in range(height)]
        starts = [lines + number * a.line_words for number in numbers]

        def registers(row: Any) -> tuple[vec.Value, ...]:
            return tuple(vec.load(row + vector * LANES, LANES) for vector in range(vectors))

        def step(k: Any, totals: Any) -> Any:
            weights = registers(panel + k * (vectors * LANES))
            factors = (vec.splat(start[k], LANES) for start in starts)
            return tuple(
                tuple(multiply_add(total, factor, weight) for total, weight in zip(row, weights))
                for row, factor in zip(totals, factors)
            )

        def steps(index: Any, totals: Any) -> Any:
            for k in range(_UNROLL):
                vec.prefetch(ahead + (index * _UNROLL + k) * ahead_step, 2)
                totals = step(index * _UNROLL + k, totals)
            return totals

        def store_result() -> None:
            for number, row in zip(numbers, totals):
                for vector, total in enumerate(row):
                    count = columns - vector * LANES if vector == vectors - 1 else None
                    vec.store(
                        target + number * a.target_row + vector * LANES,
                        vec.clamp(total, a.stage.low, a.stage.high),
                        count,
                    )

        def store_sums() -> None:
            for index, row in enumerate(totals):
                for vector, total in enumerate(row):
                    vec.store(sums + index * a.sums_row + vector * LANES, total)

        def with_earlier_blocks() -> Any:
            earlier = (registers(sums + row * a.sums_row) for row in range(height))
            return tuple(tuple(map(operator.add, ours, theirs)) for ours, theirs in zip(totals, earlier))

        # Each block of K is summed on its own, which keeps the rounding error of a long sum small.
        totals = (tuple(vec.where(first, value, 0) for value in registers(bias)),) * height
        totals = vec.fold(words // _UNROLL, totals, steps)
        totals = vec.fold(words & _UNROLL - 1, totals, lambda k, sofar: step((words & -_UNROLL) + k, sofar))
        totals = vec.choose(first, lambda: totals, with_earlier_blocks)
        vec.choose(last & (a.finish == 0) if word is Word.FLOAT else False, store_result, store_sums)

    @vec.inline
    def any_tile(a: ProductArgs, tall: Any, rows: Any, columns: Any, at: Any, depth: Any) -> None:
        """Every shape of tile is in this one kernel, so that a new tensor shape never compiles anything."""

        def of_width(vectors: int) -> None:
            def this() -> None:
                vec.choose(
                    tall,
                    lambda: tile(a, TILE_ROWS, vectors, rows, columns, at, depth),
                    lambda: tile(a, _SHORT_ROWS, vectors, rows, columns, at, depth),
                )

            vec.choose(vectors == 1 or columns > (vectors - 1) * LANES, this, lambda: of_width(vectors - 1))

        of_width(TILE_VECTORS)

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        job = vec.stack_words(JOB_WORDS)
        panels = (a.columns + a.panel_columns - 1) // a.panel_columns
        rest, first_panel = divmod(begin, panels)
        index, row_block = divmod(rest, (a.rows + a.block_rows - 1) // a.block_rows)
        first_row, item = row_block * a.block_rows, begin
        while item < end:
            matrix = a.matrices + index * MATRIX_WORDS
            rows = min(a.block_rows, a.rows - first_row)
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
                    bias = a.bias + (matrix[4] + column)
                    # While the first tiles work, they fetch the next panel a cache line a step.
                    fetched, row = 0, 0
                    while row < rows:
                        tall = rows - row > 2 * _SHORT_ROWS
                        height = min(rows - row, TILE_ROWS if tall else _SHORT_ROWS)
                        ahead_step = _LINE_WORDS if fetched < words * width else 0
                        ahead = weights + (a.words * width + fetched)
                        sums_at = row * a.sums_row + panel * a.panel_columns if a.block_words < a.words else 0
                        target = a.target + (matrix[3] + (first_row + row) * a.target_row + column)
                        at = (lines + row * a.line_words, weights, ahead, ahead_step, bias, a.sums + sums_at, target)
                        any_tile(a, tall, height, columns, at, (words, first_word == 0, last))
                        if last and a.finish:
                            job[FIRST_ROW], job[ROW_COUNT], job[BLOCK_ROW] = first_row + row, height, row
                            job[FIRST_COLUMN], job[COLUMN_COUNT], job[SUMS_AT] = column, columns, sums_at
                            vec.call_at(a.finish, block, vec.address_in(job), 0)
                        fetched += words * ahead_step
                        row += height
            item += count
            first_panel += count
            if first_panel == panels:
                first_panel, first_row = 0, first_row + rows
                if first_row == a.rows:
                    first_row, index = 0, index + 1

    return kernel
