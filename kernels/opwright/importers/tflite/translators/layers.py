"""Builtins with weights or windows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from opwright.core.call import Convention
from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.registry import builtin
from opwright.importers.tflite.translators.weights import packed_product, real_weights, scaled

_ACTIVATIONS = {name: name.lower() for name in ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")}
_PADDINGS = {"SAME": "same_upper", "VALID": "valid"}
_WINDOW = "padding stride_w stride_h fused_activation_function"
_DILATED = f"{_WINDOW} dilation_w_factor dilation_h_factor"
_SAMPLING = "align_corners half_pixel_centers"


def fused_activation(node: NodeContext) -> str:
    return node.choice("fused_activation_function", _ACTIVATIONS)


def activated(node: NodeContext, tensor: Tensor) -> Tensor:
    """For operators that have no `activation` of their own."""
    function = fused_activation(node)
    return tensor if function == "none" else node.op("activation", {"function": function}, input=tensor)


def geometry(node: NodeContext, letters: str = "hw") -> dict[str, Any]:
    return {
        "strides": [node.options[f"stride_{letter}"] for letter in letters],
        "dilations": [node.options.get(f"dilation_{letter}_factor", 1) for letter in letters],
        "padding": node.choice("padding", _PADDINGS),
    }


def _operands(node: NodeContext, source: Tensor, bias_index: int = 2) -> dict[str, Tensor | None]:
    weights = scaled(node[1]) if source.info.quantization else real_weights(node, node[1], source.dtype)
    bias = node.optional(bias_index)
    if bias is None and source.dtype is DType.INT16 and node.options.get("quantized_bias_type") == "INT32":
        # The type of the bias is that of the sums, which decides how they are rounded.
        bias = node.full(weights.shape[:1], 0, DType.INT32)
    return {"input": source, "weights": weights, "bias": bias}


@builtin("CONV_2D", "Conv2DOptions", f"{_DILATED} quantized_bias_type")
def _conv2d(node: NodeContext) -> Tensor:
    groups = node.ranked(0, 4)[3] // max(node.ranked(1, 4)[3], 1)
    params = {**geometry(node), "groups": max(groups, 1), "activation": fused_activation(node)}
    return node.op("conv2d", {**params, "weights_layout": "OHWI"}, **_operands(node, node.image()))


# LiteRT takes the multiplier from the weights, since converters have written wrong ones.
@builtin("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", f"{_DILATED} depth_multiplier")
def _depthwise(node: NodeContext) -> Tensor:
    params = {**geometry(node), "activation": fused_activation(node), "weights_layout": "IHWO"}
    return node.op("depthwise_conv2d", params, **_operands(node, node.image()))


@builtin("CONV_3D", "Conv3DOptions", f"{_DILATED} stride_d dilation_d_factor")
def _conv3d(node: NodeContext) -> Tensor:
    params = {**geometry(node, "dhw"), "activation": fused_activation(node), "weights_layout": "DHWIO"}
    return node.op("conv3d", params, **_operands(node, node.image()))


def transposed_convolution(node: NodeContext, layout: str, sizes: Sequence[int], *, source: int, bias: int) -> Tensor:
    """`layout` is that of the weights, and `sizes` are those of the output's spatial axes."""
    letters = "dhw"[-len(sizes) :]
    params, cells, filters = geometry(node, letters), node.ranked(source, len(layout)), node.ranked(1, len(layout))
    padding = []
    for letter, size, count, stride, dilation in zip(letters, sizes, cells[1:], params["strides"], params["dilations"]):
        span = (filters[layout.index(letter.upper())] - 1) * dilation + 1
        # The padding is that of the convolution which takes the output back to the input.
        covered = size if params["padding"] == "same_upper" else size - span + 1
        before = max((covered - 1) // max(stride, 1) * stride + span - size, 0) // 2
        padding.append((before, max((count - 1) * stride + span - before - size, 0)))
    params |= {"padding": padding, "output_size": sizes, "activation": fused_activation(node), "weights_layout": layout}
    return node.op(f"conv_transpose{len(letters)}d", params, **_operands(node, node.image(source), bias))


@builtin("TRANSPOSE_CONV", "TransposeConvOptions", f"{_WINDOW} quantized_bias_type")
def _transpose_conv(node: NodeContext) -> Tensor:
    return transposed_convolution(node, "OHWI", node.ints(0, 4)[1:-1], source=2, bias=3)


@builtin("CONV_3D_TRANSPOSE", "Conv3DOptions", f"{_DILATED} stride_d dilation_d_factor")
def _conv3d_transpose(node: NodeContext) -> Tensor:
    return transposed_convolution(node, "DHWOI", node.ints(0, 5)[1:-1], source=2, bias=3)


@builtin(
    "FULLY_CONNECTED",
    "FullyConnectedOptions",
    "fused_activation_function keep_num_dims asymmetric_quantize_inputs quantized_bias_type",
    takes=("blocks",),
)
def _fully_connected(node: NodeContext) -> Tensor:
    source, depth = node[0], node.ranked(1, 2)[1]
    if not node.options["keep_num_dims"]:
        source = node.builder.reshape(source, (-1, depth))
    if product := packed_product(node, source):
        return activated(node, product)
    params = {"activation": fused_activation(node), "flattened_axes": 1, "keep_dims": True}
    return node.op("fully_connected", params, **_operands(node, source))


@builtin("BATCH_MATMUL", "BatchMatMulOptions", "adj_x adj_y asymmetric_quantize_inputs")
def _batch_matmul(node: NodeContext) -> Tensor:
    params = {"transpose_a": node.options["adj_x"], "transpose_b": node.options["adj_y"]}
    if node.declared[0].dtype is DType.INT32:
        # For raw sums LiteRT multiplies the stored values as they are, whatever their zero points.
        raw = {"dtype": DType.INT32}
        return node.builder.op("matmul", params, output=raw, a=node.stored(0), b=node.stored(1))
    return node.op("matmul", params, a=node[0], b=real_weights(node, node[1], node[0].dtype))


def pool_params(node: NodeContext, kind: str) -> dict[str, Any]:
    return {**geometry(node), "kind": kind, "window": [node.options["filter_height"], node.options["filter_width"]]}


def _pool(kind: str, node: NodeContext) -> Tensor:
    # LiteRT pools the stored values, whatever the output's scale.
    pooled = node.inner("pool2d", pool_params(node, kind), input=node.image())
    return activated(node, pooled.tagged(quantization=node.declared[0].quantization))


for _name, _kind in (("AVERAGE_POOL_2D", "avg"), ("MAX_POOL_2D", "max"), ("L2_POOL_2D", "l2")):
    builtin(_name, "Pool2DOptions", f"{_WINDOW} filter_width filter_height")(partial(_pool, _kind))


@builtin("SOFTMAX", "SoftmaxOptions", "beta")
def _softmax(node: NodeContext) -> Tensor:
    # LiteRT's result spans the stored values, whatever scale the file states.
    params, output = {"beta": node.options["beta"]}, {"dtype": node.declared[0].dtype}
    return node.builder.op("softmax", params, convention=Convention.TFLITE, output=output, input=node[0])


@builtin("LOG_SOFTMAX", "LogSoftmaxOptions")
def _log_softmax(node: NodeContext) -> Tensor:
    return node.inner("log_softmax", input=node[0])


@builtin("L2_NORMALIZATION", "L2NormOptions")
def _l2_normalization(node: NodeContext) -> Tensor:
    return node.inner("l2_normalize", input=node[0])


@builtin("LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions", "radius bias alpha beta")
def _local_response_normalization(node: NodeContext) -> Tensor:
    options = node.options
    params = {"size": 2 * options["radius"] + 1, "kappa": options["bias"], "alpha": options["alpha"]}
    return node.op("local_response_norm", {**params, "beta": options["beta"], "axis": -1}, input=node[0])


def _resize(mode: str, node: NodeContext) -> Tensor:
    corners, centres = node.options["align_corners"], node.options["half_pixel_centers"]
    if corners and centres:
        raise unsupported("align_corners and half_pixel_centers exclude each other", "options.align_corners")
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    params = {"mode": mode, "sizes": node.ints(1, 2), "axes": [1, 2], "coordinates": coordinates}
    return node.inner("resize", params, input=node.image())


builtin("RESIZE_BILINEAR", "ResizeBilinearOptions", _SAMPLING)(partial(_resize, "linear"))
builtin("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions", _SAMPLING)(partial(_resize, "nearest"))
