"""A model's operations in order, each computed from the other side's own inputs to it wherever those were dumped."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.reference import run_reference
from opwright.core.dtypes import Array, DType
from opwright.explain.allowance import Allowance, Expectations, quantized_steps
from opwright.explain.expectation import Expectation
from opwright.explain.faults import MOVING_FAMILIES
from opwright.explain.noise import finite, spacing
from opwright.explain.tiles import tiled
from opwright.graph.builder import Operation
from opwright.graph.interpreter import operands
from opwright.graph.trace import Trace
from opwright.ops.contract.bounds import wide_results
from opwright.ops.contract.operator import Arrays, Node

# A worst-case bound carried through many layers would soon allow anything. So a tensor that was not dumped gets a
# shadow, moved at random by about its usual error, and what follows may differ by a multiple of the effect.
_SHARE_OF_BOUND, _MULTIPLE_OF_NOISE, _MULTIPLE_OF_EFFECT = 1 / 8, 2, 8
_LEAST_REACH = 1e-12
_KEEPING_ORDER = (*MOVING_FAMILIES, "quantization", "pooling")
"""Families whose results rise with their inputs, so that a quantised value's few steps of doubt carry over exactly."""


class Step(NamedTuple):
    operation: Operation
    inputs: Arrays
    allowance: Allowance
    expected: Expectations
    drift: Arrays
    """The part of each output's slack that comes from inputs that were not dumped."""


class Doubt(NamedTuple):
    """What the other side may hold in a tensor that it did not dump."""

    shadow: Array
    limits: tuple[Array, Array] | None = None
    """If that is only a choice between a few quantised steps."""


@dataclass
class Walker:
    trace: Trace
    given: Arrays
    allowance: Allowance
    recovered: set[str] = field(default_factory=set)
    """The quantised tensors that are known from dumps of their real values."""
    _steps: dict[Operation, Step] = field(default_factory=dict)
    """So that a second walk computes only what a newly matched dump changes."""

    @property
    def operations(self) -> list[Operation]:
        return [it for it in self.trace.builder.emitted if not all(out.is_constant for out in it.outputs.values())]

    def _own_step(self, operation: Operation, inputs: Arrays, allowance: Allowance, keep: bool) -> Step:
        known = self._steps.get(operation)
        if known and known.allowance == allowance and all(known.inputs[port] is it for port, it in inputs.items()):
            return known
        step = Step(operation, inputs, allowance, allowance.expect(operation.node, inputs), {})
        self._steps |= {operation: step} if keep else {}
        return step

    def walk(self, visit: Callable[[Step, str], Array | None], *, again: bool = False) -> Arrays:
        """`visit` sees each output, and may give the values to go on with. Gives every tensor by key.

        `again` says that another walk may follow.
        """
        values, doubts, random = dict(self.given), dict[str, Doubt](), np.random.default_rng(0)
        last_uses = {tensor.key: it for it in self.operations for tensor in it.inputs.values()}
        for operation in self.operations:
            inputs = operands(self.trace, operation, values)
            moved = {port: doubts[it.key] for port, it in operation.inputs.items() if it.key in doubts}
            allowance = replace(self.allowance, near_ties=True) if moved else self.allowance
            own = self._own_step(operation, inputs, allowance, again)
            effects, drift, limited = _consequences(operation.node, inputs, moved, own.expected)
            widened = {port: own.expected[port].widened(it) for port, it in drift.items()}
            step = own._replace(expected=own.expected | widened, drift=drift)
            for port, tensor in operation.outputs.items():
                theirs = visit(step, port)
                values[tensor.key] = own.expected[port].values if theirs is None else theirs
                if (
                    theirs is not None
                    and not operation.inputs.get("input", tensor).is_constant
                    and (stored := _stored_values(operation.node, inputs, theirs)) is not None
                ):
                    source = operation.inputs["input"].key
                    values[source] = stored
                    doubts.pop(source, None)
                    self.recovered.add(source)
                if theirs is None and tensor.key in last_uses and step.expected[port].slack is not None:
                    doubt = _doubt(own.expected[port], step.expected[port], effects.get(port, 0), limited, random)
                    doubts |= {tensor.key: doubt} if doubt else {}
            doubts = {key: it for key, it in doubts.items() if last_uses[key] is not operation}
        return values


