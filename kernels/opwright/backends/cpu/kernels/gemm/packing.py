"""Packs a block of rows: what each output pixel reads is copied into one line, widened, with its padding filled in."""

import operator
from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction, subroutine, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.gemm.arguments import (
    GemmArgs,
    PackingJob,
    Run,
    Word,
    gemm_unpacker,
    read_offsets,
    read_run,
)
from opwright.backends.cpu.kernels.loops import for_range, when
from opwright.backends.cpu.kernels.output_stage import SUMMED
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector.dots import QUAD_INPUT, as_bfloat16_factors, dot_quads
from opwright.core.dtypes import DType

I32 = DType.INT32
_unpack_job = unpacker(PackingJob)


class Pixel(NamedTuple):
    item: int
    z: int
    y: int
    x: int


class SourceRun(NamedTuple):
    """Where a Run lies for one pixel. It may begin before its line of the source, and end after it."""

    line_at: Any
    line_length: Any
    """0 if the whole line is padding."""
    start: Any
    length: Any


def as_quad_input(x: vec.Value) -> vec.Value:
    """Flipping the top bit moves a byte by 128 into the other signedness; zero points move with it."""
    return x if x.dtype is QUAD_INPUT else vec.bitcast(vec.bitcast(x, DType.UINT8) ^ 0x80, QUAD_INPUT)


@subroutine
def _pixel_of(image: Any, row: int) -> Pixel:
    rest, x = divmod(row, image.output_width)
    rest, y = divmod(rest, image.output_height)
    item, z = divmod(rest, image.output_depth)
    return Pixel(item, z, y, x)


@vec.inline
def _start_of_next_line(image: Any, pixel: Any) -> Any:
    plane_ends = pixel.y + 1 == image.output_height
    item_ends = plane_ends & (pixel.z + 1 == image.output_depth)
    z = vec.where(item_ends, 0, pixel.z + plane_ends)
    return Pixel(pixel.item + item_ends, z, vec.where(plane_ends, 0, pixel.y + 1), 0)


@vec.inline
def _locate(image: Any, offsets: Any, pixel: Pixel, run: Run) -> SourceRun:
    z, y = pixel.z * image.depth_stride + run.z, pixel.y * image.height_stride + run.y
    inside = (z >= 0) & (z < image.depth) & (y >= 0) & (y < image.height)
    line_at = offsets.source + ((pixel.item * image.depth + z) * image.height + y) * image.line
    start = pixel.x * image.line_stride + run.start + offsets.line
    return SourceRun(line_at, vec.where(inside, image.line, 0), start, run.length)


class _LineWriter:
    """Writes whole vectors, and so runs over by less than one: into what is written next, or a line's spare end."""

    def __init__(self, word: Word, a: GemmArgs) -> None:
        self._word, self._lanes = word, LANES * word.elements
        self._zero: Any = None if word.sum.is_float else a.zero_points.input_zero[0]

    def _converted(self, x: vec.Value) -> Any:
        if self._word is Word.PAIRS:
            return vec.convert(x, DType.INT16) - vec.convert(self._zero, DType.INT16)
        if self._word is Word.BFLOATS:
            return as_bfloat16_factors(x)
        return as_quad_input(x) if self._word is Word.QUADS else x

    def _vectors(self, length: Any) -> Any:
        return (length + (self._lanes - 1)) // self._lanes

    def copy_vector(self, line: Any, source: Any, count: Any = None) -> None:
        vec.store(line, self._converted(vec.load(source, self._lanes, count)))

    def copy(self, line: Any, source: Any, length: Any, room: Any = None) -> None:
        """With `room`, no more than so many elements are read."""

        def copy_at(at: Any) -> None:
            self.copy_vector(line + at, source + at, None if room is None else room - at)

        for_range(0, self._vectors(length), lambda index: copy_at(index * self._lanes))

    def pad(self, line: Any, length: Any) -> None:
        zero = as_quad_input(self._zero) if self._word is Word.QUADS else vec.constant(self._word.element, 0)
        padding = vec.splat(zero, self._lanes)
        for_range(0, self._vectors(length), lambda index: vec.store(line + index * self._lanes, padding))


