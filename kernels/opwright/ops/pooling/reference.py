"""Pooling in plain NumPy: one pass over the output for each tap of the window."""

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.numerics.rounding import round_to_float, round_to_integer, saturate
from opwright.numerics.taps import window_taps
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.pooling.params import IndexScope, PoolKind, PoolParams, counted_range, slides_of


def pool(node: Node[PoolParams], stored: Array) -> Arrays:
    layout = node.input.layout
    assert layout
    image = stored.reshape([node.input.extent(letter) for letter in layout])
    image = np.moveaxis(image, -1, 1) if layout.channels_last else image
    slides = slides_of(node)
    with np.errstate(all="ignore"):
        results = _maxima(node, image, slides) if node.params.kind is PoolKind.MAX else _means(node, image, slides)
    return {
        name: (np.moveaxis(array, 1, -1) if layout.channels_last else array).reshape(node.output.shape)
        for name, array in results.items()
    }


def _result_shape(image: Array, slides: tuple[Slide, ...]) -> tuple[int, ...]:
    return (*image.shape[:2], *(slide.windows for slide in slides))


def _maxima(node: Node[PoolParams], image: Array, slides: tuple[Slide, ...]) -> Arrays:
    params, dtype = node.params, node.input.dtype
    values = image.astype(np.float64)
    best = np.full(_result_shape(image, slides), -np.inf)
    winner = np.full((len(slides), *best.shape), -1) if params.indices else None
    for taps, windows, cells in window_taps(slides) if image.size else ():
        if winner is not None:
            wins = (winner[0][windows] < 0) | ~(np.isnan(best[windows]) | (values[cells] <= best[windows]))
            for axis, tap in enumerate(taps):
                winner[axis][windows][wins] = tap
        best[windows] = np.maximum(best[windows], values[cells])
    if not (dtype.is_float and params.use_inf_as_limit):
        best = np.maximum(best, dtype.limits[0])
    output = round_to_float(best, dtype) if dtype.is_float else quantized_mean(node, best - node.input.zero_point, 1)
    return {"output": output} if winner is None else {"output": output, "indices": _indices(node, slides, winner)}


def _indices(node: Node[PoolParams], slides: tuple[Slide, ...], winner: Array) -> Array:
    params, layout = node.params, node.input.layout
    assert layout
    item, channel, *windows = np.ix_(*map(np.arange, winner.shape[1:]))
    if params.index_scope is IndexScope.WINDOW:
        digits: list[tuple[Array, int]] = [(tap, slide.window) for tap, slide in zip(winner, slides)]
    else:
        digits = [(i * s.stride - s.before + tap * s.dilation, s.size) for i, tap, s in zip(windows, winner, slides)]
    if params.index_column_major:
        digits.reverse()
    if params.index_scope in (IndexScope.ITEM, IndexScope.TENSOR):
        digits.insert(len(digits) if layout.channels_last else 0, (channel, channel.size))
    flat = item * (params.index_scope is IndexScope.TENSOR)
    for digit, base in digits:
        flat = flat * base + digit
    return np.where(winner[0] < 0, 0, flat).astype(params.index_dtype.numpy)


def cells_within(slides: tuple[Slide, ...], ranges: list[tuple[int, int]]) -> Array:
    """How many taps of each window fall in the given range of each axis."""
    counts: Array = np.ones(())
    for slide, (low, high) in zip(slides, ranges):
        starts = np.arange(slide.windows) * slide.stride - slide.before
        first, stop = (np.clip(-((starts - edge) // slide.dilation), 0, slide.window) for edge in (low, high))
        counts = np.multiply.outer(counts, stop - first)
    return counts


def _means(node: Node[PoolParams], image: Array, slides: tuple[Slide, ...]) -> Arrays:
    params, dtype = node.params, node.input.dtype
    narrow = params.accumulator if params.accumulator in (DType.FLOAT16, DType.BFLOAT16) else None

    def as_accumulated(values: Array) -> Array:
        return round_to_float(values, narrow).astype(np.float64) if narrow else values

    terms = as_accumulated(image.astype(np.float64) - node.input.zero_point)
    if params.kind is PoolKind.L2:
        terms = as_accumulated(terms * terms)
    sums = np.zeros(_result_shape(image, slides))
    for _, windows, cells in window_taps(slides) if image.size else ():
        sums[windows] = as_accumulated(sums[windows] + terms[cells])

    divisors = cells_within(slides, [counted_range(params, slide) for slide in slides])
    if params.pad_with_stored_zero:
        sums -= node.input.zero_point * (divisors - cells_within(slides, [(0, slide.size) for slide in slides]))
    # A window in which nothing counts has a sum of 0, and so a mean of 0.
    divisors = np.maximum(divisors, 1)
    if not dtype.is_float:
        return {"output": quantized_mean(node, sums, divisors)}
    if params.kind is PoolKind.AVG:
        return {"output": round_to_float(sums / divisors, dtype)}
    return {"output": round_to_float(np.sqrt(sums / divisors if params.l2_mean else sums), dtype)}


def quantized_mean(node: Node[PoolParams], steps: Array, divisors: Array | int) -> Array:
    """`steps / divisors` of the input's scale, in the output's. Both products are exact, so ties are too."""
    scaled = (steps * node.input.scale) / (divisors * node.output.scale)
    inside = node.output.zero_point if node.params.round_with_zero_point else 0
    whole = round_to_integer(scaled + inside, node.params.result_rounding)
    return saturate(whole + (node.output.zero_point - inside), node.output.dtype)
