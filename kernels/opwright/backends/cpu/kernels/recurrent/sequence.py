"""The loop over time that every recurrent kernel shares. An item is a few batch items in one direction."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address
from opwright.backends.cpu.kernels.loops import divided, for_range, for_vectors, when
from opwright.backends.cpu.kernels.recurrent.products import PANEL, TILE_ROWS, Matrix, Rows, multiply, sum_type
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType

SCRATCH_ROWS = 4 * TILE_ROWS
"""Each batch item has a row of 4-byte words for its hidden state, its cell state, its gated values and its sums."""


class Strides(NamedTuple):
    """In elements."""

    time: int
    direction: int
    item: int


class SequenceArgs(NamedTuple):
    input_sums: Address
    input_strides: Strides
    output: Address
    output_strides: Strides
    initial_hidden: Address
    has_initial_hidden: bool
    final_hidden: Address
    initial_cell: Address
    has_initial_cell: bool
    final_cell: Address
    state_strides: Strides
    """In rows, since a projection makes the two states differ in width."""
    lengths: Address
    has_lengths: bool
    scratch: Address
    scratch_row: int
    recurrent: Matrix
    steps: int
    batch: int
    units: int
    width: int
    """Of the hidden state."""
    gate_stride: int
    """The columns from one gate's sums to the next's."""
    first_reversed: int
    """The directions from this one on run backwards."""
    zero_point: int


def pointer_types(dtype: DType) -> dict[str, DType]:
    cell = dtype if dtype.is_float else DType.INT16
    return {
        **dict.fromkeys(("output", "initial_hidden", "final_hidden"), dtype),
        **dict.fromkeys(("initial_cell", "final_cell"), cell),
        **dict.fromkeys(("scratch", "panels"), DType.UINT8),
        "input_sums": sum_type(dtype),
        "lengths": DType.INT64,
    }


class Block:
    """The batch items that go through time together. Their states are float32, or int16 without a zero point."""

    def __init__(self, args: SequenceArgs, item: Any) -> None:
        self.args = args
        self.direction, number = divided(item, (args.batch + (TILE_ROWS - 1)) // TILE_ROWS)
        self._first = number * TILE_ROWS
        self._rows = vec.at_most(args.batch - self._first, TILE_ROWS)
        self.time: Any = 0
        state = DType.FLOAT32 if args.output.dtype.is_float else DType.INT16
        self.hidden, self.cell, self.gated, self.sums = (
            self._scratch(index, dtype) for index, dtype in enumerate((state, state, state, args.input_sums.dtype))
        )

    def _scratch(self, index: int, dtype: DType) -> Rows:
        row_bytes = self.args.scratch_row * 4
        return Rows(
            vec.reinterpret(self.args.scratch + row_bytes * (index * TILE_ROWS), dtype), row_bytes // dtype.itemsize
        )

    def _offset(self, strides: Strides, row: Any) -> Any:
        return strides.time * self.time + strides.direction * self.direction + strides.item * (self._first + row)

    def _is_running(self, row: Any) -> Any:
        steps = vec.choose(self.args.has_lengths, lambda: self.args.lengths[self._first + row], lambda: self.args.steps)
        return steps > self.time

    def multiply(self, source: Rows, matrix: Matrix, first_panel: Any = 0, panels: Any = None) -> None:
        """Into the same columns of `sums`."""
        target = self.sums._replace(start=self.sums.start + first_panel * PANEL)
        first = self.direction * matrix.panel_count + first_panel
        multiply(target, source, self._rows, matrix, first, matrix.panel_count if panels is None else panels)

    def each_vector(self, count: Any, update: Callable[[Any, Any], None]) -> None:
        """`update(row, column)` for the items that have not ended. The last vector runs into spare columns."""
        vectors = (count + (LANES - 1)) // LANES

        def by_row(row: Any) -> None:
            when(self._is_running(row), lambda: for_range(0, vectors, lambda index: update(row, index * LANES)))

        for_range(0, self._rows, by_row)

    def gate_sums(self, gate: int, row: Any, column: Any) -> tuple[Any, Any]:
        """From the input, and from the state."""
        at = column + self.args.gate_stride * gate
        from_input = self.args.input_sums + self._offset(self.args.input_strides, row)
        return vec.load(from_input + at, LANES), vec.load(self.sums.at(row) + at, LANES)

    def load_state(self, state: Rows, source: vec.Pointer, given: Any, count: Any, zero_point: Any) -> None:
        def by_row(row: Any) -> None:
            start, zeros = source + self._offset(self.args.state_strides, row) * count, vec.constant(dtype, 0, LANES)

            def copy(index: Any, part: Any) -> None:
                values = vec.choose(
                    given, lambda: vec.convert(vec.load(start + index, LANES, part), dtype), lambda: zeros
                )
                vec.store(state.at(row) + index, values if dtype.is_float else values - zero_point)

            for_vectors(count, LANES, copy)

        dtype = state.start.dtype
        for_range(0, self._rows, by_row)

    def _store_row(self, target: vec.Pointer, source: vec.Pointer, count: Any, zero_point: Any, kept: Any) -> None:
        def copy(index: Any, part: Any) -> None:
            values = vec.where(kept, vec.load(source + index, LANES), 0)
            vec.store(target + index, values if source.dtype.is_float else values + zero_point, part)

        for_vectors(count, LANES, copy)

    def store_state(self, target: vec.Pointer, state: Rows, count: Any, zero_point: Any) -> None:
        def by_row(row: Any) -> None:
            start = target + self._offset(self.args.state_strides, row) * count
            self._store_row(start, state.at(row), count, zero_point, True)

        for_range(0, self._rows, by_row)

    def store_output(self) -> None:
        args = self.args

        def by_row(row: Any) -> None:
            start = args.output + self._offset(args.output_strides, row)
            self._store_row(start, self.hidden.at(row), args.width, args.zero_point, self._is_running(row))

        for_range(0, self._rows, by_row)


def over_time(advance: Callable[[Any, Block], None], *, has_cell: bool) -> Callable[[Any, Any, Any], None]:
    """A kernel's body, whose arguments have a `sequence`. `advance` takes the block's states one step on."""

    def body(all_args: Any, begin: Any, end: Any) -> None:
        args: SequenceArgs = all_args.sequence

        def run(item: Any) -> None:
            block = Block(args, item)

            def step(turn: Any) -> None:
                block.time = vec.where(block.direction >= args.first_reversed, args.steps - 1 - turn, turn)
                advance(all_args, block)
                block.store_output()
                block.time = 0

            block.load_state(block.hidden, args.initial_hidden, args.has_initial_hidden, args.width, args.zero_point)
            if has_cell:
                block.load_state(block.cell, args.initial_cell, args.has_initial_cell, args.units, 0)
            for_range(0, args.steps, step)
            block.store_state(args.final_hidden, block.hidden, args.width, args.zero_point)
            if has_cell:
                block.store_state(args.final_cell, block.cell, args.units, 0)

        for_range(begin, end, run)

    return body
