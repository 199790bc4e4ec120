"""The forms in which textbooks give activations. They are right on paper, and overflow or cancel in floats."""

from collections.abc import Callable
from functools import partial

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


def _tanh_of_two_powers(x: Array, rounded: Round) -> Array:
    rising, falling = rounded(np.exp(x)), rounded(np.exp(-x))
    return np.asarray(rounded(rising - falling) / rounded(rising + falling))


def _softplus(x: Array, rounded: Round) -> Array:
    return np.asarray(np.log(rounded(1 + rounded(np.exp(x)))))


def _gelu(tanh: Callable[[Array, Round], Array], x: Array, a: float, b: float, rounded: Round) -> Array:
    return np.asarray(x / 2 * (1 + tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * rounded(x**3)), rounded)))


_FORMS: dict[ActivationFunction, list[Callable[[Array, float, float, Round], Array]]] = {
    ActivationFunction.LOGISTIC: [lambda x, a, b, rounded: _logistic(x, rounded)],
    ActivationFunction.SWISH: [lambda x, a, b, rounded: x * _logistic(a * x, rounded)],
    ActivationFunction.TANH: [
        lambda x, a, b, rounded: a * _tanh(b * x, rounded),
        lambda x, a, b, rounded: a * _tanh_of_two_powers(b * x, rounded),
    ],
    ActivationFunction.SOFT_RELU: [lambda x, a, b, rounded: _softplus(x, rounded)],
    ActivationFunction.MISH: [lambda x, a, b, rounded: x * _tanh(_softplus(x, rounded), rounded)],
    ActivationFunction.GELU_TANH: [partial(_gelu, _tanh), partial(_gelu, _tanh_of_two_powers)],
}


def activation_formula(activation: Activation, stored: Array) -> Formula | None:
    """For a float input."""
    if (forms := _FORMS.get(activation.function)) is None:
        return None

    def gather(index: Index) -> FunctionRows:
        x = np.atleast_1d(stored)[index].astype(np.float64)[:, None]
        textbook = [partial(form, x, *activation.constants) for form in forms]
        return FunctionRows(lambda arithmetic: arithmetic.choose(lambda: activation.apply(x), *textbook))

    return Formula(stored.shape, (), (), gather)
