"""One step of a float RNN, GRU or LSTM."""

from enum import IntEnum
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.activations import activation_function
from opwright.backends.cpu.kernels.loops import WIDENED, inline_kernel, when
from opwright.backends.cpu.kernels.recurrent.products import PANEL, Matrix
from opwright.backends.cpu.kernels.recurrent.sequence import Block, SequenceArgs, over_time, pointer_types
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.numerics.activations import ActivationFunction

FUNCTIONS = (
    ActivationFunction.LOGISTIC,
    ActivationFunction.TANH,
    ActivationFunction.LU_BOUNDED_RELU,
    ActivationFunction.HARD_SIGMOID,
)
"""What recurrent layers use. The choice is made at run time, since a layer has up to three."""


class Function(NamedTuple):
    number: int
    """In FUNCTIONS."""
    a: float
    b: float


class Coupling(IntEnum):
    """Which gate of an LSTM is 1 less the other."""

    NONE = 0
    FORGET = 1
    INPUT = 2


class RnnArgs(NamedTuple):
    sequence: SequenceArgs
    gates: Function
    clip: float
    """For every gate's sum."""


class GruArgs(NamedTuple):
    sequence: SequenceArgs
    gates: Function
    candidate: Function
    clip: float
    linear_before_reset: bool


class LstmArgs(NamedTuple):
    sequence: SequenceArgs
    gates: Function
    candidate: Function
    clip: float
    cell: Function
    cell_clip: float
    coupling: int
    peepholes: Address
    """For each direction, laid out as the sums of the four gates are."""
    has_peepholes: bool
    projection: Matrix
    """Of no panels if there is none."""
    projection_clip: float


def _activate(function: Function, x: Any, first: int = 0) -> Any:
    def apply() -> Any:
        return activation_function(FUNCTIONS[first])(x, function.a, function.b)

    if first == len(FUNCTIONS) - 1:
        return apply()
    return vec.choose(function.number == first, apply, lambda: _activate(function, x, first + 1))


def _clipped(x: Any, limit: Any) -> Any:
    return vec.clamp(x, -limit, limit)


def _total(block: Block, gate: int, row: Any, column: Any) -> Any:
    from_input, from_state = block.gate_sums(gate, row, column)
    return from_input + from_state


def _advance_rnn(args: RnnArgs, block: Block) -> None:
    def update(row: Any, column: Any) -> None:
        total = _clipped(_total(block, 0, row, column), args.clip)
        vec.store(block.hidden.at(row) + column, _activate(args.gates, total))

    block.multiply(block.hidden, args.sequence.recurrent)
    block.each_vector(args.sequence.units, update)


def _advance_gru(args: GruArgs, block: Block) -> None:
    """The gates are update, reset and new, each of whole panels."""
    recurrent, units, panels = args.sequence.recurrent, args.sequence.units, args.sequence.gate_stride // PANEL

    def gate(number: int, row: Any, column: Any) -> Any:
        return _activate(args.gates, _clipped(_total(block, number, row, column), args.clip))

    def reset(row: Any, column: Any) -> None:
        hidden = vec.load(block.hidden.at(row) + column, LANES)
        vec.store(block.gated.at(row) + column, gate(1, row, column) * vec.where(args.linear_before_reset, 1.0, hidden))

    def update(row: Any, column: Any) -> None:
        from_input, from_state = block.gate_sums(2, row, column)
        seen = from_state * vec.where(args.linear_before_reset, vec.load(block.gated.at(row) + column, LANES), 1.0)
        new, kept = _activate(args.candidate, _clipped(from_input + seen, args.clip)), gate(0, row, column)
        hidden = block.hidden.at(row) + column
        vec.store(hidden, vec.fma(1.0 - kept, new, kept * vec.load(hidden, LANES)))

    block.multiply(block.hidden, recurrent, 0, panels * 2)
    block.each_vector(units, reset)
    source = block.hidden._replace(start=vec.where(args.linear_before_reset, block.hidden.start, block.gated.start))
    block.multiply(source, recurrent, panels * 2, panels)
    block.each_vector(units, update)


def _advance_lstm(args: LstmArgs, block: Block) -> None:
    """The gates are input, forget, cell and output."""
    sequence, projects = args.sequence, args.projection.panel_count > 0

    def gate(number: int, row: Any, column: Any, cell: Any) -> Any:
        total = _total(block, number, row, column)
        peepholes = args.peepholes + (block.direction * 4 + number) * sequence.gate_stride + column
        total = vec.choose(args.has_peepholes, lambda: vec.fma(cell, vec.load(peepholes, LANES), total), lambda: total)
        return _activate(args.gates, _clipped(total, args.clip))

    def update(row: Any, column: Any) -> None:
        cell = vec.load(block.cell.at(row) + column, LANES)
        admit, forget = gate(0, row, column, cell), gate(1, row, column, cell)
        forget = vec.where(args.coupling == Coupling.FORGET.value, 1.0 - admit, forget)
        admit = vec.where(args.coupling == Coupling.INPUT.value, 1.0 - forget, admit)
        candidate = _activate(args.candidate, _clipped(_total(block, 2, row, column), args.clip))
        cell = _clipped(vec.fma(forget, cell, admit * candidate), args.cell_clip)
        vec.store(block.cell.at(row) + column, cell)
        target = vec.where(projects, block.gated.at(row), block.hidden.at(row))
        vec.store(target + column, gate(3, row, column, cell) * _activate(args.cell, cell))

    def take_projection(row: Any, column: Any) -> None:
        projected = vec.load(block.sums.at(row) + column, LANES)
        vec.store(block.hidden.at(row) + column, _clipped(projected, args.projection_clip))

    def project() -> None:
        block.multiply(block.gated, args.projection)
        block.each_vector(sequence.width, take_projection)

    block.multiply(block.hidden, sequence.recurrent)
    block.each_vector(sequence.units, update)
    when(projects, project)


@family(WIDENED)
def rnn_steps(dtype: DType) -> KernelFunction:
    return inline_kernel(unpacker(RnnArgs, **pointer_types(dtype)), over_time(_advance_rnn, has_cell=False))


@family(WIDENED)
def gru_steps(dtype: DType) -> KernelFunction:
    return inline_kernel(unpacker(GruArgs, **pointer_types(dtype)), over_time(_advance_gru, has_cell=False))


@family(WIDENED)
def lstm_steps(dtype: DType) -> KernelFunction:
    unpack = unpacker(LstmArgs, peepholes=DType.FLOAT32, **pointer_types(dtype))
    return inline_kernel(unpack, over_time(_advance_lstm, has_cell=True))
