"""What all the plans of one model share, and what a run records."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from opwright.core.call import Backend, Precision
from opwright.core.dtypes import Array
from opwright.graph.passes import PASSES
from opwright.graph.passes.rewriter import Rule
from opwright.ops.contract.operator import Infos


@dataclass
class ModelState:
    """A folded or packed weight lives as long as some plan holds it."""

    backend: Backend = Backend.AUTO
    passes: Sequence[Rule] = PASSES
    precision: Precision | None = None
    folded: WeakValueDictionary[str, Array] = field(default_factory=WeakValueDictionary)
    packed: WeakValueDictionary[Hashable, Array] = field(default_factory=WeakValueDictionary)
    planning: "threading.RLock" = field(default_factory=threading.RLock)


class KernelRun(NamedTuple):
    """An operation as it runs."""

    sources: tuple[int, ...]
    kernel: str


@dataclass
class RunRecord:
    seconds: list[float] | None
    """For each kernel run, if the run is profiled."""
    kernel_runs: list[KernelRun] = field(default_factory=list)
    infos: Infos = field(default_factory=dict)
    """Of the outputs."""

    def clear(self) -> None:
        self.kernel_runs.clear()
        self.seconds = None if self.seconds is None else []
