"""The sums of average and L2 pooling as explain sees them: their error bound, formula and integer steps."""

import math
from dataclasses import replace

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.numerics.accumulation import is_half
from opwright.numerics.bounds import Bands
from opwright.numerics.formula import Formula, Index, Sum, SumRows
from opwright.numerics.rounding import round_to_integer
from opwright.numerics.taps import gather_windows, tap_axes
from opwright.ops.contract.bounds import magnitudes, same_sign_band, sum_band, wide_results
from opwright.ops.contract.operator import Arrays, Node, Steps
from opwright.ops.pooling.params import PoolKind, PoolParams, counted_range, slides_of
from opwright.ops.pooling.reference import cells_within, quantized_mean

_SCALING_ROUNDINGS = 2
"""A reciprocal, and the product with it."""


def pool_bound(node: Node[PoolParams], inputs: Arrays) -> Bands:
    params = node.params
    if params.kind is PoolKind.MAX or not node.output.dtype.is_float:
        return {}
    exact = wide_results(node, inputs)["output"]
    terms = 1 if is_half(params.accumulator) else math.prod(min(it.window, it.size) for it in slides_of(node))
    if params.kind is PoolKind.L2:
        # A root halves the relative error of the sum.
        return {"output": same_sign_band(node, exact, exact / 2, terms, _SCALING_ROUNDINGS + 4)}
    magnitude = np.abs(exact) if terms == 1 else wide_results(node, magnitudes(inputs))["output"]
    return {"output": sum_band(node, exact, magnitude, terms, _SCALING_ROUNDINGS)}


def window_divisors(node: Node[PoolParams]) -> Array:
    """Shaped to broadcast against the output."""
    assert node.input.layout
    slides = slides_of(node)
    counts = np.maximum(cells_within(slides, [counted_range(node.params, slide) for slide in slides]), 1)
    return np.asarray(counts[..., None] if node.input.layout.channels_last else counts)


def pool_formula(node: Node[PoolParams], stored: Array) -> Formula | None:
    params, source, slides = node.params, node.input, slides_of(node)
    if params.kind is PoolKind.MAX or is_half(params.accumulator) or params.pad_with_stored_zero:
        return None
    assert source.layout
    letters, of = source.layout, Sum("each window's sum", tap_axes(slides), averages=True)
    shape = tuple(map(node.output.extent, letters))

    def gather(index: Index) -> SumRows:
        cells, inside = gather_windows(stored, source, dict(zip(letters, index)), slides)
        divisors = np.broadcast_to(window_divisors(node), shape)[index]

        def finish(sums: Array) -> Array:
            if not source.dtype.is_float:
                return quantized_mean(node, sums, divisors).astype(np.float64)
            means = sums / divisors if params.kind is PoolKind.AVG or params.l2_mean else sums
            return np.sqrt(means) if params.kind is PoolKind.L2 else means

        terms = np.where(inside, cells.astype(np.float64) - source.zero_point, 0)
        return SumRows(of, terms, None, finish, params.kind is PoolKind.L2, source.zero_point)

    return Formula(shape, (), (of,), gather)


def pool_steps(node: Node[PoolParams], inputs: Arrays, index: tuple[int, ...]) -> Steps:
    params, source, output = node.params, node.input, node.output
    floats = {"dtype": DType.FLOAT64, "quantization": None}
    real = replace(node, inputs={"input": source.replace(**floats)}, outputs={"output": output.replace(**floats)})
    centred = inputs["input"].astype(np.float64) - source.zero_point
    value, divisor = float(wide_results(real, {"input": centred}, indices=False)["output"][index]), 1
    if not math.isfinite(value) or params.pad_with_stored_zero:
        return []
    steps: Steps = [("maximum, less the zero point", int(value))]
    if params.kind is PoolKind.AVG:
        divisor = int(np.broadcast_to(window_divisors(node), output.shape)[index])
        value = round(value * divisor)
        steps = [("int32 sum, less the zero points", value), ("divisor", divisor)]
    inside = output.zero_point if params.round_with_zero_point else 0
    scaled = value * source.scale / (divisor * output.scale) + inside
    whole = int(round_to_integer(np.array(scaled), params.result_rounding))
    steps += [("unrounded", scaled), (f"rounded ({params.result_rounding})", whole)]
    return [*steps, ("with the zero point", whole + output.zero_point - inside)]
