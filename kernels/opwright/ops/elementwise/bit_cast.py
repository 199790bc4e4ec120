"""bit_cast."""

from opwright.core.dtypes import DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator
from opwright.ops.registry import register


class BitCastParams(Params):
    dtype: DType
    """The new type, with as many bits as the input's. To bool, any bits but 0 are true."""


class BitCast(Operator[BitCastParams]):
    """The same bits, read as another type."""

    name = "bit_cast"
    reads_bits = True
    params = BitCastParams
    example = Example({"dtype": "int32"}, {"input": {"shape": [2, 3], "dtype": "float32"}})
    settled = ("dtype",)

    def infer(self, rules: Rules, params: BitCastParams) -> tuple[BitCastParams, Infos]:
        source = rules.inputs["input"]
        message = f"{source.dtype} has {source.dtype.bits} bits, but {params.dtype} has {params.dtype.bits}"
        rules.require(source.dtype.bits == params.dtype.bits, "same_width", "params.dtype", message)
        return params, {"output": source.replace(dtype=params.dtype, quantization=None)}

    def reference(self, node: Node[BitCastParams], inputs: Arrays) -> Arrays:
        bits = inputs["input"].view(f"u{node.input.dtype.itemsize}")
        dtype = node.output.dtype
        return {"output": bits.astype(bool) if dtype is DType.BOOL else bits.copy().view(dtype.numpy)}


register("elementwise", BitCast())
