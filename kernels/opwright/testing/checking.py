"""Judges the `actual` files in case folders, and sorts the failures by cause."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.status import OpwrightError, parse, refusal
from opwright.core.tensor import Encoding, TensorInfo
from opwright.explain.api import explain
from opwright.explain.diagnosis import Diagnosis
from opwright.files.archive import read_file
from opwright.files.npy import read_npy
from opwright.ops.registry import find_operator
from opwright.runtime.api import parse_call
from opwright.testing.case import DOCUMENT, SUFFIXES, stem
from opwright.testing.traits import in_common, traits_of

UNEXPLAINED, NOT_SEARCHED = "values differ, and no cause fits", "values differ; the search for causes ran out of time"
# However many cases fail, at least this many are searched.
_SHARES_OF_SEARCH = 4


def find_folders(root: Path) -> list[Path]:
    """`root` may be one case itself, or have the cases at any depth."""
    if not root.is_dir():
        raise refusal("case_folder", "folder", f"there is no folder {root}")
    folders = sorted(path.parent for path in root.rglob(DOCUMENT))
    if not folders:
        raise refusal("case_folder", "folder", f"there is no {DOCUMENT} in or under {root}")
    return folders


class Folder:
    """A case on disk. A file's suffix says its encoding, and the call says all else."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        try:
            self.document = json.loads(bytes(read_file(path / DOCUMENT)))
            self.operator, self._call = find_operator(self.document["operator"]).name, self.document["call"]
            call = parse_call(self._call)
            inputs = {port: parse(TensorInfo, spec.stated(), f"inputs.{port}") for port, spec in call.inputs.items()}
            output = parse(TensorInfo, {"shape": (), **next(iter(call.outputs.values())).stated()}, "outputs")
            self.traits = traits_of(self.document, inputs, output)
        except (ValueError, KeyError, TypeError, StopIteration, OpwrightError) as error:
            why = error if isinstance(error, ValueError | OpwrightError) else "it needs an operator and a whole call"
            raise refusal("case_document", "folder", f"{path / DOCUMENT} is no case: {why}") from None
        self._stems = {port: stem("actual", port, call.outputs) for port in call.outputs}
        self.size = sum(info.size for info in inputs.values()) + output.size
        self.described = ", ".join(f"{port} {info.dtype} {list(info.shape)}" for port, info in inputs.items())

    def remove_actual(self) -> None:
        """What an earlier run left must not pass for the next run's answer."""
        for name in self._stems.values():
            for suffix in SUFFIXES.values():
                (self.path / f"{name}{suffix}").unlink(missing_ok=True)

    def _present(self, name: str) -> list[Encoding]:
        return [encoding for encoding, suffix in SUFFIXES.items() if (self.path / f"{name}{suffix}").is_file()]

    def _read(self, name: str, encoding: Encoding) -> Array:
        file = name + SUFFIXES[encoding]
        content = read_file(self.path / file)
        return read_npy(content, file) if encoding is Encoding.NPY else np.frombuffer(content, np.uint8)

    def diagnose(self, budget: float) -> Diagnosis:
        """Raises OpwrightError if a file is missing or cannot be read."""
        specs: dict[str, Any] = {"inputs": {}, "outputs": {}}
        payloads: dict[str, Any] = {"inputs": {}, "outputs": {}}
        for side in specs:
            for port, spec in self._call.get(side, {}).items():
                name = self._stems[port] if side == "outputs" else Path(port).name
                if not (present := self._present(name)):
                    raise refusal("file_missing", name, f"there is no {name}.npy, {name}.bin or {name}.hex")
                if side == "outputs" and len(present) > 1:
                    files = " and ".join(name + SUFFIXES[encoding] for encoding in present)
                    raise refusal("file_ambiguous", name, f"there are {files}; keep the one to check")
                specs[side][port] = spec | {"encoding": present[0].value}
                payloads[side][port] = self._read(name, present[0])
        actual = payloads["outputs"] if len(self._stems) > 1 else next(iter(payloads["outputs"].values()))
        return explain(self.operator, self._call | specs, actual=actual, budget=budget, **payloads["inputs"])


@dataclass
class Outcome:
    folder: Folder
    reasons: list[str] = field(default_factory=list)
    """Each cause that fits, in words that other cases may share. Empty for a case that passed."""
    details: str = ""
    compared: bool = False
    """Whether there were values to compare."""
    seconds: float = 0


def judge(folder: Folder, budget: float = 0) -> Outcome:
    """With a budget in seconds, it also searches for the cause."""
    try:
        diagnosis = folder.diagnose(budget)
    except OpwrightError as error:
        missing = error.status.violations[0].rule == "file_missing"
        return Outcome(folder, ["a file is missing" if missing else "a file cannot be used"], str(error))
    if diagnosis:
        return Outcome(folder, compared=True)
    reasons = [f"{' and '.join(it.changes) or it.description} ({', '.join(it.kinds)})" for it in diagnosis.causes]
    if any(comparison.unwritten for comparison in diagnosis.comparisons):
        reasons = reasons or ["values were never written"]
    searched = budget > 0 and not diagnosis.search.cut_short
    return Outcome(folder, reasons or [UNEXPLAINED if searched else NOT_SEARCHED], diagnosis.summary, True)


def search_causes(outcomes: Iterable[Outcome], seconds: float) -> None:
    """Explains failures, the smallest first, until the time is spent."""
    deadline = monotonic() + seconds
    for outcome in sorted((it for it in outcomes if it.reasons and it.compared), key=lambda it: it.folder.size):
        if (left := deadline - monotonic()) <= 0:
            return
        found = judge(outcome.folder, min(left, seconds / _SHARES_OF_SEARCH))
        outcome.reasons, outcome.details = found.reasons or outcome.reasons, found.details or outcome.details


class Group(NamedTuple):
    reason: str
    members: list[Outcome]
    """The smallest first."""
    conditions: list[str]


def conditions_of(failures: Sequence[Outcome], outcomes: Sequence[Outcome]) -> list[str]:
    return in_common([it.folder.traits for it in failures], [it.folder.traits for it in outcomes if not it.reasons])


def group_failures(outcomes: Sequence[Outcome]) -> list[Group]:
    """Several causes may fit a small case by chance, so each goes with the one that fits the most cases."""
    failures = sorted((it for it in outcomes if it.reasons), key=lambda it: it.folder.size)
    counts = Counter(reason for outcome in failures for reason in set(outcome.reasons))
    members: dict[str, list[Outcome]] = {}
    for outcome in failures:
        members.setdefault(max(outcome.reasons, key=counts.__getitem__), []).append(outcome)
    groups = [Group(reason, group, conditions_of(group, outcomes)) for reason, group in members.items()]
    return sorted(groups, key=lambda group: (group.reason == NOT_SEARCHED, -len(group.members)))
