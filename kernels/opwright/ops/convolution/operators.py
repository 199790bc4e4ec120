"""The shape rules of plain and depthwise convolution."""

import math
from collections.abc import Iterator
from typing import TypeVar

from opwright.core.call import Convention
from opwright.core.dtypes import ACL_LAYER_TYPES, DType
from opwright.core.layouts import Layout
from opwright.core.rules import Rules
from opwright.core.symbols import smaller
from opwright.core.tensor import TensorInfo
from opwright.numerics.accumulation import Accumulation, SumOrder, is_half
from opwright.numerics.formula import Formula
from opwright.numerics.windows import AutoPadding, SizeRounding, Slide, explicit_geometry, slide_windows
from opwright.ops.contract.operator import (
    INPUT,
    Alternative,
    Arrays,
    CauseKind,
    Example,
    Infos,
    Node,
    Part,
    Port,
    Region,
)
from opwright.ops.contract.parts import filled_padding, some_windows
from opwright.ops.convolution.faults import convolution_faults
from opwright.ops.convolution.params import (
    ConvParams,
    DepthwiseParams,
    groups_of,
    ordered_weights,
    slides_of,
    weights_axes,
    weights_extent,
)
from opwright.ops.convolution.reference import convolution_factors, convolve, from_channels_last, to_channels_last
from opwright.ops.convolution.sums import convolution_formula
from opwright.ops.convolution.weights import check_order, depthwise_order, plain_order
from opwright.ops.linear.faults import product_faults
from opwright.ops.linear.weighted import BIAS, WeightedOperator, zero_point_ports
from opwright.ops.registry import register

C = TypeVar("C", ConvParams, DepthwiseParams)
WEIGHTS = Port("weights", "The filters, in the order that weights_layout names.")


def checked_window(rules: Rules, letters: str, spatial: str) -> tuple[int, ...]:
    window = tuple(weights_extent(rules.inputs["weights"], letters, letter) for letter in spatial)
    message = f"the weights' window, {list(window)}, must have at least one cell along each axis"
    rules.require(all(window), "window_empty", "inputs.weights.shape", message)
    return window


def check_groups(rules: Rules, groups: int, **channels: int) -> None:
    """Stops the rule unless `groups` divides the channels of each tensor that is named."""
    for name, count in channels.items() if rules.at_least("groups", groups, 1) else ():
        message = f"groups={groups} does not divide the {count} channels of {name}"
        rules.require(count % groups == 0, "groups_divide", "params.groups", message, f"a divisor of {count}", groups)
    rules.stop_if_broken()


def check_weights_extent(rules: Rules, letters: str, letter: str, wanted: int, because: str) -> None:
    actual = weights_extent(rules.inputs["weights"], letters, letter)
    side = "input" if letter == "I" else "output"
    message = f"weights, read as {letters}, have {actual} {side} channels, but need {wanted}: {because}"
    field = "inputs.weights.shape" + (f"[{letters.index(letter)}]" if letter in letters else "")
    rules.require(actual == wanted, "weights_channels", field, message, wanted, actual)


