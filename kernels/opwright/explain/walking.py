"""A model's operations in order, each computed from the other side's own inputs to it wherever those were dumped."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.explain.expectation import Expectation, expect, ulp
from opwright.graph.builder import Operation
from opwright.graph.interpreter import operands
from opwright.graph.trace import Trace
from opwright.ops.contract.bounds import wide_results
from opwright.ops.contract.operator import Arrays

# A worst-case bound carried through many layers would soon allow anything. So a float tensor that was not dumped
# gets a shadow, moved at random by a share of its bound, and what follows may differ by a multiple of the effect.
_SHARE_OF_BOUND, _MULTIPLE_OF_EFFECT = 1 / 8, 8


class Step(NamedTuple):
    operation: Operation
    inputs: Arrays
    expected: dict[str, Expectation]
    drift: Arrays
    """The part of each output's slack that comes from inputs that were not dumped."""


@dataclass
class Walker:
    trace: Trace
    given: Arrays
    _steps: dict[Operation, tuple[Arrays, dict[str, Expectation]]] = field(default_factory=dict)
    """So that a second walk computes only what a newly matched dump changes."""

    @property
    def operations(self) -> list[Operation]:
        return [it for it in self.trace.builder.emitted if not all(out.is_constant for out in it.outputs.values())]

    def walk(self, visit: Callable[[Step, str], Array | None]) -> Arrays:
        """`visit` sees each output, and may give the values to go on with. Gives every tensor by key."""
        values, shadows, random = dict(self.given), dict[str, Array](), np.random.default_rng(0)
        for operation in self.operations:
            inputs = operands(self.trace, operation, values)
            known = self._steps.get(operation)
            if known is None or any(known[0][port] is not array for port, array in inputs.items()):
                known = self._steps[operation] = inputs, expect(operation.node, inputs)
            own = known[1]
            moved = {port: shadows[it.key] for port, it in operation.inputs.items() if it.key in shadows}
            effects = _effects(operation, inputs, moved, own) if moved else {}
            drift = {port: _allowance(effect) for port, effect in effects.items()}
            step = Step(operation, inputs, own | {port: own[port].widened(it) for port, it in drift.items()}, drift)
            for port, tensor in operation.outputs.items():
                theirs = visit(step, port)
                values[tensor.key] = own[port].values if theirs is None else theirs
                if theirs is None and (own[port].slack is not None or port in effects):
                    shadows[tensor.key] = _shadow(own[port], effects.get(port), random)
        return values


def _effects(operation: Operation, inputs: Arrays, moved: Arrays, own: dict[str, Expectation]) -> Arrays:
    ports = [port for port, tensor in operation.outputs.items() if tensor.dtype.is_float]
    if not ports or operation.node.operator.bounded_outputs:
        return {}
    results = wide_results(operation.node, inputs | moved)
    bases = {port: own[port].values if own[port].exact is None else own[port].exact for port in ports}
    differences = {
        port: results[port].astype(np.float64) - np.asarray(base, np.float64) for port, base in bases.items()
    }
    return {port: np.nan_to_num(it, posinf=0, neginf=0) for port, it in differences.items()}


def _allowance(effect: Array) -> Array:
    """One random effect may be near 0 by chance, so each value is also allowed the usual one."""
    usual = np.sqrt(np.square(effect).sum() / max(np.count_nonzero(effect), 1))
    return np.asarray(_MULTIPLE_OF_EFFECT * np.maximum(np.abs(effect), usual))


def _shadow(own: Expectation, effect: Array | None, random: np.random.Generator) -> Array:
    shadow = own.values.astype(np.float64) + (0 if effect is None else effect)
    if own.slack is None:
        return np.asarray(shadow)
    rounding = ulp(own.values) / 2 * (own.slack > 0)
    size = np.nan_to_num(own.slack * _SHARE_OF_BOUND + rounding, posinf=0)
    return np.asarray(shadow + size * (random.integers(0, 2, own.values.shape, np.int8) * 2 - 1))
