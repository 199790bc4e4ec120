"""Normalising a tensor by its own mean and (biased) variance."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import EIGHT_BIT, FLOATS, Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Int, Ints, Real
from opwright.numerics.conversion import nearest_values, real_values
from opwright.numerics.quantized import quantized_output
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.operator import (
    INPUT,
    OUTPUT,
    Arity,
    Arrays,
    Example,
    Infos,
    Node,
    Part,
    Port,
    Region,
)
from opwright.ops.contract.parts import apart_from, following
from opwright.ops.convolution.operators import check_groups
from opwright.ops.normalization.batch_norm import Epsilon
from opwright.ops.normalization.channels import (
    ChannelParams,
    along,
    channel_axis,
    check_vectors,
    checked_axes,
    find_channels,
)
from opwright.ops.normalization.formulas import Norm, NormOperator, root_of_sum
from opwright.ops.registry import register

_AFFINE = (
    Port("gamma", "Factors; left out, 1.", Arity.OPTIONAL),
    Port("beta", "Offsets; left out, 0.", Arity.OPTIONAL),
)
_IMAGE = {"input": {"shape": [1, 4, 3, 3], "dtype": "float32"}}
_ROWS = {"input": {"shape": [2, 8], "dtype": "float32"}}


def _mean(values: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(values.sum(axes, keepdims=True) / np.float64(math.prod(values.shape[axis] for axis in axes)))


def _moments(values: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    mean = _mean(values, axes)
    return mean, _mean(np.square(values - mean), axes)


class InstanceNormParams(ChannelParams):
    epsilon: Epsilon = by_convention(1e-12, onnx=1e-5, pytorch=1e-5)
    """Added to the variance."""
    gamma: Real = 1.0
    """ACL's one factor for all channels. It multiplies the input gamma."""
    beta: Real = 0.0
    """ACL's one offset for all channels. It is added to the input beta."""


class GroupNormParams(ChannelParams):
    groups: Int
    epsilon: Epsilon = 1e-5
    """Added to the variance."""


def _check_channels(rules: Rules, axis: int | None) -> tuple[int | None, int]:
    rules.dtype("input", FLOATS)
    explicit, axis = find_channels(rules, axis)
    channels = rules.inputs["input"].shape[axis]
    check_vectors(rules, ("gamma", "beta"), channels)
    return explicit, channels


def _is_batched(node: Node[Any]) -> bool:
    """Axis 0 is the batch, unless it is the channels or the layout says that there is none."""
    return channel_axis(node) > 0 and (node.params.axis is not None or "N" in node.input.axes)


def _group_norm(node: Node[Any], inputs: Arrays, groups: int, gamma: float = 1, beta: float = 0) -> Norm:
    """With the channel axis split into the groups, and the channels of one."""
    axis, shape = channel_axis(node), node.input.shape
    split = (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])
    vector = (*split[axis : axis + 2], *[1] * (len(shape) - axis - 1))
    given = {port: inputs[port].astype(np.float64).reshape(vector) for port in ("gamma", "beta") if port in inputs}
    axes = tuple(it for it in range(_is_batched(node), len(split)) if it != axis)
    affine = given.get("gamma", 1) * gamma, given.get("beta", 0) + beta
    return Norm(inputs["input"].reshape(split), axes, root_of_sum(node.params.epsilon), True, *affine)


def _normalize_groups(node: Node[Any], inputs: Arrays, groups: int, gamma: float = 1, beta: float = 0) -> Arrays:
    axis, rank, batched = channel_axis(node), node.input.rank, _is_batched(node)
    moved = np.moveaxis(inputs["input"].astype(np.float64), axis, int(batched))
    grouped = moved.reshape(len(moved) if batched else 1, groups, -1)
    mean, variance = _moments(grouped, (2,))
    normalized = (grouped - mean) / np.sqrt(variance + node.params.epsilon)
    result = np.moveaxis(normalized.reshape(moved.shape), int(batched), axis) * gamma
    if "gamma" in inputs:
        result = result * along(inputs["gamma"], axis, rank)
    offset = along(inputs["beta"], axis, rank) + beta if "beta" in inputs else beta
    return {"output": round_to_float(result + offset, node.output.dtype)}


