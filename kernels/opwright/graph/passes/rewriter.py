"""What a pass works on: the operations that some tensors need, and who reads what."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opwright.core.recording import active_recording
from opwright.core.status import OpwrightError
from opwright.graph.builder import Builder, Operation
from opwright.graph.tensor import Tensor

# Each fusion rounds again and copies the list of nodes, so a layer does not swallow a chain of any length.
_MOST_FUSED_NODES = 64

Rule = Callable[["Rewriter", Operation], Tensor | Mapping[str, Tensor] | None]
"""Emits a replacement for an operation and gives its outputs, or gives None. It looks only at what came before."""


class Rewriter:
    def __init__(self, builder: Builder, targets: Sequence[Tensor], given: Collection[str]) -> None:
        """`given` are the keys of tensors that are already there, whoever made them."""
        self.builder = builder.fork()
        self.targets = list(targets)
        self.memo: dict[Any, Tensor] = {}
        """For a pass to share what it emits between operations."""
        self._readers: Counter[str] = Counter()
        for key in given:
            self.builder.producers.pop(key, None)
        self.operations = self._live()

    def _live(self) -> list[Operation]:
        """Producers first, in the graph's own order. Dead and folded operations are simply never reached."""
        order: dict[Operation, None] = {}
        pending = [(operation, False) for operation in map(self.producer, reversed(self.targets)) if operation]
        while pending:
            operation, expanded = pending.pop()
            if expanded:
                order[operation] = None
            elif operation not in order:
                pending.append((operation, True))
                pending += [(it, False) for it in map(self.producer, operation.inputs.values()) if it]
        return sorted(order, key=lambda operation: max(operation.sources))

    def producer(self, tensor: Tensor) -> Operation | None:
        return None if tensor.is_constant else self.builder.producers.get(tensor.key)

    def sole_producer(self, tensor: Tensor, *operators: str) -> Operation | None:
        """The producer, if it is one of these, gives nothing else, and its output is read just once, unchanged."""
        operation = self.producer(tensor)
        if not operation or operation.name not in operators or len(operation.outputs) > 1:
            return None
        if operation.node.operator.needs_reference(operation.node) or len(operation.sources) > _MOST_FUSED_NODES:
            return None
        same = operation.output.info.quantization == tensor.info.quantization
        return operation if same and self._readers[tensor.key] == 1 else None

    def readers(self, tensor: Tensor) -> int:
        """A tensor that is asked for counts as read, so no fusion removes it."""
        return self._readers[tensor.key]

    def scalar(self, tensor: Tensor) -> float | None:
        """The value of a constant that is one plain number."""
        fits = tensor.is_constant and tensor.info.size == 1 and not tensor.info.quantization
        return float(self.builder.value(tensor).item()) if fits else None

    def absorb(self, *operations: Operation) -> None:
        """What is emitted from here on does these operations' work too, and is counted for the first of them."""
        sources = (*(index for operation in operations for index in operation.sources), *self.builder.sources)
        self.builder.sources = tuple(dict.fromkeys(sources))

    def rebuild(self, operation: Operation, params: Mapping[str, Any] | None = None, **inputs: Tensor) -> Tensor:
        """The same operation with some parameters and inputs changed."""
        return self.rebuild_all(operation, params, **inputs)["output"]

    def rebuild_all(
        self, operation: Operation, params: Mapping[str, Any] | None = None, **inputs: Tensor
    ) -> dict[str, Tensor]:
        stated = {
            port: {"dtype": tensor.dtype, "quantization": tensor.info.quantization}
            for port, tensor in operation.outputs.items()
        }
        changed = {**dict(operation.params), **(params or {})}
        return self.builder.emit(operation.name, changed, {**operation.inputs, **inputs}, stated)

    def apply(self, rule: Rule) -> None:
        reads = [tensor for operation in self.operations for tensor in operation.inputs.values()]
        self._readers = Counter(tensor.key for tensor in (*reads, *self.targets))
        self.memo.clear()
        replaced: dict[str, Tensor] = {}
        for operation in self.operations:
            if replaced and any(tensor.key in replaced for tensor in operation.inputs.values()):
                inputs = {port: _after(tensor, replaced) for port, tensor in operation.inputs.items()}
                operation = replace(operation, inputs=inputs)
                self.builder.producers |= {tensor.key: operation for tensor in operation.outputs.values()}
            for port, new in self._replacement(rule, operation).items():
                old = operation.outputs[port]
                replaced[old.key] = new
                self._readers[new.key] += self._readers[old.key]
        if replaced:
            self.targets = [_after(tensor, replaced) for tensor in self.targets]
            self.operations = self._live()

    def _replacement(self, rule: Rule, operation: Operation) -> Mapping[str, Tensor]:
        """No rewrite is worth a plan that serves one shape only, and one that is not made assumes nothing."""
        recording = active_recording.get()
        assumptions, pins = recording.assumptions, recording.pins
        results = self._attempt(rule, operation)
        if recording.assumptions > assumptions and (not results or recording.pins > pins):
            recording.take_back(assumptions)
            self.builder.forget_resolutions()
            self.memo.clear()
            return {}
        return results

    def _attempt(self, rule: Rule, operation: Operation) -> Mapping[str, Tensor]:
        self.builder.sources = operation.sources
        try:
            given = rule(self, operation)
        except OpwrightError:
            # The registry has the last word on what may be fused; the operation as it stands is known to be valid.
            return {}
        # An operation that only the reference serves means more than its name and the usual parameters say.
        if not given or operation.node.operator.needs_reference(operation.node):
            return {}
        results = {"output": given} if isinstance(given, Tensor) else given
        kept = {port: (it.shape, it.dtype) for port, it in operation.outputs.items()}
        return results if {port: (it.shape, it.dtype) for port, it in results.items()} == kept else {}


def is_plain(operation: Operation) -> bool:
    """Whether an operation gives floats, and does nothing beyond what its name says."""
    activation = getattr(operation.params, "activation", None)
    unscaled = getattr(operation.params, "scale", 1) == 1
    if operation.node.operator.needs_reference(operation.node):
        return False
    return operation.output.dtype.is_float and unscaled and (activation is None or activation.is_identity)


def _after(tensor: Tensor, replaced: Mapping[str, Tensor]) -> Tensor:
    new = replaced.get(tensor.key)
    return Tensor(new.key, tensor.info, new.is_constant) if new else tensor
