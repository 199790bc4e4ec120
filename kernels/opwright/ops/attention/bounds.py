"""The error bound of attention, for any order of summation and for an online softmax."""

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.bounds import FUNCTION_ROUNDINGS, LEAST_NORMAL, Band, Bands
from opwright.numerics.float_formats import FLOAT32, FloatFormat
from opwright.numerics.rounding import Rounding
from opwright.ops.attention.params import AttentionParams, ScoreStage
from opwright.ops.attention.reference import QueryBlock, block_outputs, query_blocks
from opwright.ops.contract.bounds import unit_of
from opwright.ops.contract.operator import Arrays, Node

_SCALING_ROUNDINGS = 4
"""The scale, or its root on both operands, and a change of base for exp2."""
_KEYS_PER_RESCALING = 8
"""An online softmax rescales its sums, with an exp and a product, at most once in this many keys."""


def attention_bound(
    node: Node[AttentionParams], inputs: Arrays, weights: FloatFormat, rounding: Rounding = Rounding.HALF_EVEN
) -> Bands:
    """`weights` is the format to which the softmax is rounded before it multiplies the values."""
    computed = {name: info.shape for name, info in node.outputs.items() if not name.startswith("present")}
    bands = {name: Band(np.empty(shape), np.empty(shape)) for name, shape in computed.items()}
    noise = np.empty(node.output.shape)
    with np.errstate(all="ignore"):
        for block in query_blocks(node, inputs):
            slacks, noise[block.rows] = _slacks(node, block, weights), _usual_error(node, block, weights)
            for name, exact in block_outputs(node, block).items():
                bands[name].exact[block.rows] = exact
                bands[name].slack[block.rows] = np.where(np.isfinite(exact), slacks[name], 0)
            if rounding is Rounding.TRUNCATE:
                # Cutting the weights off shrinks the output, by about as much wherever their last places lie.
                bands["output"].exact[block.rows] += _effect_of_rounding(block, weights, rounding)
                bands["output"].slack[block.rows] *= 2
    return bands | {"output": bands["output"]._replace(noise=noise)}


def _slacks(node: Node[AttentionParams], block: QueryBlock, form: FloatFormat) -> Arrays:
    """If each term exp(score) is off by a factor of 1 + e, the weights p move by p * e before they are normalised.

    The output o then moves by at most sum(p * e * (|v| + |o|)) / (1 - sum(p * e)). As a mean of the values, it can
    never move by more than twice the largest.
    """
    params, unit, (keys, depth) = node.params, unit_of(node), block.key.shape
    masked, weights = block.scores[ScoreStage.MASKED], np.nan_to_num(block.scores[ScoreStage.PROBABILITIES])
    products = np.abs(block.query) @ np.abs(block.key).T * abs(params.scale or 0)
    score_error = unit * (depth + _SCALING_ROUNDINGS) * products
    if params.softcap:
        score_error += unit * FUNCTION_ROUNDINGS * params.softcap
    seen = np.isfinite(masked)
    highest = np.where(np.isfinite(block.log_sum_exp), block.log_sum_exp, 0)
    # Adding the mask and subtracting the maximum round too, and the sum of the terms has its own error.
    roundings = keys + FUNCTION_ROUNDINGS * (2 + keys // _KEYS_PER_RESCALING)
    error = score_error + unit * (_SCALING_ROUNDINGS * (np.abs(masked) + np.abs(highest)) + roundings)
    moved = np.where(seen, np.exp(np.minimum(masked - highest + error, 1)) * -np.expm1(-error) + LEAST_NORMAL, 0)
    total, sizes = moved.sum(1, keepdims=True), np.where(np.isfinite(block.value), np.abs(block.value), 0)
    kept = np.maximum(1 - total, 0)
    rounded = _weight_rounding(form, weights) * seen
    slack = ((moved + rounded) @ sizes + (total + rounded.sum(1, keepdims=True)) * np.abs(block.output)) / kept
    largest = sizes.max(0, initial=0)
    slack = np.where(seen.any(1, keepdims=True), np.fmin(slack, 2 * largest), unit * roundings * (weights @ sizes))
    by_stage = {
        ScoreStage.MASKED: score_error + unit * np.abs(masked),
        ScoreStage.PROBABILITIES: np.fmin((moved + weights * total) / kept + unit * weights, 1),
    }
    worst = np.where(seen, error, 0).max(1, initial=0)
    return {
        "output": slack,
        "log_sum_exp": np.fmin(-np.log(kept[:, 0]), worst) + unit * FUNCTION_ROUNDINGS * (1 + np.abs(highest[:, 0])),
        "scores": by_stage.get(params.scores or ScoreStage.SCALED, score_error),
    }


def _weight_rounding(form: FloatFormat, weights: Array) -> Array:
    """Kernels for 16 bits and fewer round the weights to the values' type before they multiply the two."""
    if form.bits >= FLOAT32.bits:
        return np.zeros_like(weights)
    return np.asarray(np.minimum(weights, (weights + 2.0 ** (form.least_exponent - 1)) * 2.0**-form.bits))


def _effect_of_rounding(block: QueryBlock, form: FloatFormat, rounding: Rounding, *, normalized: bool = True) -> Array:
    """An online softmax rounds its weights before it normalises them, when the largest is 1."""
    weights = np.nan_to_num(block.scores[ScoreStage.PROBABILITIES])
    scale = 1 if normalized else weights.max(1, keepdims=True, initial=LEAST_NORMAL)
    return np.asarray(
        (form.round(weights / scale, rounding) * scale - weights) @ np.where(np.isfinite(block.value), block.value, 0)
    )


def _usual_error(node: Node[AttentionParams], block: QueryBlock, form: FloatFormat) -> Array:
    """The errors of the weights are independent, so they add up as the root of their squares."""
    unit, (keys, depth) = unit_of(node), block.key.shape
    weights, output = np.nan_to_num(block.scores[ScoreStage.PROBABILITIES]), np.abs(block.output)
    squares = np.square(np.where(np.isfinite(block.value), block.value, 0))
    lengths = np.linalg.norm(block.query, axis=1, keepdims=True) * np.linalg.norm(block.key, axis=1)
    highest = np.abs(np.where(np.isfinite(block.log_sum_exp), block.log_sum_exp, 0))
    scores = depth**0.5 * np.abs(block.scores[ScoreStage.SCALED]) + lengths * abs(node.params.scale or 0)
    roundings = np.nan_to_num(scores / 4) + 2 * highest + node.params.softcap + FUNCTION_ROUNDINGS / 4 + keys**0.5 / 3
    moved = np.square(unit * roundings * weights + _weight_rounding(form, weights) / 4)
    noise = np.sqrt(moved @ squares + moved.sum(1, keepdims=True) * output**2)
    noise += unit * (keys**0.5 / 2 + FUNCTION_ROUNDINGS / 4) * output
    # Weights that are alike round alike.
    for normalized in (True, False) if form.bits < FLOAT32.bits else ():
        noise = np.fmax(noise, np.abs(_effect_of_rounding(block, form, Rounding.HALF_EVEN, normalized=normalized)) / 3)
    return np.asarray(noise)
