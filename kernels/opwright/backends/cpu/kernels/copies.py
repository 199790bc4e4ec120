"""Strided copies. Each item is one plane of two axes; an odometer steps through the axes outside it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, subroutine, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.loops import for_range, for_steps
from opwright.backends.cpu.target import VECTOR_BYTES
from opwright.core.dtypes import UNSIGNED, DType

MOST_AXES = 16
SQUARE_BYTES = 16
"""The side of a square that is transposed in registers."""
MOST_WAYS = 8
"""The most rows that are interleaved."""
RUN_LANES = tuple(1 << power for power in range(VECTOR_BYTES.bit_length()))


class CopyArgs(NamedTuple):
    """Strides count elements."""

    source: Address
    target: Address
    outer: Address
    """(size, source stride, target stride) of each outer axis, innermost first."""
    outer_count: int
    rows: int
    source_row: int
    target_row: int
    columns: int
    source_column: int
    target_column: int


@subroutine
def _set_odometer(outer: Any, axes: int, digits: Any, plane: int) -> tuple[int, int]:
    """Where that plane lies in the source and in the target."""
    source, target = 0, 0
    for axis in range(axes):
        plane, digit = divmod(plane, outer[3 * axis])
        digits[axis] = digit
        source += digit * outer[3 * axis + 1]
        target += digit * outer[3 * axis + 2]
    return source, target


@subroutine
def _advance_odometer(outer: Any, axes: int, digits: Any) -> tuple[int, int]:
    """How far away the next plane is."""
    source, target = 0, 0
    for axis in range(axes):
        carries = digits[axis] + 1 == outer[3 * axis]
        step = -digits[axis] if carries else 1
        digits[axis] += step
        source += step * outer[3 * axis + 1]
        target += step * outer[3 * axis + 2]
        if not carries:
            break
    return source, target


def _over_planes(dtype: DType, copy_plane: Callable[[CopyArgs, Any, Any, Any], None]) -> KernelFunction:
    """`copy_plane` is also told how far away the next plane is, in the source and in the target, to fetch it."""
    unpack = unpacker(CopyArgs, source=dtype, target=dtype, outer=DType.INT64)

    def kernel(block: int, begin: int, end: int) -> None:
        a, digits = unpack(block), vec.stack_words(MOST_AXES)
        source, target = _set_odometer(a.outer, a.outer_count, digits, begin)
        while begin < end:
            ahead = _advance_odometer(a.outer, a.outer_count, digits)
            copy_plane(a, a.source + source, a.target + target, ahead)
            source, target, begin = source + ahead[0], target + ahead[1], begin + 1

    return kernel


def _row_by_row(copy_row: Callable[[CopyArgs, Any, Any], None]) -> Callable[[CopyArgs, Any, Any, Any], None]:
    @vec.inline
    def copy_plane(a: CopyArgs, source: Any, target: Any, ahead: Any) -> None:
        for_range(0, a.rows, lambda row: copy_row(a, source + row * a.source_row, target + row * a.target_row))

    return copy_plane


@family(RUN_LANES)
def copy_runs(lanes: int) -> KernelFunction:
    """Rows of at least `lanes` contiguous bytes. The last vector of a row overlaps the one before, so needs no mask."""

    def copy_row(a: CopyArgs, source: Any, target: Any) -> None:
        def copy_vector(column: Any) -> None:
            vec.store(target + column, vec.load(source + column, lanes))

        for_steps(0, a.columns - lanes, lanes, copy_vector)
        copy_vector(a.columns - lanes)

    return _over_planes(DType.UINT8, _row_by_row(copy_row))


@family(UNSIGNED)
def copy_elements(dtype: DType) -> KernelFunction:
    """Any strides, one element at a time."""

    def copy_row(a: CopyArgs, source: Any, target: Any) -> None:
        def copy_element(column: Any) -> None:
            target[column * a.target_column] = source[column * a.source_column]

        for_range(0, a.columns, copy_element)

    return _over_planes(dtype, _row_by_row(copy_row))


@family(UNSIGNED, (1, VECTOR_BYTES // SQUARE_BYTES))
def copy_transposed(dtype: DType, squares: int) -> KernelFunction:
    """Rows are neighbours in the source, and columns in the target. A tile is `squares` squares side by side."""
    side = SQUARE_BYTES // dtype.itemsize
    width = side * squares

    @vec.inline
    def fetch_columns(a: CopyArgs, source: Any) -> None:
        for index in range(width):
            vec.prefetch(source + index * a.source_column, 2)

    @vec.inline
    def copy_tile(a: CopyArgs, source: Any, target: Any, target_ahead: Any) -> None:
        def column(index: int) -> vec.Value:
            return vec.load(source + index * a.source_column, side)

        columns = [vec.join([column(square * side + i) for square in range(squares)]) for i in range(side)]
        for index, row in enumerate(vec.transpose_squares(columns)):
            vec.prefetch(target + index * a.target_row + target_ahead, 2)
            vec.store(target + index * a.target_row, row)

    # Rows go in bands of one cache line of the source, so that each line is used up while it is at hand.
    band = 64 // dtype.itemsize

    @subroutine
    def copy_plane(a: CopyArgs, source: Any, target: Any, ahead: Any) -> None:
        for first_row in range(0, a.rows, band):
            for next_column in range(0, a.columns, width):
                column = min(next_column, a.columns - width)
                fetch_columns(a, source + (first_row + column * a.source_column + ahead[0]))
                for next_row in range(first_row, min(first_row + band, a.rows), side):
                    row = min(next_row, a.rows - side)
                    copy_tile(
                        a, source + (row + column * a.source_column), target + (row * a.target_row + column), ahead[1]
                    )

    return _over_planes(dtype, copy_plane)


def zip_lanes(dtype: DType) -> int:
    return min(VECTOR_BYTES // dtype.itemsize, 16)


@family(UNSIGNED, range(2, MOST_WAYS + 1), EITHER)
def copy_zipped(dtype: DType, ways: int, unzip: bool) -> KernelFunction:
    """Interleaves a few contiguous rows into one run or, with `unzip`, deals one run out to them."""
    lanes = zip_lanes(dtype)

    def copy_vectors(a: CopyArgs, source: Any, target: Any, column: Any, ahead: Any) -> None:
        # Only the short rows are fetched; the hardware follows the long run.
        for way in range(ways):
            row = target + ahead[1] + way * a.target_row if unzip else source + ahead[0] + way * a.source_row
            vec.prefetch(row + column, 2)
        if unzip:
            run = vec.load(source + column * ways, lanes * ways)
            for way in range(ways):
                vec.store(target + way * a.target_row + column, vec.pick(run, range(way, lanes * ways, ways)))
        else:
            rows = vec.join([vec.load(source + way * a.source_row + column, lanes) for way in range(ways)])
            order = [way * lanes + lane for lane in range(lanes) for way in range(ways)]
            vec.store(target + column * ways, vec.pick(rows, order))

    @vec.inline
    def copy_plane(a: CopyArgs, source: Any, target: Any, ahead: Any) -> None:
        last = a.columns - lanes
        for_steps(0, a.columns, lanes, lambda column: copy_vectors(a, source, target, vec.at_most(column, last), ahead))

    return _over_planes(dtype, copy_plane)
