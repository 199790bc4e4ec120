"""The usual faults in resize."""

from collections.abc import Iterator

from opwright.numerics.rounding import Rounding
from opwright.ops.contract.alternatives import setting
from opwright.ops.contract.operator import Alternative, CauseKind, Node
from opwright.ops.resize.params import Coordinates, Interpolation, NearestRounding, ResizeParams
from opwright.ops.resize.reference import resize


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
