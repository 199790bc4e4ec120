"""Normalisations along one axis. They work in float64, where no square of a float32 overflows or vanishes."""

import operator
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.lines import Cursor, Geometry, Row, Tile, over_lines
from opwright.backends.cpu.kernels.loops import WIDENED, inline_kernel, to_float64
from opwright.core.dtypes import DType

F32, F64 = DType.FLOAT32, DType.FLOAT64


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
