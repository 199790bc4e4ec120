"""The activation functions on float32 vectors."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.vector import transcendental as fn
from opwright.numerics.activations import ActivationFunction

Formula = Callable[[vec.Value, Any, Any], vec.Value]
_F = ActivationFunction


def _gated(x: vec.Value, gate: vec.Value) -> Any:
    """A closed gate gives 0 even for an infinite x."""
    return vec.where(gate == 0.0, 0.0, x) * gate


def _elu(x: vec.Value, a: Any) -> Any:
    return vec.where(x > 0.0, x, fn.expm1_to_88(x) * a)


def _gelu_tanh(x: vec.Value) -> Any:
    factor = math.sqrt(8 / math.pi)
    return _gated(x, fn.sigmoid(x * vec.fma(x * x, 0.044715 * factor, factor)))


def _mish(x: vec.Value) -> Any:
    # tanh(log(1 + e)) = n / (n + 2) with n = e * (e + 2).
    e = fn.exp(vec.at_most(x, 20.0))
    n = e * (e + 2.0)
    return _gated(x, n / (n + 2.0))


def _softsign(x: vec.Value) -> Any:
    finite = vec.clamp(x, -1e30, 1e30)
    return finite / (vec.absolute(finite) + 1.0)


def _thresholded(x: vec.Value, a: vec.Value) -> Any:
    # A threshold that float32 rounded upwards is itself above the true one.
    rounded = vec.to_float32(a)
    return vec.where((x < rounded) | ((x == rounded) & (vec.convert(rounded, a.dtype) <= a)), 0.0, x)


_FORMULAS: dict[ActivationFunction, Formula] = {
    _F.IDENTITY: lambda x, a, b: x,
    _F.LINEAR: vec.fma,
    _F.RELU: lambda x, a, b: vec.at_least(x, 0.0),
    _F.BOUNDED_RELU: lambda x, a, b: vec.clamp(x, 0.0, a),
    _F.LU_BOUNDED_RELU: lambda x, a, b: vec.clamp(x, b, a),
    _F.LEAKY_RELU: lambda x, a, b: vec.where(x > 0.0, x, x * a),
    _F.SOFT_RELU: lambda x, a, b: fn.softplus(x),
    _F.ELU: lambda x, a, b: _elu(x, a),
    _F.LOGISTIC: lambda x, a, b: fn.sigmoid(x),
    _F.TANH: lambda x, a, b: fn.tanh(x * b) * a,
    _F.ABS: lambda x, a, b: vec.absolute(x),
    _F.SQUARE: lambda x, a, b: x * x,
    _F.SQRT: lambda x, a, b: vec.sqrt(x),
    _F.HARD_SWISH: lambda x, a, b: vec.at_least(x, -3.0) * (vec.clamp(x + 3.0, 0.0, 6.0) * (1 / 6)),
    _F.SWISH: lambda x, a, b: _gated(x, fn.sigmoid(x * a)),
    _F.GELU: lambda x, a, b: fn.gelu(x),
    _F.GELU_TANH: lambda x, a, b: _gelu_tanh(x),
    _F.HARD_SIGMOID: lambda x, a, b: vec.clamp(vec.fma(x, a, b), 0.0, 1.0),
    _F.SELU: lambda x, a, b: _elu(x, a) * b,
    _F.CELU: lambda x, a, b: vec.where(x > 0.0, x, fn.expm1(x / a) * a),
    _F.MISH: lambda x, a, b: _mish(x),
    _F.SOFTSIGN: lambda x, a, b: _softsign(x),
    _F.THRESHOLDED_RELU: lambda x, a, b: _thresholded(x, a),
}
FUNCTIONS = tuple(_FORMULAS)
"""All but the aliases, which no explicit parameter holds."""
CURVES = tuple(it for it in FUNCTIONS if it not in (_F.IDENTITY, _F.RELU, _F.BOUNDED_RELU, _F.LU_BOUNDED_RELU))
"""Those that do more than clamp."""
FUSED = (_F.LU_BOUNDED_RELU, *CURVES)
"""One variant serves every clamp."""


@cache
def activation_function(function: ActivationFunction) -> Formula:
    """An inline (x, a, b), for a float32 vector x and the activation's constants as scalars."""
    formula = _FORMULAS[function]

    @vec.inline
    def activate(x: vec.Value, a: Any, b: Any) -> vec.Value:
        return formula(x, a, b)

    return activate