@vec.inline
def _sum_of_bytes(line: Any, length: Any) -> Any:
    lanes = 4 * LANES

    def add(index: Any, total: vec.Value) -> vec.Value:
        values = vec.load(vec.reinterpret(line, QUAD_INPUT) + index * lanes, lanes)
        ones = vec.where(vec.first_lanes(length - index * lanes, lanes), vec.constant(DType.INT8, 1, lanes), 0)
        return dot_quads(total, vec.bitcast(values, I32), vec.bitcast(ones, I32))

    totals = vec.fold((length + (lanes - 1)) // lanes, vec.constant(I32, 0, LANES), add)
    return vec.reduce_lanes(totals, operator.add)


@family(Word, SUMMED, where=Word.holds)
def gemm_pack_rows(word: Word, dtype: DType) -> KernelFunction:
    unpack, lanes = gemm_unpacker(word, dtype, word.sum), LANES * word.elements

    @vec.inline
    def line_of(a: GemmArgs, row: Any) -> vec.Pointer:
        return vec.reinterpret(a.packing.lines + row * a.packing.line_words, word.element)

    @vec.inline
    def copy_inner_pixels(a: GemmArgs, line: Any, run: SourceRun, start: Any, pixels: Any) -> None:
        """For neighbouring pixels that meet no padding, and may read on for a vector."""
        writer, source = _LineWriter(word, a), a.source + (run.line_at + start)
        pitch, stride = a.packing.line_words * word.elements, a.packing.image.line_stride
        adjoining = (run.length == pitch) & (run.length == stride)
        count, length = vec.where(adjoining, 1, pixels), vec.where(adjoining, run.length * pixels, run.length)
        vec.choose(
            length <= lanes,
            lambda: for_range(0, count, lambda it: writer.copy_vector(line + it * pitch, source + it * stride)),
            lambda: for_range(0, count, lambda it: writer.copy(line + it * pitch, source + it * stride, length)),
        )

    @vec.inline
    def copy_edge_pixel(a: GemmArgs, line: Any, run: SourceRun, start: Any) -> None:
        writer, left = _LineWriter(word, a), vec.clamp(-start, 0, run.length)
        right = vec.clamp(run.line_length - start, left, run.length)
        at = run.line_at + start + left
        room = a.packing.image.size - at
        writer.pad(line, left)
        vec.choose(
            right - left + lanes <= room,
            lambda: writer.copy(line + left, a.source + at, right - left),
            lambda: writer.copy(line + left, a.source + at, right - left, room),
            rare=True,
        )
        writer.pad(line + right, run.length - right)

    @vec.inline
    def finish_lines(a: GemmArgs, job: PackingJob, filled: Any) -> None:
        def sum_line(row: Any) -> None:
            earlier = vec.choose(job.depth_block > 0, lambda: a.zero_points.row_sums[row], lambda: vec.constant(I32, 0))
            a.zero_points.row_sums[row] = earlier + _sum_of_bytes(line_of(a, row), filled)

        def end_last_word(row: Any) -> None:
            """Its weight is 0, which would not silence a NaN."""
            vec.store(line_of(a, row) + filled, vec.constant(word.element, 0, 1))

        when(word is Word.QUADS and a.zero_points.has_weight_zeros, partial(for_range, 0, job.rows, sum_line))
        when(word is Word.BFLOATS and filled & 1 == 1, partial(for_range, 0, job.rows, end_last_word))

    @subroutine
    def pack_run(a: GemmArgs, run: SourceRun, row: int, pixels: int, filled: int) -> None:
        """For pixels of one line of the output, into their lines from `filled` on."""
        image, start, stop = a.packing.image, run.start, row + pixels
        last_start = min(run.line_length, image.size - run.line_at - lanes) - run.length
        while row < stop:
            count = 1
            if 0 <= start <= last_start:
                count = stop - row
                while start + (count - 1) * image.line_stride > last_start:
                    count -= 1
                copy_inner_pixels(a, line_of(a, row) + filled, run, start, count)
            else:
                copy_edge_pixel(a, line_of(a, row) + filled, run, start)
            row, start = row + count, start + count * image.line_stride

    def kernel(block: int, job_address: int, _: int) -> None:
        a, job = unpack(block), _unpack_job(job_address)
        image, offsets = a.packing.image, read_offsets(a.offsets, job.matrix)
        first_run, stop_run = a.packing.first_runs[job.depth_block], a.packing.first_runs[job.depth_block + 1]
        pixel, row, filled = _pixel_of(image, job.first_row), 0, 0
        while row < job.rows:
            pixels, filled = min(job.rows - row, image.output_width - pixel.x), 0
            for index in range(first_run, stop_run):
                run = _locate(image, offsets, pixel, read_run(a.packing.runs, index))
                pack_run(a, run, row, pixels, filled)
                filled += run.length
            row, pixel = row + pixels, _start_of_next_line(image, pixel)
        finish_lines(a, job, filled)

    return kernel
