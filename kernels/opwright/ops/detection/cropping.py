"""Operators that cut boxes out of a picture."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from opwright.core.dtypes import FLOATS, INTEGERS, NUMERIC, Array, DType
from opwright.core.layouts import Layout
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Int, Ints, Schema, broken
from opwright.core.tensor import TensorInfo
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import converted, real_values
from opwright.numerics.quantized import check_real
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.detection.common import as_nhwc, batch_items, check_coordinates, check_shape, from_nhwc, regions_of
from opwright.ops.registry import register

_PICTURES = {"shape": [2, 5, 6, 3], "dtype": "uint8", "layout": "NHWC"}


class Pixel(Schema):
    """A list [x, y] is accepted too."""

    x: Int
    y: Int


def _pixel_fields(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    if len(given) != 2:
        raise broken("pixel_rank", f"a pixel has an x and a y, not {len(given)} coordinates", actual=len(given))
    return {"x": given[0], "y": given[1]}


class CropParams(Params):
    start: Annotated[Pixel, BeforeValidator(_pixel_fields)]
    end: Annotated[Pixel, BeforeValidator(_pixel_fields)]
    """Inclusive. Where it lies before start, the crop is flipped."""
    batch_index: Int = 0
    extrapolation_value: float = 0.0
    """What lies outside the picture."""


class CropMethod(Choice):
    BILINEAR = "bilinear"
    NEAREST = "nearest"


class CropResizeParams(Params):
    crop_size: Ints
    """The height and width of each result."""
    method: CropMethod = CropMethod.BILINEAR
    extrapolation_value: float = 0.0
    """What lies outside the picture, and outside the crop while it is resized."""


def _pictures(rules: Rules) -> TensorInfo:
    """Gives the input as float32. ACL crops only NHWC, so here that is every convention's own layout."""
    check_real(rules, "input", NUMERIC)
    source = rules.inputs["input"]
    rules.inputs["input"] = source.replace(layout=source.layout or Layout.NHWC)
    return rules.image().replace(dtype=DType.FLOAT32, quantization=None)


def _read(array: Array, image: TensorInfo, items: Array, rows: Array, columns: Array, outside: float) -> Array:
    """Real values [boxes, rows, columns, C], from one item and a list of rows and of columns for each box."""
    pictures = as_nhwc(array, image)
    _, height, width, channels = pictures.shape
    rows, columns = rows[:, :, None], columns[:, None, :]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    if not pictures.size:
        return np.full((*inside.shape, channels), outside)
    cells = pictures[items[:, None, None], np.clip(rows, 0, height - 1), np.clip(columns, 0, width - 1)]
    return np.where(inside[..., None], real_values(cells, image), outside)


class Crop(Operator[CropParams]):
    """One box of one picture, as float32 without a batch axis. The layout is NHWC unless it is stated."""

    name = "crop"
    params = CropParams
    example = Example({"start": {"x": 1, "y": 3}, "end": {"x": 4, "y": 0}, "batch_index": 1}, {"input": _PICTURES})

    def infer(self, rules: Rules, params: CropParams) -> tuple[CropParams, Infos]:
        image = _pictures(rules)
        index, count = params.batch_index, image.extent("N")
        message = f"batch_index is {index}, but input has {count} items"
        rules.require(0 <= index < count, "batch_index", "params.batch_index", message, f"0 to {count - 1}", index)
        size = abs(params.end.y - params.start.y) + 1, abs(params.end.x - params.start.x) + 1
        return params, {"output": image.replace(shape=regions_of(image, 1, size).shape[1:])}

    def reference(self, node: Node[CropParams], inputs: Arrays) -> Arrays:
        params = node.params
        rows, columns = (
            start + np.arange(abs(end - start) + 1)[None] * (1 if end >= start else -1)
            for start, end in ((params.start.y, params.end.y), (params.start.x, params.end.x))
        )
        items = np.array([params.batch_index])
        cells = _read(inputs["input"], node.input, items, rows, columns, params.extrapolation_value)
        return {"output": converted(from_nhwc(cells, node.output), DType.FLOAT32)}


def _taps(start: Array, end: Array, count: int, method: CropMethod) -> list[tuple[Array, Array]]:
    """Along one axis: the pixels [boxes, count] that each result reads, and their weights. -1 is outside."""
    start, end = start[:, None], end[:, None]
    length = np.abs(end - start) + 1
    whole, rest = np.divmod(np.arange(count) * length, count)
    direction = np.where(end >= start, 1, -1)
    if method is CropMethod.NEAREST:
        return [(start + whole * direction, np.ones(whole.shape))]
    following = np.where(whole + 1 < length, start + (whole + 1) * direction, -1)
    return [(start + whole * direction, 1 - rest / count), (following, rest / count)]


class CropResize(Operator[CropResizeParams]):
    """Crops boxes whose corners snap to pixels, and resizes each to one size, sampling from the top left. This is
    not TensorFlow's sampling. The output is float32, and the layout is NHWC unless it is stated."""

    name = "crop_resize"
    params = CropResizeParams
    inputs = (
        INPUT,
        Port("boxes", "[R, 4]: (y0, x0, y1, x1), where 0 is the first pixel and 1 the last."),
        Port("box_indices", "[R]: the batch item of each box."),
    )
    example = Example(
        {"crop_size": [3, 3]},
        {
            "input": _PICTURES,
            "boxes": {"shape": [2, 4], "dtype": "float32", "data": [0, 0, 1, 1, 0.25, 0.2, 0.75, 0.8]},
            "box_indices": {"shape": [2], "dtype": "int32", "data": [1, 0]},
        },
    )

    def infer(self, rules: Rules, params: CropResizeParams) -> tuple[CropResizeParams, Infos]:
        image = _pictures(rules)
        size = rules.per_axis("crop_size", params.crop_size, 2, least=1)
        rules.dtype("boxes", FLOATS)
        rules.dtype("box_indices", INTEGERS)
        if check_shape(rules, "boxes", "R", 4):
            check_shape(rules, "box_indices", rules.inputs["boxes"].shape[0])
        return params.replace(crop_size=size), {"output": regions_of(image, rules.inputs["box_indices"].size, size)}

    def reference(self, node: Node[CropResizeParams], inputs: Arrays) -> Arrays:
        params, image = node.params, node.input
        items = batch_items(inputs["box_indices"], image, "box_indices")
        last = np.array([image.extent("H") - 1, image.extent("W") - 1] * 2, np.float32)
        # In float32, as in ACL: 0.7 * 5 is meant to be the tie 3.5.
        pixels = np.floor(inputs["boxes"].astype(np.float32) * last + np.float32(0.5))
        check_coordinates(pixels, "boxes")
        top, left, bottom, right = pixels.astype(np.int64).T
        total = np.zeros(())
        for rows, row_weights in _taps(top, bottom, params.crop_size[0], params.method):
            for columns, column_weights in _taps(left, right, params.crop_size[1], params.method):
                weights = row_weights[:, :, None, None] * column_weights[:, None, :, None]
                cells = _read(inputs["input"], image, items, rows, columns, params.extrapolation_value)
                total = total + np.where(weights > 0, cells * weights, 0)
        return {"output": converted(from_nhwc(total, node.output), DType.FLOAT32)}

    def error_bound(self, node: Node[CropResizeParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 128)


register("detection", Crop(), CropResize())
