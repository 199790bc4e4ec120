"""deform_conv2d."""

import math

import numpy as np

from opwright.core.dtypes import FLOATS
from opwright.core.layouts import Layout
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Int, Ints
from opwright.core.status import Code
from opwright.numerics.bounds import Bands
from opwright.numerics.rounding import round_to_float
from opwright.numerics.sampling import finite_positions, linear_taps, sampled
from opwright.numerics.windows import WindowPadding, explicit_geometry, resolved_slides, slide_windows
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arity, Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.detection.common import check_shape
from opwright.ops.registry import register


class DeformConvParams(Params):
    strides: Ints = (1,)
    dilations: Ints = (1,)
    padding: WindowPadding = ((0, 0),)
    """(before, after) for the height and the width, or a rule."""
    groups: Int = 1


class DeformConv2d(Operator[DeformConvParams]):
    """A convolution whose taps are each moved by an offset, and read by bilinear interpolation. Outside lie zeros."""

    name = "deform_conv2d"
    aliases = ("DeformConv",)
    params = DeformConvParams
    multiplied = ("input", "weights")
    inputs = (
        Port("input", "[N, C, H, W]."),
        Port("weights", "[output channels, C / groups, window height, window width]."),
        Port("offsets", "[N, offset groups * taps * 2, output height, output width]: (down, across) for each tap."),
        Port("bias", "One for each output channel.", Arity.OPTIONAL),
        Port("mask", "[N, offset groups * taps, output height, output width]: a factor for each tap.", Arity.OPTIONAL),
    )
    example = Example(
        {},
        {
            "input": {"shape": [1, 3, 6, 6], "dtype": "float32"},
            "weights": {"shape": [4, 3, 2, 2], "dtype": "float32"},
            "offsets": {"shape": [1, 8, 5, 5], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: DeformConvParams) -> tuple[DeformConvParams, Infos]:
        source, weights, offsets = (rules.inputs[port] for port in ("input", "weights", "offsets"))
        rules.dtype("input", FLOATS)
        for port in rules.inputs:
            rules.same_dtype(port, "input")
        message = f"the layout of input must be NCHW, not {source.layout}"
        fits = source.layout in (None, Layout.NCHW)
        rules.require(fits, "layout", "inputs.input.layout", message, code=Code.UNSUPPORTED)
        for port in ("input", "weights", "offsets"):
            rules.rank(port, 4)
        rules.at_least("groups", params.groups, 1)
        rules.stop_if_broken()

        (count, channels, *_), (outputs, each, *window) = source.shape, weights.shape
        message = f"{params.groups} groups do not fit weights of {list(weights.shape)} and {channels} channels"
        fits = each * params.groups == channels and outputs % params.groups == 0 and all(window)
        rules.require(fits, "groups_divide", "params.groups", message)
        rules.stop_if_broken()
        image = rules.inputs["input"] = source.replace(layout=Layout.NCHW)
        geometry = (params.strides, params.dilations, params.padding)
        slides = slide_windows(rules, image, tuple(window), *geometry, window_field="inputs.weights.shape")
        sizes, taps = [slide.windows for slide in slides], math.prod(window)
        offset_groups = max(offsets.shape[1] // (2 * taps), 1)
        check_shape(rules, "offsets", count, offset_groups * taps * 2, *sizes)
        message = f"the {offset_groups} groups of offsets do not divide the {channels} channels"
        rules.require(channels % offset_groups == 0, "groups_divide", "inputs.offsets.shape[1]", message)
        for port, shape in (("bias", (outputs,)), ("mask", (count, offset_groups * taps, *sizes))):
            if port in rules.inputs:
                check_shape(rules, port, *shape)
        return params.replace(**explicit_geometry(slides)), {"output": image.replace(shape=(count, outputs, *sizes))}

    def reference(self, node: Node[DeformConvParams], inputs: Arrays) -> Arrays:
        params, wide = node.params, {port: array.astype(np.float64) for port, array in inputs.items()}
        (count, channels, *extent), (outputs, each, *window) = node.input.shape, wide["weights"].shape
        slides = resolved_slides(
            node.input, node.output, tuple(window), params.strides, params.dilations, params.padding
        )
        sizes, taps = node.output.shape[2:], math.prod(window)
        offset_groups, cells = wide["offsets"].shape[1] // (2 * taps), math.prod(sizes)
        # Each group of offsets becomes a batch item of its own.
        items, share = count * offset_groups, channels // offset_groups
        images = np.moveaxis(wide["input"].reshape(items, share, *extent), 1, -1).copy()
        offsets = wide["offsets"].reshape(items, taps, 2, cells)
        masks = wide["mask"].reshape(items, taps, cells, 1) if "mask" in wide else np.ones((1, taps, 1, 1))
        weights = wide["weights"].reshape(params.groups, outputs // params.groups, each, taps)
        windows = np.indices(sizes).reshape(2, cells)
        sums = np.zeros((count, params.groups, outputs // params.groups, cells))
        for index, tap in enumerate(np.ndindex(*window)):
            positions = [
                windows[axis] * slide.stride - slide.before + tap[axis] * slide.dilation + offsets[:, index, axis]
                for axis, slide in enumerate(slides)
            ]
            values = sampled(images, [linear_taps(finite_positions(it)) for it in positions]) * masks[:, index]
            sums += weights[..., index] @ values.swapaxes(1, 2).reshape(count, params.groups, each, cells)
        result = sums.reshape(node.output.shape) + (wide["bias"][:, None, None] if "bias" in wide else 0)
        return {"output": round_to_float(result, node.output.dtype)}

    def work(self, node: Node[DeformConvParams]) -> int:
        weights, (count, channels, *_) = node.inputs["weights"], node.input.shape
        each_cell = weights.size + 4 * (channels + 1) * math.prod(weights.shape[2:])
        return max(count, 1) * math.prod(node.output.shape[2:]) * each_cell

    def error_bound(self, node: Node[DeformConvParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 64 + math.isqrt(math.prod(node.inputs["weights"].shape[1:])))


register("convolution", DeformConv2d())
