"""The loop that every element-wise kernel shares: a formula over up to four operands that broadcast.

An item is a run of neighbouring output elements. How an operand lies along a run is a run-time choice: one that is
not contiguous is first staged in a buffer, so a single vector loop serves every kind of broadcasting.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.kernels.loops import divided, for_range, for_vectors, inline_kernel, when, widened
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType

MOST_OPERANDS = 4
AXIS_WORDS = 2 + MOST_OPERANDS
CONTIGUOUS, REPEATED, SCATTERED = range(3)
LONGEST_SCATTERED_RUN = 512


class Operand(NamedTuple):
    source: Address
    mode: int
    offsets: Address
    """If it is SCATTERED: where each element of a run lies, from the first."""


class Constants(NamedTuple):
    """What a formula may use besides its operands. The numbers arrive as float64."""

    a: float = 0.0
    b: float = 0.0
    c: float = 0.0
    d: float = 0.0


class MapArgs(NamedTuple):
    target: Address
    first: Operand
    second: Operand
    third: Operand
    fourth: Operand
    axes: Address
    """(size, the target's stride, each operand's stride) of the axes that count runs, innermost first."""
    axis_count: int
    length: int
    last_length: int
    """Of the runs that are last along the innermost of those axes."""
    constants: Constants
    table: Address


_unpack = unpacker(
    MapArgs,
    **dict.fromkeys(("target", "source", "table"), DType.UINT8),
    **dict.fromkeys(Constants._fields, DType.FLOAT64),
    offsets=DType.INT64,
    axes=DType.INT64,
)


class _Reader:
    """One operand, as a pointer to each run's elements."""

    def __init__(self, operand: Operand, dtype: DType, lanes: int) -> None:
        self._operand, self._lanes = operand, lanes
        self._source = vec.reinterpret(operand.source, dtype)
        self._buffer = vec.stack_buffer(dtype, LONGEST_SCATTERED_RUN)
        # The offset and the length of the run in the buffer. An operand for each channel is staged only once.
        self._held = vec.stack_words(2)
        self._held[0], self._held[1] = 0, 0
        self._index_mask = vec.where(operand.mode == REPEATED, 0, -1)

    def start(self, offset: Any, length: Any) -> None:
        source, mode, held = self._source + offset, self._operand.mode, self._held

        def copy(index: Any) -> None:
            self._buffer[index] = source[self._operand.offsets[index]]

        def stage() -> None:
            repeated = vec.splat(source[0], self._lanes)
            vec.choose(mode == REPEATED, lambda: vec.store(self._buffer, repeated), lambda: for_range(0, length, copy))
            held[0], held[1] = offset, length

        when(mode != CONTIGUOUS, lambda: when((held[0] != offset) | (held[1] < length), stage))
        self._run = vec.where(mode == CONTIGUOUS, source, self._buffer)

    def load(self, index: Any, part: Any) -> vec.Value:
        return widened(vec.load(self._run + (index & self._index_mask), self._lanes, part))


def map_kernel(
    sources: Sequence[DType], target: DType, formula: Callable[..., Any], lanes: int = 2 * LANES
) -> KernelFunction:
    """`formula` takes the MapArgs and a vector of each operand. Its result is converted as `vec.store` does."""

    def body(args: MapArgs, begin: Any, end: Any) -> None:
        operands = (args.first, args.second, args.third, args.fourth)
        readers = [_Reader(operand, dtype, lanes) for operand, dtype in zip(operands, sources)]
        columns = range(1, 2 + len(sources))
        runs, strides = args.axes[0], [args.axes[column] for column in columns]

        def add_axis(index: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
            axis = args.axes + (index + 1) * AXIS_WORDS
            rest, digit = divided(state[0], axis[0])
            return rest, *(offset + digit * axis[column] for offset, column in zip(state[1:], columns))

        def map_line(line: Any) -> None:
            _, *starts = vec.fold(
                args.axis_count - 1, (line, *(vec.constant(DType.INT64, 0) for _ in columns)), add_axis
            )

            def map_run(run: Any) -> None:
                length = vec.where(run == runs - 1, args.last_length, args.length)
                written, *read = (start + run * stride for start, stride in zip(starts, strides))
                output = vec.reinterpret(args.target, target) + written
                for reader, offset in zip(readers, read):
                    reader.start(offset, length)

                def map_vector(index: Any, part: Any) -> None:
                    vec.store(output + index, formula(args, *(reader.load(index, part) for reader in readers)), part)

                for_vectors(length, lanes, map_vector)

            for_range(vec.at_least(begin - line * runs, 0), vec.at_most(end - line * runs, runs), map_run)

        for_range(begin / runs, (end - 1) / runs + 1, map_line)

    return inline_kernel(_unpack, body)
