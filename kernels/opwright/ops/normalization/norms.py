"""Dividing by a norm: along a whole axis, or over a window."""

import math
import sys
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from opwright.core.dtypes import EIGHT_BIT, FLOATS, Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Int, Real
from opwright.core.tensor import Quantization
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import nearest_values, real_values
from opwright.numerics.fixed_point import scale_rounding_twice
from opwright.numerics.fixed_point_functions import inverse_square_root
from opwright.numerics.formula import Formula
from opwright.numerics.quantized import Arithmetic, quantized_output
from opwright.numerics.rounding import round_to_float, saturate
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator, Part, Region
from opwright.ops.contract.parts import apart_from
from opwright.ops.normalization.batch_norm import Epsilon
from opwright.ops.normalization.channels import ChannelParams, channel_axis, find_channels
from opwright.ops.normalization.formulas import Norm, NormOperator
from opwright.ops.registry import register


class L2NormalizeParams(Params):
    axis: Int = by_convention(-1, pytorch=1)
    p: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 2.0
    """The order of the norm."""
    epsilon: Epsilon = by_convention(1e-6, onnx=0.0, pytorch=1e-12)
    """The least divisor."""
    epsilon_under_root: bool = by_convention(True, onnx=False, pytorch=False, tflite=False)
    """Whether epsilon bounds the sum of the powers, rather than the norm."""
    arithmetic: Arithmetic = by_convention(Arithmetic.EXACT, tflite=Arithmetic.TFLITE)


