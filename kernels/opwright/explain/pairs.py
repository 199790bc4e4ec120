"""Which pairs of changes are worth trying first, judging by what each does alone."""

import math
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Alternative, CauseKind

_RELATED, _KEEPS_PATTERN = 0.25, 0.6
_MOST_DETOUR = 8
"""How many times further from the dump than the call itself one change of a likely pair may lead."""
_OF_VALUES = (CauseKind.ROUNDING, CauseKind.ACCUMULATOR, CauseKind.QUANTIZATION, CauseKind.BIAS, CauseKind.ACTIVATION)


class Probe(NamedTuple):
    """A few values of a trial's output, beside the dump's. Without values, the dump has no room for that output."""

    gap: float = math.inf
    """The least distance under any reading of the dump."""
    info: TensorInfo | None = None
    part: Any = None
    """Where in the output they lie; None for values spread over all of it."""
    values: Array | None = None
    plain: Array | None = None
    """The dump's, read as the call says."""
    nearest: Array | None = None

    def follows(self, other: Array | None) -> bool:
        """Whether the two share a pattern. True if there is no telling."""
        return not self.likeness(other) < _RELATED

    def likeness(self, other: Array | None) -> float:
        """The correlation within channels; NaN for values that are constant or not finite."""
        if self.info is None or self.values is None or other is None:
            return 0
        channels = self.info.axes.get("C", other.ndim - 1) if other.ndim == self.info.rank > 1 else None
        axes = tuple(axis for axis in range(other.ndim) if axis != channels)
        first, second = (it - it.mean(axes, keepdims=True) for it in (self.values.astype(float), other.astype(float)))
        return float(np.sum(first * second) / np.sqrt(np.sum(first * first) * np.sum(second * second)))


class Lead(NamedTuple):
    """What one change does alone."""

    strays: bool = False
    """Only a change that cancels it could bring it back to the dump."""
    related: bool = True
    """Its output has the dump's pattern, if not its values."""
    mild: bool = False
    """It changes the values of an output, but not their pattern."""
    reshapes: bool | None = None
    """Whether the output's shape changes, if that is known."""


def lead_of(change: Alternative, alone: Probe | None, as_called: Probe) -> Lead:
    mild = change.kind in _OF_VALUES
    if alone is None or alone.info is None or as_called.info is None:
        return Lead(mild=mild)
    reshapes = alone.info.shape != as_called.info.shape
    if not reshapes and alone.values is not None and as_called.values is not None:
        likeness = alone.likeness(as_called.values) if alone.part == as_called.part else 0
        mild = mild if math.isnan(likeness) else likeness >= _KEEPS_PATTERN
    detour = as_called.nearest is as_called.plain and min(alone.gap, 1) > _MOST_DETOUR * as_called.gap
    strays = as_called.plain is not None and (reshapes or detour)
    return Lead(strays, alone.follows(alone.plain), mild, reshapes)


def is_likely(changes: tuple[Alternative, Alternative], first: Lead, second: Lead, as_called: Probe) -> bool:
    if first.strays or second.strays or (as_called.plain is None and first.reshapes is second.reshapes is False):
        return False
    # Wrapping round does little to most outputs, but leaves no pattern in those that another change makes too large.
    kinds = {change.kind for change in changes}
    if CauseKind.OVERFLOW in kinds and kinds & {CauseKind.QUANTIZATION, CauseKind.DTYPE}:
        return True
    if not (first.mild or second.mild):
        return not any(change.rare for change in changes)
    return (first.related or not second.mild) and (second.related or not first.mild)
