"""Convolution in plain NumPy: one matrix product for each tap of the window. Channels are last throughout."""

from collections.abc import Iterator

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.numerics.accumulation import Factors, SumOrder
from opwright.numerics.taps import window_taps
from opwright.numerics.windows import Slide


def to_channels_last(array: Array, info: TensorInfo) -> Array:
    assert info.layout
    image = array.reshape([info.extent(letter) for letter in info.layout])
    return image if info.layout.channels_last else np.ascontiguousarray(np.moveaxis(image, 1, -1))


def from_channels_last(image: Array, info: TensorInfo) -> Array:
    assert info.layout
    return (image if info.layout.channels_last else np.moveaxis(image, -1, 1)).reshape(info.shape)


def _mix_channels(cells: Array, weights: Array, groups: int) -> Array:
    """[..., groups * I] by one tap's weights, [O, I], to [..., O]."""
    outputs, inputs = weights.shape
    by_group = cells.reshape(-1, groups, inputs)
    matrices = np.ascontiguousarray(weights).reshape(groups, outputs // groups, inputs)
    if inputs == 1:
        mixed = by_group * matrices[..., 0]
    else:
        mixed = (by_group.swapaxes(0, 1) @ matrices.swapaxes(1, 2)).swapaxes(0, 1)
    return np.asarray(mixed).reshape(*cells.shape[:-1], outputs)


def convolve(image: Array, weights: Array, slides: tuple[Slide, ...], groups: int) -> Array:
    """`weights` is [O, *window, I / groups]."""
    sums = np.zeros((len(image), *(slide.windows for slide in slides), len(weights)))
    by_tap = np.moveaxis(weights, 0, -2)
    for taps, windows, cells in window_taps(slides) if image.size else ():
        sums[*windows, :] += _mix_channels(image[*cells, :], by_tap[taps], groups)
    return sums


def convolution_factors(
    image: Array, weights: Array, slides: tuple[Slide, ...], groups: int, order: SumOrder, transposed: bool = False
) -> Iterator[Factors]:
    """The same sums as steps, tap by tap."""
    by_tap, depth = np.moveaxis(weights, 0, -2), weights.shape[-1]
    walk = list(window_taps(slides)) if image.size else []
    walk = [(taps, cells, windows) for taps, windows, cells in walk] if transposed else walk
    for taps, written, read in walk:
        where, cells = (*written, slice(None)), image[*read, :]
        if order is SumOrder.BY_TAP:
            yield Factors(where, _mix_channels(cells, by_tap[taps], groups)[None], np.ones((1,) * (cells.ndim + 1)))
        else:
            by_group = np.moveaxis(cells.reshape(*cells.shape[:-1], groups, depth), -1, 0)
            filters = by_tap[taps].T.reshape(depth, *[1] * (cells.ndim - 1), groups, len(weights) // groups)
            yield Factors(where, by_group[..., None], filters)


def convolve_transposed(image: Array, weights: Array, slides: tuple[Slide, ...], groups: int) -> Array:
    """`slides` run over the output, with a window for each cell of `image`."""
    sums = np.zeros((len(image), *(slide.size for slide in slides), len(weights)))
    by_tap = np.moveaxis(weights, 0, -2)
    for taps, windows, cells in window_taps(slides) if image.size else ():
        sums[*cells, :] += _mix_channels(image[*windows, :], by_tap[taps], groups)
    return sums
