"""Reductions along one axis. Sums are kept in float64, so their length does not matter."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.heap import rank_of
from opwright.backends.cpu.kernels.lines import Cursor, Geometry, Row, Tile, over_lines
from opwright.backends.cpu.kernels.loops import WIDENED, inline_kernel, to_float64
from opwright.core.dtypes import EIGHT_BIT, INTEGERS, DType

F32, F64 = DType.FLOAT32, DType.FLOAT64
NARROW_SCORES = (*EIGHT_BIT, DType.INT16)
"""Integers that float32 holds exactly."""

_FOLDS: dict[str, tuple[float, Callable[..., Any], Callable[[Any], Any]]] = {
    "sum": (0.0, operator.add, to_float64),
    "l1": (0.0, operator.add, lambda x: to_float64(vec.absolute(x))),
    "sum_square": (0.0, operator.add, lambda x: to_float64(x) * to_float64(x)),
    "prod": (1.0, operator.mul, to_float64),
    "min": (math.inf, vec.minimum, lambda x: x),
    "max": (-math.inf, vec.maximum, lambda x: x),
}


class ReduceArgs(NamedTuple):
    source: Address
    target: Address
    geometry: Geometry
    factor: float
    root: bool


def _is_a_pass(fold: str, source: DType, target: DType, contiguous: bool) -> bool:
    """Between passes the values are float64, and already absolute or squared."""
    return fold not in ("l1", "sum_square") if source is F64 else target in (source, F64)


@family(_FOLDS, (*WIDENED, F64), (*WIDENED, F64), EITHER, where=_is_a_pass)
def reduce_lines(fold: str, source: DType, target: DType, contiguous: bool) -> KernelFunction:
    identity, combine, term = _FOLDS[fold]
    dtype = F32 if fold in ("min", "max") and source is not F64 else F64

    def algorithm(args: ReduceArgs, line: Row | Tile) -> None:
        def finish(total: Any) -> Any:
            return vec.choose(args.root, lambda: vec.sqrt(total), lambda: total * args.factor)

        (total,) = line.fold(dtype, identity, combine, lambda at: term(at.load(args.source)))
        line.emit(args.target, line.derive(finish, total))

    unpack = unpacker(ReduceArgs, source=source, target=target, factor=F64)
    return inline_kernel(unpack, over_lines(contiguous, algorithm))


class ExtremeArgs(NamedTuple):
    source: Address
    target: Address
    geometry: Geometry
    sign: float
    """-1 finds the smallest."""
    position_flip: int
    """32 ones if the first of equals wins, and 0 if the last does."""


@family(
    (*WIDENED, *NARROW_SCORES),
    INTEGERS,
    EITHER,
    where=lambda source, target, _: source.is_float or target.itemsize >= 4,
)
def find_extremes(source: DType, target: DType, contiguous: bool) -> KernelFunction:
    """The largest of int64 keys, whose high half orders the values and whose low half holds the position."""

    def algorithm(args: ExtremeArgs, line: Row | Tile) -> None:
        def key(at: Cursor) -> Any:
            rank = rank_of(vec.to_float32(at.load(args.source)) * args.sign)
            return (vec.convert(rank, DType.INT64) << 32) | (at.positions() ^ args.position_flip)

        (best,) = line.fold(DType.INT64, -(2**63), vec.at_least, key)
        line.emit(args.target, line.derive(lambda it: (it & (2**32 - 1)) ^ args.position_flip, best))

    return inline_kernel(unpacker(ExtremeArgs, source=source, target=target), over_lines(contiguous, algorithm))
