"""Whether a trial gives the whole of every dump, and not merely by having room for any answer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.forking import cached_property
from opwright.explain.allowance import Expectations
from opwright.explain.diagnosis import Evidence
from opwright.explain.dumps import Dump
from opwright.explain.expectation import Expectation
from opwright.explain.noise import excess, finite, rms
from opwright.explain.readings import Reading
from opwright.explain.tiles import spread_sample, tiles
from opwright.explain.trials import Trial
from opwright.ops.contract.operator import Cut

_VALUES_FOR_A_SCALE = 32
_MOST_LEFT = 0.75
"""Of the error, after rounding the operands. Attention rounds its weights too, which cannot be reproduced."""


def _comes_nearer(theirs: Array, before: Array, after: Array) -> bool:
    """Whether a change accounts for much of the dump's error, apart from what a mere scale would."""
    stored = spread_sample(theirs)
    wide, before, after = (spread_sample(it).astype(np.float64) for it in (theirs, before, after))
    if (np.isfinite(before) != np.isfinite(wide)).any():
        return True
    left = []
    for centre in (before, after):
        errors, results = finite(wide - centre), finite(centre)
        share = errors @ results / (results @ results or np.inf) * (len(errors) >= _VALUES_FOR_A_SCALE)
        left.append(rms(excess(stored, centre * (1 + share))))
    return left[1] <= _MOST_LEFT * left[0] and (
        left[0] > 0 or (not excess(stored, after).any() and bool(excess(stored, before).any()))
    )


@dataclass
class Verifier:
    start: Trial
    expected: Expectations
    """Of the call as it stands."""
    dumps: Mapping[str, Dump]
    """The first is read in other ways, and the others must then match too."""
    drift: Mapping[str, Array]
    trial: Trial
    known: Expectations | None = None
    """The trial's, if they are at hand."""

    @property
    def _port(self) -> str:
        return next(iter(self.dumps))

    @cached_property
    def _whole(self) -> Expectations:
        return self.known or self.trial.expectations()

    def _pieces(self) -> Iterable[tuple[Cut, Expectations]]:
        if self.known or not tiles(self.trial.node):
            return [((...,), self._whole)]
        return self.trial.tiled_expectations()

    def _widened(self, port: str, piece: Expectation, cut: Cut) -> Expectation:
        more = self.drift.get(port) if self.trial is not self.start else None
        fits = more is not None and more.shape == self.trial.node.outputs[port].shape
        return piece.widened(more[cut]) if more is not None and fits else piece

    def evidence(self, reading: Reading) -> Evidence | None:
        port, right = self._port, self._right_answer_read_as(reading)
        ours, rounds_operands = self.expected[port], any(change.bound for change in self.trial.changes)
        equal, vague, swallowed = True, True, right is not None and not rounds_operands
        for cut, pieces in self._pieces():
            piece, theirs = self._widened(port, pieces[port], cut), reading.tensor[cut]
            if not (piece.accepts(theirs) and self._gives_others(pieces, reading)):
                return None
            if rounds_operands and not _comes_nearer(theirs, self._unrounded(ours, cut), piece.centre):
                return None
            equal = equal and theirs.dtype == piece.values.dtype and theirs.tobytes() == piece.values.tobytes()
            vague = vague and piece.is_vague()
            # If the right answer would pass for this cause too, its room swallowed the fault. That happens when two
            # changes cancel, as bytes swapped twice do, and a tolerance is met in between.
            swallowed = swallowed and right is not None and piece.accepts(right[cut])
        return None if vague or swallowed else Evidence.EXACT if equal else Evidence.RESIDUAL

    def _unrounded(self, ours: Expectation, cut: Cut) -> Array:
        """What the trial would give if it did not round its operands."""
        others = tuple(change for change in self.trial.changes if not change.bound)
        whole = replace(self.trial, changes=others).results()[self._port] if others else ours.centre
        return np.asarray(whole[cut])

    def _gives_others(self, pieces: Expectations, reading: Reading) -> bool:
        names = [change.name for change in reading.changes]
        for port, dump in list(self.dumps.items())[1:]:
            piece = self._widened(port, pieces[port], ...)
            options = dump.readings(self.trial.node.outputs[port].replace(shape=piece.values.shape))
            options = [it for it in options if [change.name for change in it.changes] in ([], names)]
            if piece.is_vague() or not any(piece.accepts(it.tensor) for it in options):
                return False
        return True

    def _right_answer_read_as(self, reading: Reading) -> Array | None:
        """None if the dump has not even the right answer's shape and type."""
        port, dump = self._port, self.dumps[self._port]
        values, info = self.expected[port].values, self.start.node.outputs[port]
        if all(it.changes for it in dump.readings(info.replace(shape=values.shape))):
            return None
        if not reading.changes:
            return values if (values.shape, values.dtype) == (reading.tensor.shape, reading.tensor.dtype) else None
        names = [change.description for change in reading.changes]
        wanted = info.replace(shape=reading.tensor.shape, dtype=self.trial.node.outputs[port].dtype)
        readings = Dump.of(values, None, dump.channels_last).readings(wanted)
        return next((it.tensor for it in readings if [change.description for change in it.changes] == names), None)
