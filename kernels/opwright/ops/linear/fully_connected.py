"""The fully connected layer."""

import math
from collections.abc import Iterator

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import ACL_LAYER_TYPES, Array
from opwright.core.layouts import Layout
from opwright.core.params import by_convention
from opwright.core.rules import Rules, channels_last_by_default
from opwright.core.schema import Int
from opwright.core.tensor import TensorInfo
from opwright.numerics.accumulation import is_half, matrix_factors
from opwright.numerics.formula import Formula, Index, flat_sum
from opwright.ops.contract.alternatives import editing, setting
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
from opwright.ops.linear.requantization import Requantization
from opwright.ops.linear.scaled import MatrixOperator, ScaledParams, is_scaled, scale_ports
from opwright.ops.linear.sums import product_formula, product_part, zero_points
from opwright.ops.linear.weighted import BIAS, zero_point_ports
from opwright.ops.registry import register

_IMAGE_AXES = 3


class FullyConnectedParams(ScaledParams):
    requantization: Requantization = by_convention(
        Requantization.DOUBLE_ROUNDING,
        onnx=Requantization.FLOAT32,
        pytorch=Requantization.FLOAT32,
        tflite=Requantization.FLOAT64,
    )
    transpose_weights: bool = True
    """Whether the weights are [O, K], rather than [K, O]."""
    flattened_axes: Int | None = None
    """How many inner axes of the input make up K. Left out: as the stated output or the weights demand."""
    keep_dims: bool = by_convention(True, tflite=False)
    """Whether the input's other axes stay as they are, rather than merging into one."""
    weights_trained_layout: Layout = by_convention(Layout.NCHW, tflite=Layout.NHWC)
    """When three axes are flattened: the layout in whose order K runs through them, whatever the input's own."""


def _reorders(node: Node[FullyConnectedParams]) -> bool:
    layout, params = node.input.layout, node.params
    is_image = params.flattened_axes == _IMAGE_AXES and layout in (Layout.NCHW, Layout.NHWC)
    return is_image and layout is not params.weights_trained_layout


def weight_matrix(node: Node[FullyConnectedParams], weights: Array) -> Array:
    """The weights as [K, O], with K in the order of the input's bytes: output = input.reshape(-1, K) @ matrix."""
    matrix = weights.T if node.params.transpose_weights else weights
    if not (_reorders(node) and node.input.layout):
        return matrix
    trained = node.params.weights_trained_layout[1:]
    cube = matrix.reshape(*map(node.input.extent, trained), matrix.shape[1])
    return cube.transpose(*map(trained.index, node.input.layout[1:]), 3).reshape(matrix.shape)


def _flattened_axes(rules: Rules, source: TensorInfo, depth: int) -> int:
    fitting = [count for count in range(1, source.rank + 1) if math.prod(source.shape[-count:]) == depth]
    stated = rules.stated().shape
    if stated is not None and source.rank + 1 - len(stated) in fitting:
        return source.rank + 1 - len(stated)
    as_image = source.rank > _IMAGE_AXES and rules.convention in (Convention.ACL, Convention.TFLITE)
    return _IMAGE_AXES if as_image and (_IMAGE_AXES in fitting or not fitting) else min(fitting, default=1)


