"""What explain needs to know of pooling: its error bound, its usual faults and its integer steps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.numerics.accumulation import is_narrow, narrowed
from opwright.numerics.bounds import Band, Bands
from opwright.numerics.rounding import round_to_float, round_to_integer
from opwright.ops.contract.alternatives import narrow_types, setting, window_faults
from opwright.ops.contract.bounds import magnitudes, sum_band, unit_of, wide_results
from opwright.ops.contract.operator import Alternative, Arrays, CauseKind, Node, Steps
from opwright.ops.contract.parts import filled_padding
from opwright.ops.pooling.params import PoolKind, PoolParams, counted_range, slides_of
from opwright.ops.pooling.reference import cells_within

_SCALING_ROUNDINGS = 2
"""A reciprocal, and the product with it."""


def pool_bound(node: Node[PoolParams], inputs: Arrays) -> Bands:
    params = node.params
    if params.kind is PoolKind.MAX or not node.output.dtype.is_float:
        return {}
    exact = wide_results(node, inputs)["output"]
    terms = 1 if is_narrow(params.accumulator) else math.prod(min(it.window, it.size) for it in slides_of(node))
    if params.kind is PoolKind.L2:
        # A root halves the relative error of the sum.
        return {"output": Band(exact, unit_of(node) * exact * ((terms + _SCALING_ROUNDINGS) / 2 + 2))}
    magnitude = np.abs(exact) if terms == 1 else wide_results(node, magnitudes(inputs))["output"]
    return {"output": sum_band(node, exact, magnitude, terms, _SCALING_ROUNDINGS)}


def _divisors(node: Node[PoolParams]) -> Array:
    """Shaped to broadcast against the output."""
    assert node.input.layout
    slides = slides_of(node)
    counts = np.maximum(cells_within(slides, [counted_range(node.params, slide) for slide in slides]), 1)
    return np.asarray(counts[..., None] if node.input.layout.channels_last else counts)


def _narrow_mean(dtype: DType, reciprocal: bool, node: Node[PoolParams], inputs: Arrays) -> Arrays:
    divisors = _divisors(node)
    sums = narrowed(wide_results(node, inputs, accumulator=dtype, kind=PoolKind.AVG)["output"] * divisors, dtype)
    means = sums * narrowed(1 / divisors, dtype) if reciprocal else sums / narrowed(divisors, dtype)
    return {"output": round_to_float(narrowed(means, dtype), node.output.dtype)}


def pool_faults(node: Node[PoolParams]) -> Iterator[Alternative]:
    params, padded = node.params, any(map(any, node.params.padding))
    if params.kind is not PoolKind.MAX:
        phrase = (
            "padding was counted in the divisor" if params.exclude_padding else "padding was left out of the divisor"
        )
        yield setting(node, phrase, exclude_padding=not params.exclude_padding)
        if any(slide.reach > slide.size + slide.after for slide in slides_of(node)):
            whole = {"exclude_padding": False} if params.exclude_padding else {}
            yield setting(node, "every window was divided by its full size", None, count_overhang=True, **whole)
    if params.kind is PoolKind.L2:
        phrase = f"the root was taken of the {'sum' if params.l2_mean else 'mean'} of the squares"
        yield setting(node, phrase, l2_mean=not params.l2_mean)
    for dtype in narrow_types(node.input.dtype) if params.kind is not PoolKind.MAX else ():
        phrase = f"the running sum was kept in {dtype}"
        yield setting(node, phrase, accumulator=dtype)
        for reciprocal in (False, True) if params.kind is PoolKind.AVG else ():
            how = f"{phrase}, and {'multiplied by a reciprocal' if reciprocal else 'divided'} in that type"
            yield Alternative(CauseKind.ACCUMULATOR, phrase, how, reference=partial(_narrow_mean, dtype, reciprocal))
    if is_narrow(params.accumulator):
        yield setting(node, "the running sum was kept in float32", accumulator=DType.FLOAT32)
    for keep in (params.keep_last_window, not params.keep_last_window) if params.rounding == "floor" else ():
        also = {} if keep is params.keep_last_window else {"keep_last_window": keep}
        yield setting(node, "a last, partial window was kept", None, rounding="ceil", **also)
    if node.input.dtype.is_integer and node.output.zero_point:
        inside = not params.round_with_zero_point
        phrase = f"the zero point was added {'before' if inside else 'after'} rounding"
        yield setting(node, phrase, round_with_zero_point=inside)
        for mode in ("half_away", "truncate"):
            yield setting(node, f"{phrase}, and by another rule", round_with_zero_point=inside, result_rounding=mode)
    yield from window_faults(node, "window")
    if padded and params.kind is PoolKind.MAX and not params.indices:
        phrase = "the padding took part in the maximum, as a zero"
        yield filled_padding(node, CauseKind.PARAMETER, phrase, node.input.zero_point)
        if node.input.zero_point:
            yield filled_padding(node, CauseKind.QUANTIZATION, "the padding took part in the maximum, as a stored 0", 0)
    if padded and params.kind is not PoolKind.MAX:
        yield filled_padding(node, CauseKind.PARAMETER, "the padding repeated the input's edge", None)
    if params.kind is PoolKind.MAX and not params.indices:
        phrase = "the maximum started from 0, not from the lowest value"
        yield Alternative(CauseKind.PARAMETER, phrase, phrase, reference=_maximum_from_zero)


def _maximum_from_zero(node: Node[PoolParams], inputs: Arrays) -> Arrays:
    return node.operator.reference(node, {"input": np.maximum(inputs["input"], np.zeros((), inputs["input"].dtype))})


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
        divisor = int(np.broadcast_to(_divisors(node), output.shape)[index])
        value = round(value * divisor)
        steps = [("int32 sum, less the zero points", value), ("divisor", divisor)]
    inside = output.zero_point if params.round_with_zero_point else 0
    scaled = value * source.scale / (divisor * output.scale) + inside
    whole = int(round_to_integer(np.array(scaled), params.result_rounding))
    steps += [("unrounded", scaled), (f"rounded ({params.result_rounding})", whole)]
    return [*steps, ("with the zero point", whole + output.zero_point - inside)]
