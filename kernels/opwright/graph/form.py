"""A graph as an importer gives it: nodes in the file's own terms, for inputs of any shape."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opwright.core.dtypes import Array, DType
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Builder
from opwright.graph.tensor import Tensor as Tensor

Translate = Callable[[Builder, list[Tensor | None]], Tensor | Sequence[Tensor | None]]
"""Emits a node's operators, given its inputs, and returns its outputs. It refuses by raising OpwrightError.

It is called again for each input shape, and must do the same each time it sees the same tensors.
"""


@dataclass(frozen=True)
class GraphNode:
    name: str
    operator: str
    """What the file calls it."""
    inputs: Sequence[str]
    """Names of tensors. An empty one is an optional input that was left out, and reaches `translate` as None."""
    outputs: Sequence[str]
    """An empty name is an output that nobody wants."""
    translate: Translate | None
    """None for a node that the importer has already reported."""


@dataclass(frozen=True)
class GraphInput:
    info: TensorInfo
    """With each free axis at a size that is likely to work, such as 1 for a batch."""
    free: Mapping[int, str] = field(default_factory=dict)
    """The name of each axis that may have any size."""
    any_rank: bool = False
    """Whether the file says nothing of the shape."""
    rounds: tuple[DType, ...] = ()
    """Wider float types that are accepted too, and rounded on the way in."""
    fixed_batch: bool = False
    """Whether the file says that axis 0 is 1. A larger batch then means so many separate runs."""


class Constant(NamedTuple):
    info: TensorInfo
    array: Array | None
    """In native byte order. None when a graph is validated without its weights."""

    @classmethod
    def of(cls, array: Array) -> Constant:
        return cls(TensorInfo.of(array), array)


class KvCache(NamedTuple):
    """A decoder's keys and values, each [batch, heads, tokens, depth].

    The node that gives one has its query, [batch, new tokens, width], as its first input, and reads both lengths.
    """

    pasts: Mapping[str, str]
    """The input as which each output comes back in the next step."""
    last_positions: str
    """The tensor with the position of each batch item's last token."""
    total_length: str
    """The tensor with the number of tokens, old and new."""


@dataclass(frozen=True)
class Graph:
    format: str
    inputs: Mapping[str, GraphInput]
    constants: Mapping[str, Constant]
    """One with the name of an input is its default, used when a run leaves that input out."""
    nodes: Sequence[GraphNode]
    """Each after those that it reads from."""
    outputs: Sequence[str]
    declared: Mapping[str, TensorInfo] = field(default_factory=dict)
    """What the file says of computed tensors, at the inputs' own sizes. It lets checking go on past a broken node."""
    numbered: Sequence[str] | None = None
    """The tensor that each `#index` means, if the file numbers its tensors. Otherwise: each node's first output."""
    broken: Collection[str] = ()
    """Tensors that the importer has already reported as missing or unusable. Nodes that read them are not checked."""
    warnings: Sequence[str] = ()
    """What the user should know about the import, such as a file that was given and not used."""
    rounding: Mapping[str, str] = field(default_factory=dict)
    """The option of that name, with keys in lower case."""
    declared_outputs: Mapping[str, GraphInput] = field(default_factory=dict)
    """What the file says of the outputs. It describes those whose shape is not known before a run."""
    input_aliases: Mapping[str, str] = field(default_factory=dict)
    """The input that each second name means."""
    output_aliases: Mapping[str, str] = field(default_factory=dict)
    """The output that each second name means."""
    kv_cache: KvCache | None = None