class InstanceNorm(NormOperator[InstanceNormParams]):
    """Normalises each channel of each batch item over its other axes; gamma and beta have one value a channel."""

    name = "instance_norm"
    acl_dtypes = (DType.FLOAT32, DType.FLOAT16)
    aliases = ("InstanceNormalizationLayer", "InstanceNormalization")
    params = InstanceNormParams
    inputs = (INPUT, *_AFFINE)
    example = Example({"gamma": 2.0}, _IMAGE)

    def infer(self, rules: Rules, params: InstanceNormParams) -> tuple[InstanceNormParams, Infos]:
        return params.replace(axis=_check_channels(rules, params.axis)[0]), {"output": rules.inputs["input"]}

    def reference(self, node: Node[InstanceNormParams], inputs: Arrays) -> Arrays:
        channels = node.input.shape[channel_axis(node)]
        return _normalize_groups(node, inputs, channels, node.params.gamma, node.params.beta)

    def norm(self, node: Node[InstanceNormParams], inputs: Arrays) -> Norm:
        channels = node.input.shape[channel_axis(node)]
        return _group_norm(node, inputs, channels, node.params.gamma, node.params.beta)

    def part(self, node: Node[InstanceNormParams], region: Region) -> Part | None:
        axis = channel_axis(node)
        batch = {0: {"input": 0}} if _is_batched(node) else {}
        return following(node, region, batch | {axis: {"input": axis, "gamma": -1, "beta": -1}})


class GroupNorm(NormOperator[GroupNormParams]):
    """Normalises each group of neighbouring channels of each batch item; gamma and beta have one value a channel."""

    name = "group_norm"
    aliases = ("GroupNormalization",)
    params = GroupNormParams
    inputs = (INPUT, *_AFFINE)
    example = Example({"groups": 2}, _IMAGE)

    def infer(self, rules: Rules, params: GroupNormParams) -> tuple[GroupNormParams, Infos]:
        axis, channels = _check_channels(rules, params.axis)
        check_groups(rules, params.groups, input=channels)
        return params.replace(axis=axis), {"output": rules.inputs["input"]}

    def reference(self, node: Node[GroupNormParams], inputs: Arrays) -> Arrays:
        return _normalize_groups(node, inputs, node.params.groups)

    def norm(self, node: Node[GroupNormParams], inputs: Arrays) -> Norm:
        return _group_norm(node, inputs, node.params.groups)

    def part(self, node: Node[GroupNormParams], region: Region) -> Part | None:
        axis, batch = channel_axis(node), {0: {"input": 0}} if _is_batched(node) else {}
        size = node.input.shape[axis] // node.params.groups
        first, stop = region[axis].start // size, -(-region[axis].stop // size)
        region = (*region[:axis], slice(first * size, stop * size), *region[axis + 1 :])
        part = following(node, region, batch | {axis: {"input": axis, "gamma": -1, "beta": -1}})
        return part._replace(node=replace(part.node, params=node.params.replace(groups=stop - first)))


class NormAxesParams(Params):
    axes: Ints | None = None
    """The axes to normalise over. Left out: the last one, or under pytorch as many last ones as gamma has."""


class RmsNormParams(NormAxesParams):
    epsilon: Epsilon = by_convention(1e-5, pytorch=float(np.finfo(np.float32).eps))
    """Added under the root. PyTorch's is float32's machine epsilon, and for a float64 input that of float64."""


class LayerNormParams(NormAxesParams):
    epsilon: Epsilon = 1e-5
    """Added under the root."""
    statistics: bool = False
    """Whether the outputs mean and inverse_std are given too."""


def affine_shape(shape: tuple[int, ...], axes: tuple[int, ...], given: tuple[int, ...]) -> tuple[int, ...]:
    """The full-rank shape as which a gamma or beta broadcasts, once its axes are in ascending order."""
    if given == tuple(shape[axis] for axis in axes):
        return tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return (1,) * (len(shape) - len(given)) + given


