"""How an int32 sum of products becomes an 8-bit result, or a 64-bit sum a 16-bit one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.schema import Choice, Ints
from opwright.core.tensor import UNIT_QUANTIZATION, TensorInfo
from opwright.numerics.accumulation import Accumulation
from opwright.numerics.activations import NO_ACTIVATION, FusedActivation
from opwright.numerics.fixed_point import HIGHEST, bit_length, scale_rounding_twice, split_multiplier
from opwright.numerics.rounding import Overflow, Rounding, round_to_integer
from opwright.ops.contract.operator import Node


class Requantization(Choice):
    """How sum * m becomes an integer, where m = multiplier * 2^(shift - 31).

    double_rounding: gemmlowp's high multiply (ties up), then its shift (ties away from zero). For 64-bit sums it
    rounds the multiplier to 16 bits instead, and then the product (ties up), as TFLite does.
    single_rounding, also called half_up: the 64-bit product, plus a half, shifted right.
    truncate: the 64-bit product shifted right, which rounds down.
    float32: a float32 product, ties to even. float64: a float64 product, ties away from zero.
    """

    DOUBLE_ROUNDING = "double_rounding"
    SINGLE_ROUNDING = "single_rounding"
    HALF_UP = "half_up"
    TRUNCATE = "truncate"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def is_fixed_point(self) -> bool:
        return self not in (Requantization.FLOAT32, Requantization.FLOAT64)

    @property
    def canonical(self) -> "Requantization":
        return Requantization.SINGLE_ROUNDING if self is Requantization.HALF_UP else self


class MultiplierPrecision(Choice):
    """How m = input scale * weight scale / output scale is worked out: both steps in float32, both in float64, or
    only the product in float32."""

    FLOAT32 = "float32"
    FLOAT64 = "float64"
    FLOAT32_PRODUCT = "float32_product"


class WeightedParams(Params):
    """What convolutions and matrix products share."""

    activation: FusedActivation = NO_ACTIVATION
    """Applied after the bias. On 8 bits a ReLU narrows the clamp, and any other is a second pass over the output."""
    requantization: Requantization = by_convention(
        Requantization.DOUBLE_ROUNDING, onnx=Requantization.FLOAT32, pytorch=Requantization.FLOAT32
    )
    multiplier_precision: MultiplierPrecision = by_convention(
        MultiplierPrecision.FLOAT32, tflite=MultiplierPrecision.FLOAT64
    )
    other_output_type: bool = by_convention(False, onnx=True, pytorch=True, tflite=True)
    """Whether the output may be stated as int8 for uint8, uint8 for int8, or float32 for float16, which ACL refuses."""
    multiplier: Ints | None = None
    """With `shift`, it replaces the scales: one from 0 to 2^31 - 1, or one for each output channel."""
    shift: Ints | None = None
    """From -31 to 31; positive goes left. For (sum * multiplier) >> n, it is 31 - n."""
    overflow: Overflow = Overflow.SATURATE
    """What becomes of a requantised result that the output's type cannot hold. A ReLU's own limits still clamp."""
    accumulator: DType | None = None
    """The type of the running sum. Only float16 and bfloat16 change anything: every step is then rounded."""
    accumulation: Accumulation | None = None
    """With such an accumulator: the order of the steps, and what else is rounded."""


@dataclass(frozen=True)
class Requantizer:
    """clamp(round(sum * m) + zero_point, low, high). The arrays have one entry, or one for each output channel."""

    mode: Requantization
    multiplier: Array
    shift: Array
    scale: Array
    """m itself, for the modes float32 and float64, and of that type."""
    zero_point: int
    low: int
    high: int
    wide_sums: bool = False
    wraps: DType | None = None
    """The type that results wrap round in, after the clamp."""

    def apply(self, sums: Array) -> Array:
        """On int64 values, in int32's range unless `wide_sums`, whose last axis is the channels."""
        right = 31 - self.shift
        match self.mode:
            case Requantization.DOUBLE_ROUNDING if self.wide_sums:
                short, right = np.minimum((self.multiplier + 2**15) >> 16, 2**15 - 1), np.maximum(right - 16, 0)
                steps = (np.clip(sums, -(2**47), 2**47) * short + (1 << right >> 1)) >> right
            case Requantization.DOUBLE_ROUNDING:
                steps = scale_rounding_twice(sums, self.multiplier, self.shift)
            case Requantization.SINGLE_ROUNDING | Requantization.HALF_UP:
                steps = (sums * self.multiplier + (1 << right >> 1)) >> right
            case Requantization.TRUNCATE:
                steps = (sums * self.multiplier) >> right
            case Requantization.FLOAT32:
                steps = np.rint(sums.astype(np.float32) * self.scale).astype(np.float64)
            case Requantization.FLOAT64:
                steps = round_to_integer(sums * self.scale, Rounding.HALF_AWAY)
        clamped = np.asarray(np.clip(steps + self.zero_point, self.low, self.high))
        return clamped.astype(np.int64).astype(self.wraps.numpy) if self.wraps else clamped


