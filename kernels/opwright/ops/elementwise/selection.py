"""Operators whose output elements are input elements or bounds: clip and select."""

import math

import numpy as np

from opwright.core.dtypes import NUMERIC, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Number
from opwright.numerics.conversion import constant, real_values, stored_values
from opwright.numerics.quantized import check_real, requantized
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, Port, value_port
from opwright.ops.elementwise.base import Unary, broadcast, check_alike
from opwright.ops.elementwise.logic import MASKS
from opwright.ops.registry import register

_MATRIX = {"shape": [2, 3], "dtype": "float32"}


class ClipParams(Params):
    min: Number | None = None
    """A real value. Left out or NaN, there is no lower bound."""
    max: Number | None = None
    """A real value. Left out or NaN, there is no upper bound. It wins over a min that is larger."""


class SelectParams(Params):
    vector_picks_rows: bool = by_convention(True, onnx=False, pytorch=False, tflite=False)
    """Whether a 1-D condition runs along the outermost axis, rather than along the last as in broadcasting."""


class Clip(Unary[ClipParams]):
    """Limits values to a range. NaN stays NaN."""

    name = "clip"
    aliases = ("clamp",)
    params = ClipParams
    inputs = (INPUT, value_port("min"), value_port("max"))
    example = Example({"min": 0.25, "max": 0.75}, {"input": _MATRIX})

    def infer(self, rules: Rules, params: ClipParams) -> tuple[ClipParams, Infos]:
        check_real(rules, "input", NUMERIC)
        low, high = (
            None if bound is None or (isinstance(bound, float) and math.isnan(bound)) else bound
            for bound in (params.min, params.max)
        )
        return params.replace(min=low, max=high), {"output": requantized(rules, rules.inputs["input"])}

    def reference(self, node: Node[ClipParams], inputs: Arrays) -> Arrays:
        quantized = node.input.quantization is not None
        values = real_values(inputs["input"], node.input) if quantized else inputs["input"]
        for limit, bound in ((np.maximum, node.params.min), (np.minimum, node.params.max)):
            if bound is not None:
                values = limit(values, constant(bound, DType.of(values.dtype)))
        return {"output": stored_values(values, node.output)}


class Select(Operator[SelectParams]):
    """x where the condition is not 0, and y elsewhere. All three broadcast."""

    name = "select"
    aliases = ("Where", "SELECT_V2")
    params = SelectParams
    inputs = (
        Port("condition", "A mask: bool or uint8."),
        Port("x", "The values for true."),
        Port("y", "The values for false."),
    )
    example = Example(
        {}, {"condition": {"shape": [2, 3], "dtype": "uint8", "data": [1, 0, 1, 0, 0, 1]}, "x": _MATRIX, "y": _MATRIX}
    )

    def infer(self, rules: Rules, params: SelectParams) -> tuple[SelectParams, Infos]:
        rules.dtype("condition", MASKS)
        for port in "xy":
            check_real(rules, port, tuple(DType))
        check_alike(rules, "y", "x")
        condition = rules.inputs["condition"]
        rows = params.vector_picks_rows and condition.rank == 1 and max(rules.inputs[p].rank for p in "xy") > 1
        output = broadcast(rules, ("x", "y") if rows else ("x", "y", "condition"))
        if rows:
            count, wanted = condition.size, output.shape[0]
            message = f"a 1-D condition picks along the outermost axis, which has {wanted} indices, not {count}"
            rules.require(count in (1, wanted), "condition_rows", "inputs.condition.shape", message, wanted, count)
        return params.replace(vector_picks_rows=rows), {"output": requantized(rules, output)}

    def reference(self, node: Node[SelectParams], inputs: Arrays) -> Arrays:
        condition, output = inputs["condition"] != 0, node.output
        if node.params.vector_picks_rows:
            condition = condition.reshape(-1, *(1,) * (output.rank - 1))
        x, y = (real_values(inputs[port], node.inputs[port]) if output.quantization else inputs[port] for port in "xy")
        return {"output": stored_values(np.where(condition, x, y), output)}


register("elementwise", Clip(), Select())
