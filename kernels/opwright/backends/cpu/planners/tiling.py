"""Plans one register-tiled product: how its rows are gathered and its work is cut into blocks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.backends.cpu import target
from opwright.backends.cpu.kernels.output_stage import Stage
from opwright.backends.cpu.kernels.product import product
from opwright.backends.cpu.kernels.product_args import (
    CACHE_LINE_WORDS,
    TILE_COLUMNS,
    TILE_ROWS,
    TILE_VECTORS,
    ProductArgs,
    Word,
)
from opwright.backends.cpu.kernels.product_edges import finish_strip, gather_rows
from opwright.backends.cpu.plan import NOWHERE, SCRATCH, Buffer, Plan, Step
from opwright.backends.cpu.planners.output_stage import plan_stage
from opwright.backends.cpu.planners.packing import has_weight_zeros, pack_bias, pack_weights
from opwright.backends.cpu.planners.problem import Addend, Problem, ceil_div
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.core.memory import aligned_size
from opwright.core.settings import settings
from opwright.ops.contract.operator import Node
from opwright.ops.linear.requantization import operands_of

INTEGER_WORD = Word.QUADS if target.VNNI or target.SDOT else Word.PAIRS
# A panel's block of weights, the next one being fetched, and a block of rows share the second-level cache, which is
# 512 KB on the smallest CPUs that we tune for.
_PANEL_BYTES = 128 << 10
_ROWS_BYTES = 160 << 10
_MOST_BLOCK_ROWS = 16 * TILE_ROWS
_PANELS_AT_ONCE = 8
_STRIP_BYTES = 6 << 10


def can_multiply(node: Node[Any]) -> bool:
    return operands_of(node)[0].dtype in (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, *EIGHT_BIT)


def even_blocks(size: int, most: int, unit: int, multiple: int = 1) -> int:
    """The size of blocks that are as equal as they can be, and as many as a multiple of `multiple`."""
    count = ceil_div(size, max(most // unit, 1) * unit)
    count = ceil_div(count, multiple) * multiple if count > 1 else 1
    return ceil_div(ceil_div(size, count), unit) * unit


def in_odd_lines(words: int) -> int:
    """Rounded up to an odd number of cache lines, so that runs this far apart do not compete for one set."""
    return (ceil_div(words, CACHE_LINE_WORDS) | 1) * CACHE_LINE_WORDS


def add_product(node: Node[Any], plan: Plan, problem: Problem) -> None:
    plan.steps.append(product_step(node, plan, problem))


def by_rows(step: Step, rows: int) -> Step:
    """A product's step, with so many of its rows in an item."""
    assert isinstance(step.arguments, ProductArgs)
    return step._replace(arguments=step.arguments._replace(item_rows=rows), items=step.arguments.rows // rows)


def product_step(node: Node[Any], plan: Plan, problem: Problem, scratch_at: int = 0) -> Step:
    """It leaves the first `scratch_at` bytes of the scratch alone."""
    source = node.inputs[problem.source_port]
    word = Word.FLOAT if source.dtype.is_float else INTEGER_WORD
    words, vectors = ceil_div(problem.depth, word.elements), ceil_div(problem.columns, LANES)
    panel_columns = even_blocks(vectors, TILE_VECTORS, 1) * LANES
    panels = ceil_div(problem.columns, panel_columns)
    block_words = min(even_blocks(words, _PANEL_BYTES // (4 * TILE_COLUMNS) * 3 // 2, 16), words)
    most_rows = min(_ROWS_BYTES // (4 * block_words), _MOST_BLOCK_ROWS)
    block_rows = even_blocks(problem.rows, most_rows, TILE_ROWS, settings().threads)

    image = problem.image
    as_it_lies = (
        source.dtype is DType.FLOAT32
        and list(problem.runs) == [(0, 0, 0, problem.depth)]
        and (image.height, image.depth, image.output_width) == (1, 1, problem.rows)
        and image.line == problem.rows * image.line_stride
        # Otherwise the last windows reach into the padding after the line.
        and problem.depth <= image.line_stride
    )
    whole_depth = block_words == words
    if as_it_lies:
        line_words = image.line_stride
    elif whole_depth and len(problem.runs) == 1:
        line_words = words
    else:
        line_words = in_odd_lines(block_words + LANES)

    stage, stage_arguments = plan_stage(node, plan, problem.channels)
    addend = problem.addend or Addend(NOWHERE, 0, 0)
    tiles_can_add = addend.beta == addend.column == 1 if problem.addend else problem.alpha == 1
    direct = stage == Stage(DType.FLOAT32) and tiles_can_add
    strip_rows = block_rows if direct else even_blocks(block_rows, _STRIP_BYTES // (4 * panel_columns), TILE_ROWS)

    panels_at_once = panels if whole_depth else min(panels, _PANELS_AT_ONCE)
    sums_row = panel_columns * (1 if whole_depth else panels_at_once)
    sums_at = scratch_at + (0 if as_it_lies else aligned_size(4 * (block_rows * line_words + LANES)))
    row_sums_at = sums_at + 4 * sums_row * (0 if whole_depth and direct else strip_rows if whole_depth else block_rows)
    matrices = problem.matrices * np.array([1, 1, words * vectors * LANES, 1, 1])
    weights, column_sums, weight_zeros = pack_weights(node, plan, problem, word, panel_columns)
    zero_port = f"{problem.source_port}_zero_point"
    stated_zero = plan.table(np.array([source.zero_point]).astype(source.dtype.numpy))
    arguments = ProductArgs(
        source=problem.source,
        target=problem.target,
        weights=weights,
        matrices=plan.table(np.column_stack([matrices, np.broadcast_to(addend.matrices, len(matrices))])),
        matrix_count=len(matrices),
        item_rows=0,
        rows=problem.rows,
        columns=problem.columns,
        words=words,
        target_row=problem.target_row,
        block_rows=block_rows,
        panel_columns=panel_columns,
        block_words=block_words,
        panels_at_once=panels_at_once,
        strip_rows=strip_rows,
        fetch_step=min(ceil_div(panel_columns * TILE_ROWS, block_rows), CACHE_LINE_WORDS),
        gather=0 if as_it_lies else gather_rows(word, source.dtype),
        finish=0 if direct else finish_strip(word, source.dtype if word is Word.QUADS else word.sum, stage),
        lines=replace(SCRATCH, offset=scratch_at),
        line_words=line_words,
        sums=replace(SCRATCH, offset=sums_at),
        sums_row=sums_row,
        bias=pack_bias(node, plan, problem.channels, word.sum),
        stage=stage_arguments,
        image=image,
        segments=plan.table(_segments(problem.runs, block_words * word.elements)),
        input_zero=Buffer(zero_port) if zero_port in node.inputs else stated_zero,
        row_sums=replace(SCRATCH, offset=row_sums_at),
        column_sums=column_sums,
        weight_zeros=weight_zeros,
        has_weight_zeros=word is Word.QUADS and has_weight_zeros(node, problem.weights.port),
        alpha=problem.alpha,
        beta=addend.beta,
        has_addend=problem.addend is not None,
        addend=addend.buffer,
        addend_row=addend.row,
        addend_column=addend.column,
    )
    items = len(problem.matrices) * ceil_div(problem.rows, block_rows) * panels
    cost = len(problem.matrices) * max(problem.rows, 4) * (words + 8) * vectors // 2
    return Step(product(word), arguments, items, cost, row_sums_at + 4 * block_rows)


def _segments(runs: Sequence[tuple[int, int, int, int]], block: int) -> Array:
    """The runs, cut where a block of K ends, after an index of where each block's begin."""
    segments: list[int] = []
    starts, filled = [], 0
    for z, y, offset, length in runs:
        while length:
            if filled % block == 0:
                starts.append(len(segments))
            taken = min(length, block - filled % block)
            segments += [z, y, offset, taken]
            offset, length, filled = offset + taken, length - taken, filled + taken
    starts.append(len(segments))
    return np.array([start + len(starts) for start in starts] + segments, np.int64)
