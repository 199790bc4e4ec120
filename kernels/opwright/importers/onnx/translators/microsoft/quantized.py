"""The operators that ONNX Runtime's quantiser adds. Each is a standard one between dequantising and quantising."""

import math

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext, require, require_rank
from opwright.importers.onnx.registry import (
    FLAG,
    contributed,
)
from opwright.importers.onnx.translators import elementwise, movement, products, quantization, reductions, windows
from opwright.importers.onnx.translators.microsoft import fused
from opwright.importers.onnx.translators.quantization import dequantized, integer_product, quantized


def _real(node: NodeContext, first: int, axis: int = 1) -> Tensor:
    """Of the stored tensor, scale and zero point that start at this input."""
    return dequantized(node, node[first], node[first + 1], node.optional(first + 2), axis)


def _result(node: NodeContext, real: Tensor, first: int, like: int = 0) -> Tensor:
    point = node.optional(first + 1)
    return quantized(node, real, node[first], point, (point or node[like]).dtype)


def _channels_first(node: NodeContext, image: Tensor) -> Tensor:
    moves = node.flag("channels_last") and image.rank > 2
    return node.permute(image, (0, image.rank - 1, *range(1, image.rank - 1))) if moves else image


def _channels_as_given(node: NodeContext, image: Tensor) -> Tensor:
    moves = node.flag("channels_last") and image.rank > 2
    return node.permute(image, (0, *range(2, image.rank), 1)) if moves else image


contributed("QuantizeLinear", (2, 3), {"axis": 1})(quantization.quantize_linear)
contributed("DequantizeLinear", (2, 3), {"axis": 1})(quantization.dequantize_linear)


@contributed("QLinearAdd QLinearMul", (7, 8))
def qlinear_binary(node: NodeContext) -> Tensor:
    operator = node.op_type.removeprefix("QLinear").lower()
    return _result(node, node.op(operator, a=_real(node, 0), b=_real(node, 3)), 6)


@contributed("QLinearSigmoid", (4, 5))
@contributed("QLinearLeakyRelu", (4, 5), extends="LeakyRelu")
def qlinear_activation(node: NodeContext) -> Tensor:
    return _result(
        node, elementwise.activation(node.substitute(node.op_type.removeprefix("QLinear"), [_real(node, 0)])), 3
    )


@contributed("QLinearGlobalAveragePool", (5, 5), {"channels_last": 0}, channels_last=FLAG)
@contributed("QLinearAveragePool", (4, 5), {"channels_last": 0}, extends="AveragePool", channels_last=FLAG)
def qlinear_pool(node: NodeContext) -> Tensor:
    op_type = node.op_type.removeprefix("QLinear")
    pool = windows.average_pool if op_type == "AveragePool" else windows.global_pool
    image = _channels_first(node, _real(node, 0))
    return _channels_as_given(node, _result(node, pool(node.substitute(op_type, [image])), 3))


@contributed("NhwcMaxPool", (1, 1), extends="MaxPool")
def nhwc_max_pool(node: NodeContext) -> Tensor:
    node = node.substitute("MaxPool", node.inputs, channels_last=1)
    return _channels_as_given(node, windows.max_pool(node.substitute("MaxPool", [_channels_first(node, node[0])]))[0])


@contributed("QLinearConv", (8, 9), {"channels_last": 0}, extends="QLinearConv", channels_last=FLAG)
def qlinear_conv(node: NodeContext) -> Tensor:
    inputs = [_channels_first(node, node[0]), *node.inputs[1:]]
    return _channels_as_given(node, quantization.qlinear_conv(node.substitute("QLinearConv", inputs)))


@contributed("QLinearSoftmax", (4, 5), {"axis": -1, "opset": int}, required=("opset",))
def qlinear_softmax(node: NodeContext) -> Tensor:
    return _result(node, reductions.softmax(node.substitute("Softmax", [_real(node, 0)], node.get("opset"))), 3)


