"""Operators that keep the best of overlapping boxes."""

import numpy as np

from opwright.core.dtypes import FLOATS, Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Floats, Int, Number, OneInt
from opwright.core.tensor import Quantization
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import real_values, stored_values
from opwright.numerics.quantized import check_real, requantized
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator, Port, value_port
from opwright.ops.detection.boxes import BoxTransformParams, moved_boxes
from opwright.ops.detection.common import as_nhwc, check_fraction, check_positive, check_shape, plain_info
from opwright.ops.registry import register

_EIGHTHS = Quantization.model_construct(scale=(0.125,), zero_point=(0,))
"""How ACL quantises box coordinates."""


class SuppressionParams(Params):
    max_output_boxes_per_class: OneInt | None = None
    """Left out, there is no limit."""
    iou_threshold: Number = 0
    """A box is dropped if its intersection over union with a better one is above this."""
    score_threshold: Number | None = None
    """Only boxes that score above this count."""
    center_point_box: bool = False
    """Whether a box is (x centre, y centre, width, height), rather than two opposite corners."""


class PostProcessParams(Params):
    max_detections: Int
    score_threshold: float
    """Only boxes that score at least this count."""
    iou_threshold: float
    """A box is dropped if its intersection over union with a better one is above this."""
    scales: Floats
    """What the encodings (y, x, h, w) are divided by."""
    max_classes_per_detection: Int = 1
    num_classes: Int | None = None
    """Left out, one less than the columns of class_scores, whose first is then the background."""
    use_regular_nms: bool = False
    """Whether each class is suppressed on its own, rather than all boxes by their best class."""
    detections_per_class: Int = 100
    """With use_regular_nms."""


class ProposalParams(Params):
    image_size: Floats
    """The picture's height and width."""
    image_scale: float = 1.0
    """How much the picture was enlarged; it multiplies min_size."""
    spatial_scale: float = 1.0
    """Cells of the map for each pixel."""
    pre_nms_top_n: Int = 6000
    """How many of the best anchors are looked at."""
    post_nms_top_n: Int = 300
    """The most proposals."""
    iou_threshold: float = 0.7
    """A box is dropped if its intersection over union with a better one is above this."""
    min_size: float = 16.0
    """Boxes with a shorter side are dropped before the suppression."""


def best_first(scores: Array) -> Array:
    """Along the last axis. Among equals the lower index leads, and NaN comes last."""
    return np.argsort(-scores, kind="stable")


def suppress(boxes: Array, candidates: Array, threshold: float, most: int, inclusive: bool = False) -> Array:
    """Of the candidates, which index boxes (low, low, high, high) and come best first, those that survive.

    Overlaps are taken in float32, as every framework takes them, since ties with the threshold are common.
    """
    corners = boxes[candidates].astype(np.float32)
    low, high = corners[:, :2], corners[:, 2:] + np.float32(inclusive)
    areas = (high - low).prod(1)
    kept: list[int] = []
    left = np.arange(len(candidates))
    while left.size and len(kept) < most:
        best, left = left[0], left[1:]
        kept.append(best)
        shared = np.maximum(np.minimum(high[left], high[best]) - np.maximum(low[left], low[best]), 0).prod(1)
        left = left[~(shared / (areas[left] + areas[best] - shared) > np.float32(threshold))]
    return candidates[kept]


