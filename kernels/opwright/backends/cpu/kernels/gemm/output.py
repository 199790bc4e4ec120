"""Takes a strip of finished sums to the target: through its addend and activation, or its zero points and scaling."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.gemm.arguments import GemmArgs, OutputJob, Word, gemm_unpacker, read_offsets
from opwright.backends.cpu.kernels.gemm.packing import as_quad_input
from opwright.backends.cpu.kernels.loops import for_range
from opwright.backends.cpu.kernels.output_stage import STAGES, Stage, stage_functions
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import EIGHT_BIT, DType

_unpack_job = unpacker(OutputJob)
Correction = Callable[[Any, Any], Any]
"""From a vector of sums, and its row in the strip, to what the stage takes."""


def _adding(a: GemmArgs, job: OutputJob, column: Any, count: Any) -> Correction:
    terms = a.addend
    start = read_offsets(a.offsets, job.matrix).addend + job.first_row * terms.row + column * terms.column

    def addend(row: Any) -> Any:
        at = terms.addends + (start + row * terms.row)
        values = vec.choose(terms.column != 0, lambda: vec.load(at, LANES, count), lambda: vec.splat(at[0], LANES))
        return vec.to_float32(values)

    return lambda sums, row: vec.choose(
        terms.is_given, lambda: vec.fma(addend(row), terms.beta, sums * terms.alpha), lambda: sums * terms.alpha
    )


def _centring(a: GemmArgs, job: OutputJob, channel: Any) -> Correction:
    zeros = a.zero_points
    of_input = vec.load(zeros.column_sums + channel, LANES) * as_quad_input(zeros.input_zero[0])
    weight_zeros, row_sums = vec.load(zeros.weight_zeros + channel, LANES), zeros.row_sums + job.row_in_block
    return lambda sums, row: (
        vec.choose(zeros.has_weight_zeros, lambda: sums - weight_zeros * row_sums[row], lambda: sums) - of_input
    )


def _correction(word: Word, a: GemmArgs, job: OutputJob, column: Any, channel: Any, count: Any) -> Correction:
    if word is Word.PAIRS:
        return lambda sums, row: sums
    return _centring(a, job, channel) if word is Word.QUADS else _adding(a, job, column, count)


def _is_planned(word: Word, source: DType, stage: Stage) -> bool:
    sources = EIGHT_BIT if word is Word.QUADS else [word.sum]
    return (word is Word.FLOAT) == stage.dtype.is_float and source in sources


@family((Word.FLOAT, Word.PAIRS, Word.QUADS), (DType.FLOAT32, DType.INT32, *EIGHT_BIT), STAGES, where=_is_planned)
def gemm_output(word: Word, source: DType, stage: Stage) -> KernelFunction:
    """`source` matters only to QUADS, which reads the input's zero point."""
    unpack = gemm_unpacker(word, source, stage.dtype)
    load_terms, apply = stage_functions(stage, LANES)

    @vec.inline
    def finish_columns(a: GemmArgs, job: OutputJob, column_in_strip: Any) -> None:
        """One vector of columns, down all the rows, so that what belongs to its channels stays in registers."""
        offsets, column = read_offsets(a.offsets, job.matrix), job.first_column + column_in_strip
        channel, count = offsets.channel + column, job.columns - column_in_strip
        sums, terms = a.output.sums + (job.sums_at + column_in_strip), load_terms(a.output.stage, channel)
        target = a.target + (offsets.target + job.first_row * a.shape.target_row + column)
        corrected = _correction(word, a, job, column, channel, count)

        def finish_row(row: Any) -> None:
            total = corrected(vec.load(sums + row * a.output.sums_row, LANES), row)
            vec.store(target + row * a.shape.target_row, apply(a.output.stage, terms, total), count)

        for_range(0, job.rows, finish_row)

    def kernel(block: int, job_address: int, _: int) -> None:
        a, job = unpack(block), _unpack_job(job_address)
        for column in range(0, job.columns, LANES):
            finish_columns(a, job, column)

    return kernel
