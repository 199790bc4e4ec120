"""One step of TFLite's int8 LSTM. Its sums and states are worked on in 64-bit lanes."""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.loops import inline_kernel, when
from opwright.backends.cpu.kernels.recurrent.products import Matrix
from opwright.backends.cpu.kernels.recurrent.sequence import Block, SequenceArgs, over_time, pointer_types
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector.tables import gather
from opwright.core.dtypes import DType

I8, I16, I32, I64 = DType.INT8, DType.INT16, DType.INT32, DType.INT64


class Multiplier(NamedTuple):
    """Stands for fraction * 2^(left - right - 31)."""

    fraction: int
    left: int
    right: int


class Gate(NamedTuple):
    from_input: Multiplier
    from_state: Multiplier
    from_cell: Multiplier
    function: Address
    """Its result for every int16, by the bits."""


class QuantizedLstmArgs(NamedTuple):
    sequence: SequenceArgs
    input_gate: Gate
    forget_gate: Gate
    cell_gate: Gate
    output_gate: Gate
    has_input_gate: bool
    peepholes: Address
    has_peepholes: bool
    cell_fraction_bits: int
    cell_low: int
    cell_high: int
    cell_tanh: Address
    to_hidden: Multiplier
    hidden_zero_point: int
    projection: Matrix
    from_projection: Multiplier
    projection_low: int
    projection_high: int


def _shifted_right(x: Any, shift: Any) -> Any:
    """With ties away from zero."""
    size = (vec.absolute(x) + ((1 << shift) >> 1)) >> shift
    return vec.where(x < 0, -size, size)


def _scaled(x: Any, by: Multiplier) -> Any:
    """For values within int32, with gemmlowp's two roundings."""
    narrow = vec.convert(vec.clamp(vec.convert(x, I64) << by.left, *I32.limits), I32)
    # Both factors are seen to be 32 bits wide, for which CPUs have one instruction.
    product = vec.convert(narrow, I64) * vec.convert(vec.splat(vec.to_int32(by.fraction), LANES), I64)
    return _shifted_right((product + 2**30) >> 31, by.right)


def _saturated(x: Any) -> Any:
    return vec.clamp(x, *I16.limits)


def _look_up(table: vec.Pointer, x: Any) -> Any:
    return vec.convert(gather(table, x & 0xFFFF), I64)


def _advance(args: QuantizedLstmArgs, block: Block) -> None:
    sequence, projects = args.sequence, args.projection.panel_count > 0
    gates = (args.input_gate, args.forget_gate, args.cell_gate, args.output_gate)

    def gate(number: int, row: Any, column: Any, cell: Any) -> Any:
        (from_input, from_state), scales = block.gate_sums(number, row, column), gates[number]
        total = _saturated(_saturated(_scaled(from_input, scales.from_input)) + _scaled(from_state, scales.from_state))

        def with_peephole() -> Any:
            weights = vec.convert(vec.load(args.peepholes + sequence.gate_stride * number + column, LANES), I64)
            return _saturated(total + _scaled(cell * weights, scales.from_cell))

        return _look_up(scales.function, vec.choose(args.has_peepholes, with_peephole, lambda: total))

    def update(row: Any, column: Any) -> None:
        cell = vec.convert(vec.load(block.cell.at(row) + column, LANES), I64)
        forget = gate(1, row, column, cell)
        admit = vec.choose(args.has_input_gate, lambda: gate(0, row, column, cell), lambda: 2**15 - 1 - forget)
        added = _shifted_right(admit * gate(2, row, column, cell), 30 - args.cell_fraction_bits)
        cell = vec.clamp(_shifted_right(forget * cell, 15) + added, args.cell_low, args.cell_high)
        vec.store(block.cell.at(row) + column, cell)
        hidden = _scaled(gate(3, row, column, cell) * _look_up(args.cell_tanh, cell), args.to_hidden)
        stored = vec.clamp(hidden + args.hidden_zero_point, *I8.limits)
        vec.store(block.gated.at(row) + column, stored - args.hidden_zero_point)
        when(~projects, lambda: vec.store(block.hidden.at(row) + column, stored - sequence.zero_point))

    def take_projection(row: Any, column: Any) -> None:
        steps = _scaled(vec.load(block.sums.at(row) + column, LANES), args.from_projection)
        stored = vec.clamp(steps + sequence.zero_point, args.projection_low, args.projection_high)
        vec.store(block.hidden.at(row) + column, stored - sequence.zero_point)

    def project() -> None:
        block.multiply(block.gated, args.projection)
        block.each_vector(sequence.width, take_projection)

    block.multiply(block.hidden, sequence.recurrent)
    block.each_vector(sequence.units, update)
    when(projects, project)


@family()
def quantized_lstm_steps() -> KernelFunction:
    unpack = unpacker(QuantizedLstmArgs, peepholes=I16, function=I16, cell_tanh=I16, **pointer_types(I8))
    return inline_kernel(unpack, over_time(_advance, has_cell=True))
