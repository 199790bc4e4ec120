"""What explain needs to know of every sum of products: its error bound, its usual faults and its integer steps."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.numerics.accumulation import BiasStep, Products, SumOrder, is_narrow
from opwright.numerics.activations import NO_ACTIVATION
from opwright.numerics.bounds import Band, Bands
from opwright.numerics.fixed_point import high_multiply, rounding_shift_right, saturating_shift_left
from opwright.ops.contract.alternatives import editing, narrow_types, setting
from opwright.ops.contract.bounds import activated, magnitudes, sum_band, wide_results
from opwright.ops.contract.operator import Alternative, Arrays, CauseKind, Node, Steps
from opwright.ops.linear.requantization import Requantization, Requantizer, operands_of, requantizer_of


def product_bound(node: Node[Any], inputs: Arrays, terms: int) -> Bands:
    if not node.output.dtype.is_float:
        return {}
    exact = wide_results(node, inputs, activation=NO_ACTIVATION)["output"]
    if is_narrow(node.params.accumulator):
        # Every step but the last is fixed.
        band = Band(exact, 2.0**-24 * np.abs(exact))
    else:
        magnitude = wide_results(node, magnitudes(inputs), activation=NO_ACTIVATION)["output"]
        band = sum_band(node, exact, magnitude, terms + ("bias" in inputs))
    return {"output": activated(node, band, node.params.activation)}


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
    if is_narrow(node.params.accumulator):
        yield setting(node, "the running sum was kept in float32", accumulator=DType.FLOAT32)
    source = operands_of(node)[0].dtype
    for dtype in narrow_types(source) if orders else ():
        products = [it for it in Products if it is not Products.ROUNDED_OPERANDS or source is not dtype]
        biases = [it for it in BiasStep if it is not BiasStep.LAST or node.output.dtype is not dtype]
        for order, product, bias in itertools.product(
            orders, products, biases if "bias" in node.inputs else biases[-1:]
        ):
            steps = {"order": order, "products": product, "bias": bias}
            phrase = f"the running sum was kept in {dtype}"
            yield replace(setting(node, phrase, accumulator=dtype, accumulation=steps), slow=True)


def product_steps(node: Node[Any], inputs: Arrays, index: tuple[int, ...], channel: int) -> Steps:
    if operands_of(node)[0].dtype not in (*EIGHT_BIT, DType.INT16):
        return []
    raw = replace(node, outputs={"output": node.output.replace(dtype=DType.INT64, quantization=None)})
    total = int(node.operator.reference(raw, inputs)["output"][index])
    bias = int(inputs["bias"].reshape(-1)[channel]) if "bias" in inputs else 0
    requantizer = requantizer_of(node)
    wide = requantizer is not None and requantizer.wide_sums
    held = total if wide else (total + 2**31) % 2**32 - 2**31
    steps: Steps = [("sum of products", total - bias), ("bias", bias), ("int64 sum" if wide else "int32 sum", held)]
    return steps + (scaling_steps(requantizer, held, channel) if requantizer else [])


def scaling_steps(requantizer: Requantizer, total: int, channel: int) -> Steps:
    arrays = (requantizer.multiplier, requantizer.shift, requantizer.scale)
    multiplier, shift, scale = (array.reshape(-1)[[channel % array.size]] for array in arrays)
    free = replace(requantizer, multiplier=multiplier, shift=shift, scale=scale, low=-(2**62), high=2**62, wraps=None)
    sums, mode = np.array([total]), requantizer.mode
    steps: Steps = [("scale", float(scale[0]))]
    if mode.is_fixed_point:
        steps = [("multiplier", int(multiplier[0])), ("shift", int(shift[0]))]
        scale = np.ldexp(multiplier.astype(np.float64), shift - 31)
    steps.append(("unrounded product", total * float(scale[0])))
    shifted = int(free.apply(sums)[0])
    if mode is Requantization.DOUBLE_ROUNDING and not requantizer.wide_sums:
        high = high_multiply(saturating_shift_left(sums, np.maximum(shift, 0)), multiplier)
        steps.append(("after the rounding high multiply", int(high[0])))
        steps.append(("after the rounding shift", int(rounding_shift_right(high, -np.minimum(shift, 0))[0])))
    else:
        steps.append((f"rounded ({mode})", shifted - requantizer.zero_point))
    stored = replace(free, low=requantizer.low, high=requantizer.high, wraps=requantizer.wraps).apply(sums)
    return [*steps, ("with the zero point", shifted), ("in the output's range", int(stored[0]))]
