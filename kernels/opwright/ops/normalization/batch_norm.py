"""Normalising by statistics that are inputs."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from opwright.core.dtypes import EIGHT_BIT, FLOATS, Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Int
from opwright.numerics.activations import NO_ACTIVATION, FusedActivation
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import nearest_values, real_values
from opwright.numerics.quantized import quantized_output
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.bounds import activated, estimated, sum_band
from opwright.ops.contract.operator import INPUT, Arity, Arrays, Example, Infos, Node, Operator, Part, Port, Region
from opwright.ops.contract.parts import following
from opwright.ops.convolution.weights import depthwise_order
from opwright.ops.normalization.channels import ChannelParams, along, channel_axis, check_vectors, find_channels
from opwright.ops.registry import register

Epsilon = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_MEAN = Port("mean", "One for each channel.")
_STATISTICS = (
    _MEAN,
    Port("variance", "One for each channel."),
    Port("gamma", "A factor for each channel; left out, 1.", Arity.OPTIONAL),
    Port("beta", "An offset for each channel; left out, 0.", Arity.OPTIONAL),
)
_STATISTIC_NAMES = tuple(port.name for port in _STATISTICS)
_VECTOR = {"shape": [4], "dtype": "float32"}


class BatchNormParams(ChannelParams):
    epsilon: Epsilon = by_convention(0.001, onnx=1e-5, pytorch=1e-5)
    """Added to the variance."""
    activation: FusedActivation = NO_ACTIVATION


def batch_norm_terms(inputs: Arrays, epsilon: float) -> tuple[Array, Array, Array]:
    """Vectors of float64 with which batch norm is (x - mean) * factor + offset."""
    wide = {name: inputs[name].astype(np.float64).reshape(-1) for name in _STATISTIC_NAMES if name in inputs}
    factor = wide.get("gamma", 1) / np.sqrt(wide["variance"] + epsilon)
    return wide["mean"], factor, wide.get("beta", np.zeros_like(factor))


def _part_with_vectors(node: Node[Any], region: Region) -> Part:
    channels = channel_axis(node)
    followers = {axis: {"input": axis} for axis in range(node.input.rank)}
    return following(node, region, followers | {channels: dict.fromkeys(node.inputs, -1) | {"input": channels}})


class BatchNorm(Operator[BatchNormParams]):
    """gamma * (x - mean) / sqrt(variance + epsilon) + beta for each channel, and a fused activation."""

    name = "batch_norm"
    acl_dtypes = (DType.FLOAT32, DType.FLOAT16)
    aliases = ("BatchNormalizationLayer", "BatchNormalization")
    params = BatchNormParams
    inputs = (INPUT, *_STATISTICS)
    example = Example(
        {"epsilon": 0.001},
        {"input": {"shape": [1, 4, 3, 3], "dtype": "float32"}, **dict.fromkeys(_STATISTIC_NAMES, _VECTOR)},
    )

    def infer(self, rules: Rules, params: BatchNormParams) -> tuple[BatchNormParams, Infos]:
        rules.dtype("input", FLOATS)
        explicit, axis = find_channels(rules, params.axis)
        source = rules.inputs["input"]
        check_vectors(rules, _STATISTIC_NAMES, source.shape[axis])
        return params.replace(axis=explicit, activation=params.activation.resolved(rules)), {"output": source}

    def reference(self, node: Node[BatchNormParams], inputs: Arrays) -> Arrays:
        terms = batch_norm_terms(inputs, node.params.epsilon)
        mean, factor, offset = (along(vector, channel_axis(node), node.input.rank) for vector in terms)
        normalized = (inputs["input"].astype(np.float64) - mean) * factor + offset
        return {"output": round_to_float(node.params.activation.apply(normalized), node.output.dtype)}

    def error_bound(self, node: Node[BatchNormParams], inputs: Arrays) -> Bands:
        terms = batch_norm_terms(inputs, node.params.epsilon)
        mean, factor, offset = (along(vector, channel_axis(node), node.input.rank) for vector in terms)
        values = inputs["input"].astype(np.float64)
        # The mean may be folded into the offset first; the factor takes a sum, a root, a quotient and a product.
        sizes = (np.abs(values) + np.abs(mean)) * np.abs(factor) + np.abs(offset)
        band = sum_band(node, (values - mean) * factor + offset, sizes, 3, roundings=6)
        return {"output": activated(node, band, node.params.activation)}

    def part(self, node: Node[BatchNormParams], region: Region) -> Part | None:
        return _part_with_vectors(node, region)


class FuseParams(Params):
    epsilon: Epsilon = by_convention(0.001, onnx=1e-5, pytorch=1e-5)
    """Added to the variance."""
    depthwise: bool = False
    """Whether the weights are depthwise_conv2d's, whose channels are last under NHWC."""
    axis: Int | None = None
    """The weights' axis of output channels. Left out: 0, or as depthwise_conv2d has it."""


