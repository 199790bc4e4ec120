"""What a right output may hold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opwright.backends.reference import run_reference
from opwright.core.call import Tolerance
from opwright.core.dtypes import Array, DType
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.operator import Arrays, Node


@dataclass(frozen=True)
class Expectation:
    values: Array
    """The right answer, in the output's type."""
    exact: Array | None = None
    """The same before its rounding. Without it, only `values` is right."""
    slack: Array | None = None

    def widened(self, more: Array) -> "Expectation":
        exact = self.values.astype(np.float64) if self.exact is None else self.exact
        return replace(self, exact=exact, slack=more if self.slack is None else self.slack + more)

    def sampled(self, where: Any) -> "Expectation":
        if self.exact is None or self.slack is None:
            return Expectation(self.values[where])
        return Expectation(self.values[where], self.exact[where], self.slack[where])

    def differs(self, actual: Array, tolerance: Tolerance | None = None) -> Array:
        """Where `actual`, of the same shape, is wrong. A float of another type is held to one rounding to that."""
        dtype = DType.of(actual.dtype)
        if not dtype.is_float and tolerance is None:
            return np.asarray(self.values != actual)
        wanted = self.values
        if dtype.is_float and actual.dtype != wanted.dtype:
            wanted = round_to_float(wanted.astype(np.float64) if self.exact is None else self.exact, dtype)
        ours, theirs = wanted.astype(np.float64), actual.astype(np.float64)
        right = (ours == theirs) & (True if dtype.is_float else wanted == actual) | (np.isnan(ours) & np.isnan(theirs))
        if tolerance is not None:
            allowed = (tolerance.abs or 0) + (tolerance.rel or 0) * np.abs(ours) + (tolerance.ulp or 0) * ulp(wanted)
            distance = np.abs(theirs - ours) if dtype.is_float else integer_distance(wanted, actual)
            right |= np.isfinite(ours) & np.isfinite(theirs) & (distance <= allowed)
        elif self.exact is not None and self.slack is not None and not right.all():
            # Rounding keeps order, so these are just the values that some result within the slack rounds to.
            slack = np.where(np.isfinite(self.slack), self.slack, 0)
            low, high = (round_to_float(self.exact + side * slack, dtype).astype(np.float64) for side in (-1, 1))
            right |= (low <= theirs) & (theirs <= high)
        return np.asarray(~right)

    def is_vague(self) -> bool:
        """Whether the slack drowns most values, so that agreeing with them says nothing."""
        if self.exact is None or self.slack is None or not self.exact.size:
            return False
        return bool(np.mean(self.slack > np.abs(self.exact) / 2 + 1e-30) > 0.5)


def integer_distance(first: Array, second: Array) -> Array:
    """Exact where float64 would merge neighbouring 64-bit integers."""
    high, low = np.maximum(first, second), np.minimum(first, second)
    return np.asarray(high.astype(np.uint64) - low.astype(np.uint64), np.float64)


def ulp(values: Array) -> Array:
    """The distance to the next value of the type, in float64; 1 for integers."""
    if not DType.of(values.dtype).is_float:
        return np.ones(values.shape)
    return np.abs(np.spacing(np.abs(values)).astype(np.float64))


def expect(node: Node[Any], inputs: Arrays) -> dict[str, Expectation]:
    # Attention's past is empty at a decoder's first step.
    has_values = all(info.size for port, info in (node.inputs | node.outputs).items() if not port.startswith("past_"))
    bands = node.operator.error_bound(node, inputs) if has_values else {}
    results = {} if bands.keys() == node.outputs.keys() else run_reference(node, inputs)
    expectations = {port: Expectation(values) for port, values in results.items()}
    for port, (exact, slack, _) in bands.items():
        values = results[port] if results else round_to_float(exact, node.outputs[port].dtype)
        if values.shape == np.shape(exact):
            expectations[port] = Expectation(values, np.asarray(exact), np.broadcast_to(slack, values.shape))
    return expectations
