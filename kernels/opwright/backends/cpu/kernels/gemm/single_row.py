"""The 8-bit product of one row. It takes a GEMM's weights, but needs no packed rows and no blocking.

A small layer is over in a few hundred cycles, which is what the GEMM's loops take to start.
"""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.gemm.arguments import TILE_VECTORS, Word, pointer_types
from opwright.backends.cpu.kernels.gemm.packing import as_quad_input
from opwright.backends.cpu.kernels.loops import for_range, inline_kernel
from opwright.backends.cpu.kernels.output_stage import STAGES, Stage, StageArgs, stage_functions
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector.dots import dot_quads
from opwright.core.dtypes import EIGHT_BIT, DType

I32 = DType.INT32


class SingleRowArgs(NamedTuple):
    """Only what it needs of a GEMM's arguments, since they are copied for each run."""

    source: Address
    target: Address
    weights: Address
    bias: Address
    column_sums: Address
    input_zero: Address
    words: int
    columns: int
    panel_columns: int
    stage: StageArgs


def _dot_products(a: SingleRowArgs, weights: Any, width: Any, vectors: int) -> list[Any]:
    """Even and odd words have sums of their own, so that no product waits for the one before it."""

    def add_word(word: Any, sums: tuple[Any, ...]) -> tuple[Any, ...]:
        quads = vec.splat(vec.reinterpret(a.source, I32)[word], LANES)
        factor = vec.bitcast(as_quad_input(vec.bitcast(quads, a.source.dtype)), I32)
        line = weights + word * width
        return tuple(dot_quads(total, factor, vec.load(line + at * LANES, LANES)) for at, total in enumerate(sums))

    def add_pair(pair: Any, sums: tuple[Any, ...]) -> tuple[Any, ...]:
        return add_word(2 * pair, sums[0]), add_word(2 * pair + 1, sums[1])

    zeros, words = (vec.constant(I32, 0, LANES),) * vectors, a.words
    even, odd = vec.fold(words >> 1, (zeros, zeros), add_pair)
    even = vec.fold(words & 1, even, lambda _, sums: add_word(words - 1, sums))
    return [first + second for first, second in zip(even, odd)]


@family(EIGHT_BIT, [stage for stage in STAGES if not stage.dtype.is_float])
def gemm_single_row(source: DType, stage: Stage) -> KernelFunction:
    """An item is one panel. The row is whole words, and the weights have no zero points."""
    load_terms, apply = stage_functions(stage, LANES)

    def multiply_panel(a: SingleRowArgs, panel: Any) -> None:
        first = panel * a.panel_columns
        width = (vec.at_most(a.columns - first, a.panel_columns) + (LANES - 1)) & -LANES

        def multiply(offset: Any, vectors: int) -> None:
            weights = a.weights + first * a.words + offset
            for at, sums in enumerate(_dot_products(a, weights, width, vectors)):
                column = first + offset + at * LANES
                of_input = vec.load(a.column_sums + column, LANES) * as_quad_input(a.input_zero[0])
                total = sums + vec.load(a.bias + column, LANES) - of_input
                result = apply(a.stage, load_terms(a.stage, column), total)
                vec.store(a.target + column, result, a.columns - column)

        vec.choose(
            width == TILE_VECTORS * LANES,
            lambda: multiply(0, TILE_VECTORS),
            lambda: for_range(0, width / LANES, lambda vector: multiply(vector * LANES, 1)),
        )

    unpack = unpacker(SingleRowArgs, **pointer_types(Word.QUADS, source, stage.dtype))
    return inline_kernel(unpack, lambda a, begin, end: for_range(begin, end, lambda panel: multiply_panel(a, panel)))
