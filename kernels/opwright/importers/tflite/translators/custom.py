"""The custom operators that published models hold."""

from typing import Any

from flatbuffers import flexbuffers

from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.table import builtin

_MOST_OPTIONS = 64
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
