"""The usual faults in a convolution's weights and padding."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.ops.contract.alternatives import editing, setting, window_faults
from opwright.ops.contract.operator import Alternative, CauseKind, Node
from opwright.ops.convolution.params import DepthwiseParams


def _read_as(letters: str, other: str) -> Callable[[Array], Array]:
    def edit(weights: Array) -> Array:
        misread = weights.reshape([weights.shape[letters.index(letter)] for letter in other])
        return misread.transpose([other.index(letter) for letter in letters])

    return edit


def _written_as(letters: str, other: str) -> Callable[[Array], Array]:
    return lambda weights: weights.transpose([letters.index(letter) for letter in other]).reshape(weights.shape)


def convolution_faults(node: Node[Any]) -> Iterator[Alternative]:
    assert node.input.layout
    yield from window_faults(node)
    letters, spatial, info = node.params.weights_layout, node.input.layout.spatial, node.inputs["weights"]
    sizes = dict(zip(letters, info.shape))
    axes = tuple(letters.index(letter) for letter in spatial if sizes[letter] > 1)
    if axes:
        phrase = "the kernel was flipped, as in a true convolution"
        yield editing(CauseKind.WEIGHTS, phrase, "weights", lambda weights: np.flip(weights, axes))
    for axis in axes if len(axes) > 1 else ():
        phrase = f"the kernel was flipped along {letters[axis]}"
        yield Alternative(CauseKind.WEIGHTS, phrase, phrase, edits={"weights": partial(np.flip, axis=axis)}, rare=True)
    turned = letters.translate(str.maketrans("HW", "WH"))
    yield setting(node, "the kernel's height and width were swapped", weights_layout=turned)

    def significant(order: str) -> str:
        return "".join(letter for letter in order if sizes[letter] > 1)

    usual = ("".join(order) for order in itertools.permutations(("O", "I", spatial)))
    orders = {significant(order): order for order in ("".join(filter(sizes.__contains__, it)) for it in usual)}
    for order in (order for key, order in orders.items() if key != significant(letters)):
        name = "the weights were in another order"
        if tuple(sizes[letter] for letter in order) == info.shape and not (
            info.quantization and info.quantization.per_channel
        ):
            yield setting(node, name, weights_layout=order)
        else:
            phrase = f"the weights' bytes were read in the order {order}, not {letters}"
            yield Alternative(CauseKind.WEIGHTS, name, phrase, edits={"weights": _read_as(letters, order)})
        if order.replace(spatial, "") in ("OI", "O") or order == f"{spatial}IO":
            phrase = f"the weights were laid out as {order}, but read as {letters}"
            yield Alternative(
                CauseKind.WEIGHTS, name, phrase, edits={"weights": _written_as(letters, order)}, rare=True
            )
    if isinstance(node.params, DepthwiseParams) and (node.params.depth_multiplier or 1) > 1 and "O" in letters:
        channels = node.input.extent("C")
        order_of = np.arange(sizes["O"]).reshape(-1, channels).T.reshape(-1)
        phrase = "the filters were taken as multiplier * C + channel, not channel * M + multiplier"
        yield editing(CauseKind.WEIGHTS, phrase, "weights", lambda weights: weights.take(order_of, letters.index("O")))
