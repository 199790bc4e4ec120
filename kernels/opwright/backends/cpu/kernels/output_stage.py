"""What happens to a finished sum of products: an activation for floats, and requantisation for integers."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address
from opwright.backends.cpu.kernels.activations import CURVES, activation_function
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.vector.dots import high_half
from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.numerics.activations import ActivationFunction

I32, I64, F32, F64 = DType.INT32, DType.INT64, DType.FLOAT32, DType.FLOAT64


class Scaling(Enum):
    """How an int32 sum becomes a result."""

    RAW = "raw"
    HIGH_HALF = "high_half"
    """Any fixed-point rounding by a multiplier below 1/2, which is nearly every real one."""
    WIDE = "wide"
    """Any fixed-point rounding at all, in 64 bits."""
    FLOAT32 = "float32"
    FLOAT64 = "float64"


class Stage(NamedTuple):
    """The choices made when compiling. Floats have no scaling, and without a function they are only clamped."""

    dtype: DType
    scaling: Scaling | None = None
    function: ActivationFunction | None = None


SUMMED = (*WIDENED, *EIGHT_BIT)
"""The types whose products kernels sum."""
STAGES = (
    *(Stage(dtype, None, function) for dtype in WIDENED for function in (None, *CURVES)),
    *(Stage(I32 if scaling is Scaling.RAW else DType.UINT8, scaling) for scaling in Scaling),
)


def follows(source: DType, stage: Stage) -> bool:
    """Whether products of `source` can end in `stage`."""
    return stage.dtype is source if source.is_float else stage.scaling is not None


class StageArgs(NamedTuple):
    """The arrays have an entry for each output channel, and a vector's worth to spare.

    Fixed point is (clamp(sum << left) * multiplier + nudge) >> right. Rounding twice folds into this too: its nudge
    holds both halves, and `away` is taken off it for a negative sum, which moves the second tie away from zero.
    """

    low: float
    high: float
    a: float
    b: float
    zero_point: int
    any_away: bool
    multiplier: Address
    nudge: Address
    away: Address
    left: Address
    right: Address
    scale: Address


STAGE_TYPES = {
    "a": F64,
    "b": F64,
    "multiplier": I32,
    "nudge": I64,
    "away": I64,
    "left": I32,
    "right": I32,
    "scale": F64,
}


def stage_functions(stage: Stage, lanes: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Two inline functions: `terms(args, channel)` loads what a vector of channels needs, so that a loop over pixels
    keeps it in registers, and `apply(args, terms, sums)` gives the values to store."""

    @vec.inline
    def terms(s: StageArgs, channel: Any) -> Any:
        tables = {
            Scaling.HIGH_HALF: (s.multiplier, s.nudge, s.away, s.right),
            Scaling.WIDE: (s.multiplier, s.nudge, s.away, s.right, s.left),
            Scaling.FLOAT32: (s.scale,),
            Scaling.FLOAT64: (s.scale,),
        }
        found = tables.get(stage.scaling or Scaling.RAW)
        return tuple(vec.load(table + channel, lanes) for table in found) if found else None

    @vec.inline
    def apply(s: StageArgs, loaded: Any, sums: vec.Value) -> Any:
        if stage.function:
            return activation_function(stage.function)(sums, s.a, s.b)
        if stage.scaling is None:
            return vec.clamp(sums, s.low, s.high)
        if stage.scaling is Scaling.RAW:
            return sums
        return _SCALINGS[stage.scaling](s, sums, *loaded) + s.zero_point

    return terms, apply


def _by_high_half(s: StageArgs, sums: Any, multiplier: Any, nudge: Any, away: Any, right: Any) -> Any:
    high = vec.choose(
        s.any_away,
        lambda: vec.where(sums < 0, high_half(sums, multiplier, nudge - away), high_half(sums, multiplier, nudge)),
        lambda: high_half(sums, multiplier, nudge),
    )
    return vec.clamp(high >> (right - 32), s.low, s.high)


def _by_wide_product(s: StageArgs, sums: Any, multiplier: Any, nudge: Any, away: Any, right: Any, left: Any) -> Any:
    x = vec.clamp(vec.convert(sums, I64) << vec.convert(left, I64), *I32.limits)
    steps = (x * vec.convert(multiplier, I64) + vec.where(x < 0, nudge - away, nudge)) >> vec.convert(right, I64)
    return vec.to_int32(vec.clamp(steps, s.low, s.high))


def _by_float32(s: StageArgs, sums: Any, scale: Any) -> Any:
    return vec.round_to_int32(vec.clamp(vec.to_float32(sums) * vec.to_float32(scale), s.low, s.high))


def _by_float64(s: StageArgs, sums: Any, scale: Any) -> Any:
    real = vec.clamp(vec.convert(sums, F64) * scale, s.low, s.high)
    whole = vec.trunc(real)
    # Twice the fraction truncates to a whole step exactly when the fraction is at least a half.
    return vec.to_int32(whole + vec.trunc((real - whole) * 2))


_SCALINGS: dict[Scaling, Callable[..., Any]] = {
    Scaling.HIGH_HALF: _by_high_half,
    Scaling.WIDE: _by_wide_product,
    Scaling.FLOAT32: _by_float32,
    Scaling.FLOAT64: _by_float64,
}
