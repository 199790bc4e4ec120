"""Quantising by a tensor's own range."""

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.tensor import TensorInfo
from opwright.numerics.rounding import saturate
from opwright.ops.contract.operator import (
    OUTPUT,
    Arrays,
    Example,
    Infos,
    Node,
    Operator,
    Port,
)
from opwright.ops.registry import register


class DynamicQuantizeParams(Params):
    """There are none."""


class DynamicQuantize(Operator[DynamicQuantizeParams]):
    """Quantises to uint8 with the scale and zero point that span the tensor's own range, and 0. It works in float32."""

    name = "dynamic_quantize"
    aliases = ("DynamicQuantizeLinear",)
    params = DynamicQuantizeParams
    outputs = (
        OUTPUT,
        Port("scale", "A float32 scalar; 1 for a tensor of zeros."),
        Port("zero_point", "A uint8 scalar."),
    )
    example = Example({}, {"input": {"shape": [2, 8], "dtype": "float32"}})

    def infer(self, rules: Rules, params: DynamicQuantizeParams) -> tuple[DynamicQuantizeParams, Infos]:
        rules.dtype("input", (DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32))
        return params, {
            "output": rules.inputs["input"].replace(dtype=DType.UINT8),
            "scale": TensorInfo(shape=(), dtype=DType.FLOAT32),
            "zero_point": TensorInfo(shape=(), dtype=DType.UINT8),
        }

    def reference(self, node: Node[DynamicQuantizeParams], inputs: Arrays) -> Arrays:
        values = inputs["input"].astype(np.float32)
        low, high = np.fmin.reduce(values, None, initial=0), np.fmax.reduce(values, None, initial=0)
        scale = np.asarray((high - low) / 255 if high > low else 1, np.float32)
        point = saturate(np.rint(np.nan_to_num(-low / scale)), DType.UINT8)
        output = saturate(np.rint(np.nan_to_num(values / scale)) + point, DType.UINT8)
        return {"output": output, "scale": scale, "zero_point": point}

    def unrounded(self, node: Node[DynamicQuantizeParams], inputs: Arrays) -> Array | None:
        results = self.reference(node, inputs)
        return np.asarray(inputs["input"].astype(np.float64) / results["scale"] + results["zero_point"])


register("quantization", DynamicQuantize())