class FuseBatchNorm(Operator[FuseParams]):
    """The weights and bias of one convolution that equals a convolution followed by batch_norm."""

    name = "fuse_batch_norm"
    aliases = ("FuseBatchNormalization",)
    params = FuseParams
    inputs = (Port("weights", "The convolution's."), *_STATISTICS, Port("bias", "The convolution's.", Arity.OPTIONAL))
    outputs = (
        Port("fused_weights", "weights * g, for g = gamma / sqrt(variance + epsilon)."),
        Port("fused_bias", "(bias - mean) * g + beta."),
    )
    example = Example(
        {}, {"weights": {"shape": [4, 3, 3, 2], "dtype": "float32"}, **dict.fromkeys(_STATISTIC_NAMES, _VECTOR)}
    )

    def infer(self, rules: Rules, params: FuseParams) -> tuple[FuseParams, Infos]:
        weights = rules.inputs["weights"]
        rules.dtype("weights", FLOATS)
        usual = depthwise_order(rules, None).index("O") if params.depthwise else 0
        axis = rules.axis("axis", usual if params.axis is None else params.axis, weights.rank)
        check_vectors(rules, (*_STATISTIC_NAMES, "bias"), weights.shape[axis])
        bias = weights.replace(shape=(weights.shape[axis],), layout=None)
        return params.replace(axis=axis), {"fused_weights": weights, "fused_bias": bias}

    def reference(self, node: Node[FuseParams], inputs: Arrays) -> Arrays:
        mean, factor, offset = batch_norm_terms(inputs, node.params.epsilon)
        weights, dtype = inputs["weights"].astype(np.float64), node.inputs["weights"].dtype
        bias = inputs["bias"].astype(np.float64).reshape(-1) if "bias" in inputs else 0
        return {
            "fused_weights": round_to_float(weights * along(factor, node.params.axis or 0, weights.ndim), dtype),
            "fused_bias": round_to_float((bias - mean) * factor + offset, dtype),
        }

    def error_bound(self, node: Node[FuseParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 8)


class NormalizePlanarYuv(Operator[ChannelParams]):
    """(x - mean) / std for each channel, on real values. It converts no colours."""

    name = "normalize_planar_yuv"
    aliases = ("NormalizePlanarYUVLayer",)
    params = ChannelParams
    inputs = (INPUT, _MEAN, Port("std", "One for each channel."))
    example = Example({}, {"input": {"shape": [1, 4, 3, 3], "dtype": "float32"}, "mean": _VECTOR, "std": _VECTOR})

    def infer(self, rules: Rules, params: ChannelParams) -> tuple[ChannelParams, Infos]:
        rules.dtype("input", FLOATS + EIGHT_BIT)
        explicit, axis = find_channels(rules, params.axis)
        source = rules.inputs["input"]
        check_vectors(rules, ("mean", "std"), source.shape[axis], FLOATS + EIGHT_BIT)
        return params.replace(axis=explicit), {"output": quantized_output(rules, source)}

    def reference(self, node: Node[ChannelParams], inputs: Arrays) -> Arrays:
        real = {name: real_values(array, node.inputs[name]) for name, array in inputs.items()}
        mean, std = (along(real[name], channel_axis(node), node.input.rank) for name in ("mean", "std"))
        return {"output": nearest_values((real["input"] - mean) / std, node.output)}

    def error_bound(self, node: Node[ChannelParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 4)

    def part(self, node: Node[ChannelParams], region: Region) -> Part | None:
        return _part_with_vectors(node, region)


register("normalization", BatchNorm(), FuseBatchNorm(), NormalizePlanarYuv())
