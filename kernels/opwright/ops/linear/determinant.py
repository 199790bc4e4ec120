"""det."""

import numpy as np

from opwright.core.dtypes import FLOATS
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.tensor import MAX_RANK
from opwright.numerics.bounds import Bands
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator
from opwright.ops.registry import register


class DetParams(Params):
    """There are none."""


class Det(Operator[DetParams]):
    """The determinant of each square matrix in the last two axes."""

    name = "det"
    params = DetParams
    example = Example({}, {"input": {"shape": [2, 3, 3], "dtype": "float32"}})

    def infer(self, rules: Rules, params: DetParams) -> tuple[DetParams, Infos]:
        source = rules.inputs["input"]
        rules.dtype("input", FLOATS)
        if rules.rank("input", 2, MAX_RANK):
            message = f"the matrices must be square, not {source.shape[-2]} by {source.shape[-1]}"
            rules.require(source.shape[-2] == source.shape[-1], "square", "inputs.input.shape", message)
        return params, {"output": source.replace(shape=source.shape[:-2], layout=None)}

    def reference(self, node: Node[DetParams], inputs: Arrays) -> Arrays:
        determinants = np.asarray(np.linalg.det(inputs["input"].astype(np.float64)))
        return {"output": round_to_float(determinants, node.output.dtype)}

    def work(self, node: Node[DetParams]) -> int:
        return node.output.size + node.input.size * node.input.shape[-1]

    def error_bound(self, node: Node[DetParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 16 * node.input.shape[-1])


register("products", Det())
