"""The error bound and the formula that all norms of a tensor's own statistics share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.bounds import Band, Bands
from opwright.numerics.formula import Formula, Index, NormRows, flat_sum, take_rows
from opwright.ops.contract.bounds import real_steps, unit_of, wide_results
from opwright.ops.contract.operator import Arrays, Node, Operator, P

# For the root, the quotient and the affine step, in any of their usual forms.
_ROUNDINGS, _USUAL_ROUNDINGS = 64, 8


@dataclass(frozen=True)
class Norm:
    """(values - mean) / deviation(variance) * gamma + beta along `axes`. gamma and beta broadcast to `values`."""

    values: Array
    axes: tuple[int, ...]
    deviation: Callable[[Array], Array]
    centred: bool = True
    gamma: Array | float = 1.0
    beta: Array | float = 0.0

    @property
    def count(self) -> int:
        return math.prod(self.values.shape[axis] for axis in self.axes)


def root_of_sum(epsilon: float) -> Callable[[Array], Array]:
    return lambda variance: np.sqrt(variance + epsilon)


class NormOperator(Operator[P]):
    def norm(self, node: Node[P], inputs: Arrays) -> Norm:
        """For a float input."""
        raise NotImplementedError

    def unrounded(self, node: Node[P], inputs: Arrays) -> Array | None:
        return real_steps(node, inputs)

    def error_bound(self, node: Node[P], inputs: Arrays) -> Bands:
        return _norm_bound(node, inputs, self.norm(node, inputs)) if node.input.dtype.is_float else {}

    def formula(self, node: Node[P], inputs: Arrays) -> Formula | None:
        return _norm_formula(self.norm(node, inputs)) if node.input.dtype.is_float else None


def _norm_bound(node: Node[Any], inputs: Arrays, norm: Norm) -> Bands:
    """An error in the variance is relative to the normalised value, and one in the mean to the mean size."""
    results, values = wide_results(node, inputs), norm.values.astype(np.float64)
    mean_size = np.abs(values).mean(norm.axes, keepdims=True) * norm.centred
    values -= values.mean(norm.axes, keepdims=True) if norm.centred else 0
    deviation = norm.deviation(np.square(values).mean(norm.axes, keepdims=True))
    sizes = {
        "output": (np.abs(values) + mean_size) * np.abs(norm.gamma) / deviation + np.abs(norm.beta),
        "mean": mean_size,
        "inverse_std": (1 + mean_size / deviation) / deviation,
    }
    worst, usual = _ROUNDINGS + norm.count, _USUAL_ROUNDINGS + math.sqrt(norm.count) / 3
    units = {port: unit_of(node) * sizes[port].reshape(exact.shape) for port, exact in results.items()}
    return {port: Band(results[port], worst * unit, usual * unit) for port, unit in units.items()}


def _norm_formula(norm: Norm) -> Formula:
    shape, axes = norm.values.shape, tuple(sorted(norm.axes))
    mean = flat_sum("the mean", norm.count, averages=True) if norm.centred else None
    squares = flat_sum("the sum of squares", norm.count, averages=True)

    def gather(index: Index) -> NormRows:
        values, gamma, beta = (
            take_rows(np.broadcast_to(it, shape), axes, index).astype(np.float64)
            for it in (norm.values, norm.gamma, norm.beta)
        )
        return NormRows(mean, squares, values, norm.deviation, gamma, beta)

    return Formula(shape, axes, (mean, squares) if mean else (squares,), gather)
