"""The operators that ONNX Runtime's quantiser adds. Each is a standard one between dequantising and quantising."""

from typing import Any

from onnx import AttributeProto

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.onnx.site import Site, require
from opwright.importers.onnx.table import ANY, MICROSOFT, Signature, translates
from opwright.importers.onnx.translators import elementwise, movement, products, quantization, reductions, windows
from opwright.importers.onnx.translators.quantization import dequantized, integer_product, quantized

_KINDS = {int: AttributeProto.INT, float: AttributeProto.FLOAT, str: AttributeProto.STRING, tuple: AttributeProto.INTS}


def _contributed(op_types: str, least: int, most: int, choices: dict[str, Any] | None = None, **defaults: Any) -> Any:
    kinds = {name: _KINDS[type(value)] for name, value in defaults.items()}
    signature = Signature(range(least, most + 1), kinds=kinds, defaults=defaults)
    handled: dict[str, Any] = dict.fromkeys(defaults, ANY) | (choices or {})
    return translates(op_types, domain=MICROSOFT, signature=signature, **handled)


def _real(site: Site, first: int, axis: int = 1) -> Tensor:
    """Of the stored tensor, scale and zero point that start at this input."""
    return dequantized(site, site[first], site[first + 1], site.optional(first + 2), axis)


def _result(site: Site, real: Tensor, first: int, like: int = 0) -> Tensor:
    point = site.optional(first + 1)
    return quantized(site, real, site[first], point, (point or site[like]).dtype)


_contributed("QuantizeLinear", 2, 3, axis=1)(quantization.quantize_linear)
_contributed("DequantizeLinear", 2, 3, axis=1)(quantization.dequantize_linear)
_contributed("Gelu", 1, 1)(elementwise.gelu)


def _binary(site: Site) -> Tensor:
    operator = site.op_type.removeprefix("QLinear").lower()
    return _result(site, site.op(operator, a=_real(site, 0), b=_real(site, 3)), 6)


def _activation(site: Site) -> Tensor:
    return _result(site, elementwise.activation(site.like(site.op_type.removeprefix("QLinear"), [_real(site, 0)])), 3)


def _pool(site: Site) -> Tensor:
    image, op_type = _real(site, 0), site.op_type.removeprefix("QLinear")
    last = site.get("channels_last") and image.rank > 2
    image = site.permute(image, (0, image.rank - 1, *range(1, image.rank - 1))) if last else image
    pool = windows.average_pool if op_type == "AveragePool" else windows.global_pool
    pooled = _result(site, pool(site.like(op_type, [image])), 3)
    return site.permute(pooled, (0, *range(2, image.rank), 1)) if last else pooled


def _softmax(site: Site) -> Tensor:
    return _result(site, reductions.softmax(site.like("Softmax", [_real(site, 0)], site.get("opset"))), 3)


def _concat(site: Site) -> Tensor:
    require(len(site.inputs) % 3 == 2, "each of its parts needs a scale and a zero point")
    parts = [_real(site, first) for first in range(2, len(site.inputs), 3)]
    return _result(site, movement.concat(site.like("Concat", parts)), 0, like=2)


def _where(site: Site) -> Tensor:
    return _result(site, site.op("select", condition=site[0], x=_real(site, 1), y=_real(site, 4)), 7, like=1)


def _gemm(site: Site) -> Tensor:
    a, b, bias = _real(site, 0), _real(site, 3, 0 if site.get("transB") else 1), site.optional(6)
    if bias:
        bias = dequantized(site, bias, site.op("mul", a=site[1], b=site[4]), None, axis=-1)
    # The bias is in steps of the sums, so alpha scales it too.
    real = products.gemm(site.like("Gemm", [a, b, bias], beta=site.get("alpha")))
    return _result(site, real, 7) if site.optional(7) else real


def _scaled(site: Site, sums: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None) -> Tensor:
    real = site.op("mul", a=site.cast(sums, a_scale.dtype), b=site.op("mul", a=a_scale, b=b_scale))
    return site.op("add", a=real, b=bias) if bias else real


def _integer_to_float(site: Site) -> Tensor:
    require(site[2].info.size == 1 or site[2].rank > 1, "a_scale must be one value")
    sums = integer_product(site, site[0], site[1], site.optional(4), site.optional(5))
    return _scaled(site, sums, site[2], site[3], site.optional(6))


def _dynamic_matmul(site: Site) -> Tensor:
    a, scale, point = quantization.dynamic_quantize_linear(site)
    sums = integer_product(site, a, site[1], point, site.optional(3))
    return _scaled(site, sums, scale, site.cast(site[2], DType.FLOAT32), site.optional(4))


_contributed("QLinearAdd QLinearMul", 7, 8)(_binary)
_contributed("QLinearSigmoid", 4, 5)(_activation)
_contributed("QLinearLeakyRelu", 4, 5, alpha=0.01)(_activation)
_contributed("QLinearGlobalAveragePool", 5, 5, channels_last=0)(_pool)
_contributed(
    "QLinearAveragePool",
    4,
    5,
    {"auto_pad": windows.GEOMETRY["auto_pad"]},
    auto_pad="NOTSET",
    ceil_mode=0,
    channels_last=0,
    count_include_pad=0,
    kernel_shape=(),
    pads=(),
    strides=(),
)(_pool)
_contributed("QLinearSoftmax", 4, 5, axis=-1, opset=13)(_softmax)
_contributed("QLinearConcat", 5, 2**31, axis=0)(_concat)
_contributed("QLinearWhere", 9, 9)(_where)
_contributed("QGemm", 6, 9, alpha=1.0, transA=0, transB=0)(_gemm)
_contributed("MatMulIntegerToFloat", 4, 7)(_integer_to_float)
_contributed("DynamicQuantizeMatMul", 3, 5)(_dynamic_matmul)
