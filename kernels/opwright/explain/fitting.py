"""Scales and zero points that are not guessed, but worked out from the dump."""

from collections.abc import Callable, Iterator

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.explain.faults import moved_zero_point, requantized
from opwright.explain.noise import LEAST_VALUES
from opwright.explain.tiles import spread_sample
from opwright.explain.trials import Trial
from opwright.ops.contract.operator import Alternative

_MOST_STEPS = 14
_MOST_SAMPLES, _MOST_SUMMED = 8192, 2**20


def _quantized(start: Trial) -> list[tuple[str, str, TensorInfo]]:
    sides = {"outputs": start.node.outputs, "inputs": start.node.inputs}
    return [(side, name, info) for side, infos in sides.items() for name, info in infos.items() if info.quantization]


def fitted_zero_points(
    start: Trial, port: str, ours: Array, theirs: Array, allows: Callable[[], bool]
) -> Iterator[Alternative]:
    """Results are linear in a zero point until they saturate, so one step shows how many are missing."""
    node, dtype = start.node, start.node.outputs[port].dtype
    before, wanted = (spread_sample(it, _MOST_SAMPLES).astype(np.float64) for it in (ours, theirs))
    for side, name, info in _quantized(start):
        step = -8 if info.zero_point > sum(info.dtype.limits) / 2 else 8
        if not allows() or not (trial := start.changed(moved_zero_point(node, side, name, step))):
            continue
        after = spread_sample(trial.results()[port], _MOST_SAMPLES).astype(np.float64)
        telling = (after != before) & (wanted != before) & np.isfinite(wanted)
        unsaturated = telling & ~np.isin([before, after, wanted], dtype.limits).any(0)
        telling = unsaturated if unsaturated.any() else telling
        if not telling.any():
            continue
        moved, missing = (after - before)[telling], (wanted - before)[telling]
        # The median withstands clamped values, and least squares the rounding of small moves.
        slopes = np.median(missing / moved), moved @ missing / (moved @ moved)
        guesses = [round(float(np.nan_to_num(slope).clip(-1e4, 1e4)) * step) for slope in slopes]
        for guess in dict.fromkeys(it + near for it in guesses if abs(it) > 1 for near in (0, -1, 1)):
            yield moved_zero_point(node, side, name, guess)


def fitted_scales(
    start: Trial, port: str, ours: Array, theirs: Array, allows: Callable[[], bool]
) -> Iterator[Alternative]:
    """For a dump whose values are all further from 0 than they should be, or all nearer."""
    zero = start.node.outputs[port].zero_point
    ours = spread_sample(ours, _MOST_SUMMED)
    have, wanted = (spread_sample(it, _MOST_SUMMED).astype(np.float64) - zero for it in (ours, theirs))
    excess, target = np.abs(have) - np.abs(wanted), float(np.abs(wanted).sum())
    one_way = not (((excess > 0).any() and (excess < 0).any()) or (have * wanted < 0).any())
    # A scale changes the large values too, which a few stray faults would leave alone.
    telling = (np.abs(have) > 0) & ~np.isin(ours, start.node.outputs[port].dtype.limits)
    if not one_way or np.count_nonzero(excess) < max(LEAST_VALUES, telling.sum() / 1000) or not 0 < target < np.inf:
        return
    total = float(np.abs(have).sum())
    gain = guess = target / total if total else 2.0
    for side, name, _ in _quantized(start):
        # The total size grows with the gain, so each try narrows the range in which the gain lies.
        low, high, last = 0.0, np.inf, (1.0, total)
        size = total
        for _ in range(_MOST_STEPS):
            change = _with_gain(start, side, name, gain)
            if not allows() or not (trial := start.changed(change)):
                size = total
                break
            size = float(np.abs(spread_sample(trial.results()[port], _MOST_SUMMED).astype(np.float64) - zero).sum())
            if size == target or (size == last[1] and abs(gain / last[0] - 1) < 2e-7):
                break
            low, high = (gain, high) if size < target else (low, gain)
            slope = (size - last[1]) / (gain - last[0]) if gain != last[0] else 0
            last, gain = (gain, size), gain + (target - size) / (slope if slope > 0 else target / gain)
            if not low < gain < high:
                gain = (low + high) / 2 if high < np.inf else 2 * low
        if abs(size - target) <= 1e-4 * target:
            yield change
        else:
            gain = guess


def _with_gain(start: Trial, side: str, name: str, gain: float) -> Alternative:
    """The scale that makes results `gain` times as large."""
    ours, factor = getattr(start.node, side)[name].quantization, gain if side == "inputs" else 1 / gain
    scales = (ours.scales.astype(np.float64) * factor).astype(np.float32)
    detail = f"by a factor of {factor:.7g}" if ours.per_channel else f"about {scales[0]:.7g}, not {ours.scale[0]:.7g}"
    return requantized(start.node, side, name, "scale was off", detail, scale=tuple(scales.tolist()))