class _Convolution(WeightedOperator[C]):
    inputs = (INPUT, WEIGHTS, BIAS, *zero_point_ports("input", "weights"))

    def slide(self, rules: Rules, params: C, image: TensorInfo, letters: str) -> tuple[C, Infos]:
        assert image.layout
        spatial, channels = image.layout.spatial, weights_extent(rules.inputs["weights"], letters, "O")
        window = checked_window(rules, letters, spatial)
        geometry = (params.strides, params.dilations, params.padding, params.rounding)
        slides = slide_windows(rules, image, window, *geometry, window_field="inputs.weights.shape")
        shaped = image.resized(C=channels, **{letter: slide.windows for letter, slide in zip(spatial, slides)})
        params = params.replace(
            **explicit_geometry(slides),
            rounding=SizeRounding.FLOOR if isinstance(params.padding, AutoPadding) else params.rounding,
            weights_layout=letters,
        )
        explicit, output = self.output_stage(
            rules, params, shaped, channels, letters.index("O") if "O" in letters else None
        )
        return explicit, {"output": output}

    def reference(self, node: Node[C], inputs: Arrays) -> Arrays:
        image = to_channels_last(self.centred(node, inputs, "input"), node.input)
        weights = ordered_weights(node, self.centred(node, inputs, "weights", weights_axes(node)[0]))
        if is_half(node.params.accumulator):
            slides: tuple[Slide, ...] = slides_of(node)
            order = (node.params.accumulation or Accumulation()).order
            factors = convolution_factors(image, weights, slides, groups_of(node), order)
            shape = (len(image), *(slide.windows for slide in slides), len(weights))
            return {"output": from_channels_last(self.finish_narrow(node, shape, factors, inputs), node.output)}
        sums = convolve(image, weights, slides_of(node), groups_of(node))
        return {"output": from_channels_last(self.finish(node, sums, inputs), node.output)}

    def work(self, node: Node[C]) -> int:
        taps = math.prod(smaller(slide.window, slide.size) for slide in slides_of(node))
        return node.output.size * max(taps * node.input.extent("C") // max(groups_of(node), 1), 1)

    def alternatives(self, node: Node[C]) -> Iterator[Alternative]:
        yield from convolution_faults(node)
        if any(map(any, node.params.padding)):
            yield filled_padding(node, CauseKind.PARAMETER, "the padding repeated the input's edge", None)
            if node.input.zero_point:
                yield filled_padding(node, CauseKind.QUANTIZATION, "the padding held a stored 0, not the zero point", 0)
        depth = node.input.extent("C") // max(groups_of(node), 1)
        yield from product_faults(node, tuple(SumOrder) if 1 < depth < self.terms(node) else (SumOrder.CHANNELS_INNER,))

    def part(self, node: Node[C], region: Region) -> Part | None:
        return some_windows(node, region, slides_of(node))

    def formula(self, node: Node[C], inputs: Arrays) -> Formula | None:
        return convolution_formula(node, inputs, ordered_weights(node, inputs["weights"]), slides_of(node))


class _Grouped(_Convolution[ConvParams]):
    params = ConvParams
    spatial: str

    def infer(self, rules: Rules, params: ConvParams) -> tuple[ConvParams, Infos]:
        self.check_types(rules, params)
        image = rules.image("input", len(self.spatial))
        letters = params.weights_layout or plain_order(rules, image.layout, self.spatial)
        check_order(rules, letters, self.spatial)
        channels, groups = image.extent("C"), params.groups
        check_groups(rules, groups, input=channels, output=weights_extent(rules.inputs["weights"], letters, "O"))
        because = f"input has {channels}" + (f" in {groups} groups" if groups > 1 else "")
        check_weights_extent(rules, letters, "I", channels // groups, because)
        return self.slide(rules, params, image, letters)


class Conv2d(_Grouped):
    """Cross-correlation over height and width, with groups, dilation, a bias and a fused activation.

    8-bit operands are summed in int32 and requantised; an output stated as int32 is the raw sums.
    """

    name = "conv2d"
    acl_dtypes = (*ACL_LAYER_TYPES, DType.BFLOAT16)
    aliases = (
        *("ConvolutionLayer", "DirectConvolutionLayer", "GEMMConv2d", "GEMMConvolutionLayer", "FFTConvolutionLayer"),
        *("WinogradConvolutionLayer", "Conv", "ConvInteger", "QLinearConv"),
    )
    spatial = "HW"
    example = Example(
        {"strides": [2, 2], "padding": [[1, 1], [1, 1]], "activation": "relu6"},
        {
            "input": {"shape": [1, 8, 8, 3], "dtype": "float32", "layout": "NHWC"},
            "weights": {"shape": [4, 3, 3, 3], "dtype": "float32"},
            "bias": {"shape": [4], "dtype": "float32"},
        },
    )

    def acl_refusals(self, node: Node[ConvParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        if node.params.groups > 1 and node.input.layout is Layout.NHWC:
            yield "a grouped convolution in NHWC"
        if node.input.dtype is DType.INT8 and node.inputs["weights"].dtype is DType.UINT8:
            yield "uint8 weights for an int8 input"


class Conv3d(_Grouped):
    """conv2d over depth, height and width. Under acl and tflite, the weights for NDHWC are DHWIO."""

    name = "conv3d"
    acl_dtypes = ACL_LAYER_TYPES
    aliases = ("Conv",)
    spatial = "DHW"
    example = Example(
        {"padding": 1},
        {
            "input": {"shape": [1, 4, 4, 4, 2], "dtype": "float32", "layout": "NDHWC"},
            "weights": {"shape": [3, 3, 3, 2, 4], "dtype": "float32"},
        },
    )

    def acl_refusals(self, node: Node[ConvParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        if node.input.layout is not Layout.NDHWC:
            yield "a 3-D convolution in any layout but NDHWC"
        if max(*node.params.dilations, node.params.groups) > 1:
            yield "a 3-D convolution with dilations or groups"


class DepthwiseConv2d(_Convolution[DepthwiseParams]):
    """Convolves each channel with filters of its own.

    The weights are [C*M, kh, kw] for NCHW and [kh, kw, C*M] for NHWC, with or without a leading 1, or [C*M, 1, kh, kw].
    """

    name = "depthwise_conv2d"
    acl_dtypes = ACL_LAYER_TYPES
    aliases = ("DepthwiseConvolutionLayer",)
    params = DepthwiseParams
    example = Example(
        {"padding": "same_upper", "depth_multiplier": 2},
        {
            "input": {"shape": [1, 8, 8, 4], "dtype": "float32", "layout": "NHWC"},
            "weights": {"shape": [3, 3, 8], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: DepthwiseParams) -> tuple[DepthwiseParams, Infos]:
        self.check_types(rules, params)
        image = rules.image()
        letters = check_order(rules, params.weights_layout or depthwise_order(rules, image.layout), "HW")
        channels, multiplier = image.extent("C"), params.depth_multiplier
        if multiplier is None:
            from_weights = weights_extent(rules.inputs["weights"], letters, "O") // max(channels, 1)
            multiplier = 1 if rules.convention is Convention.ACL else max(from_weights, 1)
        if rules.at_least("depth_multiplier", multiplier, 1):
            because = f"input has {channels} and depth_multiplier is {multiplier}"
            check_weights_extent(rules, letters, "O", channels * multiplier, because)
        check_weights_extent(rules, letters, "I", 1, "each filter reads one channel")
        return self.slide(rules, params.replace(depth_multiplier=multiplier), image, letters)

    def acl_refusals(self, node: Node[DepthwiseParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        weights = node.inputs["weights"]
        if weights.dtype is not node.input.dtype and not (weights.quantization and weights.quantization.per_channel):
            yield "depthwise weights of another type than the input, unless they are quantised per channel"


register("convolution", Conv2d(), Conv3d(), DepthwiseConv2d())