class NonMaxSuppression(Operator[SuppressionParams]):
    """Greedy suppression for each batch item and class. Each int64 row is (item, class, box), best first within
    a class. The data decides how many rows there are; validate gives the most."""

    name = "non_max_suppression"
    aliases = ("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "nms")
    params = SuppressionParams
    inputs = (
        Port("boxes", "[N, R, 4]."),
        Port("scores", "[N, classes, R]."),
        *map(value_port, ("max_output_boxes_per_class", "iou_threshold", "score_threshold")),
    )
    bounded_outputs = True
    example = Example(
        {"max_output_boxes_per_class": 3, "iou_threshold": 0.5},
        {
            "boxes": {"shape": [1, 3, 4], "dtype": "float32", "data": [0, 0, 4, 4, 0, 1, 4, 5, 6, 6, 8, 8]},
            "scores": {"shape": [1, 2, 3], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: SuppressionParams) -> tuple[SuppressionParams, Infos]:
        rules.dtype("boxes", FLOATS)
        rules.dtype("scores", FLOATS)
        check_fraction(rules, "iou_threshold", params.iou_threshold)
        if check_shape(rules, "boxes", "N", "R", 4):
            check_shape(rules, "scores", rules.inputs["boxes"].shape[0], "classes", rules.inputs["boxes"].shape[1])
        rules.stop_if_broken()
        batch, classes, count = rules.inputs["scores"].shape
        most = params.max_output_boxes_per_class
        most = count if most is None else min(max(most, 0), count)
        output = plain_info((batch * classes * most, 3), DType.INT64)
        return params.replace(max_output_boxes_per_class=most), {"output": output}

    def reference(self, node: Node[SuppressionParams], inputs: Arrays) -> Arrays:
        params, boxes, scores = node.params, inputs["boxes"].astype(np.float32), inputs["scores"].astype(np.float32)
        first, second = boxes[..., :2], boxes[..., 2:]
        if params.center_point_box:
            corners = np.concatenate([first - second / 2, first + second / 2], -1)
        else:
            corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
        rows = []
        for item, label in np.ndindex(scores.shape[:2]):
            order = best_first(scores[item, label])
            if params.score_threshold is not None:
                order = order[scores[item, label, order] > np.float32(params.score_threshold)]
            kept = suppress(corners[item], order, params.iou_threshold, params.max_output_boxes_per_class or 0)
            rows.append(np.stack(np.broadcast_arrays(item, label, kept), 1))
        return {"output": np.concatenate(rows).astype(np.int64)}

    def work(self, node: Node[SuppressionParams]) -> int:
        return 10 * node.inputs["scores"].size * (1 + (node.params.max_output_boxes_per_class or 0))


def _detections(boxes: Array, scores: Array, params: PostProcessParams) -> tuple[Array, Array]:
    """The boxes that survive, best first, and a row of classes for each."""

    def survivors(ranking: Array, most: int) -> Array:
        order = best_first(ranking)
        return suppress(boxes, order[ranking[order] >= np.float32(params.score_threshold)], params.iou_threshold, most)

    if not params.use_regular_nms:
        kept = survivors(scores.max(1), params.max_detections)
        return kept, best_first(scores[kept])[:, : params.max_classes_per_detection]
    by_class = [survivors(column, params.detections_per_class) for column in scores.T]
    kept, labels = np.concatenate(by_class), np.repeat(np.arange(len(by_class)), [len(part) for part in by_class])
    order = best_first(scores[kept, labels])[: params.max_detections]
    return kept[order], labels[order, None]


class DetectionPostProcess(Operator[PostProcessParams]):
    """TFLite's SSD step: decodes boxes against anchors and suppresses overlaps. The float32 outputs come best first,
    filled with zeros to max_detections * max_classes_per_detection rows."""

    name = "detection_post_process"
    aliases = ("DetectionPostProcessLayer", "TFLite_Detection_PostProcess")
    params = PostProcessParams
    inputs = (
        Port("box_encodings", "[1, R, 4]: (y, x, h, w). Further columns are ignored."),
        Port("class_scores", "[1, R, classes + 1], or without the background column."),
        Port("anchors", "[R, 4]: (y, x, h, w)."),
    )
    outputs = (
        Port("boxes", "[1, rows, 4]: (ymin, xmin, ymax, xmax)."),
        Port("classes", "[1, rows], counted without the background."),
        Port("scores", "[1, rows]."),
        Port("count", "[1]: how many boxes were detected."),
    )
    example = Example(
        {"max_detections": 3, "score_threshold": 0.2, "iou_threshold": 0.5, "scales": [10, 10, 5, 5]},
        {
            "box_encodings": {"shape": [1, 6, 4], "dtype": "float32"},
            "class_scores": {"shape": [1, 6, 3], "dtype": "float32"},
            "anchors": {"shape": [6, 4], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: PostProcessParams) -> tuple[PostProcessParams, Infos]:
        for port in rules.inputs:
            check_real(rules, port)
        for name in ("max_detections", "max_classes_per_detection", "detections_per_class"):
            rules.at_least(name, getattr(params, name), 1)
        check_fraction(rules, "iou_threshold", params.iou_threshold)
        scales = rules.per_axis("scales", params.scales, 4)
        check_positive(rules, "scales", *scales)
        if check_shape(rules, "anchors", "R", 4):
            count, encodings = rules.inputs["anchors"].shape[0], rules.inputs["box_encodings"].shape
            check_shape(rules, "box_encodings", 1, count, max((4, *encodings[2:3])))
            check_shape(rules, "class_scores", 1, count, "classes + 1")
        rules.stop_if_broken()
        columns = rules.inputs["class_scores"].shape[2]
        classes = columns - 1 if params.num_classes is None else params.num_classes
        message = f"class_scores has {columns} columns for {classes} classes; it needs one each, and may lead with one"
        rules.require(classes >= 1 and columns - classes in (0, 1), "class_count", "params.num_classes", message)
        rows = params.max_detections * params.max_classes_per_detection
        shapes = {"boxes": (1, rows, 4), "classes": (1, rows), "scores": (1, rows), "count": (1,)}
        outputs = {name: plain_info(shape) for name, shape in shapes.items()}
        return params.replace(scales=scales, num_classes=classes), outputs

    def reference(self, node: Node[PostProcessParams], inputs: Arrays) -> Arrays:
        params, real = node.params, {port: real_values(array, node.inputs[port]) for port, array in inputs.items()}
        encodings, anchors = real["box_encodings"][0, :, :4] / np.array(params.scales), real["anchors"]
        centres = encodings[:, :2] * anchors[:, 2:] + anchors[:, :2]
        halves = np.exp(encodings[:, 2:]) * anchors[:, 2:] / 2
        boxes = np.hstack([centres - halves, centres + halves])
        scores = real["class_scores"][0, :, -(params.num_classes or 0) :].astype(np.float32)
        kept, labels = _detections(boxes, scores, params)
        each = 1 if params.use_regular_nms else params.max_classes_per_detection
        rows = np.arange(len(kept))[:, None] * each + np.arange(labels.shape[1])
        results = {name: np.zeros(info.shape, np.float32) for name, info in node.outputs.items()}
        results["boxes"][0, rows] = boxes[kept, None]
        results["classes"][0, rows] = labels
        results["scores"][0, rows] = scores[kept[:, None], labels]
        results["count"][0] = len(kept)
        return results

    def work(self, node: Node[PostProcessParams]) -> int:
        params, (_, count, columns) = node.params, node.inputs["class_scores"].shape
        each = columns * min(params.detections_per_class, count) if params.use_regular_nms else params.max_detections
        return 10 * max(count, 1) * (columns + min(each, count * columns))

    def error_bound(self, node: Node[PostProcessParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 16)


class GenerateProposals(Operator[ProposalParams]):
    """Faster R-CNN's proposals for one picture: anchors at every cell, moved by deltas, then suppressed. The data
    decides how many there are; validate gives the most."""

    name = "generate_proposals"
    aliases = ("GenerateProposalsLayer",)
    params = ProposalParams
    inputs = (
        Port("scores", "A map with one channel for each anchor."),
        Port("deltas", "A map with four channels for each anchor: (dx, dy, dw, dh)."),
        Port("anchors", "[A, 4]: (x1, y1, x2, y2) at the first cell."),
    )
    outputs = (
        Port("proposals", "[n, 5]: (0, x1, y1, x2, y2), best first."),
        Port("proposal_scores", "[n]."),
        Port("count", "[1]: n, as uint32."),
    )
    bounded_outputs = True
    example = Example(
        {"image_size": [64, 64], "spatial_scale": 0.0625, "min_size": 4},
        {
            "scores": {"shape": [1, 2, 3, 3], "dtype": "float32", "layout": "NCHW"},
            "deltas": {"shape": [1, 8, 3, 3], "dtype": "float32", "layout": "NCHW"},
            "anchors": {"shape": [2, 4], "dtype": "float32", "data": [0, 0, 15, 15, -8, 0, 23, 15]},
        },
    )

    def infer(self, rules: Rules, params: ProposalParams) -> tuple[ProposalParams, Infos]:
        for port in rules.inputs:
            check_real(rules, port)
        scores = rules.image("scores")
        rules.inputs["deltas"] = rules.inputs["deltas"].replace(layout=rules.inputs["deltas"].layout or scores.layout)
        deltas, size = rules.image("deltas"), rules.per_axis("image_size", params.image_size, 2)
        check_positive(rules, "image_size", *size)
        for name in ("image_scale", "spatial_scale", "pre_nms_top_n", "post_nms_top_n"):
            check_positive(rules, name, getattr(params, name))
        check_fraction(rules, "iou_threshold", params.iou_threshold)
        anchors, cells = scores.extent("C"), {letter: scores.extent(letter) for letter in "HW"}
        check_shape(rules, "scores", *scores.resized(N=1).shape)
        check_shape(rules, "deltas", *deltas.resized(N=1, C=4 * anchors, **cells).shape)
        check_shape(rules, "anchors", anchors, 4)
        most = min(params.pre_nms_top_n, params.post_nms_top_n, scores.size)
        proposals = plain_info((most, 5), scores.dtype)
        if scores.quantization:
            proposals = requantized(rules, proposals.replace(dtype=DType.UINT16, quantization=_EIGHTHS), "proposals")
        outputs = {
            "proposals": proposals,
            "proposal_scores": scores.replace(shape=(most,), layout=None),
            "count": plain_info((1,), DType.UINT32),
        }
        return params.replace(image_size=size), outputs

    def reference(self, node: Node[ProposalParams], inputs: Arrays) -> Arrays:
        params, infos = node.params, node.inputs
        stored = as_nhwc(inputs["scores"], infos["scores"])[0]
        order = best_first(real_values(stored, infos["scores"]).ravel())[: params.pre_nms_top_n]
        y, x, anchor = np.unravel_index(order, stored.shape) if order.size else (order, order, order)
        shifts = np.stack([x, y, x, y], 1) / params.spatial_scale
        anchors = real_values(inputs["anchors"], infos["anchors"])[anchor] + shifts
        deltas = real_values(as_nhwc(inputs["deltas"], infos["deltas"]).reshape(-1, 4)[order], infos["deltas"])
        boxes = moved_boxes(anchors, deltas, BoxTransformParams(image_size=params.image_size))
        large = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] + 1 >= params.min_size * params.image_scale).all(1))
        kept = suppress(boxes, large, params.iou_threshold, params.post_nms_top_n, inclusive=True)
        return {
            "proposals": stored_values(np.pad(boxes[kept], ((0, 0), (1, 0))), node.outputs["proposals"]),
            "proposal_scores": stored.ravel()[order[kept]],
            "count": np.array([len(kept)], np.uint32),
        }

    def work(self, node: Node[ProposalParams]) -> int:
        anchors = node.inputs["scores"].size
        return 20 * anchors + 10 * min(anchors, node.params.pre_nms_top_n) * node.outputs["proposal_scores"].size

    def error_bound(self, node: Node[ProposalParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 16)


register("detection", NonMaxSuppression(), DetectionPostProcess(), GenerateProposals())
