"""What `compare` answers."""

import csv
import io

from opwright.core.status import Answer
from opwright.explain.diagnosis import Diagnosis, Verdict


class LayerComparison(Answer):
    """One tensor of the first model, beside the other side's. Quantised tensors are compared as real values."""

    name: str
    other_name: str
    operator: str
    """Of the node that gives it, or `input`."""
    index: int | None = None
    """Of that node in the first model."""
    sqnr_db: float
    """The ratio of signal to error, with all the error made so far. Equal tensors get 200."""
    own_sqnr_db: float
    """The same ratio for the error that this layer alone makes."""
    cosine: float
    max_error: float
    clipped: float
    """The share of the right values that lie outside the range of the other side's quantised tensor."""


class PrecisionAdvice(Answer):
    """What the outputs would gain if this layer, and those listed before it, made no error."""

    name: str
    gain_db: float
    """Estimated on the first input, by adding each layer's own error into the first model."""


class ModelComparison(Answer):
    verdict: Verdict
    """For an engine, that of `diagnosis`. Two models match if they differ only by float32 rounding."""
    summary: str
    layers: list[LayerComparison]
    """In the order of the first model."""
    keep_in_higher_precision: list[PrecisionAdvice] = []
    diagnosis: Diagnosis | None = None
    """For an engine: its first wrong layer, and why."""
    warnings: list[str] = []

    def __bool__(self) -> bool:
        return self.verdict is Verdict.MATCH

    def __str__(self) -> str:
        return self.summary

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, LayerComparison.model_fields, lineterminator="\n")
        writer.writeheader()
        for layer in self.layers:
            writer.writerow({name: _as_text(value) for name, value in layer})
        return text.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
