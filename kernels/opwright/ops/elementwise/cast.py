"""Converting stored values to another type."""

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import NARROW_FLOATS, NARROW_INTEGERS, Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.numerics.conversion import converted, widened
from opwright.numerics.rounding import ExponentRounding, Overflow, round_to_narrow
from opwright.ops.contract.operator import Arrays, Example, Infos, Node
from opwright.ops.elementwise.base import Unary
from opwright.ops.registry import register

_SATURATED_BY_DEFAULT = {Convention.ONNX: NARROW_FLOATS, Convention.PYTORCH: (DType.FLOAT8_E4M3FN,)}


class CastParams(Params):
    dtype: DType | None = None
    """The new type. Left out, it is the stated output's."""
    overflow: Overflow = by_convention(
        Overflow.SATURATE, onnx=Overflow.WRAP, pytorch=Overflow.WRAP, tflite=Overflow.WRAP
    )
    """From one integer type to another, and from any type to a narrow one. A narrow float that does not saturate
    overflows to infinity, or else to NaN. Left out, onnx saturates all narrow floats, and pytorch float8_e4m3fn."""
    exponent_rounding: ExponentRounding = by_convention(ExponentRounding.NEAREST, onnx=ExponentRounding.UP)
    """For float8_e8m0fnu, whose values are the powers of two."""


class Cast(Unary[CastParams]):
    """Converts stored values and ignores scales. To an integer, a float truncates and saturates, and NaN gives 0.

    To a float, every value is rounded once, to nearest, with ties to even.
    """

    name = "cast"
    aliases = ("DepthConvertLayer", "CastLike")
    params = CastParams
    example = Example({"dtype": "float16"}, {"input": {"shape": [2, 3], "dtype": "float32"}})

    def infer(self, rules: Rules, params: CastParams) -> tuple[CastParams, Infos]:
        source, stated = rules.inputs["input"], rules.stated()
        dtype = params.dtype or stated.dtype
        rules.require(dtype, "required", "params.dtype", "give params.dtype, or the output's dtype")
        rules.whole_tensor_quantization(source.quantization, "inputs.input")
        rules.whole_tensor_quantization(stated.quantization, "outputs.output")
        if "overflow" not in rules.stated_params and dtype in _SATURATED_BY_DEFAULT.get(rules.convention, ()):
            params = params.replace(overflow=Overflow.SATURATE)
        return params.replace(dtype=dtype), {"output": source.replace(dtype=dtype, quantization=stated.quantization)}

    def reference(self, node: Node[CastParams], inputs: Arrays) -> Arrays:
        values, params, dtype = inputs["input"], node.params, node.output.dtype
        if dtype in NARROW_FLOATS:
            return {"output": round_to_narrow(widened(values), dtype, params.overflow, params.exponent_rounding)}
        if params.overflow is Overflow.WRAP and self.matters(node, "overflow"):
            return {"output": _wrapped(values, node.input.dtype, dtype)}
        return {"output": converted(values, dtype)}

    def matters(self, node: Node[CastParams], parameter: str) -> bool:
        source, target = node.input.dtype, node.output.dtype
        if parameter == "exponent_rounding":
            return target is DType.FLOAT8_E8M0FNU and source is not target
        (low, high), (lowest, highest) = source.limits, target.limits
        fits = lowest <= low and high <= highest
        return not fits and (target.is_narrow or (source.is_integer and target.is_integer))

    def can_change(self, node: Node[CastParams], parameter: str) -> bool:
        return parameter != "exponent_rounding" or self.matters(node, parameter)

    def unrounded(self, node: Node[CastParams], inputs: Arrays) -> Array | None:
        return inputs["input"].astype(np.float64) if node.input.dtype.is_float else None


def _wrapped(values: Array, source: DType, target: DType) -> Array:
    if source.is_float:
        wide = values.astype(np.float64)
        values = np.fmod(np.trunc(np.where(np.isfinite(wide), wide, 0)), 256).astype(np.int64)
    # ml_dtypes has no casts between some of its own types.
    if source.is_narrow or target in NARROW_INTEGERS:
        values = np.asarray(values).astype(np.int8)
    return values.astype(target.numpy)


register("elementwise", Cast())
