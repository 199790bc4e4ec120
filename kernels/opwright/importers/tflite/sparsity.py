"""Makes a sparse tensor dense. Its values are the leaves of a tree, each of whose levels runs along one axis."""

import math

import numpy as np

from opwright.core.dtypes import Array
from opwright.importers.tflite.records import SparseLevel, Sparsity


def _axes(sparsity: Sparsity, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """The size and stride of each axis that a level may run along: the tensor's, in blocks, and then a block's."""
    order, blocked_axes, levels = sparsity
    if sorted(order) != list(range(len(shape) + len(blocked_axes))) or len(levels) != len(order):
        raise ValueError(f"{len(levels)} levels in the order {list(order)} do not fit the shape {list(shape)}")
    axes = [(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]
    for axis in blocked_axes:
        (size, stride), block = axes[axis], levels[order.index(len(axes))].dense_size
        if not 0 <= axis < len(shape) or block < 1 or size % block:
            raise ValueError(f"blocks of {block} do not fit axis {axis} of {list(shape)}")
        axes[axis] = (size // block, stride * block)
        axes.append((block, stride))
    return axes


def _children(offsets: Array, level: SparseLevel, size: int, stride: int) -> Array:
    if level.segments is None or level.indices is None:
        if level.dense_size != size:
            raise ValueError(f"a dense level has {level.dense_size} indices for an axis of {size}")
        return np.asarray(offsets[:, None] + np.arange(size) * stride).ravel()
    segments, indices = level.segments.astype(np.int64), level.indices.astype(np.int64)
    counts = np.diff(segments)
    if len(counts) != len(offsets) or segments[0] or segments[-1] != len(indices) or (counts > size).any():
        raise ValueError("a level's segments do not fit its indices")
    if ((indices < 0) | (indices >= size)).any():
        raise ValueError(f"an index lies outside an axis of {size}")
    return np.asarray(np.repeat(offsets, counts) + indices * stride)


def densified(values: Array, sparsity: Sparsity, shape: tuple[int, ...]) -> Array:
    """Raises ValueError if the parts do not fit together."""
    axes, offsets = _axes(sparsity, shape), np.zeros(1, np.int64)
    # A dense level multiplies the nodes, and the file has a value or a segment for each.
    most = max(len(values), *(len(level.segments) for level in sparsity.levels if level.segments is not None), 1)
    for level, axis in zip(sparsity.levels, sparsity.order):
        if len(offsets) * level.dense_size > most:
            raise ValueError(f"it has {len(values)} values, which are too few")
        offsets = _children(offsets, level, *axes[axis])
    if len(offsets) != len(values):
        raise ValueError(f"it has {len(values)} values for {len(offsets)} places")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[offsets] = values
    return dense.reshape(shape)
