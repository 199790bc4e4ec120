"""Builtins with weights or windows."""

import math
from functools import partial
from typing import Any

from opwright.core.call import Convention
from opwright.core.dtypes import EIGHT_BIT
from opwright.core.status import refusal
from opwright.graph.form import Tensor
from opwright.importers.tflite.site import Site, builtin, unsupported

_ACTIVATIONS = ("none", "relu", "relu_n1_to_1", "relu6")
_PADDINGS = ("same_upper", "valid")
_WINDOW = "padding stride_w stride_h fused_activation_function"
_DILATED = f"{_WINDOW} dilation_w_factor dilation_h_factor"
_SAMPLING = "align_corners half_pixel_centers"
_DETECTION = """max_detections max_classes_per_detection num_classes use_regular_nms detections_per_class
nms_score_threshold nms_iou_threshold y_scale x_scale h_scale w_scale _output_quantized
_support_output_type_float_in_quantized_op"""


def _choice(site: Site, option: str, names: tuple[str, ...]) -> str:
    value: int = site.options[option]
    if not 0 <= value < len(names):
        raise unsupported(f"the option {option} = {value} is not supported", f"options.{option}")
    return names[value]


def fused_activation(site: Site) -> str:
    return _choice(site, "fused_activation_function", _ACTIVATIONS)


def activated(site: Site, tensor: Tensor) -> Tensor:
    """For operators that have no `activation` of their own."""
    function = fused_activation(site)
    return tensor if function == "none" else site.op("activation", {"function": function}, input=tensor)


def _geometry(site: Site, letters: str = "hw") -> dict[str, Any]:
    return {
        "strides": [site.options[f"stride_{letter}"] for letter in letters],
        "dilations": [site.options.get(f"dilation_{letter}_factor", 1) for letter in letters],
        "padding": _choice(site, "padding", _PADDINGS),
    }


def real_weights(site: Site, source: Tensor, weights: Tensor) -> Tensor:
    """A model whose weights alone are quantised runs in floats, on the weights' real values."""
    if source.dtype.is_float and weights.dtype in EIGHT_BIT and weights.info.quantization:
        return site.inner("dequantize", {"dtype": source.dtype}, input=weights)
    return weights


def _operands(site: Site, source: Tensor, bias: int = 2) -> dict[str, Tensor | None]:
    return {"input": source, "weights": real_weights(site, source, site[1]), "bias": site.optional(bias)}


def ranked(site: Site, index: int, rank: int) -> tuple[int, ...]:
    if len(shape := site[index].shape) != rank:
        raise refusal("rank", f"inputs[{index}]", f"input {index} must have rank {rank}, but is {list(shape)}")
    return shape


@builtin("CONV_2D", "Conv2DOptions", f"{_DILATED} quantized_bias_type")
def _conv2d(site: Site) -> Tensor:
    groups = ranked(site, 0, 4)[3] // max(ranked(site, 1, 4)[3], 1)
    params = {**_geometry(site), "groups": max(groups, 1), "activation": fused_activation(site)}
    return site.op("conv2d", {**params, "weights_layout": "OHWI"}, **_operands(site, site.image()))


# LiteRT takes the multiplier from the weights, since converters have written wrong ones.
@builtin("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", f"{_DILATED} depth_multiplier")
def _depthwise(site: Site) -> Tensor:
    params = {**_geometry(site), "activation": fused_activation(site), "weights_layout": "IHWO"}
    return site.op("depthwise_conv2d", params, **_operands(site, site.image()))


@builtin("CONV_3D", "Conv3DOptions", f"{_DILATED} stride_d dilation_d_factor")
def _conv3d(site: Site) -> Tensor:
    params = {**_geometry(site, "dhw"), "activation": fused_activation(site), "weights_layout": "DHWIO"}
    return site.op("conv3d", params, **_operands(site, site.image()))


def _transposed(site: Site, letters: str, weights_layout: str) -> Tensor:
    rank, geometry = len(letters) + 2, _geometry(site, letters)
    sizes, cells, filters = site.ints(0, rank)[1:-1], ranked(site, 2, rank)[1:-1], ranked(site, 1, rank)
    padding = []
    for letter, size, count, stride, dilation in zip(letters, sizes, cells, geometry["strides"], geometry["dilations"]):
        span = (filters[weights_layout.index(letter.upper())] - 1) * dilation + 1
        # The padding is that of the convolution which takes the output back to the input.
        covered = size if geometry["padding"] == "same_upper" else size - span + 1
        before = max((math.ceil(covered / max(stride, 1)) - 1) * stride + span - size, 0) // 2
        padding.append((before, max((count - 1) * stride + span - before - size, 0)))
    params = {
        **geometry,
        "padding": padding,
        "output_size": sizes,
        "activation": fused_activation(site),
        "weights_layout": weights_layout,
    }
    return site.op(f"conv_transpose{len(letters)}d", params, **_operands(site, site.image(2), bias=3))


