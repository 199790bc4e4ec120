"""The error bound of resize."""

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.bounds import Bands
from opwright.ops.contract.bounds import float_bands
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.resize.params import Interpolation, ResizeParams
from opwright.ops.resize.tables import axis_tables

# A float32 position is off by up to three roundings of its own size, and neighbours differ by twice the larger.
_POSITION_ROUNDINGS = 6
_WEIGHT_ROUNDINGS = {Interpolation.CUBIC: 32}


def resize_bound(node: Node[ResizeParams], inputs: Arrays) -> Bands:
    mode = node.params.mode
    if mode is Interpolation.NEAREST:
        return {}

    def slack(port: str, exact: Array) -> Array:
        nearby, roundings = np.abs(inputs["input"].astype(np.float64)), np.zeros(())
        for axis, indices, _, border in sorted(
            axis_tables(node), key=lambda it: len(it.indices) / nearby.shape[it.axis]
        ):
            along = (-1, *[1] * (nearby.ndim - 1 - axis))
            largest = np.where(border == 0, 0, abs(node.params.border_value)).reshape(along)
            for cells in (*indices.T, np.maximum(indices[:, 0] - 1, 0)):
                largest = np.maximum(largest, nearby.take(cells, axis))
            placing = 0 if mode is Interpolation.AREA else _POSITION_ROUNDINGS * (indices.max(1).reshape(along) + 1)
            nearby, roundings = largest, roundings + placing + indices.shape[1] + _WEIGHT_ROUNDINGS.get(mode, 2)
        return np.asarray(nearby * roundings)

    return float_bands(node, inputs, slack)