def _check_layer(rules: Rules, params: NormAxesParams) -> tuple[int, ...]:
    rules.dtype("input", FLOATS)
    source, gamma = rules.inputs["input"], rules.inputs.get("gamma")
    count = gamma.rank if gamma and rules.convention is Convention.PYTORCH else 1
    axes = checked_axes(rules, tuple(range(-count, 0)) if params.axes is None else params.axes)
    for port in ("gamma", "beta"):
        if given := rules.inputs.get(port):
            rules.dtype(port, FLOATS)
            shape, wanted = affine_shape(source.shape, axes, given.shape), [source.shape[axis] for axis in axes]
            fits = len(shape) == source.rank and all(size in (1, full) for size, full in zip(shape, source.shape))
            message = f"{port} must have shape {wanted} or broadcast to the input, but it is {list(given.shape)}"
            rules.require(fits, "broadcast", f"inputs.{port}.shape", message, wanted, list(given.shape))
    return axes


def _spread(node: Node[Any], given: Array) -> Array:
    """A gamma or beta in float64, shaped to broadcast to the input."""
    axes, shape, spread = (
        node.params.axes,
        node.input.shape,
        affine_shape(node.input.shape, node.params.axes, given.shape),
    )
    if given.shape == tuple(shape[axis] for axis in axes):
        given = given.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    return given.reshape(spread).astype(np.float64)


def _affine(node: Node[Any], inputs: Arrays, normalized: Array) -> Array:
    for port, combine in (("gamma", np.multiply), ("beta", np.add)):
        if port in inputs:
            normalized = combine(normalized, _spread(node, inputs[port]))
    return round_to_float(normalized, node.output.dtype)


def _layer_norm(node: Node[Any], inputs: Arrays, *, centred: bool) -> Norm:
    affine = {port: _spread(node, inputs[port]) for port in ("gamma", "beta") if port in inputs}
    return Norm(inputs["input"], node.params.axes, root_of_sum(node.params.epsilon), centred, **affine)


def _layer_part(node: Node[Any], region: Region) -> Part:
    shape, axes = node.input.shape, node.params.axes
    spreads = [affine_shape(shape, axes, info.shape) for port, info in node.inputs.items() if port != "input"]
    return apart_from(node, region, [*axes, *(axis for it in spreads for axis, size in enumerate(it) if size > 1)])


