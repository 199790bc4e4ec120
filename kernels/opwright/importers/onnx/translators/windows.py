"""Pooling and convolution. One spatial axis becomes two, the first of size 1."""

import math
from collections.abc import Mapping
from typing import Any

from opwright.core.dtypes import DType
from opwright.graph.builder import Stated
from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext, require, require_rank, unsupported
from opwright.importers.onnx.registry import ANY, FLAG, translates
from opwright.importers.onnx.translators.movement import pairs_of

GEOMETRY: dict[str, Any] = {
    "auto_pad": ("", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    **dict.fromkeys(("kernel_shape", "strides", "dilations", "pads"), ANY),
}


class SpatialAxes:
    """A node's spatial axes, as the two or three that the operators have."""

    def __init__(self, node: NodeContext, image: Tensor) -> None:
        require_rank(image, "its input", 3)
        self.node, self.axes = node, image.rank - 2
        if self.axes > 3:
            raise unsupported(f"{self.axes} spatial axes are not supported; the most is 3")
        self.suffix = "3d" if self.axes == 3 else "2d"

    def expanded(self, tensor: Tensor) -> Tensor:
        return self.node.reshape(tensor, (*tensor.shape[:2], 1, *tensor.shape[2:])) if self.axes == 1 else tensor

    def squeezed(self, tensor: Tensor) -> Tensor:
        return self.node.reshape(tensor, (*tensor.shape[:2], tensor.shape[3])) if self.axes == 1 else tensor

    def listed(self, attribute: str, neutral: int) -> list[int]:
        values = self.node.get(attribute) or [neutral] * self.axes
        require(len(values) == self.axes, f"{attribute} has {len(values)} entries for {self.axes} spatial axes")
        return [neutral] * (self.axes == 1) + list(values)

    def geometry(self) -> dict[str, Any]:
        rule = self.node.get("auto_pad", "")
        pairs = [(0, 0)] * (self.axes == 1) + pairs_of(self.node.get("pads") or [0] * 2 * self.axes, self.axes)
        # VALID is no more than zeros, so that ceil_mode still applies to it.
        padding = pairs if rule in ("", "NOTSET") else [(0, 0)] * len(pairs) if rule == "VALID" else rule.lower()
        return {"strides": self.listed("strides", 1), "dilations": self.listed("dilations", 1), "padding": padding}

    def pool(self, image: Tensor, *, whole_window: bool = False, **params: Any) -> dict[str, Tensor]:
        """With `whole_window`, an average divides by all of a window, even where it exceeds the padded input."""
        image, ceil = self.expanded(image), self.node.flag("ceil_mode")
        params |= {"window": self.listed("kernel_shape", 1), "rounding": "ceil" if ceil else "floor", **self.geometry()}
        if not isinstance(params["padding"], str) and not all(counts := _fit_windows(image, params, whole_window)):
            types = {"output": image.dtype, **({"indices": DType.INT64} if params.get("indices") else {})}
            shape = (*image.shape[:2], *counts)
            results = {port: self.node.op("fill", {"shape": shape, "value": 0, "dtype": types[port]}) for port in types}
        else:
            params["count_overhang"] = whole_window and ceil
            results = self.node.emit(f"pool{self.suffix}", params, {"input": image})
        return {port: self.squeezed(tensor) for port, tensor in results.items()}

    def check_window(self, weights: Tensor) -> None:
        require_rank(weights, "its weights", self.axes + 2, self.axes + 2)
        stated, window = list(self.node.get("kernel_shape") or weights.shape[2:]), list(weights.shape[2:])
        require(stated == window, f"kernel_shape is {stated[:8]}, but the weights' window is {window}")


def _fit_windows(image: Tensor, params: dict[str, Any], whole_window: bool) -> list[int]:
    """Gives the number of windows along each axis, and makes `params` say it where a window exceeds the padded input.

    ONNX Runtime and ONNX's shape inference divide toward zero. So a window that hangs over by less than a stride
    still counts, and one that hangs over by less than two leaves the output empty.
    """
    counts = []
    for axis, size in enumerate(image.shape[2:]):
        stride, dilation, (before, after) = (params[name][axis] for name in ("strides", "dilations", "padding"))
        require(min(stride, dilation) > 0, f"strides and dilations must be positive, not {stride} and {dilation}")
        padded, span = before + size + after, (params["window"][axis] - 1) * dilation + 1
        rounds_up = params["rounding"] == "ceil" or padded < span
        count = 1 + (padded - span + (stride - 1) * rounds_up) // stride
        require(count >= 0, f"a window of {span} cells does not fit the padded input's {before} + {size} + {after}")
        if count and span > padded and params["rounding"] == "floor":
            if whole_window:
                params["padding"][axis] = (before, span - before - size)
            else:
                params["window"][axis], params["strides"][axis] = (padded - 1) // dilation + 1, span
        counts.append(count)
    return counts


@translates("MaxPool", **GEOMETRY, ceil_mode=FLAG, storage_order=FLAG)
def max_pool(node: NodeContext) -> list[Tensor]:
    spatial, by_column = SpatialAxes(node, node[0]), node.wants(1) and node.flag("storage_order")
    return list(spatial.pool(node[0], kind="max", indices=node.wants(1), index_column_major=by_column).values())


@translates("AveragePool", **GEOMETRY, ceil_mode=FLAG, count_include_pad=FLAG)
def average_pool(node: NodeContext) -> Tensor:
    counts_padding = node.flag("count_include_pad")
    # Before opset 19, ONNX Runtime then divides by the whole window even where it exceeds the input.
    whole = counts_padding and node.opset < 19 and not node.flag("ceil_mode")
    spatial = SpatialAxes(node, node[0])
    return spatial.pool(node[0], kind="avg", exclude_padding=not counts_padding, whole_window=whole)["output"]


@translates("LpPool", **GEOMETRY, ceil_mode=FLAG, p=ANY)
def lp_pool(node: NodeContext) -> Tensor:
    spatial, power = SpatialAxes(node, node[0]), node.get("p")
    if power == 2:
        return spatial.pool(node[0], kind="l2")["output"]
    require(power > 0, f"p must be positive, not {power}")
    # Powers of float32 numbers overflow it long before their norm does.
    wide = DType.FLOAT64
    powers = node.op("pow", a=node.op("abs", input=node.cast(node[0], wide)), b=node.constant(power, wide))
    means = spatial.pool(powers, kind="avg", exclude_padding=False, whole_window=True)["output"]
    sums = node.op("mul", a=means, b=node.constant(math.prod(node.get("kernel_shape")), wide))
    return node.cast(node.op("pow", a=sums, b=node.constant(1 / power, wide)), node[0].dtype)


@translates("GlobalAveragePool GlobalMaxPool GlobalLpPool", p=ANY)
def global_pool(node: NodeContext) -> Tensor:
    source = node[0]
    require_rank(source, "its input", 2)
    image = source if source.rank == 4 else node.reshape(source, (*source.shape[:2], 1, math.prod(source.shape[2:])))
    if node.op_type == "GlobalLpPool":
        pooled = lp_pool(node.substitute("LpPool", [image], kernel_shape=image.shape[2:]))
    else:
        kind = "max" if node.op_type == "GlobalMaxPool" else "avg"
        pooled = node.op("pool2d", {"kind": kind, "window": "global"}, input=image)
    return node.reshape(pooled, (*source.shape[:2], *[1] * (source.rank - 2)))


@translates("MaxUnpool", kernel_shape=ANY, strides=ANY, pads=ANY)
def max_unpool(node: NodeContext) -> Tensor:
    source, window = node[0], node.get("kernel_shape")
    require_rank(source, "its input", len(window) + 2, len(window) + 2)
    require(node[1].shape == source.shape, f"indices are {list(node[1].shape)}, but the input is {list(source.shape)}")
    strides, pads = (
        node.get("strides", [1] * len(window)),
        pairs_of(node.get("pads", [0] * 2 * len(window)), len(window)),
    )
    slides = zip(source.shape[2:], strides, window, pads, strict=True)
    shape = node.ints(2) or [
        *source.shape[:2],
        *((size - 1) * step + taps - sum(pad) for size, step, taps, pad in slides),
    ]
    # Indices are flat, so the spatial axes may as well be one.
    flat = (*source.shape[:2], 1, math.prod(source.shape[2:]))
    inputs = {"input": node.reshape(source, flat), "indices": node.reshape(node[1], flat)}
    return node.reshape(node.op("max_unpool2d", {"output_size": (1, math.prod(shape[2:]))}, **inputs), shape)


def convolve(
    node: NodeContext, image: Tensor, weights: Tensor, others: Mapping[str, Tensor | None], output: Stated | None = None
) -> Tensor:
    """`others` are the bias and the zero points, by port."""
    spatial, groups = SpatialAxes(node, image), node.get("group")
    spatial.check_window(weights)
    params = {**spatial.geometry(), "weights_layout": "OIDHW" if spatial.axes == 3 else "OIHW"}
    if spatial.axes < 3 and groups == image.shape[1] > 1 and weights.shape[1] == 1:
        operator = "depthwise_conv2d"
    else:
        operator, params["groups"] = f"conv{spatial.suffix}", groups
    inputs = {"input": spatial.expanded(image), "weights": spatial.expanded(weights), **others}
    return spatial.squeezed(node.emit(operator, params, inputs, output)["output"])


@translates("Conv", **GEOMETRY, group=ANY)
def conv(node: NodeContext) -> Tensor:
    return convolve(node, node[0], node[1], {"bias": node.optional(2)})


@translates("ConvTranspose", **GEOMETRY, group=ANY, output_padding=ANY, output_shape=ANY)
def conv_transpose(node: NodeContext) -> Tensor:
    spatial = SpatialAxes(node, node[0])
    spatial.check_window(node[1])
    params = {**spatial.geometry(), "groups": node.get("group"), "output_padding": spatial.listed("output_padding", 0)}
    if shape := node.get("output_shape"):
        # Some exporters list the batch and the channels too. The padding follows from the shape.
        params["output_size"] = [1] * (spatial.axes == 1) + list(shape[2:] if len(shape) == spatial.axes + 2 else shape)
        params["padding"] = "same_upper" if node.get("auto_pad") == "SAME_UPPER" else "same_lower"
    inputs = {"input": spatial.expanded(node[0]), "weights": spatial.expanded(node[1]), "bias": node.optional(2)}
    return spatial.squeezed(node.op(f"conv_transpose{spatial.suffix}", params, **inputs))


@translates("DeformConv", **GEOMETRY, group=ANY, offset_group=ANY)
def deform_conv(node: NodeContext) -> Tensor:
    spatial = SpatialAxes(node, node[0])
    if spatial.axes != 2:
        raise unsupported(f"only 2 spatial axes are supported, not {spatial.axes}")
    spatial.check_window(node[1])
    channels = 2 * node.get("offset_group") * math.prod(node[1].shape[2:])
    require(
        node[2].shape[1:2] == (channels,), f"its offset must have {channels} channels, but is {list(node[2].shape)}"
    )
    inputs = {
        "input": node[0],
        "weights": node[1],
        "offsets": node[2],
        "bias": node.optional(3),
        "mask": node.optional(4),
    }
    return node.op("deform_conv2d", {**spatial.geometry(), "groups": node.get("group")}, **inputs)


@translates("CausalConvWithState", activation=("none", "silu", "swish"), dilation=ANY)
def causal_conv(node: NodeContext) -> list[Tensor]:
    source, weights, dilation = node[0], node[1], node.get("dilation", 1)
    require_rank(source, "its input", 3, 3)
    require_rank(weights, "its weights", 3, 3)
    (batch, channels, length), history = source.shape, (weights.shape[2] - 1) * dilation
    shape = (batch, channels, history)
    past = node.optional(3) or node.op("fill", {"shape": shape, "value": 0, "dtype": source.dtype})
    require(past.shape == shape, f"past_state must be {list(shape)}, not {list(past.shape)}")
    joined = node.concat([past, source], 2)
    present = node.slice(joined, 2, length, length + history)
    if not length:
        return [source, present]
    result = conv(node.substitute("Conv", [joined, weights, node.optional(2)], group=channels, dilations=[dilation]))
    if node.get("activation") != "none":
        result = node.op("activation", {"function": "swish", "a": 1}, input=result)
    return [result, present]
