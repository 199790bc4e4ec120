"""Which axis of the weights is which."""

from opwright.core.call import Convention
from opwright.core.layouts import Layout
from opwright.core.rules import Rules
from opwright.core.schema import quote


def weights_channels_last(rules: Rules, layout: Layout | None) -> bool:
    """The weights' own layout decides. Without one, ACL's follow the input's, and the others' never change."""
    if tagged := rules.inputs["weights"].layout:
        return tagged.channels_last
    if rules.convention is Convention.ACL:
        return bool(layout and layout.channels_last)
    return rules.convention is Convention.TFLITE


def plain_order(rules: Rules, layout: Layout | None, spatial: str) -> str:
    weights = rules.inputs["weights"]
    if (
        spatial == "DHW"
        and rules.convention in (Convention.ACL, Convention.TFLITE)
        and weights_channels_last(rules, layout)
    ):
        return "DHWIO"
    letters = f"O{spatial}I" if weights_channels_last(rules, layout) else f"OI{spatial}"
    # ACL drops an outer axis of size 1.
    return letters[1:] if rules.convention is Convention.ACL and weights.rank == len(letters) - 1 else letters


def depthwise_order(rules: Rules, layout: Layout | None) -> str:
    shape, last = rules.inputs["weights"].shape, weights_channels_last(rules, layout)
    if len(shape) <= 3:
        return "HWO" if last else "OHW"
    if last:
        return "OHWI" if shape[0] != 1 and shape[-1] == 1 else "IHWO"
    return "OIHW" if shape[1] == 1 else "IOHW"


def check_order(rules: Rules, letters: str, spatial: str) -> str:
    """Stops the rule unless `letters` names the axes of the weights."""
    message = f"weights_layout must name each of {', '.join('OI' + spatial)} once, in any order, not {quote(letters)}"
    fits = len(set(letters)) == len(letters) and set(spatial) <= set(letters) <= set("OI" + spatial)
    if rules.require(fits, "weights_layout", "params.weights_layout", message, actual=letters):
        shape = rules.inputs["weights"].shape
        message = f"weights in the order {letters} must have rank {len(letters)}, but their shape is {list(shape)}"
        rules.require(len(shape) == len(letters), "rank", "inputs.weights.shape", message, len(letters), len(shape))
    rules.stop_if_broken()
    return letters
