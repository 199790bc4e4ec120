"""Operators that lay out boxes, or move them by predicted deltas."""

import math

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Floats, Ints
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import converted, real_values, stored_values
from opwright.numerics.quantized import check_real, requantized
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arity, Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.detection.common import check_positive, check_shape, plain_info
from opwright.ops.registry import register

_MOST_RATIOS = 256
"""Each is compared with all before it."""


class BoxTransformParams(Params):
    image_size: Floats
    """The picture's height and width."""
    scale: float = 1.0
    """Boxes and the picture's size are divided by it first."""
    apply_scale: bool = False
    """Whether the result is multiplied by scale again."""
    weights: Floats = (1.0,)
    """What (dx, dy, dw, dh) are divided by."""
    clip: float = 4.1351666
    """The largest dw and dh."""
    correct_transform_coords: bool = False
    """Whether the far corner is inclusive, and so 1 less."""


class PriorBoxParams(Params):
    min_sizes: Floats
    max_sizes: Floats = ()
    """None, or one for each min size."""
    aspect_ratios: Floats = ()
    """Width over height. 1 is always there, and repeats count once."""
    flip: bool = True
    """Whether each ratio is followed by its inverse."""
    clip: bool = False
    """Whether corners are clamped to the picture."""
    variances: Floats = (0.1,)
    """One, or four."""
    offset: float = 0.5
    """Where a box's centre lies in its cell."""
    steps: Floats = (0.0,)
    """Pixels from cell to cell, down and across. 0 means the picture's size over the map's."""
    image_size: Ints | None = None
    """The picture's height and width. Left out, those of the input `image`."""


def moved_boxes(boxes: Array, deltas: Array, params: BoxTransformParams) -> Array:
    """Both have a last axis of 4, and broadcast."""
    boxes, deltas = boxes / params.scale, deltas / np.array(params.weights)
    sides = boxes[..., 2:] - boxes[..., :2] + 1
    centres = boxes[..., :2] + sides / 2 + deltas[..., :2] * sides
    halves = sides * np.exp(np.minimum(deltas[..., 2:], params.clip)) / 2
    corners = np.concatenate([centres - halves, centres + halves - params.correct_transform_coords], -1)
    last = np.floor(np.array(params.image_size[::-1] * 2) / params.scale + 0.5) - 1
    return np.asarray(np.clip(corners, 0, last) * (params.scale if params.apply_scale else 1))


