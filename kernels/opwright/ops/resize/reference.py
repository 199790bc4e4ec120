"""Resize in plain NumPy, one axis after another."""

import itertools

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.numerics.conversion import nearest_values, real_values
from opwright.numerics.fixed_point import rounding_shift_right
from opwright.numerics.rounding import Rounding, saturate
from opwright.ops.contract.operator import Node
from opwright.ops.resize.params import Interpolation, ResizeParams
from opwright.ops.resize.tables import FRACTION_BITS, axis_tables, follows_tflite, stretches_of, tflite_table


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - 1 - axis))


def resize(node: Node[ResizeParams], stored: Array, rounding: Rounding | None = None) -> Array:
    if follows_tflite(node) and not rounding:
        return _as_tflite(node, stored)
    # Shrinking first keeps every intermediate tensor within the size of the input or the output.
    tables = sorted(axis_tables(node), key=lambda table: len(table.indices) / stored.shape[table.axis])
    copies = node.params.mode is Interpolation.NEAREST and node.input.quantization == node.output.quantization
    if copies and not any(table.border.any() for table in tables):
        for table in tables:
            stored = stored.take(table.indices[:, 0], table.axis)
        return stored
    values = real_values(stored, node.input)
    for axis, indices, weights, border in tables:
        sums = _along(np.where(border == 0, 0, border * node.params.border_value), axis, stored.ndim)
        for cells, weight in zip(indices.T, weights.T):
            factor = _along(weight, axis, stored.ndim)
            sums = sums + np.where(factor == 0, 0, values.take(cells, axis) * factor)
        values = sums
    return nearest_values(values, node.output, rounding or Rounding.HALF_EVEN)


def _as_tflite(node: Node[ResizeParams], stored: Array) -> Array:
    tables = [tflite_table(node, stretch) for stretch in sorted(stretches_of(node))]
    working = np.float32 if node.input.dtype is DType.UINT8 else np.int64
    sums = np.zeros(node.output.shape, working)
    # The order of the terms and of their factors decides float32's last bit.
    for taps in itertools.product((0, 1), repeat=len(tables)):
        term = stored.astype(working)
        for table, tap in zip(tables, reversed(taps)):
            term = term.take(table.indices[:, tap], table.axis) * _along(table.weights[:, tap], table.axis, term.ndim)
        sums += term
    if working is np.float32:
        return saturate(np.trunc(sums + np.float32(0.5)), node.output.dtype)
    return saturate(rounding_shift_right(sums, FRACTION_BITS * len(tables)), node.output.dtype)
