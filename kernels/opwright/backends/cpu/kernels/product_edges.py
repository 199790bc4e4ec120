"""The two ends of a product, which the tiles call by address: gathering a block of rows, and finishing a strip."""

from typing import Any

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.looping import for_range
from opwright.backends.cpu.kernels.output_stage import STAGES, SUMMED, Stage, stage_functions
from opwright.backends.cpu.kernels.product_args import (
    BLOCK,
    BLOCK_ROW,
    COLUMN_COUNT,
    FIRST_COLUMN,
    FIRST_ROW,
    MATRIX,
    MATRIX_WORDS,
    ROW_COUNT,
    SEGMENT_WORDS,
    SUMS_AT,
    ProductArgs,
    Word,
    pointer_types,
)
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector.dots import QUAD_INPUT, dot_quads
from opwright.backends.cpu.vector.system import words_at
from opwright.core.dtypes import EIGHT_BIT, DType


def _as_quad_input(x: vec.Value) -> vec.Value:
    """Flipping the top bit moves a byte by 128 into the other signedness; zero points move with it."""
    return x if x.dtype is QUAD_INPUT else vec.bitcast(vec.bitcast(x, DType.UINT8) ^ 0x80, QUAD_INPUT)


@family(Word, SUMMED, where=lambda word, dtype: (word is Word.FLOAT) == dtype.is_float)
def gather_rows(word: Word, dtype: DType) -> KernelFunction:
    """Copies what each output pixel of a block reads into one line, widened, with padding filled in."""
    unpack = unpacker(ProductArgs, **pointer_types(word, dtype, word.sum))
    lanes = LANES * word.elements

    def converted(x: vec.Value, zero: Any) -> Any:
        if word is Word.PAIRS:
            return vec.convert(x, DType.INT16) - vec.convert(zero, DType.INT16)
        return vec.to_float32(x) if word is Word.FLOAT else _as_quad_input(x)

    @vec.inline
    def input_zero(a: ProductArgs) -> Any:
        return None if word is Word.FLOAT else a.input_zero[0]

    @vec.inline
    def line_at(a: ProductArgs, row: Any) -> vec.Pointer:
        return vec.reinterpret(a.lines + row * a.line_words, word.element)

    # Both run over by less than a vector: into what is written next, or into the line's spare end.
    @vec.inline
    def copy(line: Any, source: Any, length: Any, room: Any, zero: Any) -> None:
        def vectors(checked: bool) -> None:
            def one(index: Any, _: None) -> None:
                x = vec.load(source + index * lanes, lanes, room - index * lanes if checked else None)
                vec.store(line + index * lanes, converted(x, zero))

            vec.fold((length + lanes - 1) // lanes, None, one)

        vec.choose(length + lanes <= room, lambda: vectors(False), lambda: vectors(True), rare=True)

    @vec.inline
    def copy_whole_runs(a: ProductArgs, line: Any, source: Any, length: Any, pixels: Any, zero: Any) -> None:
        """For neighbouring pixels that meet no padding, and may read on for a vector."""

        def each(pixels: Any, vectors: Any) -> None:
            def run(pixel: Any) -> None:
                def one(index: Any) -> None:
                    x = vec.load(source + pixel * a.image.line_stride + index * lanes, lanes)
                    vec.store(line + pixel * pitch + index * lanes, converted(x, zero))

                one(0) if vectors is None else for_range(0, vectors, one)

            for_range(0, pixels, run)

        pitch = a.line_words * word.elements
        adjoining = (length == pitch) & (length == a.image.line_stride)
        count, length = vec.where(adjoining, 1, pixels), vec.where(adjoining, length * pixels, length)
        vec.choose(length <= lanes, lambda: each(count, None), lambda: each(count, (length + lanes - 1) // lanes))

    @vec.inline
    def pad(line: Any, length: Any, zero: Any) -> None:
        value = vec.splat(_as_quad_input(zero), lanes) if word is Word.QUADS else vec.constant(word.element, 0, lanes)
        vec.fold((length + lanes - 1) // lanes, None, lambda index, _: vec.store(line + index * lanes, value))

    @vec.inline
    def line_sum(line: Any, length: Any) -> Any:
        def add(index: Any, total: vec.Value) -> vec.Value:
            ones = vec.where(vec.first_lanes(length - index * lanes, lanes), vec.constant(DType.INT8, 1, lanes), 0)
            return dot_quads(
                total, *(vec.bitcast(x, DType.INT32) for x in (vec.load(line + index * lanes, lanes), ones))
            )

        if word is not Word.QUADS:
            return 0
        totals = vec.fold((length + lanes - 1) // lanes, vec.constant(DType.INT32, 0, LANES), add)
        return vec.reduce_lanes(totals, lambda x, y: x + y)

    def kernel(block: int, job_address: int, _: int) -> None:
        a, job = unpack(block), words_at(job_address)
        image, zero = a.image, input_zero(a)
        matrix = a.matrices + job[MATRIX] * MATRIX_WORDS
        source_at, line_start = matrix[0], matrix[1]
        rows, first, stop = job[ROW_COUNT], a.segments[job[BLOCK]], a.segments[job[BLOCK] + 1]
        rest, x = divmod(job[FIRST_ROW], image.output_width)
        rest, y = divmod(rest, image.output_height)
        item, z = divmod(rest, image.output_depth)
        row, filled = 0, 0
        while row < rows:
            pixels, filled = min(rows - row, image.output_width - x), 0
            for at in range(first, stop, SEGMENT_WORDS):
                deep, high = z * image.depth_stride + a.segments[at], y * image.height_stride + a.segments[at + 1]
                start, length = x * image.line_stride + a.segments[at + 2] + line_start, a.segments[at + 3]
                inside = image.line if 0 <= deep < image.depth and 0 <= high < image.height else 0
                base = source_at + ((item * image.depth + deep) * image.height + high) * image.line
                last_start = min(inside, image.size - base - lanes) - length
                pixel = 0
                while pixel < pixels:
                    line, count = line_at(a, row + pixel) + filled, 1
                    if 0 <= start <= last_start:
                        count = pixels - pixel
                        while start + (count - 1) * image.line_stride > last_start:
                            count -= 1
                        copy_whole_runs(a, line, a.source + (base + start), length, count, zero)
                    else:
                        left = min(max(-start, 0), length)
                        right = min(max(inside - start, left), length)
                        pad(line, left, zero)
                        offset = base + start + left
                        copy(line + left, a.source + offset, right - left, image.size - offset, zero)
                        pad(line + right, length - right, zero)
                    pixel, start = pixel + count, start + count * image.line_stride
                filled += length
            row, x, y = row + pixels, 0, y + 1
            if y == image.output_height:
                y, z = 0, z + 1
                if z == image.output_depth:
                    z, item = 0, item + 1
        if a.has_weight_zeros:
            for row in range(rows):
                a.row_sums[row] = line_sum(line_at(a, row), filled) + (a.row_sums[row] if job[BLOCK] else 0)

    return kernel


def _finishes(word: Word, source: DType, stage: Stage) -> bool:
    return (word is Word.FLOAT) == stage.dtype.is_float and source in (EIGHT_BIT if word is Word.QUADS else [word.sum])


@family(Word, (DType.FLOAT32, DType.INT32, *EIGHT_BIT), STAGES, where=_finishes)
def finish_strip(word: Word, source: DType, stage: Stage) -> KernelFunction:
    """`source` matters only to QUADS, which reads the input's zero point."""
    unpack = unpacker(ProductArgs, **pointer_types(word, source, stage.dtype))
    load_terms, apply = stage_functions(stage, LANES)

    @vec.inline
    def finish_columns(a: ProductArgs, job: Any, column: Any, channel: Any, target: Any) -> None:
        terms, count = load_terms(a.stage, channel), job[COLUMN_COUNT] - column
        sums, row_sums, first_row = a.sums + job[SUMS_AT] + column, a.row_sums + job[BLOCK_ROW], job[FIRST_ROW]
        addend = a.addend + a.matrices[job[MATRIX] * MATRIX_WORDS + 5] + (job[FIRST_COLUMN] + column) * a.addend_column
        if word is Word.QUADS:
            correction = vec.load(a.column_sums + channel, LANES) * _as_quad_input(a.input_zero[0])
            weight_zeros = vec.load(a.weight_zeros + channel, LANES)

        def with_addend(total: Any, row: Any) -> Any:
            at = addend + (first_row + row) * a.addend_row
            values = vec.choose(
                a.addend_column != 0, lambda: vec.load(at, LANES, count), lambda: vec.splat(at[0], LANES)
            )
            return vec.fma(vec.to_float32(values), a.beta, total)

        def finish_row(row: Any, _: None) -> None:
            total = vec.load(sums + row * a.sums_row, LANES)
            if word is Word.FLOAT:
                total = vec.choose(a.has_addend, lambda: with_addend(total * a.alpha, row), lambda: total * a.alpha)
            elif word is Word.QUADS:
                total = vec.choose(a.has_weight_zeros, lambda: total - weight_zeros * row_sums[row], lambda: total)
                total -= correction
            vec.store(target + row * a.target_row, apply(a.stage, terms, total), count)

        vec.fold(job[ROW_COUNT], None, finish_row)

    def kernel(block: int, job_address: int, _: int) -> None:
        a, job = unpack(block), words_at(job_address)
        matrix = a.matrices + job[MATRIX] * MATRIX_WORDS
        channel = matrix[4] + job[FIRST_COLUMN]
        target = a.target + (matrix[3] + job[FIRST_ROW] * a.target_row + job[FIRST_COLUMN])
        for column in range(0, job[COLUMN_COUNT], LANES):
            finish_columns(a, job, column, channel + column, target + column)

    return kernel
