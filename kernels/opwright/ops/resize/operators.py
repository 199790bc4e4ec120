"""The shape rule of resize."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import FLOATS, INTEGERS, Array, DType
from opwright.core.rules import Rules
from opwright.core.symbols import applied
from opwright.numerics.bounds import Bands
from opwright.numerics.quantized import quantized_output
from opwright.ops.contract.bounds import real_steps
from opwright.ops.contract.operator import (
    INPUT,
    Alternative,
    Arrays,
    Example,
    Infos,
    Node,
    Operator,
    Part,
    Region,
    value_port,
)
from opwright.ops.contract.parts import apart_from
from opwright.ops.normalization.channels import checked_axes
from opwright.ops.registry import register
from opwright.ops.resize.bounds import resize_bound
from opwright.ops.resize.faults import resize_can_change, resize_faults
from opwright.ops.resize.params import AspectPolicy, Coordinates, Interpolation, NearestRounding, ResizeParams
from opwright.ops.resize.reference import resize
from opwright.ops.resize.tables import stretches_of, tap_count

_MODES = {Interpolation.BILINEAR: Interpolation.LINEAR, Interpolation.BICUBIC: Interpolation.CUBIC}
_COORDINATES = {Coordinates.CENTER: Coordinates.HALF_PIXEL, Coordinates.TOP_LEFT: Coordinates.ASYMMETRIC}
# Beyond these, positions would overflow; no tensor within the limits needs more.
_LEAST_SCALE, _MOST_SCALE = 2.0**-40, 2.0**40


def _with_method(params: ResizeParams, convention: Convention) -> ResizeParams:
    mode, is_pytorch = _MODES.get(params.mode, params.mode), convention is Convention.PYTORCH
    from_corner = convention is Convention.TFLITE or (is_pytorch and mode is Interpolation.NEAREST)
    coordinates = params.coordinates or (Coordinates.ASYMMETRIC if from_corner else Coordinates.HALF_PIXEL)
    coordinates = _COORDINATES.get(coordinates, coordinates)
    rounding = NearestRounding.FLOOR if coordinates is Coordinates.ASYMMETRIC else NearestRounding.ROUND_PREFER_CEIL
    if convention is Convention.ONNX:
        rounding = NearestRounding.ROUND_PREFER_FLOOR
    like_pillow = is_pytorch and params.antialias
    fractional = convention is Convention.ONNX and coordinates is not Coordinates.ALIGN_CORNERS
    return params.replace(
        fractional_sizes=fractional if params.fractional_sizes is None else params.fractional_sizes,
        mode=mode,
        coordinates=coordinates,
        nearest_rounding=params.nearest_rounding or rounding,
        cubic_a=(-0.5 if like_pillow else -0.75) if params.cubic_a is None else params.cubic_a,
        exclude_outside=like_pillow if params.exclude_outside is None else params.exclude_outside,
    )


def _axes(rules: Rules, params: ResizeParams, count: int) -> tuple[int, ...]:
    source = rules.inputs["input"]
    if params.axes is not None:
        return checked_axes(rules, params.axes)
    if count == source.rank:
        return tuple(range(count))
    if rules.convention is Convention.PYTORCH and source.rank == 3 and not source.layout:
        return (2,)
    image = rules.image("input", 3 if source.rank == 5 else 2)
    return tuple(axis for letter, axis in image.axes.items() if letter in "DHW")


def _scaled(size: int, scale: float, number: type[np.floating[Any]]) -> int:
    """A symbolic size stays one."""
    if scale.is_integer() and size * int(scale) < 2**24:
        return size * int(scale)
    return applied(lambda it: math.floor(number(it) * number(scale)), size, name=("resized", scale, number.__name__))


def _targets(rules: Rules, params: ResizeParams) -> tuple[tuple[int, ...], tuple[int, ...], tuple[float, ...]]:
    """The axes, and a size for each; scales too, if they place the samples."""
    shape, stated = rules.inputs["input"].shape, rules.stated().shape
    sizes, scales = params.sizes or (), params.scales or ()
    if not (sizes or scales or params.axes == ()):
        message = f"give sizes, scales, or an output shape of rank {len(shape)}"
        if not rules.require(stated is not None and len(stated) == len(shape), "size_needed", "params.sizes", message):
            rules.stop_if_broken()
        axes = _axes(rules, params, -1 if len(shape) > 2 else len(shape))
        return axes, tuple((stated or ())[axis] for axis in axes), ()
    axes = _axes(rules, params, len(sizes or scales))
    scales = rules.per_axis("scales", scales, len(axes)) if scales else ()
    for scale in scales:
        message = f"a scale must be positive, from 2^-40 to 2^40, not {scale}"
        rules.require(_LEAST_SCALE <= scale <= _MOST_SCALE, "scale_positive", "params.scales", message)
    sizes = rules.per_axis("sizes", sizes, len(axes), least=0) if sizes else ()
    rules.stop_if_broken()
    if not sizes:
        number = np.float32 if rules.convention is Convention.ONNX else np.float64
        return axes, tuple(_scaled(shape[axis], scale, number) for axis, scale in zip(axes, scales)), scales
    if params.aspect is AspectPolicy.STRETCH or not axes or not all(sizes) or not all(shape[axis] for axis in axes):
        return axes, sizes, scales
    common = (min if params.aspect is AspectPolicy.NOT_LARGER else max)(new / shape[x] for x, new in zip(axes, sizes))
    return axes, tuple(math.floor(shape[axis] * common + 0.5) for axis in axes), (common,) * len(axes)


class Resize(Operator[ResizeParams]):
    """Resamples along any axes, by the nearest cell or by linear, cubic or area weights. It is ACL's Scale."""

    name = "resize"
    aliases = ("Scale", "Upsample", "interpolate", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    params = ResizeParams
    settled = ("aspect", "axes")
    inputs = (INPUT, value_port("sizes"), value_port("scales"), value_port("roi"))
    example = Example(
        {"mode": "linear", "sizes": [8, 6]}, {"input": {"shape": [1, 4, 4, 3], "dtype": "float32", "layout": "NHWC"}}
    )

    def infer(self, rules: Rules, params: ResizeParams) -> tuple[ResizeParams, Infos]:
        params = _with_method(params, rules.convention)
        crops = params.coordinates is Coordinates.TF_CROP_AND_RESIZE
        copies = params.mode is Interpolation.NEAREST and not crops and not rules.stated().quantization
        rules.dtype(
            "input", tuple(DType) if copies else (*FLOATS, *(dtype for dtype in INTEGERS if dtype.itemsize <= 4))
        )
        axes, sizes, scales = _targets(rules, params)
        source, roi = rules.inputs["input"], params.roi if crops and params.roi else None
        message = f"roi must hold {2 * len(axes)} fractions: a start for each of {len(axes)} axes, then the ends"
        fits = not roi or (len(roi) == 2 * len(axes) and all(abs(edge) <= _MOST_SCALE for edge in roi))
        rules.require(fits, "roi_count", "params.roi", message)
        shape = tuple(dict(zip(axes, sizes)).get(axis, size) for axis, size in enumerate(source.shape))
        message = f"an input without elements, {list(source.shape)}, cannot be resized to {list(shape)}"
        rules.require(source.size or not math.prod(shape), "input_empty", "inputs.input.shape", message)
        rules.stop_if_broken()
        # Leaving out the axes that only copy lets kernels see that a resize is a spatial one.
        shifts = params.coordinates is Coordinates.TF_HALF_PIXEL_FOR_NN
        kept = [
            index
            for index, axis in enumerate(axes)
            if shape[axis] != source.shape[axis]
            or (scales and scales[index] != 1)
            or (roi and roi[index :: len(axes)] != (0, 1))
            or (shifts and len(axes) < source.rank)
        ]
        explicit = params.replace(
            axes=tuple(axes[index] for index in kept),
            sizes=tuple(sizes[index] for index in kept),
            scales=tuple(scales[index] for index in kept) if scales and kept else None,
            roi=tuple(roi[end + index] for end in (0, len(axes)) for index in kept) if roi and kept else None,
            aspect=AspectPolicy.STRETCH,
        )
        return explicit, {"output": quantized_output(rules, source).replace(shape=shape)}

    def reference(self, node: Node[ResizeParams], inputs: Arrays) -> Arrays:
        return {"output": resize(node, inputs["input"])}

    def matters(self, node: Node[ResizeParams], parameter: str) -> bool:
        params = node.params
        return {
            "float32_positions": False,
            "area_enlarges_by_nearest": params.mode is Interpolation.AREA and node.output.size > node.input.size,
            "arithmetic": node.input.dtype.is_integer and params.mode is Interpolation.LINEAR,
        }.get(parameter, bool(params.axes))

    def work(self, node: Node[ResizeParams]) -> int:
        work, size = node.input.size + node.output.size, node.input.size
        for stretch in sorted(stretches_of(node), key=lambda s: s.resized > s.size) if node.output.size else ():
            size = size // stretch.size * stretch.resized
            # A table entry costs far more than a term, in time and in memory, and so does each pass.
            work += tap_count(node.params, stretch) * (size + 1000 * stretch.resized + 10000)
        return work

    def unrounded(self, node: Node[ResizeParams], inputs: Arrays) -> Array | None:
        return real_steps(node, inputs)

    def error_bound(self, node: Node[ResizeParams], inputs: Arrays) -> Bands:
        return resize_bound(node, inputs)

    def alternatives(self, node: Node[ResizeParams]) -> Iterator[Alternative]:
        return resize_faults(node)

    def can_change(self, node: Node[ResizeParams], parameter: str) -> bool:
        return resize_can_change(node, parameter)

    def part(self, node: Node[ResizeParams], region: Region) -> Part | None:
        return apart_from(node, region, node.params.axes or ())


register("resize", Resize())
