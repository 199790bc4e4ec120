"""Local response normalisation along the middle axis of a tensor [outer, length, inner], in float64."""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, for_vectors, inline_kernel, to_float64
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector import double_precision as fn
from opwright.core.dtypes import DType

F64 = DType.FLOAT64


class LocalResponseArgs(NamedTuple):
    """An item is a whole line if `inner` is 1, and otherwise one row of `inner` elements."""

    source: Address
    target: Address
    squares: Address
    """For a whole line: its squares, between `before` and `after` zeros."""
    length: int
    inner: int
    before: int
    after: int
    kappa: float
    alpha: float
    beta: float


def _square(source: vec.Pointer, part: Any) -> Any:
    x = to_float64(vec.load(source, LANES, part))
    return x * x


def _normalize(args: LocalResponseArgs, at: Any, part: Any, cells: Any, square: Any) -> None:
    """One vector, whose window holds `square(cell)` for so many cells."""
    total = vec.fold(cells, vec.constant(F64, 0, LANES), lambda cell, so_far: so_far + square(cell))
    base = total * args.alpha + args.kappa

    def by_roots() -> Any:
        root = vec.sqrt(base)
        return vec.choose(args.beta == 0.5, lambda: root, lambda: root * vec.sqrt(root))

    # Nearly every network has one of these two powers.
    divisor = vec.choose((args.beta == 0.5) | (args.beta == 0.75), by_roots, lambda: fn.power(base, args.beta))
    vec.store(args.target + at, to_float64(vec.load(args.source + at, LANES, part)) / divisor, part)


def _along_line(args: LocalResponseArgs, item: Any) -> None:
    start, cells, zeros = item * args.length, args.before + 1 + args.after, vec.constant(F64, 0, LANES)

    def keep_square(at: Any, part: Any) -> None:
        vec.store(args.squares + args.before + at, _square(args.source + start + at, part), part)

    def normalize(at: Any, part: Any) -> None:
        _normalize(args, start + at, part, cells, lambda cell: vec.load(args.squares + at + cell, LANES, part))

    for_vectors(args.length + cells - 1, LANES, lambda at, part: vec.store(args.squares + at, zeros, part))
    for_vectors(args.length, LANES, keep_square)
    for_vectors(args.length, LANES, normalize)


def _across_rows(args: LocalResponseArgs, item: Any) -> None:
    position = divided(item, args.length)[1]
    before, after = vec.at_most(args.before, position), vec.at_most(args.after, args.length - 1 - position)

    def normalize(at: Any, part: Any) -> None:
        first, cells = args.source + (item - before) * args.inner + at, before + 1 + after
        _normalize(args, item * args.inner + at, part, cells, lambda cell: _square(first + cell * args.inner, part))

    for_vectors(args.inner, LANES, normalize)


@family(WIDENED, EITHER)
def local_response(dtype: DType, contiguous: bool) -> KernelFunction:
    wide = dict.fromkeys(("squares", "kappa", "alpha", "beta"), F64)
    unpack = unpacker(LocalResponseArgs, source=dtype, target=dtype, **wide)
    normalize = _along_line if contiguous else _across_rows
    return inline_kernel(unpack, lambda args, begin, end: for_range(begin, end, lambda item: normalize(args, item)))
