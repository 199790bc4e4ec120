"""Sums over any number of inputs, from which a row of the table follows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.testing.comparing.table import LayerComparison

MOST_DB = 200.0


def difference(right: Array, other: Array) -> Array:
    """Equal infinities, and NaN against NaN, are no error. Any other value that is not finite is an infinite one."""
    same = (right == other) | (np.isnan(right) & np.isnan(other))
    error = np.where(same, 0, np.subtract(other, right, dtype=np.float64))
    return np.asarray(np.where(np.isnan(error), np.inf, error))


def power(values: Array) -> float:
    flat = values.astype(np.float64, copy=False).ravel()
    return float(flat @ flat)


def decibels(signal: float, noise: float) -> float:
    ratio = signal / noise if noise else math.inf
    return min(max(10 * math.log10(ratio), -MOST_DB), MOST_DB) if ratio > 0 else -MOST_DB


def finite(values: Array) -> Array:
    return np.asarray(np.where(np.isfinite(values), values, 0), np.float64)


@dataclass
class LayerSums:
    signal: float = 0
    noise: float = 0
    own_noise: float = 0
    other_signal: float = 0
    product: float = 0
    max_error: float = 0
    clipped: int = 0
    count: int = 0

    def add(self, right: Array, other: Array, own_error: Array, clipped: int = 0) -> None:
        error, ours, theirs = difference(right, other), finite(right).ravel(), finite(other).ravel()
        self.signal += power(ours)
        self.noise += power(error)
        self.own_noise += power(own_error)
        self.other_signal += power(theirs)
        self.product += float(ours @ theirs)
        self.max_error = max(self.max_error, float(np.abs(error).max(initial=0)))
        self.clipped += clipped
        self.count += right.size

    def row(self, **naming: Any) -> LayerComparison:
        norms = math.sqrt(self.signal) * math.sqrt(self.other_signal)
        return LayerComparison(
            **naming,
            sqnr_db=decibels(self.signal, self.noise),
            own_sqnr_db=decibels(self.signal, self.own_noise),
            cosine=min(self.product / norms, 1) if norms else float(not self.noise),
            max_error=self.max_error,
            clipped=self.clipped / max(self.count, 1),
        )
