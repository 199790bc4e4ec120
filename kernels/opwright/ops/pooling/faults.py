"""The usual faults in pooling."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from opwright.core.dtypes import DType
from opwright.numerics.accumulation import is_half, narrowed
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.alternatives import Change, narrow_accumulator, narrow_types, setting, window_faults
from opwright.ops.contract.bounds import wide_results
from opwright.ops.contract.operator import Alternative, Arrays, CauseKind, Node
from opwright.ops.contract.parts import filled_padding
from opwright.ops.pooling.params import PoolKind, PoolParams, slides_of
from opwright.ops.pooling.sums import window_divisors


def _narrow_mean(dtype: DType, reciprocal: bool, node: Node[PoolParams], inputs: Arrays) -> Arrays:
    divisors = window_divisors(node)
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
        yield narrow_accumulator(node, dtype)
        for reciprocal in (False, True) if params.kind is PoolKind.AVG else ():
            how = f"{phrase}, and {'multiplied by a reciprocal' if reciprocal else 'divided'} in that type"
            reference = partial(_narrow_mean, dtype, reciprocal)
            yield Alternative(CauseKind.ACCUMULATOR, Change.SHORT_ACCUMULATOR, how, reference=reference)
    if is_half(params.accumulator):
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
