"""Reads images between their cells, at positions that the data gives."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from opwright.core.dtypes import Array

Taps = list[tuple[Array, Array]]
"""Along one axis: the cells that each position reads, as whole floats, and their weights."""

_FARTHEST = 2.0**40
_CUBIC_A = -0.75


def finite_positions(positions: Array) -> Array:
    """NaN and the infinities lie far outside the image."""
    return np.asarray(np.clip(np.nan_to_num(positions, nan=-_FARTHEST), -_FARTHEST, _FARTHEST))


def linear_taps(positions: Array) -> Taps:
    low = np.floor(positions)
    return [(low, 1 - (positions - low)), (low + 1, positions - low)]


def cubic_taps(positions: Array) -> Taps:
    """Keys's kernel, with the coefficient that PyTorch and ONNX use."""
    taps = []
    for offset in range(-1, 3):
        cells = np.floor(positions) + offset
        distance = np.abs(positions - cells)
        near = ((_CUBIC_A + 2) * distance - (_CUBIC_A + 3)) * distance**2 + 1
        far = _CUBIC_A * (((distance - 5) * distance + 8) * distance - 4)
        taps.append((cells, near if offset in (0, 1) else far))
    return taps


def sampled(images: Array, taps: Sequence[Taps]) -> Array:
    """From images [N, *sizes, C] and taps of shape [N, P] for each axis, to [N, P, C]. A cell outside counts as 0."""
    count, *sizes, channels = images.shape
    total = np.zeros((*taps[0][0][0].shape, channels))
    rows = images.reshape(count * math.prod(sizes), channels)
    for corner in itertools.product(*taps) if images.size else ():
        row, inside = np.arange(count)[:, None], np.ones(total.shape[:2], bool)
        for (cells, _), size in zip(corner, sizes):
            row = row * size + np.clip(cells, 0, size - 1).astype(np.int64)
            inside = inside & (cells >= 0) & (cells < size)
        weight = np.prod([weights for _, weights in corner], axis=0)
        np.add(total, rows[row].astype(np.float64) * weight[..., None], out=total, where=inside[..., None])
    return total
