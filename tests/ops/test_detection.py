"""Detection operators, worked by hand."""

import math

import numpy as np
import pytest
from numpy import float32, int32, int64, uint8, uint16, uint32

import opwright
from tests.ops.worked import Quantized, check_refusal, check_value, computed, table, zeros
from tests.support import assert_refused

# The value at (y, x) is 4y + x, so a bilinear sample can be read off its position.
RAMP = np.arange(16, dtype=float32).reshape(4, 4)
NCHW, NHWC = {"input": RAMP[None, None]}, {"input": RAMP[None, :, :, None]}
ROOT = math.sqrt(2)
SSD = {"max_detections": 3, "score_threshold": 0.3, "iou_threshold": 0.5, "scales": [10, 10, 5, 5]}
# The second box moves by 0.1 and so overlaps the first by 9/11; the third doubles its height.
SSD_INPUTS = {
    "box_encodings": float32([[[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 5 * math.log(2), 0]]]),
    "class_scores": float32([[[1, 0.9, 0.1], [1, 0.2, 0.8], [1, 0.1, 0.3]]]),
    "anchors": float32([[0.5, 0.5, 1, 1], [0.5, 0.5, 1, 1], [5, 5, 1, 1]]),
}
PROPOSAL = {"image_size": [10, 30], "spatial_scale": 0.5, "min_size": 1, "iou_threshold": 0.6}
PROPOSAL_INPUTS = {
    "scores": float32([[[[0.5, 0.9, 0.1, 0.4]]]]),
    "deltas": zeros(1, 4, 1, 4),
    "anchors": float32([[0, 0, 9, 9]]),
}


def boxed(*box):
    return NHWC | {"boxes": float32([box]), "box_indices": int32([0])}


VALUES = [
    (
        "crop",
        {"start": {"x": 3, "y": 1}, "end": [4, 0], "extrapolation_value": -1},
        NHWC,
        float32([[[7], [-1]], [[3], [-1]]]),
    ),
    # Corners 0.4 * 3 and 0.6 * 3 snap to 1 and 2; the last sample mixes pixel 2 with the border.
    (
        "crop_resize",
        {"crop_size": [1, 4], "extrapolation_value": 100},
        boxed(0, 0.4, 0, 0.6),
        float32([[[[1], [1.5], [2], [51]]]]),
    ),
    ("crop_resize", {"crop_size": [2, 1], "method": "nearest"}, boxed(1, 0, 0, 1), float32([[[[12]], [[4]]]])),
    ("roi_align", {"pooled_size": [1, 2]}, NCHW | {"rois": float32([[0, 0, 0, 2, 2]])}, float32([[[[4.5, 5.5]]]])),
    # The first bin lies before the map; the second starts at -1 and is moved to 0.
    (
        "roi_align",
        {"pooled_size": [1, 2], "sampling_ratio": 1},
        NCHW | {"rois": float32([[0, -3, 0, 1, 2]])},
        float32([[[[0, 5]]]]),
    ),
    (
        "roi_align",
        {"pooled_size": 1},
        {
            "input": Quantized(uint8([[RAMP * 0], [RAMP]]), 0.5, 1),
            "rois": Quantized(uint16([[1, 0, 0, 16, 16]]), 0.125),
        },
        uint8([[[[5]]]]),
    ),
    (
        "roi_pool",
        {"pooled_size": [2, 2], "spatial_scale": 0.5, "layout": "NHWC"},
        NHWC | {"rois": uint16([[0, 1, 0, 7, 8], [0, 6, 6, 8, 8], [0, 20, 0, 24, 4]])},
        float32([[[5, 7], [13, 15]], [[0, 0], [0, 15]], [[0, 0], [0, 0]]])[..., None],
    ),
    (
        "bounding_box_transform",
        {"image_size": [12, 100], "weights": [2, 1, 1, 1], "correct_transform_coords": True},
        {"boxes": float32([[10, 0, 19, 9]]), "deltas": float32([[0, 0, 0, 0, 1, 0, 0, math.log(2)]])},
        float32([[10, 0, 19, 9, 15, 0, 24, 11]]),
    ),
    (
        "bounding_box_transform",
        {"image_size": [200, 200], "scale": 2, "apply_scale": True},
        {"boxes": float32([[20, 0, 38, 18]]), "deltas": zeros(1, 4)},
        float32([[20, 0, 40, 20]]),
    ),
    (
        "prior_box",
        {"min_sizes": [2], "max_sizes": [8], "aspect_ratios": [2, 1, 0.5], "variances": [1, 2, 3, 4]},
        {"input": zeros(1, 1, 1, 2), "image": zeros(1, 3, 10, 20)},
        float32(
            [
                [
                    edge
                    for x in (5, 15)
                    for w, h in ((1, 1), (2, 2), (ROOT, 1 / ROOT), (1 / ROOT, ROOT))
                    for edge in ((x - w) / 20, (5 - h) / 10, (x + w) / 20, (5 + h) / 10)
                ],
                [1, 2, 3, 4] * 8,
            ]
        ),
    ),
    (
        "non_max_suppression",
        {"iou_threshold": 0.5, "score_threshold": 0.1},
        {
            "boxes": float32([[[0, 0, 4, 4], [4, 5, 0, 1], [0, 0, 4, 2]]]),
            "scores": float32([[[0.9, 0.8, 0.7], [0, 1, 0.1]]]),
        },
        int64([[0, 0, 0], [0, 0, 2], [0, 1, 1]]),
    ),
    (
        "detection_post_process",
        SSD,
        SSD_INPUTS,
        [
            float32([[[0, 0, 1, 1], [4, 4.5, 6, 5.5], [0] * 4]]),
            float32([[0, 1, 0]]),
            float32([[0.9, 0.3, 0]]),
            float32([2]),
        ],
    ),
    (
        "detection_post_process",
        SSD | {"use_regular_nms": True, "max_detections": 2},
        SSD_INPUTS,
        [float32([[[0, 0, 1, 1], [0, 0.1, 1, 1.1]]]), float32([[0, 1]]), float32([[0.9, 0.8]]), float32([2])],
    ),
    (
        "detection_post_process",
        SSD | {"max_classes_per_detection": 2, "max_detections": 1},
        SSD_INPUTS,
        [float32([[[0, 0, 1, 1]] * 2]), float32([[0, 1]]), float32([[0.9, 0.1]]), float32([1])],
    ),
    # Boxes 11 wide lie 2 apart: neighbours overlap by 9/13, and the next but one by 7/15.
    (
        "generate_proposals",
        PROPOSAL,
        PROPOSAL_INPUTS,
        [float32([[0, 2, 0, 12, 9], [0, 6, 0, 16, 9]]), float32([0.9, 0.4]), uint32([2])],
    ),
    ("generate_proposals", PROPOSAL | {"image_scale": 11}, PROPOSAL_INPUTS, [zeros(0, 5), zeros(0), uint32([0])]),
]