def make_requantizer(
    mode: Requantization, real: Array, integers: tuple[Array, Array], zero_point: int, bounds: tuple[int, int]
) -> Requantizer:
    # Any larger factor saturates every sum but 0, which an infinite one would turn into NaN.
    scale = np.minimum(real, HIGHEST).astype(np.float32 if mode is Requantization.FLOAT32 else np.float64)
    return Requantizer(mode, *integers, scale, zero_point, *bounds)


def real_multipliers(
    source: TensorInfo, weights: TensorInfo, output: TensorInfo, precision: MultiplierPrecision
) -> Array:
    scales = (weights.quantization or UNIT_QUANTIZATION).scales
    with np.errstate(over="ignore", under="ignore"):
        if precision is MultiplierPrecision.FLOAT32:
            return np.asarray(scales * source.scale / output.scale, np.float64)
        if precision is MultiplierPrecision.FLOAT32_PRODUCT:
            return np.asarray(scales * source.scale, np.float64) / output.scale
        return scales.astype(np.float64) * source.scale / output.scale


def operands_of(node: Node[Any]) -> tuple[TensorInfo, TensorInfo]:
    """`input` and `weights`, or `a` and `b`."""
    return (node.inputs["a"], node.inputs["b"]) if "a" in node.inputs else (node.input, node.inputs["weights"])


def requantizer_of(node: Node[Any]) -> Requantizer | None:
    """For a node with WeightedParams. None if nothing is requantised: floats, plain integers, or raw int32 sums.

    The bounds include a fused ReLU. If `activation.clamp()` is None, `activation_table` must follow.
    """
    params: WeightedParams = node.params
    if not requantizes(node.output.dtype):
        return None
    if params.multiplier is None or params.shift is None:
        real = real_multipliers(*operands_of(node), node.output, params.multiplier_precision)
        multiplier, shift = split_multiplier(real)
    else:
        multiplier, shift = np.broadcast_arrays(np.array(params.multiplier, np.int64), np.array(params.shift, np.int64))
        real = np.ldexp(multiplier.astype(np.float64), shift - 31)
        # The same product, with a small multiplier taking the left shift that would overflow an int32 sum.
        moved = np.clip(shift, 0, 31 - bit_length(multiplier))
        multiplier, shift = multiplier << moved, shift - moved
    bounds = params.activation.stored_bounds(node.output)
    requantizer = make_requantizer(params.requantization, real, (multiplier, shift), node.output.zero_point, bounds)
    if params.overflow is Overflow.WRAP:
        low, high = params.activation.clamp() or (-np.inf, np.inf)
        low, high = -HIGHEST if low == -np.inf else bounds[0], HIGHEST if high == np.inf else bounds[1]
        requantizer = replace(requantizer, low=low, high=high, wraps=node.output.dtype)
    return replace(requantizer, wide_sums=has_wide_sums(operands_of(node)[0], node.inputs.get("bias")))


def has_wide_sums(source: TensorInfo, bias: TensorInfo | None) -> bool:
    """An int16 input is summed in 64 bits, unless the bias is int32."""
    return source.dtype is DType.INT16 and not (bias and bias.dtype is DType.INT32)


def requantizes(output: DType) -> bool:
    return output.is_integer and output.itemsize <= 2
