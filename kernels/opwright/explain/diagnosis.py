"""What explain answers."""

from typing import Any, Self

from opwright.core.schema import Choice
from opwright.core.status import Answer
from opwright.ops.contract.operator import CauseKind


class Verdict(Choice):
    MATCH = "match"
    EXPLAINED = "explained"
    UNEXPLAINED = "unexplained"


class Evidence(Choice):
    """exact: recomputing gives the very values of `actual`. residual: it gives them but for honest noise.
    statistical: they cannot be recomputed, but the size and the structure of their error fit the cause."""

    EXACT = "exact"
    RESIDUAL = "residual"
    STATISTICAL = "statistical"


class FoundNumber(Answer):
    """A number that was worked out from `actual`, which may fix it only to within a range."""

    name: str
    value: float
    low: float
    high: float

    @classmethod
    def exactly(cls, name: str, value: float) -> Self:
        return cls(name=name, value=value, low=value, high=value)


class Cause(Answer):
    """One change, or two, with which recomputing reproduced `actual`."""

    kinds: list[CauseKind]
    description: str
    call: dict[str, Any] | None = None
    """A Call that gives `actual` from the same payloads, if a Call can say it."""
    changes: list[str] = []
    """A short name for each change, without this call's numbers, by which failures can be grouped. These are fixed:
    operands_rounded, short_accumulator, terms_dropped, unstable_formula, intermediate_overflow, strides_ignored and
    packing_order."""
    evidence: Evidence | None = None
    numbers: list[FoundNumber] = []
    values_checked: int | None = None
    """If only a sample of a large output was recomputed: how many values, the worst among them."""


class DistinguishingInput(Answer):
    """Inputs on which the first two causes give different outputs. The call's other inputs stay as they are."""

    description: str
    data: dict[str, Any] = {}
    """The values of each as nested lists, unless there are very many."""


class Finding(Answer):
    """A region to which the differences keep. It is an observation, not a cause."""

    kind: str
    """unwritten, zeros, borders, channel_tail, later_batches or range."""
    description: str


class AxisSpread(Answer):
    """Where the differences lie along one axis."""

    axis: int
    name: str | None = None
    size: int
    indices: int
    """How many indices of the axis hold a difference."""
    ranges: list[list[int]]
    """The first runs of such indices, each as [first, last]."""


class TraceStep(Answer):
    name: str
    value: int | float


class Element(Answer):
    """One value that differs."""

    index: list[int]
    offset_in_bytes: int
    """Where it lies in the dump, not counting an npy header."""
    expected: int | float
    actual: int | float | None = None
    """Left out if it was never written."""
    steps: list[TraceStep] = []
    """For an integer result: the sum, and each step from there to the stored value."""


class Comparison(Answer):
    """One output as called, beside `actual`."""

    output: str
    expected_shape: list[int]
    actual_shape: list[int]
    expected_dtype: str
    actual_dtype: str
    total: int
    differing: int
    """Values outside the bound; all of them if `problem` is set."""
    problem: str | None = None
    """Why the two cannot be compared value by value."""
    unwritten: int = 0
    worst_absolute: float | None = None
    worst_relative: float | None = None
    worst_ulp: float | None = None
    error: float | None = None
    """For floats: the root mean square of the errors, over that of the right answer."""
    noise_floor: float | None = None
    """What honest kernels give on these inputs, in the same measure, with the rounding to the output's type."""
    ratio: float | None = None
    """The error over the noise floor."""
    nans: int = 0
    """In `actual`, as are the next two."""
    infinities: int = 0
    zero_rows: int = 0
    """Runs along the last axis that hold nothing but zeros."""
    axes: list[AxisSpread] = []
    first: Element | None = None


class SearchRecord(Answer):
    candidates: int = 0
    seconds: float = 0
    cut_short: bool = False
    """Whether the time budget ran out before every candidate was tried."""
    unlikely_left: bool = False
    """Whether candidates that the dump speaks against were left out. They get an eighth of the budget."""


class LayerReport(Answer):
    """One dumped tensor of a model."""

    dump: str
    """Its name in `actual`."""
    tensor: str | None = None
    """The model's tensor that it was taken for; left out if there is none."""
    matched_by: str | None = None
    """name, index, or shape and values."""
    index: int | None = None
    operator: str | None = None
    """As the model's file calls it."""
    call_operator: str | None = None
    """The operator of Opwright that a cause's `call` is for."""
    verdict: Verdict | None = None
    """Left out if it was not checked."""
    differing: int = 0
    total: int = 0
    note: str | None = None


class Diagnosis(Answer):
    """Whether `actual` is right, and if not, why."""

    verdict: Verdict
    summary: str
    """The whole diagnosis, as text to read."""
    causes: list[Cause] = []
    """All that fit, simplest first."""
    distinguishing_input: DistinguishingInput | None = None
    """Where several causes fit equally."""
    findings: list[Finding] = []
    comparisons: list[Comparison] = []
    search: SearchRecord = SearchRecord()
    warnings: list[str] = []
    layer: LayerReport | None = None
    """In a model: the first layer that is wrong, which causes, findings and comparisons are about."""
    layers: list[LayerReport] = []
    dump_next: str | None = None
    """If the fault may lie in layers before `layer` that were not dumped: the tensor that would best halve them."""

    def __bool__(self) -> bool:
        return self.verdict is Verdict.MATCH

    def __str__(self) -> str:
        return self.summary
