"""What explain needs to know of resize: its error bound and its usual faults."""

from collections.abc import Iterator

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.bounds import Bands
from opwright.numerics.rounding import Rounding
from opwright.ops.contract.alternatives import setting
from opwright.ops.contract.bounds import float_bands
from opwright.ops.contract.operator import Alternative, Arrays, CauseKind, Node
from opwright.ops.resize.params import Coordinates, Interpolation, NearestRounding, ResizeParams
from opwright.ops.resize.reference import resize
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


def resize_faults(node: Node[ResizeParams]) -> Iterator[Alternative]:
    params = node.params
    phrase = "the samples were placed by another rule"
    for rule in (Coordinates.HALF_PIXEL, Coordinates.ASYMMETRIC, Coordinates.ALIGN_CORNERS):
        if rule is params.coordinates:
            continue
        yield setting(node, phrase, coordinates=rule)
        for rounding in NearestRounding if params.mode is Interpolation.NEAREST else ():
            yield setting(node, phrase, coordinates=rule, nearest_rounding=rounding)
    if params.mode is Interpolation.CUBIC:
        yield from (setting(node, "the cubic kernel had another coefficient", cubic_a=a) for a in (-0.5, -0.75))
    if params.axes and params.sizes and len(params.axes) > 1:
        turned = {"scales": params.scales[::-1]} if params.scales else {}
        yield setting(node, "height and width were swapped", None, sizes=params.sizes[::-1], axes=params.axes, **turned)
    if params.scales:
        phrase = "the sizes placed the samples, not the scales"
        yield setting(node, phrase, sizes=params.sizes, axes=params.axes, scales=None)
    for result in Rounding if node.output.dtype.is_integer and params.mode is not Interpolation.NEAREST else ():
        yield Alternative(
            CauseKind.ROUNDING,
            "another rounding was used",
            f"the exact result was rounded by the rule {result}",
            reference=lambda node, inputs, result=result: {"output": resize(node, inputs["input"], result)},  # type: ignore[misc]
        )


def resize_can_change(node: Node[ResizeParams], parameter: str) -> bool:
    params = node.params
    if parameter in ("nearest_rounding", "float32_positions"):
        return params.mode is Interpolation.NEAREST
    if parameter in ("antialias", "exclude_outside", "border"):
        return params.mode in (Interpolation.LINEAR, Interpolation.CUBIC)
    return parameter in ("mode", "coordinates") or node.operator.matters(node, parameter)
