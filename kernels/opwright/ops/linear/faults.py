"""The usual faults in any sum of products."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import DType
from opwright.numerics.accumulation import BiasStep, Products, SumOrder, is_half
from opwright.ops.contract.alternatives import editing, narrow_accumulator, narrow_types, setting
from opwright.ops.contract.operator import Alternative, CauseKind, Node
from opwright.ops.linear.requantization import operands_of, requantizer_of

_MOST_STEPS = 2**28
"""Beyond this, reproducing a narrow running sum in full takes longer than a search may."""


def product_faults(node: Node[Any], orders: tuple[SumOrder, ...]) -> Iterator[Alternative]:
    """`orders` are those that differ for this node."""
    if "bias" in node.inputs:
        yield editing(CauseKind.BIAS, "the bias was left out", "bias", np.zeros_like)
        yield editing(CauseKind.BIAS, "the bias was added twice", "bias", lambda bias: bias + bias)
        yield editing(CauseKind.BIAS, "the bias was subtracted", "bias", np.negative)
        phrase = "the first channel's bias was added to every channel"
        yield editing(CauseKind.BIAS, phrase, "bias", lambda bias: np.full_like(bias, bias.flat[0]))
    if requantizer_of(node):
        yield setting(node, "results wrapped round instead of saturating", overflow="wrap")
    if is_half(node.params.accumulator):
        yield setting(node, "the running sum was kept in float32", accumulator=DType.FLOAT32)
    source = operands_of(node)[0].dtype
    for dtype in narrow_types(source) if node.operator.work(node) <= _MOST_STEPS else ():
        products = [it for it in Products if it is not Products.ROUNDED_OPERANDS or source is not dtype]
        biases = [it for it in BiasStep if it is not BiasStep.LAST or node.output.dtype is not dtype]
        for order, product, bias in itertools.product(
            orders, products, biases if "bias" in node.inputs else biases[-1:]
        ):
            steps = {"order": order, "products": product, "bias": bias}
            yield replace(narrow_accumulator(node, dtype, accumulation=steps), slow=True)
