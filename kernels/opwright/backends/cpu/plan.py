"""What a planner gives: steps over named buffers. A plan depends on metadata alone, never on values."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from opwright.backends.interface import NodePlan
from opwright.core.call import Precision
from opwright.core.dtypes import Array, DType
from opwright.core.symbols import is_symbol
from opwright.core.tensor import TensorInfo
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Arrays, Node, P


@dataclass(frozen=True)
class Buffer:
    """A place in memory, by name: a port, a temporary, a table or a packing. Kernels receive it as a pointer."""

    name: str
    offset: int = 0
    """In bytes."""


INPUT, OUTPUT = Buffer("input"), Buffer("output")
ADDEND = Buffer("addend")
"""The further input of a Layer."""
SCRATCH = Buffer("<scratch>")
"""Memory that belongs to the thread that runs a step, for the length of one call."""
NOWHERE = Buffer("<nowhere>")
"""For a pointer that the kernel will not follow."""
FAULT = Buffer("<fault>")
"""An int64 that a kernel sets when it meets a value that must be refused. The kernel itself goes on safely."""


@dataclass(frozen=True)
class Layer(Node[P]):
    """A convolution or product in a model or a prepared call. With an ADDEND, it gives
    activation(sums * scale + addend)."""

    is_inner: bool
    """Whether its weights are constants, and its output is not asked for."""
    scale: float = 1.0
    in_bfloat16: bool = False
    """Whether its weights are constants, and it may round its operands to bfloat16 and drop subnormal numbers."""


def allows_bfloat16(node: Node[Any], precision: Precision | None, constants: Collection[str], is_inner: bool) -> bool:
    """A Layer's `in_bfloat16`. Weights that change would take longer to round and pack than is saved.

    Without a precision, it holds only inside a bfloat16 model, so a tensor that is asked for keeps its subnormals.
    """
    ports = node.operator.multiplied
    if len(ports) != 2 or ports[1] not in constants:
        return False
    dtype, is_allowed = node.inputs[ports[0]].dtype, precision is Precision.BFLOAT16
    return (dtype is DType.FLOAT32 and is_allowed) or (dtype is DType.BFLOAT16 and (is_allowed or is_inner))


class Code(Protocol):
    @property
    def address(self) -> int:
        """Of a native function (argument block, begin, end). The first use compiles or loads it."""


class Step(NamedTuple):
    """One kernel over the work items 0 to `items`, which may be split between threads in any way."""

    code: Code
    arguments: tuple[Any, ...]
    items: int
    cost: int
    """Roughly the vector operations in all items together. A cheap step is not worth splitting."""
    scratch: int = 0
    """The bytes of SCRATCH that it needs."""


class RowStep(NamedTuple):
    """A whole plan as one step whose items are the rows of the output picture, so that it can be part of a chain."""

    step: Step
    """Its arguments begin with the INPUT and the OUTPUT."""
    height: Slide
    ring_rows: int
    """How many rows of the input it must have at once, or 0 for all. If several, its arguments have a `row_mask`."""


class HostStep(NamedTuple):
    """A NumPy function from named buffers to named buffers. It cuts the table of steps in two."""

    function: Callable[[Arrays], Arrays]
    reads: tuple[str, ...]
    any_size: bool = False
    """Whether the function holds none of the node's sizes that may be symbolic."""
    on_fault: bool = False
    """If so it only raises a refusal, and cuts nothing: it is left out, unless a run sets FAULT and is repeated."""


class Packing(NamedTuple):
    """A buffer derived from some inputs: made once if they are constants, and otherwise in every run."""

    info: TensorInfo
    sources: tuple[str, ...]
    steps: Sequence[Step | HostStep]
    form: Hashable
    """Everything besides the sources' values that decides the bytes, so that plans for other shapes share them."""
    temporaries: tuple[tuple[str, TensorInfo], ...] = ()
    """Buffers that only its own steps use."""

    def buffers(self, name: str) -> dict[str, TensorInfo]:
        """All that a run needs for it, when it is made in every run."""
        return {name: self.info, **dict(self.temporaries)}


@dataclass
class Plan(NodePlan):
    steps: list[Step | HostStep] = field(default_factory=list)
    temporaries: dict[str, TensorInfo] = field(default_factory=dict)
    tables: dict[str, Array] = field(default_factory=dict)
    size_tables: dict[str, list[int]] = field(default_factory=dict)
    """Tables of int64 that hold symbolic sizes."""
    packings: dict[str, Packing] = field(default_factory=dict)
    by_rows: RowStep | None = None

    def temporary(self, name: str, info: TensorInfo) -> Buffer:
        self.temporaries[name] = info
        return Buffer(name)

    def table(self, values: Array) -> Buffer:
        """Constants that follow from the metadata."""
        name = f"<table {len(self.tables)}>"
        self.tables[name] = values
        return Buffer(name)

    def integers(self, rows: Iterable[Iterable[int]]) -> Buffer:
        """A table of int64, row after row. Unlike an array, it lets the plan serve other sizes of the inputs."""
        if isinstance(rows, np.ndarray) and rows.dtype == np.int64:
            return self.table(rows)
        values = [value for row in rows for value in row]
        if not any(map(is_symbol, values)):
            return self.table(np.array(values, np.int64))
        name = f"<size table {len(self.size_tables)}>"
        self.size_tables[name] = values
        return Buffer(name)

    def packing(self, name: str, packing: Packing) -> Buffer:
        self.packings[name] = packing
        return Buffer(name)


class Kernel(NamedTuple):
    """One way to run some operators. The first in a module's `KERNELS` that supports a node is used."""

    name: str
    operators: tuple[str, ...]
    supports: Callable[[Node[Any]], bool]
    plan: Callable[[Node[Any], Plan], None]
    """Adds the steps to an empty Plan. No tensor of the node is empty, but for those of `may_be_empty`."""
    takes_addend: Callable[[Node[Any]], bool] = lambda node: False
    """Whether it can also add this Layer's ADDEND."""
    may_be_empty: tuple[str, ...] = ()


def always(node: Node[Any]) -> bool:
    return True
