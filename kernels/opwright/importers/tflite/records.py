"""The contents of a .tflite file, as plain values."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opwright.core.dtypes import Array


class SparseLevel(NamedTuple):
    """One level of the tree in which a sparse tensor's values lie."""

    dense_size: int
    segments: Array | None
    """For each node of the level above, where its children start in `indices`. None in a dense level."""
    indices: Array | None


class Sparsity(NamedTuple):
    order: tuple[int, ...]
    """The axis that each level runs along. Those from the tensor's rank on run within a block."""
    blocked_axes: tuple[int, ...]
    levels: tuple[SparseLevel, ...]


class Blocks(NamedTuple):
    """A scale for each run of `size` values along the last axis."""

    scales: Array
    size: int


@dataclass(frozen=True)
class FileTensor:
    name: str
    type: str
    shape: tuple[int, ...]
    signature: tuple[int, ...] = ()
    """The shape again with -1 for free axes, or empty."""
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0
    data: Array | None = None
    is_variable: bool = False
    sparsity: Sparsity | None = None
    blocks: Blocks | None = None
    unread: tuple[str, ...] = ()
    """The fields that are set and that nothing here understands."""


@dataclass(frozen=True)
class FileOperator:
    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...] = ()
    options_type: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    """An enum's value is its name, or its number if it has none."""
    custom_options: bytes = b""
    unread: tuple[str, ...] = ()
    callees: tuple["Subgraph", ...] = ()
    """The subgraphs that it calls, once it has been linked."""


@dataclass(frozen=True)
class Subgraph:
    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def used(self) -> set[int]:
        """The tensors that anything refers to."""
        read = {index for operator in self.operators for index in operator.inputs} - {-1}
        written = (index for operator in self.operators for index in (*operator.outputs, *operator.intermediates))
        return read.union(self.inputs, self.outputs, written)


class Signature(NamedTuple):
    """An entry point: a subgraph, and second names for its inputs and outputs."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]
