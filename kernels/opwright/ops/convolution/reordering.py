"""Weights in the blocked formats of ACL's fixed-format kernels."""

import math

import numpy as np

from opwright.core.dtypes import FLOATS, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Int
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator
from opwright.ops.registry import register


class ReorderParams(Params):
    block: Int = 4
    """Output channels in a block: 4 for OHWIo4, 8 for OHWIo8."""
    input_block: Int | None = None
    """Input channels that stay together, as in OHWIo4i4. Left out: 4 for a bfloat16 output, else 1."""
    transposed_bytes: bool = False
    """Whether the input's bytes are read as [K, O] although its shape says [O, K], as ACL's kernel reads them."""


class ReorderWeights(Operator[ReorderParams]):
    """[O, ...K] to [O / block, K, block], or to [O / block, K / input_block, block, input_block], padded with zeros.

    A float32 input may have an output stated as bfloat16.
    """

    name = "reorder_weights"
    aliases = ("ReorderLayer",)
    params = ReorderParams
    example = Example({"block": 4}, {"input": {"shape": [6, 3, 3, 2], "dtype": "float32"}})

    def infer(self, rules: Rules, params: ReorderParams) -> tuple[ReorderParams, Infos]:
        source = rules.inputs["input"]
        narrowed = source.dtype is DType.FLOAT32 and rules.stated().dtype is DType.BFLOAT16
        dtype = DType.BFLOAT16 if narrowed else source.dtype
        inner = (4 if dtype is DType.BFLOAT16 else 1) if params.input_block is None else params.input_block
        rules.dtype("input", FLOATS)
        rules.rank("input", 2, 5)
        rules.at_least("block", params.block, 1)
        rules.at_least("input_block", inner, 1)
        rules.stop_if_broken()
        groups = math.prod(source.shape[1:-1]) * -(-source.shape[-1] // inner)
        shape = (-(-source.shape[0] // params.block), groups, params.block, *[inner] * (inner > 1))
        return params.replace(input_block=inner), {"output": source.replace(shape=shape, dtype=dtype, layout=None)}

    def reference(self, node: Node[ReorderParams], inputs: Arrays) -> Arrays:
        weights, block, inner = inputs["input"], node.params.block, node.params.input_block or 1
        outputs, channels = len(weights), weights.shape[-1]
        if node.params.transposed_bytes:
            weights = weights.reshape(-1, outputs).T
        padded = np.pad(weights.reshape(outputs, -1, channels), ((0, -outputs % block), (0, 0), (0, -channels % inner)))
        blocked = padded.reshape(len(padded) // block, block, -1, inner).swapaxes(1, 2)
        return {"output": round_to_float(blocked, node.output.dtype).reshape(node.output.shape)}


register("convolution", ReorderWeights())
