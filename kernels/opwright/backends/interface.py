"""What every back end offers: to say whether it serves a node, and to plan how.

Back ends own no threads and no memory. `opwright.runtime` picks among them, and turns their plans into a program.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opwright.ops.contract.operator import Arrays, Infos, Node

REFERENCE = "reference"
VIEW, EMPTY = "view", "empty"
"""In place of a kernel's name, where nothing runs: the output is the input's bytes, or has no elements."""


class PaddedOutputs(NamedTuple):
    """What a kernel writes where the data decides the outputs' shapes, and how the outputs follow from that."""

    infos: Infos
    trim: Callable[[Arrays], Arrays]


@dataclass
class NodePlan:
    """How one node will run. It depends on metadata alone. Each back end's subclass adds the work itself."""

    kernel: str
    padded_outputs: PaddedOutputs | None = field(default=None, kw_only=True)


class Backend(ABC):
    @abstractmethod
    def kernel_names(self, operator: str) -> list[str]:
        """Those that serve some calls of an operator, in order of preference."""

    @abstractmethod
    def supports(self, node: Node[Any]) -> bool:
        """Whether a call that names this back end is accepted."""

    @abstractmethod
    def plan(self, node: Node[Any]) -> NodePlan | None:
        """None if no kernel serves the node. Nothing is compiled yet."""


def has_empty_tensor(node: Node[Any]) -> bool:
    """Kernels never see such a node. Its result takes no arithmetic, so every back end accepts it."""
    return not all(info.size for info in (*node.inputs.values(), *node.outputs.values()))
