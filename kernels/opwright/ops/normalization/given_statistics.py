"""Normalising by statistics that are inputs."""

from typing import Annotated

import numpy as np
from pydantic import Field

from opwright.core.dtypes import FLOATS, Array
from opwright.core.rounding import round_to_float
from opwright.ops.activations import NO_ACTIVATION, FusedActivation
from opwright.ops.contract import INPUT, Arity, Arrays, Example, Infos, Node, Operator, Port, by_convention
from opwright.ops.normalization.channels import ChannelParams, along, channel_axis, check_vectors, find_channels
from opwright.ops.registry import register
from opwright.ops.rules import Rules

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


class BatchNorm(Operator[BatchNormParams]):
    """gamma * (x - mean) / sqrt(variance + epsilon) + beta for each channel, and a fused activation."""

    name = "batch_norm"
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


register(BatchNorm())
