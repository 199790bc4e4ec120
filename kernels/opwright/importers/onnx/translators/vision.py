"""Resizing and detection."""

from opwright.graph.form import Tensor
from opwright.importers.onnx.site import Site, require
from opwright.importers.onnx.table import ANY, translates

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
def upsample(site: Site) -> Tensor:
    scales = site.get("scales") or site.numbers(1) or []
    require(len(scales) == site[0].rank, f"there are {len(scales)} scales for {site[0].rank} axes")
    params = {"mode": site.get("mode"), "scales": scales, "coordinates": "asymmetric"}
    if site.get("mode") != "nearest":
        return site.op("resize", params, input=site[0])
    # Before opset 11, nearest rounds down where it enlarges and up where it shrinks.
    result = site[0]
    for rounding, pick in (("ceil", min), ("floor", max)):
        part = [pick(scale, 1.0) for scale in scales]
        if any(scale != 1 for scale in part):
            result = site.op("resize", {**params, "scales": part, "nearest_rounding": rounding}, input=result)
    return result


@translates(
    "Resize",
    mode=("nearest", "linear", "cubic"),
    coordinate_transformation_mode=_COORDINATES,
    nearest_mode=("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
    antialias=ANY,
    axes=ANY,
    cubic_coeff_a=ANY,
    exclude_outside=ANY,
    extrapolation_value=ANY,
)
def resize(site: Site) -> Tensor:
    if site.opset < 11:
        return upsample(site)
    coordinates, sizes = site.get("coordinate_transformation_mode"), site.ints(3) or None
    params = {
        "mode": site.get("mode"),
        "sizes": sizes,
        "scales": None if sizes else site.numbers(2) or None,
        "axes": site.get("axes") or list(range(site[0].rank)),
        "coordinates": coordinates,
        "nearest_rounding": site.get("nearest_mode"),
        "cubic_a": site.get("cubic_coeff_a"),
        "antialias": bool(site.get("antialias")) and site.get("mode") != "nearest",
        "exclude_outside": bool(site.get("exclude_outside")),
        "border_value": site.get("extrapolation_value"),
        "roi": site.numbers(1) or None if coordinates == "tf_crop_and_resize" else None,
        "aspect": site.get("keep_aspect_ratio_policy") if sizes else None,
    }
    return site.op("resize", params, input=site[0])


@translates(
    "RoiAlign",
    mode=("avg", "max"),
    coordinate_transformation_mode=("half_pixel", "output_half_pixel"),
    output_height=ANY,
    output_width=ANY,
    sampling_ratio=ANY,
    spatial_scale=ANY,
)
def roi_align(site: Site) -> Tensor:
    params = {
        "kind": site.get("mode"),
        "pooled_size": (site.get("output_height"), site.get("output_width")),
        "sampling_ratio": site.get("sampling_ratio"),
        "spatial_scale": site.get("spatial_scale"),
        "half_pixel": site.get("coordinate_transformation_mode") == "half_pixel",
    }
    return site.op("roi_align", params, input=site[0], rois=site[1], batch_indices=site[2])


@translates("NonMaxSuppression", center_point_box=(0, 1))
def non_max_suppression(site: Site) -> list[Tensor]:
    params = {
        "max_output_boxes_per_class": max(site.number(2, 0), 0),
        "iou_threshold": site.number(3, 0.0),
        "score_threshold": site.number(4),
        "center_point_box": bool(site.get("center_point_box")),
    }
    return list(site.emit("non_max_suppression", params, {"boxes": site[0], "scores": site[1]}).values())
