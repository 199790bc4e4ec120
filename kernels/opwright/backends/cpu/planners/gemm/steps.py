"""Makes the step that runs one GEMM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.backends.cpu import target
from opwright.backends.cpu.kernels.gemm.arguments import (
    AddendArgs,
    Blocking,
    GemmArgs,
    OutputStage,
    RowPacking,
    Run,
    Shape,
    Word,
    ZeroPoints,
)
from opwright.backends.cpu.kernels.gemm.blocking import gemm
from opwright.backends.cpu.kernels.gemm.output import gemm_output
from opwright.backends.cpu.kernels.gemm.packing import gemm_pack_rows
from opwright.backends.cpu.kernels.gemm.single_row import SingleRowArgs, gemm_single_row
from opwright.backends.cpu.kernels.output_stage import Stage
from opwright.backends.cpu.plan import NOWHERE, SCRATCH, Buffer, Code, Layer, Plan, Step
from opwright.backends.cpu.planners.gemm.blocking import choose_blocking, in_odd_lines
from opwright.backends.cpu.planners.gemm.problem import Addend, Problem, ceil_div, times
from opwright.backends.cpu.planners.gemm.weights import has_weight_zeros, pack_bias, pack_weights
from opwright.backends.cpu.planners.output_stage import plan_stage
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.core.memory import aligned_size
from opwright.core.symbols import larger
from opwright.ops.contract.operator import Node
from opwright.ops.linear.requantization import operands_of

INTEGER_WORD = Word.QUADS if target.VNNI or target.SDOT else Word.PAIRS
HAS_BFLOAT16_DOT = target.BFLOAT16_DOT
# In a thinner product, rounding the rows costs more than the faster instruction saves.
_LEAST_BFLOAT16_SIZE = 16


def can_multiply(node: Node[Any]) -> bool:
    return operands_of(node)[0].dtype in (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, *EIGHT_BIT)


def add_gemm(node: Node[Any], plan: Plan, problem: Problem) -> None:
    plan.steps.append(gemm_step(node, plan, problem))


def by_rows(step: Step, rows: int) -> Step:
    """A GEMM's step, with so many of its rows in an item."""
    arguments = step.arguments
    assert isinstance(arguments, GemmArgs)
    arguments = arguments._replace(blocking=arguments.blocking._replace(item_rows=rows))
    return step._replace(arguments=arguments, items=arguments.shape.rows // rows)


def gemm_step(node: Node[Any], plan: Plan, problem: Problem, scratch_at: int = 0) -> Step:
    """It leaves the first `scratch_at` bytes of the scratch alone. The rest holds lines, sums and the rows' sums."""
    source = node.inputs[problem.source_port]
    word = _choose_word(node, problem)
    words, vectors = ceil_div(problem.depth, word.elements), ceil_div(problem.columns, LANES)
    offsets = problem.offsets._replace(weights=times(problem.offsets.weights, words * vectors * LANES))
    offset_table = np.stack(np.broadcast_arrays(*offsets), -1).reshape(-1, len(offsets))
    shape = Shape(len(offset_table), problem.rows, problem.columns, words, problem.target_row)

    stage, stage_arguments = plan_stage(node, plan, problem.channels)
    addend = problem.addend or Addend(NOWHERE, 0)
    microkernel_can_add = addend.beta == addend.column == 1 if problem.addend else problem.alpha == 1
    has_output_stage = not (word.sum.is_float and stage.function is None and microkernel_can_add)
    output = _output_kernel(word, source.dtype, stage) if has_output_stage else 0
    blocking = choose_blocking(shape, has_output_stage)
    packing = _plan_row_packing(plan, problem, source.dtype, word, blocking, scratch_at)

    sums_at = scratch_at + (aligned_size(4 * (blocking.block_rows * packing.line_words + LANES)) if packing.code else 0)
    sums_rows, sums_row = _sums_shape(shape, blocking, has_output_stage)
    row_sums_at = sums_at + 4 * sums_rows * sums_row
    packed = pack_weights(node, plan, problem, word, blocking.panel_columns)
    arguments = GemmArgs(
        source=problem.source,
        target=problem.target,
        weights=packed.panels,
        bias=pack_bias(node, plan, problem.channels, word.sum),
        offsets=plan.integers(offset_table),
        shape=shape,
        blocking=blocking,
        packing=packing,
        output=OutputStage(output, replace(SCRATCH, offset=sums_at), sums_row, stage_arguments),
        addend=AddendArgs(problem.alpha, addend.beta, bool(problem.addend), addend.buffer, addend.row, addend.column),
        zero_points=ZeroPoints(
            input_zero=_input_zero(node, plan, problem.source_port),
            has_weight_zeros=word is Word.QUADS and has_weight_zeros(node, problem.weights.port),
            weight_zeros=packed.zero_points,
            row_sums=replace(SCRATCH, offset=row_sums_at),
            column_sums=packed.column_sums,
        ),
    )
    items = shape.matrices * ceil_div(shape.rows, blocking.block_rows) * ceil_div(shape.columns, blocking.panel_columns)
    cost = shape.matrices * larger(shape.rows, 4) * (words + 8) * vectors // 2
    if word is Word.QUADS and _is_single_row(node, problem):
        return Step(gemm_single_row(source.dtype, stage), _for_single_row(arguments), items, cost)
    code = gemm(word, word.sum if has_output_stage else stage.dtype)
    return Step(code, arguments, items, cost, row_sums_at + 4 * blocking.block_rows)


def _is_single_row(node: Node[Any], problem: Problem) -> bool:
    is_plain = node.operator.name == "fully_connected" and not has_weight_zeros(node, problem.weights.port)
    return is_plain and problem.rows == 1 and problem.depth % Word.QUADS.elements == 0


def _for_single_row(a: GemmArgs) -> SingleRowArgs:
    buffers = (a.source, a.target, a.weights, a.bias, a.zero_points.column_sums, a.zero_points.input_zero)
    return SingleRowArgs(*buffers, a.shape.words, a.shape.columns, a.blocking.panel_columns, a.output.stage)


def _choose_word(node: Node[Any], problem: Problem) -> Word:
    if not node.inputs[problem.source_port].dtype.is_float:
        return INTEGER_WORD
    pays = min(problem.depth, problem.columns) >= _LEAST_BFLOAT16_SIZE
    return Word.BFLOATS if isinstance(node, Layer) and node.in_bfloat16 and HAS_BFLOAT16_DOT and pays else Word.FLOAT


def _output_kernel(word: Word, source: DType, stage: Stage) -> Code:
    return gemm_output(Word.FLOAT if word.sum.is_float else word, source if word is Word.QUADS else word.sum, stage)


def _sums_shape(shape: Shape, blocking: Blocking, has_output_stage: bool) -> tuple[int, int]:
    """Sums wait in memory for the next block of K, or for the output stage."""
    if blocking.block_words < shape.words:
        return blocking.block_rows, blocking.panel_columns * blocking.panels_at_once
    return blocking.strip_rows if has_output_stage else 0, blocking.panel_columns


def _input_zero(node: Node[Any], plan: Plan, port: str) -> Buffer:
    if f"{port}_zero_point" in node.inputs:
        return Buffer(f"{port}_zero_point")
    return plan.table(np.array([node.inputs[port].zero_point]).astype(node.inputs[port].dtype.numpy))


def _rows_lie_in_place(problem: Problem) -> bool:
    """Whether the source is one line, in which every row is one run, evenly spaced, that never reaches the padding."""
    image = problem.image
    one_line = (image.height, image.depth, image.output_width) == (1, 1, problem.rows)
    inside = image.line == problem.rows * image.line_stride and problem.depth <= image.line_stride
    return one_line and inside and list(problem.runs) == [Run(0, 0, 0, problem.depth)]


def _plan_row_packing(
    plan: Plan, problem: Problem, dtype: DType, word: Word, blocking: Blocking, scratch_at: int
) -> RowPacking:
    if dtype is word.element is DType.FLOAT32 and _rows_lie_in_place(problem):
        return RowPacking(0, NOWHERE, problem.image.line_stride, problem.image, NOWHERE, NOWHERE)
    runs, first_runs = _runs_in_blocks(problem.runs, blocking.block_words * word.elements)
    # One run a row is packed first row to last, so what runs over is overwritten, and the lines need no spare end.
    line_words = blocking.block_words if len(runs) == 1 else in_odd_lines(blocking.block_words + LANES)
    lines = replace(SCRATCH, offset=scratch_at)
    return RowPacking(
        gemm_pack_rows(word, dtype), lines, line_words, problem.image, plan.integers(runs), plan.integers([first_runs])
    )


def _runs_in_blocks(runs: Sequence[Run], block: int) -> tuple[list[Run], list[int]]:
    """The runs, cut where a block of K ends; and the index of each block's first, with their count at the end."""
    pieces: list[Run] = []
    firsts, filled = [], 0
    for z, y, start, length in runs:
        while length:
            if filled % block == 0:
                firsts.append(len(pieces))
            taken = min(length, block - filled % block)
            pieces.append(Run(z, y, start, taken))
            start, length, filled = start + taken, length - taken, filled + taken
    return pieces, [*firsts, len(pieces)]
