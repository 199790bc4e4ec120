"""Operators that pool each region of interest to one size."""

from typing import Any

import numpy as np

from opwright.core.dtypes import INTEGERS, NUMERIC, Array
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Int, Ints
from opwright.core.status import Code, refusal
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import real_values, stored_values
from opwright.numerics.quantized import check_real, requantized
from opwright.numerics.rounding import Rounding, round_to_integer
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import INPUT, Arity, Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.detection.common import (
    as_nhwc,
    batch_items,
    check_coordinates,
    check_positive,
    check_shape,
    from_nhwc,
    regions_of,
)
from opwright.ops.registry import register

_MOST_SAMPLES = 4096
"""Along one side of one bin. A box far larger than its map would otherwise take time without bound."""
_PORTS = (
    INPUT,
    Port("rois", "[R, 5]: (batch item, x1, y1, x2, y2); or [R, 4], with batch_indices."),
    Port("batch_indices", "[R]: the batch item of each region.", Arity.OPTIONAL),
)
_EXAMPLE = Example(
    {"pooled_size": [2, 2]},
    {
        "input": {"shape": [1, 2, 8, 8], "dtype": "float32", "layout": "NCHW"},
        "rois": {"shape": [2, 5], "dtype": "float32", "data": [0, 0, 0, 4, 4, 0, 2, 1, 7, 6]},
    },
)


class RoiParams(Params):
    pooled_size: Ints
    """Bins along the height and the width."""
    spatial_scale: float = 1.0
    """From the regions' coordinates to cells of the input."""


class RoiPoolParams(RoiParams):
    inclusive: bool = False
    """Whether a region runs from one rounded corner to the other, both included, and each bin takes every cell that
    it touches, as in ONNX's MaxRoiPool and torchvision."""


class RoiAlignKind(Choice):
    """max is ONNX's: the largest of the four weighted neighbours of any sample."""

    AVG = "avg"
    MAX = "max"


class RoiAlignParams(RoiParams):
    kind: RoiAlignKind = RoiAlignKind.AVG
    sampling_ratio: Int = 0
    """Samples along each side of a bin; 0 means the bin's size, rounded up."""
    half_pixel: bool = by_convention(False, onnx=True)
    """Whether regions move back by half a cell. Otherwise their sides are at least 1."""
    clamp_bins: bool = by_convention(True, onnx=False, pytorch=False, tflite=False)
    """Whether a bin's start is clamped to the map, and a bin wholly outside it is 0."""


def _pooled(rules: Rules, params: RoiParams) -> tuple[tuple[int, ...], Infos]:
    check_real(rules, "input")
    check_real(rules, "rois", NUMERIC)
    image = rules.image()
    size = rules.per_axis("pooled_size", params.pooled_size, 2, least=1)
    check_positive(rules, "spatial_scale", params.spatial_scale)
    apart = "batch_indices" in rules.inputs
    if check_shape(rules, "rois", "R", 4 if apart else 5) and apart:
        rules.dtype("batch_indices", INTEGERS)
        check_shape(rules, "batch_indices", rules.inputs["rois"].shape[0])
    rules.stop_if_broken()
    return size, {"output": requantized(rules, regions_of(image, rules.inputs["rois"].shape[0], size))}


def checked_regions(node: Node[Any], inputs: Arrays) -> tuple[Array, Array]:
    """Each region's batch item, which is a stored value even where rois is quantised, and its corners."""
    port = "batch_indices" if "batch_indices" in inputs else "rois"
    items = inputs[port][:, 0].astype(np.float64) if port == "rois" else inputs[port]
    corners = real_values(inputs["rois"][:, -4:], node.inputs["rois"])
    check_coordinates(corners * node.params.spatial_scale, "rois")
    return batch_items(items, node.input, port), corners


def bin_geometry(start: Any, end: Any, bins: int, params: RoiAlignParams) -> tuple[Any, Any]:
    """Along one axis of some regions: the side of a bin, and how many samples it has."""
    side = (end - start if params.half_pixel else np.maximum(end - start, 1)) / bins
    # Frameworks work in float32, where a whole size that float64 sees as a little more stays whole.
    samples = np.where(params.sampling_ratio, params.sampling_ratio, np.ceil(np.float32(side))).astype(np.int64)
    if (most := int(samples.max())) > _MOST_SAMPLES:
        message = f"a bin spans {most} cells, above the limit of {_MOST_SAMPLES}; state a sampling_ratio"
        raise refusal("sample_count", "inputs.rois", message, _MOST_SAMPLES, most, code=Code.LIMIT_EXCEEDED)
    return side, samples


def _aligned(values: Array, start: float, end: float, bins: int, params: RoiAlignParams) -> Array:
    """Pools the first axis of [cells, other, C], and gives [other, bins, C]. Both kinds are separable."""
    size, (side, samples) = len(values), bin_geometry(start, end, bins, params)
    starts, filled = start + np.arange(bins) * side, np.full(bins, True)
    if params.clamp_bins:
        starts, filled = np.clip(starts, 0, size), np.clip(starts + side, 0, size) > np.clip(starts, 0, size)
    combine: np.ufunc = np.add if params.kind is RoiAlignKind.AVG else np.maximum
    pooled = np.zeros((bins, *values.shape[1:]))
    for sample in range(samples if size else 0):
        at = starts + (sample + 0.5) * side / samples
        counted = (filled & (at >= -1) & (at <= size))[:, None, None]
        at = np.clip(at, 0, size - 1)
        low = at.astype(np.int64)
        fraction = (at - low)[:, None, None]
        value = np.where(
            counted, combine(values[low] * (1 - fraction), values[np.minimum(low + 1, size - 1)] * fraction), 0
        )
        pooled = combine(pooled, value) if sample else value
    return (pooled / max(samples, 1) if params.kind is RoiAlignKind.AVG else pooled).swapaxes(0, 1)


