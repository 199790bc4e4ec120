"""Kernels that read along the middle axis of a tensor [outer, size, inner] at positions from a table."""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.copies import RUN_LANES
from opwright.backends.cpu.kernels.loops import WIDENED, for_range, for_vectors, inline_kernel
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector.tables import gather
from opwright.core.dtypes import DType


class TakeArgs(NamedTuple):
    """The target is [outer, taken, inner]. An item is one of its rows of `inner` elements."""

    source: Address
    target: Address
    indices: Address
    size: int
    taken: int
    inner: int
    weights: Address
    taps: int
    """Indices and weights are [taps, taken]."""


def _over_rows(args: TakeArgs, begin: Any, end: Any, stretch: Any) -> None:
    """Calls `stretch(source, target, first, stop)` for each outer index."""

    def step(outer: Any) -> None:
        start = outer * args.taken
        source, target = args.source + outer * args.size * args.inner, args.target + start * args.inner
        stretch(source, target, vec.at_least(begin - start, 0), vec.at_most(end - start, args.taken))

    for_range(begin / args.taken, (end - 1) / args.taken + 1, step)


@family(RUN_LANES)
def take_rows(lanes: int) -> KernelFunction:
    """Copies rows of at least `lanes` bytes. The index -1 gives zeros."""

    def body(args: TakeArgs, begin: Any, end: Any) -> None:
        last = args.inner - lanes

        def copy_row(source: Any, target: Any, index: Any) -> None:
            row = source + vec.at_least(index, 0) * args.inner

            def copy(at: Any) -> None:
                vec.store(target + at, vec.where(index < 0, 0, vec.load(row + at, lanes)))

            for_range(0, (last + (lanes - 1)) / lanes, lambda vector: copy(vector * lanes))
            copy(last)

        def stretch(source: Any, target: Any, first: Any, stop: Any) -> None:
            for_range(first, stop, lambda row: copy_row(source, target + row * args.inner, args.indices[row]))

        _over_rows(args, begin, end, stretch)

    bytes_ = DType.UINT8
    return inline_kernel(unpacker(TakeArgs, source=bytes_, target=bytes_, indices=DType.INT64, weights=bytes_), body)


@family(WIDENED, WIDENED, EITHER, where=lambda source, target, _: source is target or DType.FLOAT32 in (source, target))
def blend_rows(source_type: DType, target_type: DType, innermost: bool) -> KernelFunction:
    """Weighted sums of rows, in which a weight of 0 hides NaN. With `innermost`, a row is one element."""
    lanes = LANES if innermost else 2 * LANES

    def body(args: TakeArgs, begin: Any, end: Any) -> None:
        def blended(term: Any) -> Any:
            def add(tap: Any, total: Any) -> Any:
                x, weight = term(tap * args.taken)
                return vec.where(weight == 0.0, total, vec.fma(vec.to_float32(x), weight, total))

            return vec.fold(args.taps, vec.constant(DType.FLOAT32, 0, lanes), add)

        def blend_elements(source: Any, target: Any, at: Any, part: Any) -> None:
            def term(tap: Any) -> Any:
                cells = vec.load(args.indices + tap + at, lanes, part)
                return gather(source, cells), vec.load(args.weights + tap + at, lanes, part)

            vec.store(target + at, blended(term), part)

        def blend_vector(source: Any, target: Any, row: Any, at: Any, part: Any) -> None:
            def term(tap: Any) -> Any:
                return vec.load(source + args.indices[tap + row] * args.inner + at, lanes, part), args.weights[
                    tap + row
                ]

            vec.store(target + row * args.inner + at, blended(term), part)

        def stretch(source: Any, target: Any, first: Any, stop: Any) -> None:
            def blend_row(row: Any) -> None:
                for_vectors(args.inner, lanes, lambda at, part: blend_vector(source, target, row, at, part))

            if innermost:
                for_vectors(stop - first, lanes, lambda at, part: blend_elements(source, target, first + at, part))
            else:
                for_range(first, stop, blend_row)

        _over_rows(args, begin, end, stretch)

    unpack = unpacker(TakeArgs, source=source_type, target=target_type, indices=DType.INT64, weights=DType.FLOAT32)
    return inline_kernel(unpack, body)
