"""Sums of products as explain sees them: their error bound, their formula and their parts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.accumulation import is_half
from opwright.numerics.activations import NO_ACTIVATION
from opwright.numerics.bounds import Band, Bands
from opwright.numerics.formula import Formula, Index, Sum, SumRows
from opwright.ops.contract.bounds import activated, magnitudes, sum_band, wide_results
from opwright.ops.contract.operator import Arrays, Node, Part, Region
from opwright.ops.contract.parts import following
from opwright.ops.elementwise.activation import activation_table, look_up
from opwright.ops.linear.requantization import requantizer_of

Factors = Callable[[Index], tuple[Array, Array, Array]]
"""For some outputs: the two factors of their terms, less any zero points, and their output channels."""


def product_bound(node: Node[Any], inputs: Arrays, terms: int) -> Bands:
    if not node.output.dtype.is_float:
        return {}
    exact = wide_results(node, inputs, activation=NO_ACTIVATION)["output"]
    if is_half(node.params.accumulator):
        # Every step but the last is fixed.
        band = Band(exact, 2.0**-24 * np.abs(exact))
    else:
        magnitude = wide_results(node, magnitudes(inputs), activation=NO_ACTIVATION)["output"]
        band = sum_band(node, exact, magnitude, terms + ("bias" in inputs))
    return {"output": activated(node, band, node.params.activation)}


def zero_points(node: Node[Any], inputs: Arrays, port: str, channels: Array | int = 0) -> Array:
    """Those of an operand for these output channels, in float64."""
    quantization = node.inputs[port].quantization
    given = inputs.get(f"{port}_zero_point", quantization.zero_point if quantization else 0)
    return _of_channels(np.asarray(given, np.float64), channels)


def _of_channels(values: Array, channels: Array | int) -> Array:
    """`values` has one entry, or one for each channel."""
    return np.asarray(values.reshape(-1)[channels % values.size])


def product_formula(
    node: Node[Any], inputs: Arrays, shape: tuple[int, ...], of: Sum, factors: Factors
) -> Formula | None:
    """`shape` is that of the output as `factors` indexes it."""
    if is_half(node.params.accumulator):
        return None

    def gather(index: Index) -> SumRows:
        first, second, channels = factors(index)
        point = int(zero_points(node, inputs, node.operator.inputs[0].name))
        return SumRows(of, first, second, _output_stage(node, inputs, channels), zero_point=point)

    return Formula(shape, (), (of,), gather, multiplies=True)


def _output_stage(node: Node[Any], inputs: Arrays, channels: Array) -> Callable[[Array], Array]:
    output, activation = node.output, node.params.activation
    bias = _of_channels(inputs["bias"], channels).astype(np.float64) if "bias" in inputs else 0
    if (whole := requantizer_of(node)) is None:
        return lambda sums: activation.apply(sums + bias)
    multiplier, shift, scale = (_of_channels(it, channels) for it in (whole.multiplier, whole.shift, whole.scale))
    requantizer = replace(whole, multiplier=multiplier, shift=shift, scale=scale)
    table = None if activation.clamp() else activation_table(activation, output, output)

    def finish(sums: Array) -> Array:
        stored = requantizer.apply(np.rint(sums + bias).astype(np.int64)).astype(output.dtype.numpy)
        return (stored if table is None else look_up(table, stored)).astype(np.float64)

    return finish


def product_part(node: Node[Any], region: Region, followers: Mapping[int, Mapping[str, int]], channels: int) -> Part:
    """`channels` is the output's axis of channels, along which the multipliers run."""
    part, params = following(node, region, followers), node.params
    lists = {name: getattr(params, name) for name in ("multiplier", "shift") if channels in followers}
    cut = {name: values[region[channels]] for name, values in lists.items() if values and len(values) > 1}
    return part._replace(node=replace(part.node, params=params.replace(**cut)))