class RoiAlign(Operator[RoiAlignParams]):
    """Pools bilinear samples in each bin of each region. A sample more than a cell outside the map is 0."""

    name = "roi_align"
    aliases = ("ROIAlignLayer",)
    params = RoiAlignParams
    inputs = _PORTS
    example = _EXAMPLE

    def infer(self, rules: Rules, params: RoiAlignParams) -> tuple[RoiAlignParams, Infos]:
        message = f"sampling_ratio must be from 0 to {_MOST_SAMPLES}, not {params.sampling_ratio}"
        rules.require(0 <= params.sampling_ratio <= _MOST_SAMPLES, "sample_count", "params.sampling_ratio", message)
        size, outputs = _pooled(rules, params)
        return params.replace(pooled_size=size), outputs

    def reference(self, node: Node[RoiAlignParams], inputs: Arrays) -> Arrays:
        params, (items, corners) = node.params, checked_regions(node, inputs)
        maps = as_nhwc(real_values(inputs["input"], node.input), node.input)
        height, width = params.pooled_size
        pooled = np.empty((len(items), height, width, maps.shape[-1]))
        for index, (x1, y1, x2, y2) in enumerate(corners * params.spatial_scale - 0.5 * params.half_pixel):
            pooled[index] = _aligned(_aligned(maps[items[index]], y1, y2, height, params), x1, x2, width, params)
        return {"output": stored_values(from_nhwc(pooled, node.output), node.output)}

    def work(self, node: Node[RoiAlignParams]) -> int:
        (height, width), image = node.params.pooled_size, node.input
        samples = node.params.sampling_ratio or image.extent("H") // height + 1
        return 2 * node.output.size // width * (image.extent("W") + width) * samples

    def error_bound(self, node: Node[RoiAlignParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 128)


def _bin_maxima(values: Array, origin: int, length: int, bins: int) -> tuple[Array, Array]:
    """The maxima of the first axis's bins that are not empty, as the second axis, and which bins those are."""
    edges = np.clip(origin + np.arange(bins + 1) * length // bins, 0, len(values))
    filled = np.flatnonzero(edges[1:] > edges[:-1])
    return np.maximum.reduceat(values[: edges[-1]], edges[filled]).swapaxes(0, 1), filled


def _overlapping_maxima(values: Array, origin: int, length: int, bins: int) -> tuple[Array, Array]:
    """`_bin_maxima` where bins are rounded outward. Frameworks work their edges out in float32."""
    edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(length) / np.float32(bins))
    starts, ends = (np.clip(origin + it.astype(np.int64), 0, len(values)) for it in (edges[:-1], np.ceil(edges[1:])))
    filled = np.flatnonzero(ends > starts)
    maxima = np.array([values[starts[index] : ends[index]].max(0) for index in filled])
    return maxima.reshape(len(filled), *values.shape[1:]).swapaxes(0, 1), filled


class RoiPool(Operator[RoiPoolParams]):
    """The maximum in each bin of each region, whose origin and size are rounded to cells. An empty bin is 0."""

    name = "roi_pool"
    aliases = ("ROIPoolingLayer", "MaxRoiPool")
    params = RoiPoolParams
    inputs = _PORTS
    example = _EXAMPLE

    def infer(self, rules: Rules, params: RoiPoolParams) -> tuple[RoiPoolParams, Infos]:
        size, outputs = _pooled(rules, params)
        return params.replace(pooled_size=size), outputs

    def reference(self, node: Node[RoiPoolParams], inputs: Arrays) -> Arrays:
        params, (items, corners) = node.params, checked_regions(node, inputs)
        maps = as_nhwc(real_values(inputs["input"], node.input), node.input)
        spans = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]) * params.spatial_scale
        if params.inclusive:
            cells = round_to_integer(corners * params.spatial_scale, Rounding.HALF_AWAY)
            spans = np.hstack([cells[:, :2], cells[:, 2:] - cells[:, :2] + 1])
        (height, width), pool = params.pooled_size, _overlapping_maxima if params.inclusive else _bin_maxima
        pooled = np.zeros((len(items), height, width, maps.shape[-1]))
        for index, (x, y, across, down) in enumerate(round_to_integer(spans, Rounding.HALF_AWAY).astype(np.int64)):
            maxima, rows = pool(maps[items[index]], y, max(down, 1), height)
            maxima, columns = pool(maxima, x, max(across, 1), width)
            pooled[index, rows[:, None], columns] = maxima
        return {"output": stored_values(from_nhwc(pooled, node.output), node.output)}

    def work(self, node: Node[RoiPoolParams]) -> int:
        return node.output.size + node.output.extent("N") * node.input.size // max(node.input.extent("N"), 1)


register("detection", RoiAlign(), RoiPool())
