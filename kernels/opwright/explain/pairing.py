"""Which pairs of changes are worth trying first, judging by what each does alone."""

import math
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.ops.alternatives import Alternative, CauseKind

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

    def follows(self, other: Array | None, least: float = _RELATED) -> bool:
        """Whether the two rise and fall together within each channel. True if there is no telling."""
        if self.info is None or self.values is None or other is None:
            return False
        channels = self.info.axes.get("C", other.ndim - 1) if other.ndim == self.info.rank > 1 else None
        axes = tuple(axis for axis in range(other.ndim) if axis != channels)
        first, second = (it - it.mean(axes, keepdims=True) for it in (self.values.astype(float), other.astype(float)))
        return not np.sum(first * second) / np.sqrt(np.sum(first * first) * np.sum(second * second)) < least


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
    if alone is None:
        return Lead(mild=mild)
    if mild and alone.values is not None and alone.info and as_called.info and alone.info.shape == as_called.info.shape:
        mild = alone.part == as_called.part and alone.follows(as_called.values, _KEEPS_PATTERN)
    strays = as_called.nearest is as_called.plain and min(alone.gap, 1) > _MOST_DETOUR * as_called.gap
    reshapes = alone.info.shape != as_called.info.shape if alone.info and as_called.info else None
    return Lead(strays, alone.follows(alone.plain), mild, reshapes)


def is_likely(changes: tuple[Alternative, Alternative], first: Lead, second: Lead, as_called: Probe) -> bool:
    if first.strays or second.strays or any(change.rare for change in changes):
        return False
    if None not in (first.reshapes, second.reshapes):
        mends = first.reshapes or second.reshapes if as_called.plain is None else first.reshapes == second.reshapes
        if not mends:
            return False
    # Wrapping round does nothing to most outputs, and leaves no pattern in those that another change makes too large.
    if any(change.kind is CauseKind.OVERFLOW for change in changes):
        return True
    return (first.related or not second.mild) and (second.related or not first.mild)