class BoundingBoxTransform(Operator[BoxTransformParams]):
    """Moves and resizes boxes by each class's deltas, as in Faster R-CNN, and clamps them to the picture."""

    name = "bounding_box_transform"
    params = BoxTransformParams
    inputs = (Port("boxes", "[R, 4]: (x1, y1, x2, y2)."), Port("deltas", "[R, 4 * classes]: (dx, dy, dw, dh)."))
    example = Example(
        {"image_size": [64, 64]},
        {
            "boxes": {"shape": [2, 4], "dtype": "float32", "data": [4, 4, 19, 19, 10, 20, 41, 35]},
            "deltas": {"shape": [2, 8], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: BoxTransformParams) -> tuple[BoxTransformParams, Infos]:
        boxes, deltas = rules.inputs["boxes"], rules.inputs["deltas"]
        check_real(rules, "boxes")
        check_real(rules, "deltas")
        size, weights = rules.per_axis("image_size", params.image_size, 2), rules.per_axis("weights", params.weights, 4)
        for name, values in (("image_size", size), ("weights", weights), ("scale", (params.scale,))):
            check_positive(rules, name, *values)
        if check_shape(rules, "boxes", "R", 4) and check_shape(rules, "deltas", boxes.shape[0], "4 * classes"):
            message = f"deltas has {deltas.shape[1]} columns, which is no multiple of 4"
            rules.require(deltas.shape[1] % 4 == 0, "deltas_in_fours", "inputs.deltas.shape[1]", message)
        output = requantized(rules, boxes.replace(shape=deltas.shape))
        return params.replace(image_size=size, weights=weights), {"output": output}

    def reference(self, node: Node[BoxTransformParams], inputs: Arrays) -> Arrays:
        boxes, deltas = (real_values(inputs[port], node.inputs[port]) for port in ("boxes", "deltas"))
        moved = moved_boxes(boxes[:, None], deltas.reshape(len(boxes), -1, 4), node.params)
        return {"output": stored_values(moved.reshape(node.output.shape), node.output)}

    def error_bound(self, node: Node[BoxTransformParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 16)


def _other_ratios(params: PriorBoxParams) -> list[float]:
    ratios = [1.0]
    for ratio in params.aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if params.flip else [ratio]
    return ratios[1:]


class PriorBox(Operator[PriorBoxParams]):
    """Caffe SSD's default boxes for each cell of a feature map. The output's first row holds (x1, y1, x2, y2) as
    fractions of the picture, and its second row the variances."""

    name = "prior_box"
    aliases = ("PriorBoxLayer",)
    params = PriorBoxParams
    inputs = (
        Port("input", "The feature map. Only its size is used."),
        Port("image", "The picture. Only its size is used.", Arity.OPTIONAL),
    )
    example = Example(
        {"min_sizes": [8], "max_sizes": [16], "aspect_ratios": [2], "image_size": [32, 32]},
        {"input": {"shape": [1, 4, 2, 2], "dtype": "float32", "layout": "NCHW"}},
    )

    def infer(self, rules: Rules, params: PriorBoxParams) -> tuple[PriorBoxParams, Infos]:
        features, size = rules.image(), params.image_size
        if "image" in rules.inputs:
            picture = rules.image("image")
            size = size or (picture.extent("H"), picture.extent("W"))
        rules.require(size, "required", "params.image_size", "give params.image_size, or the input image")
        rules.require(params.min_sizes, "required", "params.min_sizes", "min_sizes needs at least one size")
        for name in ("min_sizes", "max_sizes", "aspect_ratios", "variances"):
            check_positive(rules, name, *getattr(params, name))
        message = f"there are {len(params.aspect_ratios)} aspect ratios, above the limit of {_MOST_RATIOS}"
        rules.require(len(params.aspect_ratios) <= _MOST_RATIOS, "ratio_count", "params.aspect_ratios", message)
        paired = len(params.max_sizes) in (0, len(params.min_sizes))
        paired = paired and all(low <= high for low, high in zip(params.min_sizes, params.max_sizes))
        rules.require(paired, "max_sizes", "params.max_sizes", "each min size needs one max size that is no smaller")
        explicit = params.replace(
            image_size=rules.per_axis("image_size", size or (1,), 2, least=1),
            steps=rules.per_axis("steps", params.steps, 2, least=0),
            variances=rules.per_axis("variances", params.variances, 4),
        )
        rules.stop_if_broken()
        priors = len(params.min_sizes) * (1 + len(_other_ratios(params))) + len(params.max_sizes)
        return explicit, {"output": plain_info((2, features.extent("H") * features.extent("W") * priors * 4))}

    def reference(self, node: Node[PriorBoxParams], inputs: Arrays) -> Arrays:
        params = node.params
        assert params.image_size
        smallest, roots = np.array(params.min_sizes)[:, None], np.sqrt(_other_ratios(params))
        squares = (
            np.hstack([smallest, np.sqrt(smallest * np.array(params.max_sizes)[:, None])])
            if params.max_sizes
            else smallest
        )
        edges = []
        for letter, sides, pixels, step in zip(
            "HW", (smallest / roots, smallest * roots), params.image_size, params.steps
        ):
            cells = node.input.extent(letter)
            centres = (np.arange(cells) + params.offset) * (step or pixels / cells)
            centres = centres.reshape((-1, 1, 1) if letter == "H" else (-1, 1))
            halves = np.hstack([squares, sides]).ravel() / 2
            edges += [(centres - halves) / pixels, (centres + halves) / pixels]
        top, bottom, left, right = np.broadcast_arrays(*edges)
        corners = np.stack([left, top, right, bottom], -1)
        corners = np.clip(corners, 0, 1) if params.clip else corners
        variances = np.tile(params.variances, math.prod(corners.shape[:-1]))
        return {"output": converted(np.stack([corners.ravel(), variances]), DType.FLOAT32)}

    def work(self, node: Node[PriorBoxParams]) -> int:
        return node.output.size

    def error_bound(self, node: Node[PriorBoxParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 8)


register("detection", BoundingBoxTransform(), PriorBox())
