"""Pooling and convolution. One spatial axis becomes two, the first of size 1."""

import math
from collections.abc import Mapping
from typing import Any

from opwright.core.dtypes import DType
from opwright.graph.builder import Stated
from opwright.graph.form import Tensor
from opwright.importers.onnx.site import Site, require, require_rank, unsupported
from opwright.importers.onnx.table import ANY, translates
from opwright.importers.onnx.translators.movement import pairs_of

GEOMETRY: dict[str, Any] = {
    "auto_pad": ("", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    **dict.fromkeys(("kernel_shape", "strides", "dilations", "pads"), ANY),
}


class Frame:
    """A node's spatial axes, as the two or three that the operators have."""

    def __init__(self, site: Site, image: Tensor) -> None:
        require_rank(image, "its input", 3)
        self.site, self.axes = site, image.rank - 2
        if self.axes > 3:
            raise unsupported(f"{self.axes} spatial axes are not supported; the most is 3")
        self.suffix = "3d" if self.axes == 3 else "2d"

    def lifted(self, tensor: Tensor) -> Tensor:
        return self.site.reshape(tensor, (*tensor.shape[:2], 1, *tensor.shape[2:])) if self.axes == 1 else tensor

    def lowered(self, tensor: Tensor) -> Tensor:
        return self.site.reshape(tensor, (*tensor.shape[:2], tensor.shape[3])) if self.axes == 1 else tensor

    def listed(self, attribute: str, neutral: int) -> list[int]:
        values = self.site.get(attribute) or [neutral] * self.axes
        require(len(values) == self.axes, f"{attribute} has {len(values)} entries for {self.axes} spatial axes")
        return [neutral] * (self.axes == 1) + list(values)

    def geometry(self) -> dict[str, Any]:
        rule = self.site.get("auto_pad", "")
        pairs = [(0, 0)] * (self.axes == 1) + pairs_of(self.site.get("pads") or [0] * 2 * self.axes, self.axes)
        padding = pairs if rule in ("", "NOTSET") else rule.lower()
        return {"strides": self.listed("strides", 1), "dilations": self.listed("dilations", 1), "padding": padding}

    def pool(self, image: Tensor, **params: Any) -> dict[str, Tensor]:
        rounding = "ceil" if self.site.get("ceil_mode") else "floor"
        params |= {"window": self.listed("kernel_shape", 1), "rounding": rounding, **self.geometry()}
        results = self.site.emit(f"pool{self.suffix}", params, {"input": self.lifted(image)})
        return {port: self.lowered(tensor) for port, tensor in results.items()}

    def check_window(self, weights: Tensor) -> None:
        require_rank(weights, "its weights", self.axes + 2, self.axes + 2)
        stated, window = list(self.site.get("kernel_shape") or weights.shape[2:]), list(weights.shape[2:])
        require(stated == window, f"kernel_shape is {stated[:8]}, but the weights' window is {window}")


@translates("MaxPool", **GEOMETRY, ceil_mode=ANY, storage_order=(0, 1))
def max_pool(site: Site) -> list[Tensor]:
    by_column = site.wants(1) and bool(site.get("storage_order"))
    return list(
        Frame(site, site[0]).pool(site[0], kind="max", indices=site.wants(1), index_column_major=by_column).values()
    )


@translates("AveragePool", **GEOMETRY, ceil_mode=ANY, count_include_pad=ANY)
def average_pool(site: Site) -> Tensor:
    return Frame(site, site[0]).pool(site[0], kind="avg", exclude_padding=not site.get("count_include_pad"))["output"]


@translates("LpPool", **GEOMETRY, ceil_mode=ANY, p=ANY)
def lp_pool(site: Site) -> Tensor:
    frame, power = Frame(site, site[0]), site.get("p")
    if power == 2:
        return frame.pool(site[0], kind="l2")["output"]
    require(power > 0, f"p must be positive, not {power}")
    # Powers of float32 numbers overflow it long before their norm does.
    wide = DType.FLOAT64
    powers = site.op("pow", a=site.op("abs", input=site.cast(site[0], wide)), b=site.constant(power, wide))
    means = frame.pool(powers, kind="avg", exclude_padding=False, count_overhang=True)["output"]
    sums = site.op("mul", a=means, b=site.constant(math.prod(site.get("kernel_shape")), wide))
    return site.cast(site.op("pow", a=sums, b=site.constant(1 / power, wide)), site[0].dtype)


@translates("GlobalAveragePool GlobalMaxPool GlobalLpPool", p=ANY)
def global_pool(site: Site) -> Tensor:
    source = site[0]
    require_rank(source, "its input", 2)
    image = source if source.rank == 4 else site.reshape(source, (*source.shape[:2], 1, math.prod(source.shape[2:])))
    if site.op_type == "GlobalLpPool":
        pooled = lp_pool(site.like("LpPool", [image], kernel_shape=image.shape[2:]))
    else:
        kind = "max" if site.op_type == "GlobalMaxPool" else "avg"
        pooled = site.op("pool2d", {"kind": kind, "window": "global"}, input=image)
    return site.reshape(pooled, (*source.shape[:2], *[1] * (source.rank - 2)))


@translates("MaxUnpool", kernel_shape=ANY, strides=ANY, pads=ANY)
def max_unpool(site: Site) -> Tensor:
    source, window = site[0], site.get("kernel_shape")
    require_rank(source, "its input", len(window) + 2, len(window) + 2)
    require(site[1].shape == source.shape, f"indices are {list(site[1].shape)}, but the input is {list(source.shape)}")
    strides, pads = (
        site.get("strides", [1] * len(window)),
        pairs_of(site.get("pads", [0] * 2 * len(window)), len(window)),
    )
    slides = zip(source.shape[2:], strides, window, pads, strict=True)
    shape = site.ints(2) or [
        *source.shape[:2],
        *((size - 1) * step + taps - sum(pad) for size, step, taps, pad in slides),
    ]
    # Indices are flat, so the spatial axes may as well be one.
    flat = (*source.shape[:2], 1, math.prod(source.shape[2:]))
    inputs = {"input": site.reshape(source, flat), "indices": site.reshape(site[1], flat)}
    return site.reshape(site.op("max_unpool2d", {"output_size": (1, math.prod(shape[2:]))}, **inputs), shape)


def convolve(
    site: Site, image: Tensor, weights: Tensor, others: Mapping[str, Tensor | None], output: Stated | None = None
) -> Tensor:
    """`others` are the bias and the zero points, by port."""
    frame, groups = Frame(site, image), site.get("group")
    frame.check_window(weights)
    params = {**frame.geometry(), "weights_layout": "OIDHW" if frame.axes == 3 else "OIHW"}
    if frame.axes < 3 and groups == image.shape[1] > 1 and weights.shape[1] == 1:
        operator = "depthwise_conv2d"
    else:
        operator, params["groups"] = f"conv{frame.suffix}", groups
    inputs = {"input": frame.lifted(image), "weights": frame.lifted(weights), **others}
    return frame.lowered(site.emit(operator, params, inputs, output)["output"])


@translates("Conv", **GEOMETRY, group=ANY)
def conv(site: Site) -> Tensor:
    return convolve(site, site[0], site[1], {"bias": site.optional(2)})


@translates("ConvTranspose", **GEOMETRY, group=ANY, output_padding=ANY, output_shape=ANY)
def conv_transpose(site: Site) -> Tensor:
    frame = Frame(site, site[0])
    frame.check_window(site[1])
    params = {**frame.geometry(), "groups": site.get("group"), "output_padding": frame.listed("output_padding", 0)}
    if shape := site.get("output_shape"):
        # Some exporters list the batch and the channels too. The padding follows from the shape.
        params["output_size"] = [1] * (frame.axes == 1) + list(shape[2:] if len(shape) == frame.axes + 2 else shape)
        params["padding"] = "same_upper" if site.get("auto_pad") == "SAME_UPPER" else "same_lower"
    inputs = {"input": frame.lifted(site[0]), "weights": frame.lifted(site[1]), "bias": site.optional(2)}
    return frame.lowered(site.op(f"conv_transpose{frame.suffix}", params, **inputs))
