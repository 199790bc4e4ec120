"""Rotary embedding. An item is one token of one head."""

from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, for_vectors, inline_kernel
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType


class RotaryArgs(NamedTuple):
    """The tensor is [batch, outer heads, tokens, inner heads, depth], where one of the counts of heads is 1."""

    source: Address
    target: Address
    cos: Address
    sin: Address
    has_positions: bool
    positions: Address
    outer_heads: int
    tokens: int
    inner_heads: int
    depth: int
    pairs: int
    item_step: int
    """In the positions or, without them, in the rows of cos and sin. It is 0 if the batch shares them."""
    table_row: int


def _turned(x: Any, y: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    return vec.fma(x, cos, -(y * sin)), vec.fma(x, sin, y * cos)


def _turn_halves(source: Any, target: Any, pairs: Any, at: Any, part: Any, *angles: Any) -> None:
    x, y = _turned(*(vec.load_float32(source + (start + at), LANES, part) for start in (0, pairs)), *angles)
    vec.store(target + at, x, part)
    vec.store(target + (pairs + at), y, part)


def _turn_neighbours(source: Any, target: Any, pairs: Any, at: Any, part: Any, *angles: Any) -> None:
    count = None if part is None else 2 * part
    both = vec.load_float32(source + 2 * at, 2 * LANES, count)
    turned = vec.join(_turned(*(vec.pick(both, range(first, 2 * LANES, 2)) for first in (0, 1)), *angles))
    vec.store(target + 2 * at, vec.pick(turned, [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]), count)


@family(WIDENED, WIDENED, EITHER)
def rotate_pairs(dtype: DType, angles: DType, interleaved: bool) -> KernelFunction:
    turn = _turn_neighbours if interleaved else _turn_halves

    def rotate(a: RotaryArgs, row: Any) -> None:
        heads, token = divided(row // a.inner_heads, a.tokens)
        index = heads // a.outer_heads * a.item_step + token
        angles_at = vec.choose(a.has_positions, lambda: a.positions[index], lambda: index) * a.table_row
        source, target = a.source + row * a.depth, a.target + row * a.depth

        def turn_vector(at: Any, part: Any) -> None:
            cos, sin = (vec.load_float32(table + (angles_at + at), LANES, part) for table in (a.cos, a.sin))
            turn(source, target, a.pairs, at, part, cos, sin)

        def copy_vector(at: Any, part: Any) -> None:
            vec.store(target + (2 * a.pairs + at), vec.load(source + (2 * a.pairs + at), LANES, part), part)

        for_vectors(a.pairs, LANES, turn_vector)
        for_vectors(a.depth - 2 * a.pairs, LANES, copy_vector)

    unpack = unpacker(RotaryArgs, source=dtype, target=dtype, cos=angles, sin=angles, positions=DType.INT64)
    return inline_kernel(unpack, lambda a, begin, end: for_range(begin, end, partial(rotate, a)))
