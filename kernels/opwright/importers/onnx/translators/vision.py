"""Resizing, sampling and detection."""

from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext, require
from opwright.importers.onnx.registry import ANY, FLAG, translates

_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


@translates("Upsample", mode=("nearest", "linear", "bilinear"), scales=ANY)
def upsample(node: NodeContext) -> Tensor:
    scales = node.get("scales") or node.numbers(1) or []
    require(len(scales) == node[0].rank, f"there are {len(scales)} scales for {node[0].rank} axes")
    params = {"mode": node.get("mode"), "scales": scales, "coordinates": "asymmetric"}
    if node.get("mode") != "nearest":
        return node.op("resize", params, input=node[0])
    # Before opset 11, nearest rounds down where it enlarges and up where it shrinks.
    result = node[0]
    for rounding, pick in (("ceil", min), ("floor", max)):
        part = [pick(scale, 1.0) for scale in scales]
        if any(scale != 1 for scale in part):
            result = node.op("resize", {**params, "scales": part, "nearest_rounding": rounding}, input=result)
    return result


@translates(
    "Resize",
    mode=("nearest", "linear", "cubic"),
    coordinate_transformation_mode=_COORDINATES,
    nearest_mode=("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
    antialias=FLAG,
    axes=ANY,
    cubic_coeff_a=ANY,
    exclude_outside=FLAG,
    extrapolation_value=ANY,
)
def resize(node: NodeContext) -> Tensor:
    if node.opset < 11:
        return upsample(node)
    coordinates, sizes = node.get("coordinate_transformation_mode"), node.ints(3) or None
    params = {
        "mode": node.get("mode"),
        "sizes": sizes,
        "scales": None if sizes else node.numbers(2) or None,
        "axes": node.get("axes") or list(range(node[0].rank)),
        "coordinates": coordinates,
        "nearest_rounding": node.get("nearest_mode"),
        "cubic_a": node.get("cubic_coeff_a"),
        "antialias": node.flag("antialias") and node.get("mode") != "nearest",
        "exclude_outside": node.flag("exclude_outside"),
        "border_value": node.get("extrapolation_value"),
        "roi": node.numbers(1) or None if coordinates == "tf_crop_and_resize" else None,
        "aspect": node.get("keep_aspect_ratio_policy") if sizes else None,
    }
    return node.op("resize", params, input=node[0])


@translates(
    "RoiAlign",
    mode=("avg", "max"),
    coordinate_transformation_mode=("half_pixel", "output_half_pixel"),
    output_height=ANY,
    output_width=ANY,
    sampling_ratio=ANY,
    spatial_scale=ANY,
)
def roi_align(node: NodeContext) -> Tensor:
    params = {
        "kind": node.get("mode"),
        "pooled_size": (node.get("output_height"), node.get("output_width")),
        "sampling_ratio": node.get("sampling_ratio"),
        "spatial_scale": node.get("spatial_scale"),
        "half_pixel": node.get("coordinate_transformation_mode") == "half_pixel",
    }
    return node.op("roi_align", params, input=node[0], rois=node[1], batch_indices=node[2])


@translates("MaxRoiPool", pooled_shape=ANY, spatial_scale=ANY)
def max_roi_pool(node: NodeContext) -> Tensor:
    params = {"pooled_size": node.get("pooled_shape"), "spatial_scale": node.get("spatial_scale"), "inclusive": True}
    return node.op("roi_pool", params, input=node[0], rois=node[1])


@translates(
    "GridSample",
    mode=("linear", "nearest", "cubic", "bilinear", "bicubic"),
    padding_mode=("zeros", "border", "reflection"),
    align_corners=FLAG,
)
def grid_sample(node: NodeContext) -> Tensor:
    params = {
        "mode": node.get("mode").removeprefix("bi"),
        "padding_mode": node.get("padding_mode"),
        "align_corners": node.flag("align_corners"),
    }
    return node.op("grid_sample", params, input=node[0], grid=node[1])


@translates("NonMaxSuppression", center_point_box=FLAG)
def non_max_suppression(node: NodeContext) -> list[Tensor]:
    params = {
        "max_output_boxes_per_class": max(node.number(2, 0), 0),
        "iou_threshold": node.number(3, 0.0),
        "score_threshold": node.number(4),
        "center_point_box": node.flag("center_point_box"),
    }
    return list(node.emit("non_max_suppression", params, {"boxes": node[0], "scores": node[1]}).values())
