"""A call with some changes made to it."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opwright.core.call import Convention, TensorSpec
from opwright.core.forking import cached_property
from opwright.core.status import OpwrightError, parse
from opwright.core.tensor import TensorInfo
from opwright.explain.allowance import Allowance, Expectations, reference_results
from opwright.explain.expectation import Expectation
from opwright.explain.tiles import part_inputs, tiled, tiles, values_in
from opwright.ops.contract.operator import Alternative, Arrays, Cut, Infos, Node, Part
from opwright.ops.resolve import resolve

Stated = Mapping[str, Mapping[str, Any]]
_KEPT_VALUES = 2**18
"""A search holds many trials, so only small ones keep their edited inputs."""


@dataclass(frozen=True)
class Trial:
    node: Node[Any]
    convention: Convention
    params: Mapping[str, Any]
    """As the caller spelt them, so that what follows from a changed one changes with it."""
    stated: Stated
    """What is stated of the outputs' meaning."""
    given: Arrays = field(repr=False)
    allowance: Allowance
    changes: tuple[Alternative, ...] = ()

    def unpinned(self) -> "Trial":
        """Without whatever the call spells although it follows from the rest, since that would pin it."""
        trial, node = self, self.node
        fewer = {name: value for name, value in self.params.items() if name not in node.operator.derived}
        if fewer != self.params and trial._resolved(fewer, node.inputs, self.stated) == node:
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
                inputs |= {
                    port: parse(TensorInfo, inputs[port].stated() | dict(it)) for port, it in change.inputs.items()
                }
            except OpwrightError:
                return None
            stated |= {
                port: {**stated.get(port, {}), **it} for port, it in change.outputs.items() if port in self.node.outputs
            }
            node = self._resolved(params, inputs, stated)
        if node is None or (change.reference and self.arithmetic):
            return None
        return replace(self, node=node, params=params, stated=stated, changes=(*self.changes, change))

    @property
    def arithmetic(self) -> Alternative | None:
        return next((change for change in self.changes if change.reference), None)

    @property
    def key(self) -> Hashable:
        """Equal for trials that compute the same."""
        node, arithmetic = self.node, self.arithmetic
        edits = sorted(((port, it.description) for it in self.changes for port in it.edits), key=lambda edit: edit[0])
        return node.params, *node.inputs.values(), *node.outputs.values(), *edits, arithmetic and arithmetic.description

    @property
    def inputs(self) -> Arrays:
        return _edited(self._uncut(), self._pointwise)

    @property
    def _pointwise(self) -> tuple[Alternative, ...]:
        """The last changes, whose edits can wait until a part has been cut out."""
        whole = [place for place, change in enumerate(self.changes, 1) if change.edits and not change.pointwise]
        return self.changes[max(whole, default=0) :]

    def _uncut(self) -> Arrays:
        if values_in(self.node) <= _KEPT_VALUES:
            return self._kept_uncut
        return _edited(self.given, self.changes[: len(self.changes) - len(self._pointwise)])

    @cached_property
    def _kept_uncut(self) -> Arrays:
        return _edited(self.given, self.changes[: len(self.changes) - len(self._pointwise)])

    def operands(self, part: Part | None, uncut: Arrays | None = None) -> tuple[Node[Any], Arrays]:
        if part is None:
            return self.node, self.inputs
        return part.node, _edited(part_inputs(part, uncut or self._uncut()), self._pointwise)

    def results(self, part: Part | None = None) -> Arrays:
        reference = (self.arithmetic and self.arithmetic.reference) or reference_results
        return tiled(reference, *self.operands(part))

    def _expected(self, node: Node[Any], inputs: Arrays) -> Expectations:
        if self.arithmetic and self.arithmetic.reference:
            results = self.arithmetic.reference(node, inputs)
            return {
                port: Expectation(np.asarray(it), tolerance=self.allowance.tolerance) for port, it in results.items()
            }
        bound = next((change.bound for change in self.changes if change.bound), None)
        return self.allowance.expect_at_once(node, inputs, bound)

    def expectations(self, part: Part | None = None) -> Expectations:
        return self._expected(*self.operands(part))

    def tiled_expectations(self) -> Iterator[tuple[Cut, Expectations]]:
        """One tile after another, so that a wrong trial is found out early, and none takes much memory."""
        uncut = self._uncut()
        for part in tiles(self.node) or [Part(self.node, {}, (...,))]:
            yield part.output, self._expected(*self.operands(part, uncut))


def _edited(inputs: Arrays, changes: tuple[Alternative, ...]) -> Arrays:
    for change in changes:
        inputs = inputs | {port: np.asarray(edit(inputs[port])) for port, edit in change.edits.items()}
    return inputs
