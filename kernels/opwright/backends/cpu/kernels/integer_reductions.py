"""Reductions of integers and masks. Every pass gives int64, and a last step turns that into the output."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import EITHER, family
from opwright.backends.cpu.kernels.lines import Geometry, Row, Tile, over_lines
from opwright.backends.cpu.kernels.loops import for_range, inline_kernel, to_float64
from opwright.core.dtypes import EIGHT_BIT, DType

I64, F64 = DType.INT64, DType.FLOAT64
REDUCED = (*EIGHT_BIT, DType.INT16, DType.INT32, I64)
FOLDS: dict[str, tuple[int, Callable[..., Any]]] = {
    "sum": (0, operator.add),
    "prod": (1, operator.mul),
    "min": (I64.limits[1], vec.at_most),
    "max": (I64.limits[0], vec.at_least),
}


class FoldArgs(NamedTuple):
    source: Address
    target: Address
    geometry: Geometry


@family(FOLDS, REDUCED, EITHER)
def reduce_integer_lines(fold: str, dtype: DType, contiguous: bool) -> KernelFunction:
    def algorithm(args: FoldArgs, line: Row | Tile) -> None:
        (total,) = line.fold(I64, *FOLDS[fold], lambda at: vec.convert(at.load(args.source), I64))
        line.emit(args.target, total)

    return inline_kernel(unpacker(FoldArgs, source=dtype, target=I64), over_lines(contiguous, algorithm))


class FinishArgs(NamedTuple):
    """An item is one total. The fields after `divisor` are for quantised tensors."""

    source: Address
    target: Address
    divisor: int
    zero_total: int = 0
    """What the input's zero point adds to a total."""
    output_zero: int = 0
    scale: float = 1.0
    output_scale: float = 1.0
    multiplier: int = 0
    left_shift: int = 0
    right_shift: int = 0


def _rounded_once(args: Any, total: Any) -> Any:
    real = to_float64(total - args.zero_total) * args.scale / to_float64(args.divisor)
    return vec.rint(real / args.output_scale) + to_float64(args.output_zero)


def _rounded_twice(args: FinishArgs, total: Any) -> Any:
    """TFLite's fixed point. The multiplier already holds the divisor."""
    limits = DType.INT32.limits
    shifted = vec.clamp(vec.clamp(total - args.zero_total, *limits) << args.left_shift, *limits)
    product = (shifted * args.multiplier + 2**30) >> 31
    size = (vec.absolute(product) + ((1 << args.right_shift) >> 1)) >> args.right_shift
    return vec.where(product < 0, -size, size) + args.output_zero


_PLAIN: dict[str, Callable[[FinishArgs, Any], Any]] = {
    "quotient": lambda args, total: total / args.divisor,
    "truth": lambda args, total: total != 0,
}
_QUANTIZED = {"rounded_once": _rounded_once, "rounded_twice": _rounded_twice}


@family(_PLAIN | _QUANTIZED, REDUCED, where=lambda how, dtype: how == "quotient" or dtype.itemsize <= 2)
def finish_totals(how: str, dtype: DType) -> KernelFunction:
    """Plain integers wrap, and quantised ones saturate."""

    def body(args: FinishArgs, begin: Any, end: Any) -> None:
        def finish(index: Any) -> None:
            total = args.source[index]
            result = (
                _PLAIN[how](args, total) if how in _PLAIN else vec.clamp(_QUANTIZED[how](args, total), *dtype.limits)
            )
            args.target[index] = vec.convert(result, dtype)

        for_range(begin, end, finish)

    return inline_kernel(unpacker(FinishArgs, source=I64, target=dtype, scale=F64, output_scale=F64), body)