REFUSALS = [
    ("crop", {"start": [0, 0], "end": [1, 1], "batch_index": 1}, NHWC, "batch_index", "input has 1 items"),
    ("crop_resize", {"crop_size": 2}, boxed(0, 0, 1), "shape", "boxes must be [R, 4], not [1, 3]"),
    ("roi_align", {"pooled_size": 2}, NCHW | {"rois": zeros(1, 4)}, "shape", "rois must be [R, 5]"),
    ("roi_pool", {"pooled_size": 0}, NCHW | {"rois": zeros(1, 5)}, "at_least", "pooled_size[0]"),
    (
        "bounding_box_transform",
        {"image_size": 9},
        {"boxes": zeros(1, 4), "deltas": zeros(1, 6)},
        "deltas_in_fours",
        "6 columns",
    ),
    ("prior_box", {"min_sizes": [4], "max_sizes": [2], "image_size": 9}, NCHW, "max_sizes", "no smaller"),
    ("non_max_suppression", {}, {"boxes": zeros(1, 3, 4), "scores": zeros(1, 3, 2)}, "shape", "[1, classes, 3]"),
    ("detection_post_process", SSD | {"num_classes": 5}, SSD_INPUTS, "class_count", "3 columns for 5 classes"),
    ("generate_proposals", PROPOSAL, PROPOSAL_INPUTS | {"anchors": zeros(2, 4)}, "shape", "anchors must be [1, 4]"),
]


@table(VALUES)
def test_a_worked_value(row):
    check_value(*row)


@table(REFUSALS)
def test_a_refusal(row):
    check_refusal(*row)


@pytest.mark.parametrize(
    ("roi", "rule", "code"),
    [
        ([1, 0, 0, 1, 1], "index_in_range", "INVALID_ARGUMENT"),
        ([0, 0, np.nan, 1, 1], "coordinates_finite", "INVALID_ARGUMENT"),
        ([0, 0, 0, 1e9, 1], "sample_count", "LIMIT_EXCEEDED"),
    ],
)
def test_an_impossible_region_is_refused(roi, rule, code):
    with pytest.raises(opwright.OpwrightError) as raised:
        computed("roi_align", {"pooled_size": 2}, rois=float32([roi]), **NCHW)
    assert_refused(raised.value.status, rule, "inputs.rois", code)
