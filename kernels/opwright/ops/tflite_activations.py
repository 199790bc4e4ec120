"""Quantised activations by the steps of TFLite's reference kernels."""

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.rounding import Rounding, round_to_integer, saturate
from opwright.core.tensor import TensorInfo
from opwright.ops.activations import Activation, ActivationFunction
from opwright.ops.fixed_point import (
    divide_toward_zero,
    high_multiply,
    rounding_shift_right,
    saturating_shift_left,
    scale_by,
    split_multiplier,
)


def tflite_activation(activation: Activation, stored: Array, source: TensorInfo, output: TensorInfo) -> Array:
    centred = stored.astype(np.int64) - source.zero_point
    scale, output_scale = np.float32(source.scale), np.float32(output.scale)
    if activation.clamp():
        steps = scale_by(centred, scale / output_scale)
    elif activation.function is ActivationFunction.LEAKY_RELU:
        slope = scale * np.float32(activation.constants[0]) / output_scale
        steps = np.where(centred >= 0, scale_by(centred, scale / output_scale), scale_by(centred, slope))
    elif activation.function is ActivationFunction.HARD_SWISH and source.dtype.itemsize == 1:
        steps = _hard_swish(centred << 7, scale / 128, output_scale)
    else:
        real = activation.apply((centred.astype(np.float32) * scale).astype(np.float64)).astype(np.float32)
        steps = round_to_integer(np.nan_to_num(real * (1 / output_scale)).astype(np.float64), Rounding.HALF_AWAY)
    return saturate(np.clip(steps + output.zero_point, *activation.stored_bounds(output)), output.dtype)


def _split16(real: np.float32) -> tuple[int, int]:
    multiplier, shift = split_multiplier(real)
    return min((int(multiplier) + 2**15) >> 16, 2**15 - 1), int(shift)


def _hard_swish(values: Array, scale: np.float32, output_scale: np.float32) -> Array:
    """In 16 bits: x in the output's scale, times a gate that takes -3 to 3 onto 0 to 1."""
    multiplier, shift = _split16(scale / np.float32(3 / 32768))
    gate = high_multiply(saturating_shift_left(values, max(shift - 1, 0), 15), multiplier, 15)
    gate = saturating_shift_left(gate, 1, 15) if shift > 0 else rounding_shift_right(gate, -shift)
    multiplier, shift = _split16(scale / output_scale)
    product = divide_toward_zero(((gate + 2**15) >> 1) * high_multiply(values, multiplier, 15), 2**15)
    return rounding_shift_right(product << max(shift, 0), max(-shift, 0))
