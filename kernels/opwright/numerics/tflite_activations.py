"""Quantised activations by the steps of TFLite's reference kernels."""

from functools import partial

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.tensor import TensorInfo
from opwright.numerics.activations import Activation, ActivationFunction
from opwright.numerics.error_function import erfc
from opwright.numerics.fixed_point import (
    divide_toward_zero,
    high_multiply,
    rounding_shift_right,
    saturating_shift_left,
    scale_by,
    split_multiplier,
)
from opwright.numerics.interpolated_tables import interpolate, logistic_or_tanh16, make_table
from opwright.numerics.rounding import Rounding, round_to_integer, saturate


def tflite_activation(activation: Activation, stored: Array, source: TensorInfo, output: TensorInfo) -> Array:
    centred = stored.astype(np.int64) - source.zero_point
    scale, output_scale = np.float32(source.scale), np.float32(output.scale)
    if activation.clamp():
        steps = scale_by(centred, source.scale / output.scale)
    elif activation.function is ActivationFunction.LEAKY_RELU:
        slope = source.scale * float(np.float32(activation.constants[0])) / output.scale
        steps = np.where(centred >= 0, scale_by(centred, source.scale / output.scale), scale_by(centred, slope))
    elif activation.function is ActivationFunction.HARD_SWISH and source.dtype.itemsize == 1:
        steps = _hard_swish(centred << 7, scale / 128, output_scale)
    elif source.dtype is DType.INT16 and _is_squashing(activation) and output.scale == 2**-15:
        steps = logistic_or_tanh16(centred, source.scale, tanh=activation.function is ActivationFunction.TANH)
    elif source.dtype is DType.INT16:
        low, high = (scale * (limit - source.zero_point) for limit in source.dtype.limits)
        table = make_table(partial(_in_float32, activation), low, high, output_scale)
        steps = interpolate(table, stored.astype(np.int64))
    else:
        real = _in_float32(activation, centred.astype(np.float32) * scale)
        steps = round_to_integer(np.nan_to_num(real * (1 / output_scale)).astype(np.float64), Rounding.HALF_AWAY)
    return saturate(np.clip(steps + output.zero_point, *activation.stored_bounds(output)), output.dtype)


def _in_float32(activation: Activation, values: Array) -> Array:
    if activation.function is ActivationFunction.GELU:
        return np.asarray(values / 2 * erfc(values.astype(np.float64) * -(0.5**0.5)).astype(np.float32))
    if activation.function is ActivationFunction.LOGISTIC:
        return np.asarray(1 / (1 + np.exp(-values.astype(np.float64)).astype(np.float32)))
    if activation.function is ActivationFunction.GELU_TANH:
        inner = np.float32((2 / np.pi) ** 0.5) * (values + np.float32(0.044715) * values * values * values)
        return np.asarray(values / 2 * (1 + np.tanh(inner.astype(np.float64)).astype(np.float32)))
    return activation.apply(values.astype(np.float64)).astype(np.float32)


def _is_squashing(activation: Activation) -> bool:
    plain_tanh = activation.function is ActivationFunction.TANH and activation.constants == (1, 1)
    return plain_tanh or activation.function is ActivationFunction.LOGISTIC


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
