"""A program: nodes for fixed shapes, made ready to run, with their weights packed and their memory laid out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from opwright.backends.interface import VIEW
from opwright.core.dtypes import Array
from opwright.ops.contract.operator import Arrays, Node
from opwright.runtime.arena import Lifetime, pack

PackedWeights = MutableMapping[Hashable, Array]
"""Belongs to whoever owns the constants, and is shared by all the programs that they build."""
Shortcut = Callable[[Mapping[str, Any]], Arrays | None]
"""Runs a program on what a caller brings, or gives None if that is not just what the program reads."""


@dataclass(frozen=True)
class Task:
    """A node, and the name of the tensor at each of its ports."""

    node: Node[Any]
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]

    @classmethod
    def alone(cls, node: Node[Any]) -> Self:
        """With each tensor named after its port."""
        return cls(node, {port: port for port in node.inputs}, {port: port for port in node.outputs})


class Program(ABC):
    """Runs tasks in order. Any number of threads may call `run` at once.

    Tensors are dense and in native byte order. No task may have `bounded_outputs`.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Array],
        kernels: Sequence[str],
    ) -> None:
        self.kernels = kernels
        """The name of each task's kernel."""
        self.arena_bytes = 0
        self.peak_live_bytes = 0
        """The least that the arena could be."""
        self._inputs, self._outputs, self._constants = list(inputs), list(outputs), constants
        self._infos = {name: task.node.outputs[port] for task in tasks for port, name in task.outputs.items()}
        self._roots: dict[str, str] = {}
        """For each view, the tensor whose bytes it shares."""
        for task, kernel in zip(tasks, kernels):
            if kernel == VIEW:
                self._roots[task.outputs["output"]] = self._root(task.inputs["input"])

    @abstractmethod
    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        """The outputs, in `out`'s arrays where it has them. With `seconds`, each task's time is appended to it.

        The caller has checked every array: C-contiguous, of the planned shape and dtype, and `out` apart from inputs.
        """

    def shortcut(self, names: Mapping[str, str], arrays: Arrays) -> Shortcut | None:
        """For arrays like these, which need no conversion. `names` has the caller's name for each input.

        A tiny program is over sooner than its plan is looked up, so callers try the last one's shortcut first.
        """
        return None

    def _root(self, name: str) -> str:
        return self._roots.get(name, name)

    def _is_constant(self, name: str) -> bool:
        return self._root(name) in self._constants

    def _lay_out(self, lifetimes: Mapping[Hashable, Lifetime]) -> dict[Hashable, int]:
        """Each buffer's offset in the arena."""
        offsets, self.arena_bytes, self.peak_live_bytes = pack(lifetimes)
        return offsets