@contributed("QLinearConcat", (3, 2**31), extends="Concat")
def qlinear_concat(node: NodeContext) -> Tensor:
    require(len(node.inputs) % 3 == 2, "each of its parts needs a scale and a zero point")
    parts = [_real(node, first) for first in range(2, len(node.inputs), 3)]
    return _result(node, movement.concat(node.substitute("Concat", parts)), 0, like=2)


@contributed("QLinearWhere", (9, 9))
def qlinear_where(node: NodeContext) -> Tensor:
    return _result(node, node.op("select", condition=node[0], x=_real(node, 1), y=_real(node, 4)), 7, like=1)


@contributed("QGemm", (6, 9), {"alpha": 1.0, "transA": 0, "transB": 0}, transA=FLAG, transB=FLAG)
def quantized_gemm(node: NodeContext) -> Tensor:
    a, b, bias = _real(node, 0), _real(node, 3, 0 if node.get("transB") else 1), node.optional(6)
    if bias:
        bias = dequantized(node, bias, node.op("mul", a=node[1], b=node[4]), None, axis=-1)
    # The bias is in steps of the sums, so alpha scales it too.
    real = products.gemm(node.substitute("Gemm", [a, b, bias], beta=node.get("alpha")))
    return _result(node, real, 7) if node.optional(7) else real


def scaled_sums(node: NodeContext, sums: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None) -> Tensor:
    real = node.op("mul", a=node.cast(sums, a_scale.dtype), b=node.op("mul", a=a_scale, b=b_scale))
    return node.op("add", a=real, b=bias) if bias else real


@contributed("MatMulIntegerToFloat", (4, 7))
def matmul_integer_to_float(node: NodeContext) -> Tensor:
    require(node[2].info.size == 1 or node[2].rank > 1, "a_scale must be one value")
    sums = integer_product(node, node[0], node[1], node.optional(4), node.optional(5))
    return scaled_sums(node, sums, node[2], node[3], node.optional(6))


@contributed("DynamicQuantizeMatMul", (3, 5))
def dynamic_quantize_matmul(node: NodeContext) -> Tensor:
    a, scale, point = quantization.dynamic_quantize_linear(node)
    sums = integer_product(node, a, node[1], point, node.optional(3))
    return scaled_sums(node, sums, scale, node.cast(node[2], DType.FLOAT32), node.optional(4))


@contributed("DynamicQuantizeLSTM", (12, 12), outputs=(0, 3), extends="LSTM")
def dynamic_quantize_lstm(node: NodeContext) -> list[Tensor | None]:
    """The weights are dequantised. ONNX Runtime rounds the activations to 8 bits instead, which only adds noise."""

    def real(index: int, first: int) -> Tensor:
        require_rank(node[index], "its weights", 3, 3)
        scale, point = (
            node.reshape(it, (it.shape[0], 1, math.prod(it.shape[1:]))) for it in (node[first], node[first + 1])
        )
        centred = node.op("sub", a=node.cast(node[index], scale.dtype), b=node.cast(point, scale.dtype))
        return node.permute(node.op("mul", a=centred, b=scale), (0, 2, 1))

    return products.recurrent(node.substitute("LSTM", [node[0], real(1, 8), real(2, 10), *node.inputs[3:8]]))


@contributed("QEmbedLayerNormalization", (18, 18), {"epsilon": 1e-12}, outputs=(2, 2))
def quantized_embed_layer_norm(node: NodeContext) -> list[Tensor]:
    """Its three tables, gamma and beta come first, then the mask, then five scales and five zero points."""
    tables = [
        stored and dequantized(node, stored, node[8 + index], node[13 + index])
        for index, stored in enumerate(map(node.optional, range(2, 7)))
    ]
    inputs = [node[0], node.optional(1), *tables, node.optional(7)]
    return fused.embed_layer_norm(node.substitute("EmbedLayerNormalization", inputs))
