"""The activation that element-wise arithmetic may apply to its result."""

from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.rules import Rules
from opwright.core.status import Code
from opwright.core.tensor import TensorInfo
from opwright.numerics.activations import NO_ACTIVATION, Activation
from opwright.numerics.conversion import constant, stored_values
from opwright.ops.contract.operator import P


def fused_activation(params: Any) -> Activation:
    """The identity for an operator that has no such parameter."""
    activation: Activation = getattr(params, "activation", NO_ACTIVATION)
    return activation


def with_resolved_activation(rules: Rules, params: P, output: TensorInfo) -> P:
    if not hasattr(params, "activation"):
        return params
    activation = fused_activation(params).resolved(rules)
    message = f"{output.dtype} results fuse only the ReLUs, not {activation.function}"
    fuses = output.dtype.is_float or activation.clamp()
    rules.require(fuses, "fused_activation", "params.activation", message, code=Code.UNSUPPORTED)
    return params.replace(activation=activation)


def clamped(stored: Array, activation: Activation, output: TensorInfo) -> Array:
    """For an integer output, whose activation is a clamp."""
    bounds = activation.stored_bounds(output) if output.quantization else activation.clamp() or ()
    return np.asarray(np.clip(stored, *(constant(bound, output.dtype) for bound in bounds)))


def activated(real: Array, activation: Activation, output: TensorInfo) -> Array:
    """Stored values. Floats are rounded after the activation; integers are clamped after they are rounded."""
    if output.dtype.is_float:
        return stored_values(activation.apply(real), output)
    return clamped(stored_values(real, output), activation, output)
