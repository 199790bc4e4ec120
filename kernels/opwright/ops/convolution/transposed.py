"""Transposed convolution, which ACL calls deconvolution."""

import math
from collections.abc import Iterator

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import ACL_LAYER_TYPES, Array
from opwright.core.layouts import Layout
from opwright.core.rules import Rules
from opwright.core.schema import Int, Ints
from opwright.core.status import Code
from opwright.numerics.accumulation import Accumulation, is_half
from opwright.numerics.formula import Formula
from opwright.numerics.windows import AutoPadding, Slide, explicit_geometry, resolved_slides
from opwright.ops.contract.operator import INPUT, Alternative, Arrays, Example, Infos, Node, Part, Region
from opwright.ops.contract.parts import some_transposed_windows
from opwright.ops.convolution.faults import convolution_faults
from opwright.ops.convolution.operators import WEIGHTS, check_groups, check_weights_extent, checked_window
from opwright.ops.convolution.params import WindowedParams, ordered_weights, weights_extent, window_of
from opwright.ops.convolution.reference import (
    convolution_factors,
    convolve_transposed,
    from_channels_last,
    to_channels_last,
)
from opwright.ops.convolution.sums import convolution_formula
from opwright.ops.convolution.weights import check_order, weights_channels_last
from opwright.ops.linear.weighted import BIAS, WeightedOperator
from opwright.ops.registry import register

_MOST_CELLS = 2**31 - 1


class TransposedParams(WindowedParams):
    groups: Int = 1
    """In any order of the weights, I is all the input channels and O the output channels of one group."""
    output_padding: Ints = (0,)
    """Cells added to the end of each spatial axis."""
    output_size: Ints | None = None
    """The output's spatial sizes. It resolves into output_padding, and into padding if that is a rule."""


def transposed_slides(node: Node[TransposedParams]) -> tuple[Slide, ...]:
    """Over the output, with a window for each input cell. `before` and `after` may be negative."""
    params = node.params
    return resolved_slides(node.output, node.input, window_of(node), params.strides, params.dilations, params.padding)


