"""dequantize_gguf."""

import numpy as np

from opwright.core.dtypes import FLOATS, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Choice
from opwright.core.tensor import MAX_RANK
from opwright.numerics.bounds import Bands
from opwright.numerics.gguf_blocks import BLOCK_FORMATS
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.registry import register


class GgufFormat(Choice):
    """A block format, by GGML's name."""

    Q4_0 = "q4_0"
    Q4_1 = "q4_1"
    Q5_0 = "q5_0"
    Q5_1 = "q5_1"
    Q8_0 = "q8_0"
    Q8_1 = "q8_1"
    Q2_K = "q2_k"
    Q3_K = "q3_k"
    Q4_K = "q4_k"
    Q5_K = "q5_k"
    Q6_K = "q6_k"
    Q8_K = "q8_k"
    IQ4_NL = "iq4_nl"
    IQ4_XS = "iq4_xs"
    TQ2_0 = "tq2_0"
    MXFP4 = "mxfp4"


class DequantizeGgufParams(Params):
    format: GgufFormat
    dtype: DType = DType.FLOAT32
    """Of the output. Blocks are decoded in float32 first."""


class DequantizeGguf(Operator[DequantizeGgufParams]):
    """The values of the quantised blocks of a GGUF tensor, each of which holds its own scales."""

    name = "dequantize_gguf"
    reads_bits = True
    aliases = ("DequantizePacked",)
    params = DequantizeGgufParams
    inputs = (Port("input", "uint8, with whole blocks along its last axis."),)
    example = Example({"format": "q4_0"}, {"input": {"shape": [2, 36], "dtype": "uint8"}})
    settled = ("dtype",)

    def infer(self, rules: Rules, params: DequantizeGgufParams) -> tuple[DequantizeGgufParams, Infos]:
        source, block = rules.inputs["input"], BLOCK_FORMATS[params.format]
        rules.dtype("input", (DType.UINT8,))
        message = f"the output must be one of {', '.join(FLOATS)}, not {params.dtype}"
        rules.require(params.dtype in FLOATS, "output_dtype", "params.dtype", message)
        rules.rank("input", 1, MAX_RANK)
        rules.stop_if_broken()
        count, rest = divmod(source.shape[-1], block.nbytes)
        message = f"a block of {params.format} has {block.nbytes} bytes, which do not divide {source.shape[-1]}"
        rules.require(not rest, "whole_blocks", "inputs.input.shape", message)
        shape = (*source.shape[:-1], count * block.values)
        return params, {"output": source.replace(shape=shape, dtype=params.dtype, layout=None, quantization=None)}

    def reference(self, node: Node[DequantizeGgufParams], inputs: Arrays) -> Arrays:
        block, stored = BLOCK_FORMATS[node.params.format], inputs["input"]
        values = block.decode(stored.reshape(-1, block.nbytes)) if stored.size else np.zeros(0)
        return {"output": round_to_float(values.reshape(node.output.shape), node.output.dtype)}

    def error_bound(self, node: Node[DequantizeGgufParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 4)


register("quantization", DequantizeGguf())
