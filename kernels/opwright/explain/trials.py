"""A call with some changes made to it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from opwright.backends.reference import run_reference
from opwright.core.call import Convention, TensorSpec
from opwright.core.status import OpwrightError
from opwright.core.tensor import TensorInfo
from opwright.explain.expectation import Expectation, expect
from opwright.ops.contract.operator import Alternative, Arrays, Infos, Node, Part
from opwright.ops.resolve import resolve

Stated = Mapping[str, Mapping[str, Any]]
MISFITS = (OpwrightError, AssertionError, ValueError, IndexError, TypeError, OverflowError)
"""What a reference raises on edited values that its shape rule never saw. Such a trial is passed over."""


@dataclass(frozen=True)
class Trial:
    node: Node[Any]
    convention: Convention
    params: Mapping[str, Any]
    """As the caller spelt them, so that what follows from a changed one changes with it."""
    stated: Stated
    """What is stated of the outputs' meaning."""
    given: Arrays
    changes: tuple[Alternative, ...] = ()
    parent: "Trial | None" = field(default=None, repr=False)

    @classmethod
    def start(
        cls, node: Node[Any], convention: Convention, params: Mapping[str, Any], stated: Stated, inputs: Arrays
    ) -> "Trial":
        """Leaves out whatever the call spells although it follows from the rest, since that would pin it."""
        trial = cls(node, convention, params, stated, inputs)
        fewer = {name: value for name, value in params.items() if name not in node.operator.derived}
        if fewer != params and trial._resolved(fewer, node.inputs, stated) == node:
            trial = replace(trial, params=fewer)
        for part in ("shape", "layout"):
            less = {
                port: {key: it for key, it in fields.items() if key != part} for port, fields in trial.stated.items()
            }
            if less != trial.stated and trial._resolved(trial.params, node.inputs, less) == node:
                trial = replace(trial, stated=less)
        return trial

    def _resolved(self, params: Mapping[str, Any], inputs: Infos, stated: Stated) -> Node[Any] | None:
        specs = {port: TensorSpec.model_construct(**fields) for port, fields in stated.items()}
        try:
            return resolve(self.node.operator, params, inputs, specs, self.convention).node
        except OpwrightError:
            return None

    def changed(self, change: Alternative) -> "Trial | None":
        """None if the change breaks a rule."""
        params, inputs, stated = {**self.params, **change.params}, dict(self.node.inputs), dict(self.stated)
        node: Node[Any] | None = self.node
        if change.params or change.inputs or change.outputs:
            try:
                inputs |= {port: TensorInfo(**inputs[port].stated() | dict(it)) for port, it in change.inputs.items()}
            except ValueError:
                return None
            stated |= {
                port: {**stated.get(port, {}), **it} for port, it in change.outputs.items() if port in self.node.outputs
            }
            node = self._resolved(params, inputs, stated)
        if node is None or (change.reference and self.arithmetic):
            return None
        return Trial(node, self.convention, params, stated, self.given, (*self.changes, change), self)

    @property
    def arithmetic(self) -> Alternative | None:
        return next((change for change in self.changes if change.reference), None)

    @property
    def key(self) -> Hashable:
        """Equal for trials that compute the same."""
        node, arithmetic = self.node, self.arithmetic
        edits = sorted(((port, it.description) for it in self.changes for port in it.edits), key=lambda edit: edit[0])
        return node.params, *node.inputs.values(), *node.outputs.values(), *edits, arithmetic and arithmetic.description

    @cached_property
    def inputs(self) -> Arrays:
        if self.parent is None:
            return self.given
        before = self.parent.inputs
        return before | {port: edit(before[port]) for port, edit in self.changes[-1].edits.items()}

    def _operands(self, part: Part | None) -> tuple[Node[Any], Arrays]:
        if part is None:
            return self.node, self.inputs
        return part.node, self.inputs | {port: self.inputs[port][cut] for port, cut in part.inputs.items()}

    def results(self, part: Part | None = None) -> Arrays:
        reference = self.arithmetic.reference if self.arithmetic else None
        return (reference or run_reference)(*self._operands(part))

    def expectations(self, part: Part | None = None) -> dict[str, Expectation]:
        if self.arithmetic:
            return {port: Expectation(values) for port, values in self.results(part).items()}
        return expect(*self._operands(part))