class LayerNorm(NormOperator[LayerNormParams]):
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta over some axes.

    gamma and beta have the sizes of those axes, in the order of `axes`, or else broadcast to the input.
    """

    name = "layer_norm"
    aliases = ("LayerNormalization",)
    params = LayerNormParams
    inputs = (INPUT, *_AFFINE)
    outputs = (
        OUTPUT,
        Port("mean", "With the normalised axes kept as 1s; float32, or float64 for float64.", Arity.OPTIONAL),
        Port("inverse_std", "1 / sqrt(variance + epsilon), shaped like mean.", Arity.OPTIONAL),
    )
    example = Example({}, {**_ROWS, "gamma": {"shape": [8], "dtype": "float32"}})

    def infer(self, rules: Rules, params: LayerNormParams) -> tuple[LayerNormParams, Infos]:
        axes, source = _check_layer(rules, params), rules.inputs["input"]
        wanted = params.statistics or not {"mean", "inverse_std"}.isdisjoint(rules.stated_outputs)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
        statistic = source.replace(shape=shape, dtype=DType.FLOAT64 if source.dtype is DType.FLOAT64 else DType.FLOAT32)
        extra = {"mean": statistic, "inverse_std": statistic} if wanted else {}
        return params.replace(axes=axes, statistics=wanted), {"output": source, **extra}

    def reference(self, node: Node[LayerNormParams], inputs: Arrays) -> Arrays:
        values = inputs["input"].astype(np.float64)
        mean, variance = _moments(values, node.params.axes or ())
        statistics = {"mean": mean, "inverse_std": 1 / np.sqrt(variance + node.params.epsilon)}
        extra = {name: round_to_float(statistics[name], node.outputs[name].dtype) for name in list(node.outputs)[1:]}
        return {"output": _affine(node, inputs, (values - mean) * statistics["inverse_std"]), **extra}

    def norm(self, node: Node[LayerNormParams], inputs: Arrays) -> Norm:
        return _layer_norm(node, inputs, centred=True)

    def part(self, node: Node[LayerNormParams], region: Region) -> Part | None:
        return _layer_part(node, region)


class RmsNorm(NormOperator[RmsNormParams]):
    """x / sqrt(mean(x * x) + epsilon) * gamma over some axes. gamma is shaped as for layer_norm."""

    name = "rms_norm"
    aliases = ("RMSNormalization", "SimplifiedLayerNormalization")
    params = RmsNormParams
    inputs = (INPUT, _AFFINE[0])
    example = Example({}, _ROWS)

    def infer(self, rules: Rules, params: RmsNormParams) -> tuple[RmsNormParams, Infos]:
        by_pytorch = rules.convention is Convention.PYTORCH and "epsilon" not in rules.stated_params
        if by_pytorch and rules.inputs["input"].dtype is DType.FLOAT64:
            params = params.replace(epsilon=float(np.finfo(np.float64).eps))
        return params.replace(axes=_check_layer(rules, params)), {"output": rules.inputs["input"]}

    def reference(self, node: Node[RmsNormParams], inputs: Arrays) -> Arrays:
        values = inputs["input"].astype(np.float64)
        root = np.sqrt(_mean(values * values, node.params.axes or ()) + node.params.epsilon)
        return {"output": _affine(node, inputs, values / root)}

    def norm(self, node: Node[RmsNormParams], inputs: Arrays) -> Norm:
        return _layer_norm(node, inputs, centred=False)

    def part(self, node: Node[RmsNormParams], region: Region) -> Part | None:
        return _layer_part(node, region)


class MeanStddevParams(Params):
    axes: Ints = by_convention((-1,), onnx=(0, 2, 3))
    """The axes to normalise over."""
    epsilon: Epsilon = by_convention(1e-8, onnx=1e-9)
    epsilon_under_root: bool = by_convention(True, onnx=False)
    """Whether epsilon is added to the variance, rather than to its root."""


def _deviation(params: MeanStddevParams, variance: Array) -> Array:
    return np.sqrt(variance + params.epsilon) if params.epsilon_under_root else np.sqrt(variance) + params.epsilon


class MeanStddevNorm(NormOperator[MeanStddevParams]):
    """(x - mean) / sqrt(variance + epsilon) over some axes, with no gain or bias."""

    name = "mean_stddev_norm"
    acl_rank = 2
    aliases = ("MeanStdDevNormalizationLayer", "MeanVarianceNormalization")
    params = MeanStddevParams
    example = Example({}, _ROWS)

    def infer(self, rules: Rules, params: MeanStddevParams) -> tuple[MeanStddevParams, Infos]:
        rules.dtype("input", FLOATS + EIGHT_BIT)
        output = quantized_output(rules, rules.inputs["input"])
        return params.replace(axes=checked_axes(rules, params.axes)), {"output": output}

    def reference(self, node: Node[MeanStddevParams], inputs: Arrays) -> Arrays:
        values = real_values(inputs["input"], node.input)
        mean, variance = _moments(values, node.params.axes)
        deviation = _deviation(node.params, variance)
        return {"output": nearest_values((values - mean) / deviation, node.output)}

    def matters(self, node: Node[MeanStddevParams], parameter: str) -> bool:
        return parameter == "axes"

    def norm(self, node: Node[MeanStddevParams], inputs: Arrays) -> Norm:
        return Norm(inputs["input"], node.params.axes, partial(_deviation, node.params))

    def part(self, node: Node[MeanStddevParams], region: Region) -> Part | None:
        return apart_from(node, region, node.params.axes)


register("normalization", InstanceNorm(), GroupNorm(), LayerNorm(), RmsNorm(), MeanStddevNorm())