def _stored_values(node: Node[Any], inputs: Arrays, real: Array) -> Array | None:
    """For a node that dequantises: the input that gives `real`. A fused operator reads that, not the dump."""
    source = node.inputs.get("input")
    if node.operator.family != "quantization" or not (
        source and source.dtype.is_integer and node.output.dtype.is_float
    ):
        return None
    zero, one = (wide_results(node, inputs | {"input": np.full_like(inputs["input"], it)})["output"] for it in (0, 1))
    stored = (
        np.rint(finite((real.astype(np.float64) - zero) / (one - zero)))
        .clip(*source.dtype.limits)
        .astype(source.dtype.numpy)
    )
    return stored if np.array_equal(run_reference(node, inputs | {"input": stored})["output"], real) else None


def _outcomes(node: Node[Any], inputs: Arrays) -> Arrays:
    """Each output before its rounding, if a small change to these inputs changes it only a little."""
    found = {}
    if any(info.dtype.is_float for info in node.outputs.values()):
        found = {
            port: it for port, it in tiled(wide_results, node, inputs).items() if node.outputs[port].dtype.is_float
        }
    if (steps := quantized_steps(node, inputs)) is not None:
        return found | {"output": steps}
    is_stored = all(it.dtype == node.inputs[port].dtype.numpy for port, it in inputs.items())
    if not found and is_stored and node.operator.family in _KEEPING_ORDER:
        return {port: it.astype(np.float64) for port, it in run_reference(node, inputs).items() if port != "indices"}
    return found


def _consequences(
    node: Node[Any], inputs: Arrays, moved: dict[str, Doubt], own: Expectations
) -> tuple[Arrays, Arrays, bool]:
    """What the shadows do to each output, the slack that it gets for them, and whether that follows from limits."""
    if not moved or node.operator.bounded_outputs:
        return {}, {}, False

    def effects_of(changed: Arrays) -> Arrays:
        differences = {
            port: it - own[port].centre.astype(np.float64) for port, it in _outcomes(node, inputs | changed).items()
        }
        return {port: finite(it) for port, it in differences.items()}

    effects = effects_of({port: it.shadow for port, it in moved.items()})
    limits = {port: it.limits for port, it in moved.items() if it.limits}
    drift = {port: _allowance(it) for port, it in effects.items()}
    if len(limits) < len(moved):
        return effects, drift, False
    low, high = (effects_of({port: it[end] for port, it in limits.items()}) for end in (0, 1))
    reach = {port: np.maximum(np.abs(low[port]), np.abs(high[port])) for port in effects}
    if node.operator.family in _KEEPING_ORDER:
        return effects, reach, True
    # Only the results that a doubtful value goes into can differ.
    return effects, {port: np.fmax(it, reach[port]) * (reach[port] > _LEAST_REACH) for port, it in drift.items()}, False


def _allowance(effect: Array) -> Array:
    """One random effect may be near 0 by chance, so each value is also allowed the usual one."""
    usual = np.sqrt(np.square(effect).sum() / max(np.count_nonzero(effect), 1))
    return np.asarray(_MULTIPLE_OF_EFFECT * np.maximum(np.abs(effect), usual))


def _doubt(
    own: Expectation, widened: Expectation, effect: Array | int, limited: bool, random: np.random.Generator
) -> Doubt | None:
    dtype = DType.of(own.values.dtype)
    slack = np.zeros(()) if own.slack is None else finite(own.slack)
    size = np.fmin(slack * _SHARE_OF_BOUND, np.inf if own.noise is None else _MULTIPLE_OF_NOISE * own.noise)
    if dtype.is_float:
        size = finite(size + spacing(own.values) / 2 * (slack > 0))
        shadow = (
            own.values.astype(np.float64) + effect + size * (random.integers(0, 2, own.values.shape, np.int8) * 2 - 1)
        )
        return Doubt(np.asarray(shadow), widened.limits(dtype) if limited else None)
    low, high = widened.limits(dtype)
    if (low == high).all():
        return None
    # Every value that lies at a tie, for all that float32 can tell, goes the other way.
    steps = own.centre.astype(np.float64) + effect
    flipped = np.rint(steps + size * np.sign(steps - own.values)).clip(*dtype.limits)
    return Doubt(np.where(low == high, own.values, np.nan_to_num(flipped).astype(dtype.numpy)), (low, high))
