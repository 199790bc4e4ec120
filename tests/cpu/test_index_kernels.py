"""Kernels whose data decides where they read or write: gathers, scatters, RoI align and suppression."""

import itertools

import numpy as np
import pytest

import opwright
from tests.cpu.comparison import check, values
from tests.cpu.harness import fenced
from tests.graph.support import refused
from tests.support import reference

rng = np.random.default_rng(0)
RULES = [
    {"out_of_range": outside, "negative_indices": wraps} for outside in ("skip", "clamp") for wraps in (False, True)
]


def wild_indices(*shape, dtype="int64"):
    limits = np.iinfo(dtype)
    return rng.choice([*range(-7, 8), limits.min, limits.max], shape).astype(dtype)


@pytest.mark.parametrize("rules", RULES)
def test_gathers_at_any_index(rules):
    for width in (1, 3, 37):
        x = values(rng, (2, 5, 4, width))
        for operator, params, shape in [
            ("gather_nd", {}, (9, 3)),
            ("gather_nd", {"batch_dims": 1}, (2, 3, 3, 2)),
            ("gather", {"axis": 2, "batch_dims": 2}, (2, 5, 3)),
            ("gather_elements", {"axis": 1}, (2, 7, 4, width)),
            ("gather_elements", {"axis": 3}, (2, 5, 4, 2)),
        ]:
            indices = wild_indices(*shape, dtype="int32" if width == 3 else "int64")
            check(operator, {"params": params | rules}, "take_located_rows", exact=True, input=x, indices=indices)


@pytest.mark.parametrize(
    ("dtype", "reduction"),
    [("float32", "update"), ("uint8", "update"), ("float32", "add"), ("float32", "max"), ("int32", "mul")],
)
def test_scatters_with_repeated_and_wild_indices(dtype, reduction):
    for rules, width in itertools.product(RULES, (1, 19, 1030)):
        x, params = values(rng, (5, 4, width), dtype), {"reduction": reduction, **rules}
        given = {"indices": wild_indices(30, 2), "updates": values(rng, (30, width), dtype)}
        check("scatter", {"params": params}, "put_rows", exact=True, input=x, **given)
        given = {"indices": wild_indices(5, 9, width), "updates": values(rng, (5, 9, width), dtype)}
        check("scatter_elements", {"params": params | {"axis": 1}}, "put_rows", exact=True, input=x, **given)


def test_an_index_out_of_range_is_refused_as_by_the_reference():
    x, indices = np.zeros((3, 4), np.float32), np.array([[1, 2], [0, 4], [-3, 0]])
    for operator, more in (("gather_nd", {}), ("gather_elements", {}), ("scatter", {"updates": x[:, 0].copy()})):
        call = {"convention": "onnx", "params": {"axis": 1} if operator == "gather_elements" else {}}
        ours, theirs = (
            refused(opwright.compute, operator, call | {"backend": backend}, input=x, indices=indices, **more)
            for backend in ("cpu", "reference")
        )
        assert ours == theirs
        assert "indices[1, 1] is 4" in ours.description
        check(operator, call, None, exact=True, input=x, indices=indices % 3, **more)


@pytest.mark.parametrize("kind", ["avg", "max"])
def test_regions_inside_across_and_beyond_the_map(kind):
    shapes = [("NCHW", (2, 3, 7, 9)), ("NHWC", (2, 1, 1, 70))]
    for (layout, shape), convention, samples in itertools.product(shapes, ("acl", "onnx"), (0, 2)):
        rois = np.hstack([rng.integers(0, 2, (20, 1)), rng.uniform(-8, 25, (20, 4))]).astype(np.float32)
        params = {"kind": kind, "pooled_size": [2, 3], "sampling_ratio": samples, "spatial_scale": 0.5}
        call = {"convention": convention, "params": params, "inputs": {"input": {"layout": layout}}}
        check("roi_align", call, "align_regions", absolute=5e-7, input=values(rng, shape, special=0), rois=rois)


@pytest.mark.parametrize("centred", [False, True])
def test_suppression_keeps_the_same_boxes_as_the_reference(centred):
    limits = [{}, {"max_output_boxes_per_class": 17}, {"score_threshold": 0.5}, {"score_threshold": 1e9}]
    for count, iou, limit in itertools.product((1, 150), (0, 0.25, 0.5), limits):
        # Whole coordinates and few scores make ties of both kinds.
        boxes = rng.integers(0, 12, (2, count, 4)).astype(np.float32)
        boxes[0, 0, 0] = np.nan
        scores = rng.choice([0.0, -0.0, 0.5, 0.7, 0.9, -1, np.nan], (2, 3, count)).astype(np.float32)
        call = {"params": {"iou_threshold": iou, "center_point_box": centred, **limit}}
        ours = opwright.compute(
            "non_max_suppression", call | {"backend": "cpu"}, boxes=fenced(boxes), scores=fenced(scores)
        )
        np.testing.assert_array_equal(
            ours, reference("non_max_suppression", call, boxes=boxes, scores=scores), strict=True
        )
