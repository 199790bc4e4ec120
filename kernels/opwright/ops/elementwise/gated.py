"""Gated activations: swiglu and geglu."""

from typing import TypeVar

import numpy as np

from opwright.core.dtypes import FLOATS, Array
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Int, Real
from opwright.numerics.activations import Activation, ActivationFunction
from opwright.numerics.bounds import Band, Bands
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.bounds import activated, unit_of
from opwright.ops.contract.operator import Arity, Arrays, Example, Infos, Node, Operator, Part, Port, Region
from opwright.ops.contract.parts import across
from opwright.ops.registry import register

_ROWS = {"shape": [2, 8], "dtype": "float32"}


class GatedParams(Params):
    axis: Int = -1
    """Without up: the axis along which the input is cut in two."""
    gate_first: bool = True
    """Without up: whether the gate is the first half, rather than the second."""

    @property
    def gate(self) -> Activation:
        raise NotImplementedError


class SwigluParams(GatedParams):
    alpha: Real = 1.0
    """With 1, the gate's function is SiLU."""

    @property
    def gate(self) -> Activation:
        return Activation.model_construct(function=ActivationFunction.SWISH, a=self.alpha, b=0.0)


class GeluApproximation(Choice):
    NONE = "none"
    TANH = "tanh"


class GegluParams(GatedParams):
    approximate: GeluApproximation = GeluApproximation.NONE

    @property
    def gate(self) -> Activation:
        exact = self.approximate is GeluApproximation.NONE
        function = ActivationFunction.GELU if exact else ActivationFunction.GELU_TANH
        return Activation.model_construct(function=function, a=0.0, b=0.0)


G = TypeVar("G", bound=GatedParams)


class _Gated(Operator[G]):
    inputs = (
        Port("input", "The gate; without up, the gate and up side by side."),
        Port("up", "What the activated gate multiplies, of the gate's shape.", Arity.OPTIONAL),
    )
    example = Example({}, {"input": _ROWS, "up": _ROWS})

    def infer(self, rules: Rules, params: G) -> tuple[G, Infos]:
        source = rules.inputs["input"]
        rules.dtype("input", FLOATS)
        if up := rules.inputs.get("up"):
            rules.same_dtype("up", "input")
            wanted, shape = list(source.shape), list(up.shape)
            rules.require(shape == wanted, "same_shape", "inputs.up.shape", f"up is {shape}, but input is {wanted}")
            return params, {"output": source}
        axis, shape = rules.axis("axis", params.axis, source.rank), list(source.shape)
        message = f"without up, axis {axis} of input is cut in two, but its size {shape[axis]} is odd"
        rules.require(shape[axis] % 2 == 0, "even_size", f"inputs.input.shape[{axis}]", message)
        shape[axis] //= 2
        return params.replace(axis=axis), {"output": source.replace(shape=tuple(shape))}

    def reference(self, node: Node[G], inputs: Arrays) -> Arrays:
        gate, up = _halves(node.params, inputs)
        return {"output": round_to_float(node.params.gate.apply(gate) * up, node.output.dtype)}

    def error_bound(self, node: Node[G], inputs: Arrays) -> Bands:
        gate, up = _halves(node.params, inputs)
        band = activated(node, Band(gate, np.zeros_like(gate)), node.params.gate)
        exact = band.exact * up
        return {"output": Band(exact, band.slack * np.abs(up) + unit_of(node) * np.abs(exact))}

    def part(self, node: Node[G], region: Region) -> Part | None:
        whole = () if "up" in node.inputs else (node.params.axis,)
        return across(node, region, set(range(node.input.rank)).difference(whole), node.inputs)

    def can_change(self, node: Node[G], parameter: str) -> bool:
        return "up" not in node.inputs or parameter not in ("axis", "gate_first")


def _halves(params: GatedParams, inputs: Arrays) -> list[Array]:
    """The gate and up, in float64."""
    if "up" in inputs:
        return [inputs[port].astype(np.float64) for port in ("input", "up")]
    return np.split(inputs["input"].astype(np.float64), 2, params.axis)[:: 1 if params.gate_first else -1]


class Swiglu(_Gated[SwigluParams]):
    """gate * logistic(alpha * gate) * up."""

    name = "swiglu"
    aliases = ("silu_and_mul",)
    params = SwigluParams


class Geglu(_Gated[GegluParams]):
    """gelu(gate) * up."""

    name = "geglu"
    aliases = ("gelu_and_mul",)
    params = GegluParams


register("elementwise", Swiglu(), Geglu())
