"""cumprod."""

import numpy as np

from opwright.core.dtypes import NUMERIC
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import OneInt
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import real_values, stored_values
from opwright.numerics.quantized import check_real, requantized
from opwright.ops.contract.bounds import float_bands
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, value_port
from opwright.ops.registry import register


class CumprodParams(Params):
    axis: OneInt
    exclusive: bool = False
    """Whether each product leaves out its own element, so that the first is 1."""
    reverse: bool = False
    """Whether the products run from the end."""


class Cumprod(Operator[CumprodParams]):
    """Running products along an axis. Plain integers wrap."""

    name = "cumprod"
    params = CumprodParams
    inputs = (INPUT, value_port("axis"))
    example = Example({"axis": 1}, {"input": {"shape": [2, 5], "dtype": "float32"}})

    def infer(self, rules: Rules, params: CumprodParams) -> tuple[CumprodParams, Infos]:
        source = rules.inputs["input"]
        check_real(rules, "input", NUMERIC)
        return params.replace(axis=rules.axis("axis", params.axis, source.rank)), {"output": requantized(rules, source)}

    def reference(self, node: Node[CumprodParams], inputs: Arrays) -> Arrays:
        params, stored = node.params, inputs["input"]
        factors = real_values(stored, node.input) if node.input.dtype.is_float or node.input.quantization else stored
        order = slice(None, None, -1 if params.reverse else 1)
        factors = np.moveaxis(factors, params.axis, 0)[order]
        if params.exclusive:
            factors = np.concatenate([np.ones_like(factors[:1]), factors[:-1]])
        products = np.cumprod(factors, 0, factors.dtype)[order]
        return {"output": stored_values(np.moveaxis(products, 0, params.axis), node.output)}

    def error_bound(self, node: Node[CumprodParams], inputs: Arrays) -> Bands:
        return float_bands(node, inputs, lambda port, exact: node.input.shape[node.params.axis] * np.abs(exact))


register("reductions", Cumprod())
