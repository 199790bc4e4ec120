"""Reductions, softmax and normalisations along one axis. Sums are kept in float64, so their length does not matter."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.lines import Cursor, Geometry, Row, Tile, over_lines
from opwright.backends.cpu.kernels.looping import WIDENED, inline_kernel, to_float64
from opwright.backends.cpu.vector import transcendental as fn
from opwright.core.dtypes import INTEGERS, DType

F32, F64 = DType.FLOAT32, DType.FLOAT64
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


@family(WIDENED, INTEGERS, EITHER)
def find_extremes(source: DType, target: DType, contiguous: bool) -> KernelFunction:
    """The largest of int64 keys, whose high half orders the values and whose low half holds the position."""

    def algorithm(args: ExtremeArgs, line: Row | Tile) -> None:
        def key(at: Cursor) -> Any:
            # Adding 0 makes both zeros alike.
            x = at.load(args.source) * args.sign + 0.0
            bits = vec.bitcast(x, DType.INT32)
            rank = vec.where(x != x, 2**31 - 1, bits ^ ((bits >> 31) & (2**31 - 1)))
            return (vec.convert(rank, DType.INT64) << 32) | (at.positions() ^ args.position_flip)

        (best,) = line.fold(DType.INT64, -(2**63), vec.at_least, key)
        line.emit(args.target, line.derive(lambda it: (it & (2**32 - 1)) ^ args.position_flip, best))

    return inline_kernel(unpacker(ExtremeArgs, source=source, target=target), over_lines(contiguous, algorithm))


class SoftmaxArgs(NamedTuple):
    source: Address
    target: Address
    geometry: Geometry
    beta: float


@family(WIDENED, EITHER, EITHER)
def softmax_lines(dtype: DType, logarithm: bool, contiguous: bool) -> KernelFunction:
    """beta is positive. A NaN passes the maximum by, and then spoils the sum."""
    keeps = dtype is F32 and not logarithm

    def algorithm(args: SoftmaxArgs, line: Row | Tile) -> None:
        (peak,) = line.fold(F32, -math.inf, vec.at_least, lambda at: at.load(args.source))

        def below(at: Cursor) -> Any:
            return (at.load(args.source) - at.read(peak)) * args.beta

        def power(at: Cursor) -> Any:
            value = fn.exp_of_negative(below(at))
            if keeps:
                at.store(args.target, value)
            return value

        if logarithm:
            # The maxima are counted apart, which keeps a logarithm near 0 accurate.
            others, peaks = line.fold(
                F64,
                0.0,
                operator.add,
                lambda at: to_float64(vec.where(below(at) == 0.0, 0.0, power(at))),
                lambda at: to_float64(below(at) == 0.0),
            )
            offset = line.derive(lambda a, b: fn.log1p_of_positive(vec.to_float32(a + (b - 1.0))), others, peaks)
            line.each(lambda at: at.store(args.target, below(at) - at.read(offset)))
            return
        (total,) = line.fold(F64, 0.0, operator.add, lambda at: to_float64(power(at)))
        factor = line.derive(lambda it: vec.to_float32(1.0 / it), total)
        line.each(lambda at: at.store(args.target, (at.load(args.target) if keeps else power(at)) * at.read(factor)))

    return inline_kernel(unpacker(SoftmaxArgs, source=dtype, target=dtype), over_lines(contiguous, algorithm))


class NormArgs(NamedTuple):
    """The divisor is max(sqrt(sum of squares * share + under_root) + beside_root, least)."""

    source: Address
    target: Address
    geometry: Geometry
    gamma: Address
    beta: Address
    share: float
    under_root: float
    beside_root: float
    least: float


@family(WIDENED, EITHER, (None, *WIDENED), EITHER)
def normalize_lines(dtype: DType, centred: bool, affine: DType | None, contiguous: bool) -> KernelFunction:
    """`affine` is the type of gamma and beta, which run along the line."""

    def algorithm(args: NormArgs, line: Row | Tile) -> None:
        # Measured from one of the values, the variance cannot cancel to less than 1 / length of the squares.
        origin = line.derive(to_float64, line.first(args.source)) if centred else None

        def shifted(at: Cursor, by: Any = origin) -> Any:
            x = to_float64(at.load(args.source))
            return x - at.read(by) if centred else x

        def inverse(squares: Any, total: Any = None) -> Any:
            spread = squares if total is None else vec.at_least(squares - total * total * args.share, 0.0)
            return 1.0 / vec.at_least(vec.sqrt(spread * args.share + args.under_root) + args.beside_root, args.least)

        sums = line.fold(F64, 0.0, operator.add, lambda at: shifted(at) * shifted(at), *[shifted] * centred)
        factor = line.derive(inverse, *sums)
        mean = line.derive(lambda start, total: start + total * args.share, origin, sums[1]) if centred else None

        def write(at: Cursor) -> None:
            y = shifted(at, mean) * at.read(factor)
            if affine:
                y = vec.fma(y, to_float64(at.along(args.gamma)), to_float64(at.along(args.beta)))
            at.store(args.target, y)

        line.each(write)

    numbers = dict.fromkeys(("share", "under_root", "beside_root", "least"), F64)
    unpack = unpacker(NormArgs, source=dtype, target=dtype, gamma=affine or F32, beta=affine or F32, **numbers)
    return inline_kernel(unpack, over_lines(contiguous, algorithm))