class L2Normalize(NormOperator[L2NormalizeParams]):
    """x over its norm along one axis; 0 where the norm is 0. An 8-bit output has scale 1/128 unless it is stated."""

    name = "l2_normalize"
    acl_dtypes = (DType.FLOAT32, DType.FLOAT16)
    aliases = ("L2NormalizeLayer", "LpNormalization", "L2_NORMALIZATION", "normalize")
    params = L2NormalizeParams
    example = Example({}, {"input": {"shape": [2, 8], "dtype": "float32"}})

    def infer(self, rules: Rules, params: L2NormalizeParams) -> tuple[L2NormalizeParams, Infos]:
        output = rules.inputs["input"]
        if rules.dtype("input", FLOATS + EIGHT_BIT) and output.dtype in EIGHT_BIT:
            usual = Quantization(scale=(1 / 128,), zero_point=(output.dtype.limits[0] + 128,))
            output = quantized_output(rules, output, usual, fixed=params.arithmetic is Arithmetic.TFLITE)
        return params.replace(axis=rules.axis("axis", params.axis, output.rank)), {"output": output}

    def reference(self, node: Node[L2NormalizeParams], inputs: Arrays) -> Arrays:
        params, output = node.params, node.output
        if output.dtype in EIGHT_BIT and params.arithmetic is Arithmetic.TFLITE and params.p == 2:
            centred = inputs["input"].astype(np.int64) - node.input.zero_point
            multiplier, shift = inverse_square_root(np.square(centred).sum(params.axis, keepdims=True))
            # The factor 128 goes into the values for uint8, but into the shift for int8.
            early = 7 * (output.dtype is DType.UINT8)
            steps = scale_rounding_twice(centred << early, multiplier, shift + 7 - early)
            return {"output": saturate(steps + output.zero_point, output.dtype)}
        values = real_values(inputs["input"], node.input)
        least = np.power(params.epsilon, 1 / params.p) if params.epsilon_under_root else params.epsilon
        norm = np.maximum((np.abs(values) ** params.p).sum(params.axis, keepdims=True) ** (1 / params.p), least)
        return {"output": nearest_values(np.where(norm == 0, 0, values / norm), output)}

    def matters(self, node: Node[L2NormalizeParams], parameter: str) -> bool:
        return parameter == "axis" or (parameter == "arithmetic" and node.input.dtype in EIGHT_BIT)

    def norm(self, node: Node[L2NormalizeParams], inputs: Arrays) -> Norm:
        params, count = node.params, node.input.shape[node.params.axis]
        least = max(math.sqrt(params.epsilon) if params.epsilon_under_root else params.epsilon, sys.float_info.min)
        return Norm(inputs["input"], (params.axis,), lambda mean: np.maximum(np.sqrt(mean * count), least), False)

    def error_bound(self, node: Node[L2NormalizeParams], inputs: Arrays) -> Bands:
        if node.params.p == 2:
            return super().error_bound(node, inputs)
        return estimated(node, inputs, 32 + node.input.shape[node.params.axis] // 4)

    def formula(self, node: Node[L2NormalizeParams], inputs: Arrays) -> Formula | None:
        return super().formula(node, inputs) if node.params.p == 2 else None

    def part(self, node: Node[L2NormalizeParams], region: Region) -> Part | None:
        return apart_from(node, region, [node.params.axis])

    def acl_refusals(self, node: Node[L2NormalizeParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        if node.params.axis % node.input.rank < node.input.rank - 3:
            yield "normalising along any but the 3 innermost axes"


class Neighbourhood(Choice):
    """Across channels, along the width, or over height and width."""

    CROSS_MAP = "cross_map"
    IN_MAP_1D = "in_map_1d"
    IN_MAP_2D = "in_map_2d"


class LocalResponseParams(ChannelParams):
    kind: Neighbourhood = Neighbourhood.CROSS_MAP
    size: Int = 5
    """Cells of the window along each of its axes; TFLite's 2 * radius + 1."""
    alpha: Real = 1e-4
    beta: Real = by_convention(0.5, onnx=0.75, pytorch=0.75)
    kappa: Real = 1.0
    """Other frameworks call it bias or k."""
    is_scaled: bool = by_convention(True, tflite=False)
    """Whether alpha is divided by the cell count of the full window."""
    extra_cell_before: bool = by_convention(False, pytorch=True)
    """Whether a window of even size has its extra cell before the centre, rather than after it."""


def window_axes(node: Node[LocalResponseParams]) -> list[int]:
    if node.params.kind is Neighbourhood.CROSS_MAP:
        return [channel_axis(node)]
    return [node.input.axes[letter] for letter in ("W" if node.params.kind is Neighbourhood.IN_MAP_1D else "HW")]


def _window_sums(values: Array, axis: int, before: int, after: int) -> Array:
    moved = np.moveaxis(values, axis, 0)
    sums, size = np.zeros_like(moved), len(moved)
    for offset in range(-min(before, size - 1), min(after, size - 1) + 1):
        sums[max(-offset, 0) : size - max(offset, 0)] += moved[max(offset, 0) : size - max(-offset, 0)]
    return np.moveaxis(sums, 0, axis)


class LocalResponseNorm(Operator[LocalResponseParams]):
    """x / (kappa + alpha * sum(x * x))^beta, over a centred window that is clipped at the edges."""

    name = "local_response_norm"
    acl_dtypes = (DType.FLOAT32, DType.FLOAT16)
    aliases = ("NormalizationLayer", "LRN", "LOCAL_RESPONSE_NORMALIZATION")
    params = LocalResponseParams
    fitted = ("alpha", "beta", "kappa")
    example = Example({"size": 3}, {"input": {"shape": [1, 6, 3, 3], "dtype": "float32"}})

    def infer(self, rules: Rules, params: LocalResponseParams) -> tuple[LocalResponseParams, Infos]:
        rules.dtype("input", FLOATS)
        rules.at_least("size", params.size, 1)
        if params.kind is not Neighbourhood.CROSS_MAP:
            rules.image()
        return params.replace(axis=find_channels(rules, params.axis)[0]), {"output": rules.inputs["input"]}

    def reference(self, node: Node[LocalResponseParams], inputs: Arrays) -> Arrays:
        params, values, axes = node.params, inputs["input"].astype(np.float64), window_axes(node)
        before, sums = (params.size - 1 + params.extra_cell_before) // 2, values * values
        for axis in axes:
            sums = _window_sums(sums, axis, before, params.size - 1 - before)
        factor = params.alpha / params.size ** len(axes) if params.is_scaled else params.alpha
        return {"output": round_to_float(values / (params.kappa + factor * sums) ** params.beta, node.output.dtype)}

    def matters(self, node: Node[LocalResponseParams], parameter: str) -> bool:
        return {"extra_cell_before": node.params.size % 2 == 0, "is_scaled": node.params.size > 1}.get(parameter, True)

    def work(self, node: Node[LocalResponseParams]) -> int:
        return node.input.size * math.prod(min(node.params.size, node.input.shape[axis]) for axis in window_axes(node))

    def error_bound(self, node: Node[LocalResponseParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 32)

    def part(self, node: Node[LocalResponseParams], region: Region) -> Part | None:
        return apart_from(node, region, window_axes(node))


register("normalization", L2Normalize(), LocalResponseNorm())