builtin("TRANSPOSE_CONV", "TransposeConvOptions", f"{_WINDOW} quantized_bias_type")(
    partial(_transposed, letters="hw", weights_layout="OHWI")
)
builtin("CONV_3D_TRANSPOSE", "Conv3DOptions", f"{_DILATED} stride_d dilation_d_factor")(
    partial(_transposed, letters="dhw", weights_layout="DHWOI")
)


@builtin(
    "FULLY_CONNECTED",
    "FullyConnectedOptions",
    "fused_activation_function keep_num_dims asymmetric_quantize_inputs quantized_bias_type",
)
def _fully_connected(site: Site) -> Tensor:
    source, depth = site[0], ranked(site, 1, 2)[1]
    if not site.options["keep_num_dims"]:
        source = site.builder.reshape(source, (-1, depth))
    params = {"activation": fused_activation(site), "flattened_axes": 1, "keep_dims": True}
    return site.op("fully_connected", params, **_operands(site, source))


@builtin("BATCH_MATMUL", "BatchMatMulOptions", "adj_x adj_y asymmetric_quantize_inputs")
def _batch_matmul(site: Site) -> Tensor:
    params = {"transpose_a": site.options["adj_x"], "transpose_b": site.options["adj_y"]}
    return site.op("matmul", params, a=site[0], b=real_weights(site, site[0], site[1]))


def _pool(kind: str, site: Site) -> Tensor:
    params = {**_geometry(site), "kind": kind, "window": [site.options["filter_height"], site.options["filter_width"]]}
    # LiteRT pools the stored values, whatever the output's scale.
    pooled = site.inner("pool2d", params, input=site.image())
    return activated(site, pooled.tagged(quantization=site.declared[0].quantization))


for _name, _kind in (("AVERAGE_POOL_2D", "avg"), ("MAX_POOL_2D", "max"), ("L2_POOL_2D", "l2")):
    builtin(_name, "Pool2DOptions", f"{_WINDOW} filter_width filter_height")(partial(_pool, _kind))


@builtin("SOFTMAX", "SoftmaxOptions", "beta")
def _softmax(site: Site) -> Tensor:
    return site.op("softmax", {"beta": site.options["beta"]}, input=site[0])


@builtin("LOG_SOFTMAX", "LogSoftmaxOptions")
def _log_softmax(site: Site) -> Tensor:
    return site.op("log_softmax", input=site[0])


@builtin("L2_NORMALIZATION", "L2NormOptions")
def _l2_normalization(site: Site) -> Tensor:
    return site.op("l2_normalize", input=site[0])


@builtin("LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions", "radius bias alpha beta")
def _local_response_normalization(site: Site) -> Tensor:
    options = site.options
    params = {"size": 2 * options["radius"] + 1, "kappa": options["bias"], "alpha": options["alpha"]}
    return site.op("local_response_norm", {**params, "beta": options["beta"], "axis": -1}, input=site[0])


def _resize(mode: str, site: Site) -> Tensor:
    corners, centres = site.options["align_corners"], site.options["half_pixel_centers"]
    if corners and centres:
        raise unsupported("align_corners and half_pixel_centers exclude each other", "options.align_corners")
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    params = {"mode": mode, "sizes": site.ints(1, 2), "axes": [1, 2], "coordinates": coordinates}
    return site.inner("resize", params, input=site.image())


builtin("RESIZE_BILINEAR", "ResizeBilinearOptions", _SAMPLING)(partial(_resize, "linear"))
builtin("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions", _SAMPLING)(partial(_resize, "nearest"))


@builtin("custom TFLite_Detection_PostProcess", handled=_DETECTION)
def _detection_post_process(site: Site) -> list[Tensor]:
    options = site.options
    params = {
        **{name: options.get(name) for name in _DETECTION.split()[:5]},
        **{name: options.get(f"nms_{name}") for name in ("score_threshold", "iou_threshold")},
        "scales": [options.get(f"{letter}_scale") for letter in "yxhw"],
    }
    inputs = {port: site[index] for index, port in enumerate(("box_encodings", "class_scores", "anchors"))}
    return list(site.builder.emit("detection_post_process", params, inputs, None, Convention.TFLITE).values())
