"""Gated activations: activation(gate) * up. An item is a piece of one row."""

from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.activations import activation_function
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, for_vectors, inline_kernel
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.numerics.activations import ActivationFunction

PIECE = 2048
"""Long enough to hide its start, and short enough to share one row between threads."""


class GatedArgs(NamedTuple):
    gate: Address
    up: Address
    target: Address
    length: int
    source_row: int
    a: float


@family(WIDENED, (ActivationFunction.SWISH, ActivationFunction.GELU, ActivationFunction.GELU_TANH))
def gate_rows(dtype: DType, function: ActivationFunction) -> KernelFunction:
    activate, lanes = activation_function(function), 2 * LANES

    def gate_piece(args: GatedArgs, item: Any) -> None:
        row, piece = divided(item, (args.length + (PIECE - 1)) // PIECE)
        source_at, target = row * args.source_row + piece * PIECE, args.target + (row * args.length + piece * PIECE)

        def gate_vector(at: Any, part: Any) -> None:
            gate, up = (vec.load_float32(source + (source_at + at), lanes, part) for source in (args.gate, args.up))
            vec.store(target + at, activate(gate, args.a, 0.0) * up, part)

        for_vectors(vec.at_most(args.length - piece * PIECE, PIECE), lanes, gate_vector)

    unpack = unpacker(GatedArgs, gate=dtype, up=dtype, target=dtype)
    return inline_kernel(unpack, lambda args, begin, end: for_range(begin, end, partial(gate_piece, args)))
