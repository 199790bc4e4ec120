"""Scales and zero points that a block of neighbouring values shares."""

import numpy as np

from opwright.core.dtypes import FLOATS, NARROW_FLOATS, Array

SCALE_TYPES = (*FLOATS, *(dtype for dtype in NARROW_FLOATS if dtype.bits == 8))


def spread_blocks(values: Array, shape: tuple[int, ...], blocks: tuple[int, ...]) -> Array:
    """One value for each block, repeated so that it broadcasts to `shape`. The last block of an axis may be short."""
    for axis, (size, block) in enumerate(zip(shape, blocks)):
        if values.shape[axis] > 1 and block > 1:
            values = values.take(np.arange(size) // block, axis)
    return values
