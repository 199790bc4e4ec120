"""How far a right float result may lie from the exact one, before its one rounding to the output's type."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.numerics.activations import Activation, ActivationFunction
from opwright.numerics.bounds import FUNCTION_ROUNDINGS, Band, Bands
from opwright.numerics.conversion import real_values
from opwright.ops.contract.operator import Arrays, Infos, Node

_LEAST_SUBNORMAL = 2.0**-149


def unit_of(node: Node[Any]) -> float:
    """The relative error of one rounding. In float64 the reference rounds as often as the other side."""
    floats = [info.dtype for info in node.outputs.values() if info.dtype.is_float]
    return 2.0**-52 if DType.FLOAT64 in floats else 2.0**-24


def _widened(infos: Infos) -> Infos:
    return {name: info.replace(dtype=DType.FLOAT64) if info.dtype.is_float else info for name, info in infos.items()}


def wide_results(node: Node[Any], inputs: Arrays, **params: Any) -> Arrays:
    """The reference with every float in float64, and with any other `params`."""
    wide = replace(
        node, params=node.params.replace(**params), inputs=_widened(node.inputs), outputs=_widened(node.outputs)
    )
    arrays = {name: np.asarray(x, np.float64) if node.inputs[name].dtype.is_float else x for name, x in inputs.items()}
    return {name: np.asarray(array) for name, array in node.operator.reference(wide, arrays).items()}


def real_steps(node: Node[Any], inputs: Arrays) -> Array:
    """An integer `output` before its rounding, for an operator whose reference gives the real result for floats."""
    real = {"dtype": DType.FLOAT64, "quantization": None}
    infos = [{port: info.replace(**real) for port, info in it.items()} for it in (node.inputs, node.outputs)]
    arrays = {port: real_values(array, node.inputs[port]) for port, array in inputs.items()}
    result = node.operator.reference(replace(node, inputs=infos[0], outputs=infos[1]), arrays)["output"]
    return np.asarray(result / node.output.scale + node.output.zero_point)


def magnitudes(inputs: Arrays) -> Arrays:
    return {name: np.abs(array.astype(np.float64)) for name, array in inputs.items()}


def sum_band(node: Node[Any], exact: Array, magnitude: Array, terms: int, roundings: int = 1) -> Band:
    """For `terms` terms in any order, each with `roundings` of its own, whose sizes add up to `magnitude`.

    No partial sum exceeds that of the positive or of the negative terms, which is (magnitude + |exact|) / 2.
    """
    unit, additions = unit_of(node), max(terms - 1, 0)
    slack = unit * (additions * (magnitude + np.abs(exact)) / 2 + roundings * magnitude)
    growth = np.exp(min(additions * unit, 1))
    underflow = terms * _LEAST_SUBNORMAL if unit == 2.0**-24 else 0
    # Roundings at random add up like a random walk, over partial sums that drift from 0 to the result.
    walk = np.hypot(additions**0.5 * exact, magnitude) / 4
    noise = unit * (walk + roundings * (np.abs(exact) + magnitude / max(terms, 1) ** 0.5) / 2)
    return Band(exact, slack * growth + underflow * (magnitude > 0), noise + underflow)


def activated(node: Node[Any], band: Band, activation: Activation) -> Band:
    """A band after an activation. Where a ReLU clamps the whole of it, nothing is left."""
    if activation.is_identity:
        return band
    result = activation.apply(band.exact)
    own = unit_of(node) * _activation_roundings(activation, band.exact, result)

    def effect(error: Array) -> Array:
        return np.asarray(np.fmax(*(np.abs(activation.apply(band.exact + side * error) - result) for side in (-1, 1))))

    # A ReLU may pass an error that is a few times the usual one, where it clamps the usual one.
    noise = None if band.noise is None else effect(8 * band.noise) / 8 + own / 2
    return Band(result, effect(band.slack) + own, noise)


def _activation_roundings(activation: Activation, source: Array, result: Array) -> Array | float:
    if activation.clamp() or activation.function is ActivationFunction.THRESHOLDED_RELU:
        return 0.0
    if activation.function in _RELATIVE:
        return np.asarray(2 * np.abs(result))
    # Curves are built from exp, tanh or erf beside a 1, so their error is relative to that, or to the gated input.
    size = np.abs(result) + np.clip(np.abs(source), 1, 8) / 2 * max(1, *map(abs, activation.constants))
    return np.asarray(FUNCTION_ROUNDINGS * size)


_RELATIVE = (ActivationFunction.LEAKY_RELU, ActivationFunction.ABS, ActivationFunction.SQUARE, ActivationFunction.SQRT)


def float_bands(node: Node[Any], inputs: Arrays, slack: Callable[[str, Array], Array]) -> Bands:
    """For each float output, `slack(port, exact)` in units of one rounding."""
    if not any(info.dtype.is_float for info in node.outputs.values()):
        return {}
    results = {name: x for name, x in wide_results(node, inputs).items() if node.outputs[name].dtype.is_float}
    return {name: Band(exact, unit_of(node) * slack(name, exact)) for name, exact in results.items()}


def same_sign_band(node: Node[Any], exact: Array, size: Array | float, terms: int, roundings: Array | float) -> Band:
    """For a result that moves by `size` times the relative error of a sum of `terms` terms of one sign.

    `roundings` counts what else it goes through, in the same measure.
    """
    unit = unit_of(node) * np.asarray(size)
    return Band(exact, unit * (terms + roundings), unit * (terms**0.5 + roundings) / 2)


def estimated(node: Node[Any], inputs: Arrays, roundings: int) -> Bands:
    """For formulas too long for a derived bound: `roundings` of the result's usual size, and a multiple of what
    one rounding of every input does to it, which shows cancellation."""
    if not any(info.dtype.is_float for info in node.outputs.values()):
        return {}
    unit, random = unit_of(node), np.random.default_rng(0)
    nudged = {
        name: x.astype(np.float64) * random.choice([1 - unit, 1 + unit], x.shape)
        if node.inputs[name].dtype.is_float
        else x
        for name, x in inputs.items()
    }
    moved = wide_results(node, nudged)

    def slack(port: str, exact: Array) -> Array:
        # The median, since a nudge across a threshold changes a few results beyond all measure.
        sensitivity = _median(np.abs(moved[port] - exact)) / unit
        return np.asarray(roundings * (np.abs(exact) + _median(np.abs(exact)) + sensitivity))

    return float_bands(node, inputs, slack)


def _median(values: Array) -> float:
    counted = values[np.isfinite(values) & (values != 0)]
    return float(np.median(counted)) if counted.size else 0.0
