"""What a search finds: changes with which recomputing gives the dump."""

from typing import NamedTuple

from opwright.explain.diagnosis import Evidence, FoundNumber
from opwright.explain.readings import Misreading
from opwright.explain.trials import Trial
from opwright.ops.contract.operator import Alternative


class Fit(NamedTuple):
    trial: Trial
    misreadings: tuple[Misreading, ...] = ()
    evidence: Evidence = Evidence.RESIDUAL
    numbers: tuple[FoundNumber, ...] = ()
    values_checked: int | None = None
    """If only a sample of the output was recomputed."""
    implied: tuple[str, ...] = ()
    """The names of further changes that follow from these."""

    @property
    def changes(self) -> tuple[Alternative | Misreading, ...]:
        return *self.trial.changes, *self.misreadings