def transposed_weights(node: Node[TransposedParams], weights: Array) -> Array:
    """As [all output channels, (D,) H, W, the input channels of one group]."""
    ordered, groups = ordered_weights(node, weights), node.params.groups
    outputs, *window, inputs = ordered.shape
    by_group = np.moveaxis(ordered.reshape(outputs, *window, groups, inputs // groups), -2, 0)
    return by_group.reshape(groups * outputs, *window, inputs // groups)


def _usual_order(rules: Rules, layout: Layout) -> str:
    outer, inner = "IO" if rules.convention in (Convention.ONNX, Convention.PYTORCH) else "OI"
    if rules.convention is Convention.TFLITE and layout.spatial == "DHW":
        return "DHWOI"
    return outer + layout.spatial + inner if weights_channels_last(rules, layout) else outer + inner + layout.spatial


def _slide(padding: object, slide: Slide, extra: int, size: int | None) -> Slide:
    full = (slide.windows - 1) * slide.stride + slide.span
    if padding in (AutoPadding.SAME_UPPER, AutoPadding.SAME_LOWER):
        size = slide.windows * slide.stride if size is None else size
        total = max(full + extra - size, 0)
        before = total // 2 if padding is AutoPadding.SAME_UPPER else total - total // 2
        slide = slide._replace(before=before, after=total - before)
    return slide._replace(size=full + extra - slide.before - slide.after if size is None else size)


class _Transposed(WeightedOperator[TransposedParams]):
    params = TransposedParams
    inputs = (INPUT, WEIGHTS, BIAS)
    spatial: str

    def infer(self, rules: Rules, params: TransposedParams) -> tuple[TransposedParams, Infos]:
        self.check_types(rules, params)
        image, count = rules.image("input", len(self.spatial)), len(self.spatial)
        assert image.layout
        letters = check_order(rules, params.weights_layout or _usual_order(rules, image.layout), self.spatial)
        check_groups(rules, params.groups, input=image.extent("C"))
        check_weights_extent(rules, letters, "I", image.extent("C"), "as many as input has")
        window = checked_window(rules, letters, self.spatial)
        strides = rules.per_axis("strides", params.strides, count, least=1)
        dilations = rules.per_axis("dilations", params.dilations, count, least=1)
        pairs = rules.per_axis("padding", ((0, 0),) if isinstance(params.padding, str) else params.padding, count)
        extras = rules.per_axis("output_padding", params.output_padding, count, least=0)
        sizes = rules.per_axis("output_size", params.output_size, count) if params.output_size else (None,) * count
        rules.stop_if_broken()
        slides, added = [], []
        for index, letter in enumerate(self.spatial):
            slide = Slide(0, window[index], strides[index], dilations[index], *pairs[index], image.extent(letter))
            slide = _slide(params.padding, slide, extras[index], sizes[index])
            message = f"the output would have {slide.size} cells along {letter}, from an input with {slide.windows}"
            rules.require(slide.size >= 1 and slide.windows >= 1, "output_empty", "params.padding", message)
            added.append(slide.size + slide.after - slide.reach)
            message = (
                f"output_size {slide.size} along {letter} is less than the {slide.size - added[-1]} that is reached"
            )
            rules.require(added[-1] >= 0, "output_size", "params.output_size", message)
            largest = max(*map(abs, slide), slide.span, slide.reach)
            message = f"sizes, paddings, strides and dilations may each be at most {_MOST_CELLS}, not {largest}"
            rules.require(largest <= _MOST_CELLS, "axis_size", "params", message, code=Code.LIMIT_EXCEEDED)
            slides.append(slide)
        channels = weights_extent(rules.inputs["weights"], letters, "O") * params.groups
        shaped = image.resized(C=channels, **{letter: slide.size for letter, slide in zip(self.spatial, slides)})
        params = params.replace(
            **explicit_geometry(tuple(slides)), output_padding=tuple(added), output_size=None, weights_layout=letters
        )
        axis = letters.index("O") if "O" in letters else None
        explicit, output = self.output_stage(rules, params, shaped, channels, axis)
        return explicit, {"output": output}

    def reference(self, node: Node[TransposedParams], inputs: Arrays) -> Arrays:
        image = to_channels_last(self.centred(node, inputs, "input"), node.input)
        weights = transposed_weights(node, self.centred(node, inputs, "weights"))
        if is_half(node.params.accumulator):
            slides, order = transposed_slides(node), (node.params.accumulation or Accumulation()).order
            factors = convolution_factors(image, weights, slides, node.params.groups, order, transposed=True)
            shape = (len(image), *(slide.size for slide in slides), len(weights))
            return {"output": from_channels_last(self.finish_narrow(node, shape, factors, inputs), node.output)}
        sums = convolve_transposed(image, weights, transposed_slides(node), node.params.groups)
        return {"output": from_channels_last(self.finish(node, sums, inputs), node.output)}

    def work(self, node: Node[TransposedParams]) -> int:
        per_cell = math.prod(window_of(node)) * node.output.extent("C") // node.params.groups
        return node.output.size + node.input.size * per_cell

    def terms(self, node: Node[TransposedParams]) -> int:
        return math.prod(window_of(node)) * node.input.extent("C") // node.params.groups

    def alternatives(self, node: Node[TransposedParams]) -> Iterator[Alternative]:
        yield from convolution_faults(node)
        yield from super().alternatives(node)

    def part(self, node: Node[TransposedParams], region: Region) -> Part | None:
        return some_transposed_windows(node, region, transposed_slides(node))

    def formula(self, node: Node[TransposedParams], inputs: Arrays) -> Formula | None:
        weights = transposed_weights(node, inputs["weights"])
        return convolution_formula(node, inputs, weights, transposed_slides(node), transposed=True)


class ConvTranspose2d(_Transposed):
    """Each input cell adds its weights, times its value, to a window of the output; the weights are not flipped.

    `padding` crops the output, and may be negative. The weights are OIHW or OHWI, but IOHW under onnx and pytorch.
    """

    name = "conv_transpose2d"
    acl_dtypes = ACL_LAYER_TYPES
    aliases = (
        *("DeconvolutionLayer", "DeconvolutionLayerUpsample", "DirectDeconvolutionLayer", "GEMMDeconvolutionLayer"),
        *("ConvTranspose", "TRANSPOSE_CONV"),
    )
    spatial = "HW"
    example = Example(
        {"strides": [2, 2]},
        {
            "input": {"shape": [1, 4, 4, 3], "dtype": "float32", "layout": "NHWC"},
            "weights": {"shape": [2, 3, 3, 3], "dtype": "float32"},
        },
    )

    def acl_refusals(self, node: Node[TransposedParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        params = node.params
        if max(*params.dilations, params.groups) > 1 or any(params.output_padding) or not params.activation.is_identity:
            yield "a deconvolution with dilations, groups, output padding or an activation"
        if any(slide.before + slide.after > 2 * (slide.window - 1) for slide in transposed_slides(node)):
            yield "a deconvolution whose paddings add up to more than 2 * (window - 1)"


class ConvTranspose3d(_Transposed):
    """conv_transpose2d over depth, height and width."""

    name = "conv_transpose3d"
    aliases = ("ConvTranspose", "CONV_3D_TRANSPOSE")
    spatial = "DHW"
    example = Example(
        {"strides": 2},
        {
            "input": {"shape": [1, 2, 2, 2, 3], "dtype": "float32", "layout": "NDHWC"},
            "weights": {"shape": [4, 2, 2, 2, 3], "dtype": "float32"},
        },
    )


register("convolution", ConvTranspose2d(), ConvTranspose3d())
