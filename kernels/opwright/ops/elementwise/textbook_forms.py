"""The forms in which textbooks give activations. They are right on paper, and overflow or cancel in floats."""

from collections.abc import Callable

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.activations import Activation, ActivationFunction
from opwright.numerics.formula import Formula, FunctionRows, Index

Round = Callable[[Array], Array]


def _logistic(x: Array, rounded: Round) -> Array:
    power = rounded(np.exp(x))
    return np.asarray(power / rounded(1 + power))


def _tanh(x: Array, rounded: Round) -> Array:
    power = rounded(np.exp(2 * x))
    return np.asarray(rounded(power - 1) / rounded(power + 1))


def _softplus(x: Array, rounded: Round) -> Array:
    return np.asarray(np.log(rounded(1 + rounded(np.exp(x)))))


def _gelu_tanh(x: Array, rounded: Round) -> Array:
    return x / 2 * (1 + _tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * rounded(x**3)), rounded))  # type: ignore[no-any-return]


_FORMS: dict[ActivationFunction, Callable[[Array, float, float, Round], Array]] = {
    ActivationFunction.LOGISTIC: lambda x, a, b, rounded: _logistic(x, rounded),
    ActivationFunction.SWISH: lambda x, a, b, rounded: x * _logistic(a * x, rounded),
    ActivationFunction.TANH: lambda x, a, b, rounded: a * _tanh(b * x, rounded),
    ActivationFunction.SOFT_RELU: lambda x, a, b, rounded: _softplus(x, rounded),
    ActivationFunction.MISH: lambda x, a, b, rounded: x * np.tanh(_softplus(x, rounded)),
    ActivationFunction.GELU_TANH: lambda x, a, b, rounded: _gelu_tanh(x, rounded),
}


def activation_formula(activation: Activation, stored: Array) -> Formula | None:
    """For a float input."""
    if (form := _FORMS.get(activation.function)) is None:
        return None

    def gather(index: Index) -> FunctionRows:
        x = np.atleast_1d(stored)[index].astype(np.float64)[:, None]
        return FunctionRows(
            lambda arithmetic: arithmetic.choose(
                lambda: activation.apply(x), lambda rounded: form(x, *activation.constants, rounded)
            )
        )

    return Formula(stored.shape, (), (), gather)
