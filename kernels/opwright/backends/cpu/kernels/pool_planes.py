"""Global pooling with channels first: each output is one contiguous plane."""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.pool_methods import (
    POOLED,
    REQUANTIZATION_TYPES,
    Method,
    Requantization,
    applies,
    arithmetic,
)
from opwright.backends.cpu.target import LANES, VECTOR_BYTES
from opwright.core.dtypes import DType

# Summing in blocks keeps the rounding error of a long plane small.
_STEPS_IN_BLOCK = 128
_AHEAD_BYTES = 4096


class PlaneArgs(NamedTuple):
    source: Address
    target: Address
    planes: int
    cells: int
    divisor: float
    requantization: Requantization


@family(Method, POOLED, where=lambda method, dtype: applies(method, dtype) and method is not Method.SHORT_MEAN)
def pool_planes(method: Method, dtype: DType) -> KernelFunction:
    how = arithmetic(method, dtype)
    lanes = VECTOR_BYTES // how.accumulator.itemsize
    wide = 4 * lanes
    unpack = unpacker(PlaneArgs, source=dtype, target=dtype, **REQUANTIZATION_TYPES)

    @vec.inline
    def reduce_plane(a: PlaneArgs, plane: Any) -> vec.Value:
        source = a.source + plane * a.cells

        def over(start: Any, steps: Any, width: int, total: Any) -> Any:
            def step(index: Any, sofar: Any) -> Any:
                for line in range(0, width, 64 // dtype.itemsize):
                    vec.prefetch(start + index * width + line + _AHEAD_BYTES // dtype.itemsize)
                return how.combine(sofar, how.enter(vec.load(start + index * width, width)))

            return vec.fold(steps, total, step)

        def add_block(index: Any, total: vec.Value) -> vec.Value:
            steps = vec.at_most(a.cells // wide - index * _STEPS_IN_BLOCK, _STEPS_IN_BLOCK)
            empty = vec.constant(how.accumulator, how.identity, wide)
            first, second, third, fourth = vec.split(
                over(source + index * _STEPS_IN_BLOCK * wide, steps, wide, empty), lanes
            )
            return how.combine(total, how.combine(how.combine(first, second), how.combine(third, fourth)))

        blocks = (a.cells // wide + (_STEPS_IN_BLOCK - 1)) // _STEPS_IN_BLOCK
        total = vec.fold(blocks, vec.constant(how.accumulator, how.identity, lanes), add_block)
        total = over(source + (a.cells & -wide), (a.cells & wide - 1) // lanes, lanes, total)
        # The last vector may read on into the next plane, but not past the tensor.
        whole = a.cells & -lanes
        tail = how.enter(vec.load(source + whole, lanes, (a.planes - plane) * a.cells - whole))
        total = vec.where(vec.first_lanes(a.cells - whole, lanes), how.combine(total, tail), total)
        total = vec.reduce_lanes(total, how.combine)
        return total - a.cells * a.requantization.input_zero if how.centres else total

    @vec.inline
    def finish(a: PlaneArgs, totals: Any) -> vec.Value:
        return how.finish(vec.load(totals, LANES), a.divisor, 1.0 / a.divisor, a.requantization)

    @vec.inline
    def new_totals() -> vec.Pointer:
        return vec.stack_buffer(how.accumulator, LANES)

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        totals = new_totals()
        for first in range(begin, end, LANES):
            count = min(LANES, end - first)
            for index in range(count):
                totals[index] = reduce_plane(a, first + index)
            vec.store(a.target + first, finish(a, totals), count)

    return kernel
