"""Activation functions: the parameter that layers fuse, and the formulas."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from opwright.core.call import Convention
from opwright.core.dtypes import Array
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Real, broken, quote, suggest
from opwright.core.tensor import TensorInfo
from opwright.numerics.error_function import erfc
from opwright.numerics.rounding import Rounding, round_to_integer, saturate


class ActivationFunction(Choice):
    """identity x; linear a*x + b; relu max(0, x); bounded_relu min(a, max(0, x)); lu_bounded_relu min(a, max(b, x));
    leaky_relu x or a*x; soft_relu log(1 + exp(x)); elu x or a*(exp(x) - 1); logistic; tanh a*tanh(b*x); abs; square;
    sqrt; hard_swish; swish x*logistic(a*x); gelu; gelu_tanh; hard_sigmoid min(1, max(0, a*x + b)); selu b*elu;
    celu x or a*(exp(x/a) - 1); mish; softsign; thresholded_relu x if x > a, else 0. The last names stand for one of
    those with its usual a and b."""

    IDENTITY = "identity"
    LINEAR = "linear"
    RELU = "relu"
    BOUNDED_RELU = "bounded_relu"
    LU_BOUNDED_RELU = "lu_bounded_relu"
    LEAKY_RELU = "leaky_relu"
    SOFT_RELU = "soft_relu"
    ELU = "elu"
    LOGISTIC = "logistic"
    TANH = "tanh"
    ABS = "abs"
    SQUARE = "square"
    SQRT = "sqrt"
    HARD_SWISH = "hard_swish"
    SWISH = "swish"
    GELU = "gelu"
    GELU_TANH = "gelu_tanh"
    HARD_SIGMOID = "hard_sigmoid"
    SELU = "selu"
    CELU = "celu"
    MISH = "mish"
    SOFTSIGN = "softsign"
    THRESHOLDED_RELU = "thresholded_relu"
    NONE = "none"
    RELU6 = "relu6"
    RELU_N1_TO_1 = "relu_n1_to_1"
    SIGMOID = "sigmoid"
    SOFTPLUS = "softplus"
    SILU = "silu"


_F = ActivationFunction
_ALIASES = {
    _F.NONE: (_F.IDENTITY, 0.0, 0.0),
    _F.RELU6: (_F.BOUNDED_RELU, 6.0, 0.0),
    _F.RELU_N1_TO_1: (_F.LU_BOUNDED_RELU, 1.0, -1.0),
    _F.SIGMOID: (_F.LOGISTIC, 0.0, 0.0),
    _F.SOFTPLUS: (_F.SOFT_RELU, 0.0, 0.0),
    _F.SILU: (_F.SWISH, 1.0, 0.0),
}
# ACL has these functions, and its a and b are 0 unless they are given.
_USUAL_OUTSIDE_ACL = {
    _F.LINEAR: (1.0, 0.0),
    _F.BOUNDED_RELU: (6.0, 0.0),
    _F.LU_BOUNDED_RELU: (math.inf, -math.inf),
    _F.LEAKY_RELU: (0.01, 0.0),
    _F.ELU: (1.0, 0.0),
    _F.TANH: (1.0, 1.0),
    _F.SWISH: (1.0, 0.0),
}
_USUAL = {
    _F.HARD_SIGMOID: (0.2, 0.5),
    _F.SELU: (1.6732632423543772, 1.0507009873554805),
    _F.CELU: (1.0, 0.0),
    _F.THRESHOLDED_RELU: (1.0, 0.0),
}
_USUAL_IN_PYTORCH = {_F.HARD_SIGMOID: (1 / 6, 0.5)}


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gated(x: Array, gate: Array) -> Array:
    """x * gate, with the limit 0 where an infinite x meets a closed gate."""
    return np.where(np.isinf(x) & (gate == 0), 0, x * gate)


_FORMULAS: dict[ActivationFunction, Callable[[Array, float, float], Any]] = {
    _F.LINEAR: lambda x, a, b: a * x + b,
    _F.LEAKY_RELU: lambda x, a, b: np.where(x > 0, x, a * x),
    _F.SOFT_RELU: lambda x, a, b: np.logaddexp(0, x),
    _F.ELU: lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    _F.LOGISTIC: lambda x, a, b: logistic(x),
    _F.TANH: lambda x, a, b: a * np.tanh(b * x),
    _F.ABS: lambda x, a, b: np.abs(x),
    _F.SQUARE: lambda x, a, b: x * x,
    _F.SQRT: lambda x, a, b: np.sqrt(x),
    _F.HARD_SWISH: lambda x, a, b: _gated(x, np.clip(x + 3, 0, 6) / 6),
    _F.SWISH: lambda x, a, b: _gated(x, logistic(a * x)),
    _F.GELU: lambda x, a, b: _gated(x, erfc(-x / math.sqrt(2)) / 2),
    _F.GELU_TANH: lambda x, a, b: _gated(x, logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))),
    _F.HARD_SIGMOID: lambda x, a, b: np.clip(a * x + b, 0, 1),
    _F.SELU: lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    _F.CELU: lambda x, a, b: np.where(x > 0, x, a * np.expm1(x / a)),
    _F.MISH: lambda x, a, b: _gated(x, np.tanh(np.logaddexp(0, x))),
    _F.SOFTSIGN: lambda x, a, b: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
    _F.THRESHOLDED_RELU: lambda x, a, b: np.where(x <= a, 0, x),
}


class Activation(Params):
    """A function and its two constants."""

    function: ActivationFunction
    a: Real | None = None
    """Left out: 0 for ACL's functions under acl, and otherwise the function's usual value."""
    b: Real | None = None
    """Left out: as for a."""

    @model_validator(mode="before")
    @classmethod
    def _suggest_function(cls, given: Any) -> Any:
        name = given.get("function") if isinstance(given, dict) else None
        if isinstance(name, str) and name.lower() not in list(_F):
            raise broken("enum", f"there is no activation {quote(name)}{suggest(name, map(str, _F))}", field="function")
        return given

    def resolved(self, rules: Rules) -> Self:
        """With no alias, and with `a` and `b` filled in. A shape rule puts this in the explicit parameters."""
        under_acl = rules.convention is Convention.ACL
        usual = (_USUAL if under_acl else _USUAL | _USUAL_OUTSIDE_ACL).get(self.function, (0.0, 0.0))
        if rules.convention is Convention.PYTORCH:
            usual = _USUAL_IN_PYTORCH.get(self.function, usual)
        function, a, b = _ALIASES.get(self.function, (self.function, *usual))
        if under_acl and self.function in _USUAL_OUTSIDE_ACL:
            left_out = ["a"] * (self.a is None) + ["b"] * (self.b is None and function is _F.TANH)
            if left_out:
                effect = "is 0 everywhere" if function in (_F.TANH, _F.BOUNDED_RELU) else "may not be what you mean"
                rules.warnings.append(
                    f"{' and '.join(left_out)} of {function} left out: ACL takes 0, so the result {effect}. "
                    "State a and b, or another convention."
                )
        return self.replace(function=function, a=a if self.a is None else self.a, b=b if self.b is None else self.b)

    @property
    def constants(self) -> tuple[float, float]:
        return self.a or 0.0, self.b or 0.0

    @property
    def is_identity(self) -> bool:
        return self.clamp() == (-math.inf, math.inf)

    def clamp(self) -> tuple[float, float] | None:
        """(low, high) with low <= high if the function only clamps, as the identity and the ReLUs do."""
        a, b = self.constants
        return {
            _F.IDENTITY: (-math.inf, math.inf),
            _F.RELU: (0.0, math.inf),
            _F.BOUNDED_RELU: (min(0.0, a), a),
            _F.LU_BOUNDED_RELU: (min(b, a), a),
        }.get(self.function)

    def apply(self, values: Array) -> Array:
        """The formula, on float64 values. NaN stays NaN."""
        if self.is_identity:
            return values
        bounds = self.clamp()
        with np.errstate(all="ignore"):
            return np.asarray(np.clip(values, *bounds) if bounds else _FORMULAS[self.function](values, *self.constants))

    def stored_bounds(self, output: TensorInfo) -> tuple[int, int]:
        """The clamp in a quantised tensor's stored values: its type's range, narrowed if this is a ReLU."""
        with np.errstate(over="ignore"):
            steps = np.array(self.clamp() or (-math.inf, math.inf)).astype(np.float32) / np.float32(output.scale)
        whole = round_to_integer(steps.astype(np.float64), Rounding.HALF_AWAY)
        low, high = saturate(whole + output.zero_point, output.dtype).tolist()
        return low, high


NO_ACTIVATION = Activation.model_construct(function=_F.IDENTITY, a=0.0, b=0.0)


def _from_name(given: Any) -> Any:
    return {"function": given} if isinstance(given, str) else given


FusedActivation = Annotated[
    Activation, BeforeValidator(_from_name, json_schema_input_type=ActivationFunction | Activation)
]
"""The type of a layer's `activation` parameter: an Activation, or the bare name of a function."""