class FullyConnected(MatrixOperator[FullyConnectedParams]):
    """input @ weights.T + bias, with the input's inner axes flattened to the weights' K, and a fused activation.

    Narrow operands and scales are as for matmul.
    """

    name = "fully_connected"
    acl_dtypes = ACL_LAYER_TYPES
    aliases = ("FullyConnectedLayer", "ConvertFullyConnectedWeights", "linear", "dense")
    params = FullyConnectedParams
    inputs = (
        INPUT,
        Port("weights", "[O, K], or [K, O] without transpose_weights."),
        BIAS,
        *zero_point_ports("input", "weights"),
        *scale_ports("input", "weights"),
    )
    example = Example(
        {"activation": "relu"},
        {
            "input": {"shape": [2, 8], "dtype": "float32"},
            "weights": {"shape": [4, 8], "dtype": "float32"},
            "bias": {"shape": [4], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: FullyConnectedParams) -> tuple[FullyConnectedParams, Infos]:
        self.check_types(rules, params)
        rules.rank("input", 1, 8)
        rules.rank("weights", 2)
        trained = params.weights_trained_layout
        message = f"weights_trained_layout must be NCHW or NHWC, not {trained}"
        rules.require(trained.spatial == "HW", "layout", "params.weights_trained_layout", message)
        rules.stop_if_broken()
        source, weights = rules.inputs["input"], rules.inputs["weights"]
        channel_axis = 0 if params.transpose_weights else 1
        channels, depth = weights.shape[channel_axis], weights.shape[1 - channel_axis]
        count = _flattened_axes(rules, source, depth) if params.flattened_axes is None else params.flattened_axes
        message = f"flattened_axes must be from 1 to the input's rank, {source.rank}, not {count}"
        if not rules.require(1 <= count <= source.rank, "flattened_axes", "params.flattened_axes", message):
            rules.stop_if_broken()
        outer, inner = source.shape[:-count], source.shape[-count:]
        message = f"weights of shape {list(weights.shape)} take {depth} values, but input gives {math.prod(inner)}"
        field = f"inputs.weights.shape[{1 - channel_axis}]"
        rules.require(math.prod(inner) == depth, "inner_size", field, message, math.prod(inner), depth)
        if count == _IMAGE_AXES and not source.layout:
            layout = Layout.of(2, channels_last=channels_last_by_default(rules.convention))
            rules.inputs["input"] = source.replace(layout=layout)
        shape = (*outer, channels) if params.keep_dims else (math.prod(outer), channels)
        shaped = source.replace(shape=shape, layout=None)
        explicit, output = self.output_stage(
            rules, params.replace(flattened_axes=count), shaped, channels, channel_axis
        )
        return explicit, {"output": output}

    def depth_axes(self, params: FullyConnectedParams) -> tuple[int, int]:
        return -1, -1 if params.transpose_weights else -2

    def needs_reference(self, node: Node[FullyConnectedParams]) -> bool:
        return any(port.endswith("_zero_point") for port in node.inputs) or super().needs_reference(node)

    def multiply(self, node: Node[FullyConnectedParams], inputs: Arrays) -> Array:
        matrix = weight_matrix(node, self.centred(node, inputs, "weights", 0 if node.params.transpose_weights else 1))
        rows = self.centred(node, inputs, "input").reshape(math.prod(node.output.shape[:-1]), len(matrix))
        if is_half(node.params.accumulator):
            result = self.finish_narrow(node, (len(rows), matrix.shape[1]), matrix_factors(rows, matrix), inputs)
            return result.reshape(node.output.shape)
        return self.finish(node, rows @ matrix, inputs).reshape(node.output.shape)

    def matters(self, node: Node[FullyConnectedParams], parameter: str) -> bool:
        if parameter == "weights_trained_layout":
            extent = node.input.extent
            return node.params.flattened_axes == _IMAGE_AXES and min(extent("C"), extent("H") * extent("W")) > 1
        return parameter != "keep_dims" and super().matters(node, parameter)

    def work(self, node: Node[FullyConnectedParams]) -> int:
        return node.output.size * max(node.inputs["weights"].shape[node.params.transpose_weights], 1)

    def alternatives(self, node: Node[FullyConnectedParams]) -> Iterator[Alternative]:
        params, shape = node.params, node.inputs["weights"].shape
        if self.matters(node, "weights_trained_layout"):
            other = Layout.of(2, channels_last=not params.weights_trained_layout.channels_last)
            yield setting(node, f"the input was flattened in the order {other}", weights_trained_layout=other)
        phrase = "the weights were transposed"
        yield setting(node, phrase, transpose_weights=not params.transpose_weights)
        if min(shape) > 1:
            phrase = f"the weights' bytes were read as {list(shape[::-1])}, the other way round"
            yield editing(CauseKind.WEIGHTS, phrase, "weights", lambda weights: weights.reshape(shape[::-1]).T)
            phrase = f"the weights were laid out as {list(shape[::-1])}, but read as {list(shape)}"
            yield editing(CauseKind.WEIGHTS, phrase, "weights", lambda weights: weights.T.reshape(shape))
        yield from super().alternatives(node)

    def part(self, node: Node[FullyConnectedParams], region: Region) -> Part | None:
        outer, last = node.input.rank - (node.params.flattened_axes or 0), node.output.rank - 1
        rows = {axis: {"input": axis} for axis in range(outer if outer == last else 0)}
        channels = {"weights": int(not node.params.transpose_weights), "bias": -1, "weights_zero_point": -1}
        return product_part(node, region, self.with_scales(node, rows | {last: channels}), last)

    def formula(self, node: Node[FullyConnectedParams], inputs: Arrays) -> Formula | None:
        if is_scaled(node):
            return self.formula(*self.unscaled(node, inputs))
        columns = weight_matrix(node, inputs["weights"]).T
        rows = inputs["input"].reshape(-1, columns.shape[1])

        def factors(index: Index) -> tuple[Array, Array, Array]:
            row, channel = index
            first = rows[row].astype(np.float64) - zero_points(node, inputs, "input")
            points = zero_points(node, inputs, "weights", channel)[:, None]
            return first, columns[channel].astype(np.float64) - points, channel

        of = flat_sum("each sum", columns.shape[1])
        return product_formula(node, inputs, (len(rows), len(columns)), of, factors)

    def acl_refusals(self, node: Node[FullyConnectedParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        weights = node.inputs["weights"]
        if weights.dtype is not node.input.dtype or (weights.quantization and weights.quantization.per_channel):
            yield "fully connected weights of another type than the input, or quantised per channel"
        if node.input.dtype.is_integer and not node.params.activation.clamp():
            yield "a quantised fully connected layer with any activation but a ReLU"


register("fully_connected", FullyConnected())
