"""The custom operators that published models hold: TensorFlow's detection, and MediaPipe's three."""

import struct
from functools import partial
from typing import Any

from flatbuffers import flexbuffers

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.registry import builtin
from opwright.importers.tflite.schema import enum_names
from opwright.importers.tflite.translators.layers import (
    activated,
    fused_activation,
    geometry,
    pool_params,
    transposed_convolution,
)

_MOST_OPTIONS = 64
_POOLING = ("padding", "stride_w", "stride_h", "filter_width", "filter_height", "fused_activation_function")
_DETECTION_LIMITS = "max_detections max_classes_per_detection num_classes use_regular_nms detections_per_class"
_DETECTION = f"""{_DETECTION_LIMITS} nms_score_threshold nms_iou_threshold y_scale x_scale h_scale w_scale
_output_quantized _support_output_type_float_in_quantized_op"""


def _flexbuffer_numbers(data: bytes) -> dict[str, Any]:
    entries = flexbuffers.GetRoot(data).AsMap
    if len(entries) > _MOST_OPTIONS:
        raise ValueError(f"it has {len(entries)} entries")
    pairs = ((entries.Keys[index].AsKey, entries.Values[index]) for index in range(len(entries)))
    return {key: value.Value if value.IsNumeric or value.IsBool else "no number" for key, value in pairs}


@builtin("custom TFLite_Detection_PostProcess", handled=_DETECTION, parse_custom=_flexbuffer_numbers)
def _detection_post_process(node: NodeContext) -> list[Tensor]:
    options = node.options
    params = {
        **{name: options.get(name) for name in _DETECTION_LIMITS.split()},
        **{name: options.get(f"nms_{name}") for name in ("score_threshold", "iou_threshold")},
        "scales": [options.get(f"{letter}_scale") for letter in "yxhw"],
    }
    return node.several("detection_post_process", params, box_encodings=node[0], class_scores=node[1], anchors=node[2])


def _c_options(names: tuple[str, ...], data: bytes) -> dict[str, Any]:
    """MediaPipe stores LiteRT's C structures as they lie in memory. What follows `names` is worked out in a run."""
    options: dict[str, Any] = dict(zip(names, struct.unpack_from(f"<{len(names)}i", data)))
    options["padding"] = {1: "SAME", 2: "VALID"}.get(options["padding"], options["padding"])
    number = options.get("fused_activation_function", 0)
    return options | {"fused_activation_function": enum_names("ActivationFunctionType").get(number, number)}


@builtin(
    "custom Convolution2DTransposeBias", handled=" ".join(_POOLING), parse_custom=partial(_c_options, _POOLING[:3])
)
def _transposed_convolution(node: NodeContext) -> Tensor:
    cells, filters, planned = node.ranked(0, 4)[1:3], node.ranked(1, 4)[1:3], node.declared_inputs[0]
    sizes = []
    for count, span, stride in zip(cells, filters, geometry(node)["strides"]):
        overlap = max(span - (count - 1) % max(stride, 1) - 1, 0) if node.options["padding"] == "SAME" else 0
        sizes.append(stride * (count - 1) + span - overlap)
    # That is the rule of MediaPipe's own kernel, which its delegates do not follow for odd sizes. The file decides.
    if planned and planned.shape[1:3] == cells and node.declared[0].rank == 4:
        sizes = list(node.declared[0].shape[1:3])
    return transposed_convolution(node, "OHWI", sizes, source=0, bias=2)


@builtin("custom MaxPoolingWithArgmax2D", handled=" ".join(_POOLING), parse_custom=partial(_c_options, _POOLING))
def _max_pool_with_indices(node: NodeContext) -> list[Tensor]:
    params = {**pool_params(node, "max"), "indices": True, "index_scope": "window"}
    pooled, indices = node.several("pool2d", params, input=node.image())
    # The indices are floats, with a tenth added so that they truncate safely.
    nudged = node.inner("add", a=node.cast(indices, DType.FLOAT32), b=node.builder.constant(0.1, DType.FLOAT32))
    return [activated(node, pooled), nudged]


@builtin("custom MaxUnpooling2D", handled=" ".join(_POOLING), parse_custom=partial(_c_options, _POOLING))
def _max_unpool(node: NodeContext) -> Tensor:
    params, (batch, height, width, channels) = pool_params(node, "max"), node.ranked(0, 4)
    rows, columns = params["window"]
    if params["strides"] != params["window"] or fused_activation(node) != "none":
        raise unsupported("its strides must equal its window, and it takes no activation", "options")
    spread = (batch, height, 1, width, 1, channels)
    indices = node.builder.reshape(node.cast(node[1], DType.INT32), spread)
    cells = node.inner("range", {"end": rows * columns, "dtype": DType.INT32})
    is_chosen = node.inner("equal", a=indices, b=node.builder.reshape(cells, (rows, 1, columns, 1)))
    placed = node.selected(is_chosen, node.builder.reshape(node[0], spread), node.builder.constant(0, node[0].dtype))
    return node.builder.reshape(placed, (batch, height * rows, width * columns, channels))
