"""What the other kernel is allowed, and from that, what is expected of a node's outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opwright.backends.reference import run_reference
from opwright.core.call import Precision, Tolerance
from opwright.core.dtypes import Array, DType
from opwright.explain.expectation import Expectation
from opwright.explain.noise import MOST_RATIO, finite, ratios, rms, typical
from opwright.explain.tiles import part_inputs, tiles
from opwright.numerics.bounds import Bands
from opwright.numerics.float_formats import FloatFormat, float_format
from opwright.numerics.rounding import Rounding, round_to_float
from opwright.ops.contract.bounds import wide_results
from opwright.ops.contract.operator import Arrays, Node

Expectations = dict[str, Expectation]
Bound = Callable[[Node[Any], Arrays], Bands]
_NEAR_TIE = 2.0**-9
"""In steps of a quantised output: what float32 arithmetic may move a result by before it is rounded."""
_FEW_VALUES, _MORE_DRAWS = 256, 4
_SHARE_OF_EFFECT = 2 / 3
"""Of what rounding the operands does. An output may then be twice as far off as that."""


@dataclass(frozen=True)
class Allowance:
    tolerance: Tolerance | None = None
    precision: Precision | None = None
    in_model: bool = False
    """Whether any layer may round its inputs and its output to `precision`, and not only products their operands."""
    near_ties: bool = False
    """Whether a quantised result that lies almost halfway between two steps may be either."""

    @property
    def is_strict(self) -> bool:
        """Whether integers must be equal, and floats within float32's rounding."""
        return self.tolerance is None and self.precision is None and not self.near_ties

    def expect(self, node: Node[Any], inputs: Arrays, bound: Bound | None = None) -> Expectations:
        if not (parts := tiles(node)):
            return self.expect_at_once(node, inputs, bound)
        arrays: dict[str, Array] = {}
        for part in parts:
            piece = self.expect_at_once(part.node, part_inputs(part, inputs), bound)["output"]
            for name in ("values", "exact", "slack", "noise"):
                if (array := getattr(piece, name)) is not None:
                    if name not in arrays:
                        arrays[name] = np.zeros(node.output.shape, _kept_as(name, node.output.dtype))
                    arrays[name][part.output] = array
        whole = Expectation(arrays["values"], arrays.get("exact"), arrays.get("slack"), arrays.get("noise"))
        formula = partial(node.operator.formula, node, inputs)
        variant = piece.variant and partial(self._truncated, node, inputs, "output")
        return {"output": replace(whole, tolerance=self.tolerance, formula=formula, variant=variant)}

    def expect_at_once(self, node: Node[Any], inputs: Arrays, bound: Bound | None = None) -> Expectations:
        """`bound` replaces the operator's own."""
        if self.precision and not bound:
            bound = partial(node.operator.bound_with_rounded_operands, form=float_format(self.precision))
        expected = _in_float32(node, inputs, bound or node.operator.error_bound)
        if self.tolerance is not None:
            return {port: replace(it, tolerance=self.tolerance) for port, it in expected.items()}
        if self.precision and not node.operator.bounded_outputs:
            expected |= self._with_precision(node, inputs, expected, float_format(self.precision))
        if self.near_ties and (steps := quantized_steps(node, inputs)) is not None:
            slack = _NEAR_TIE + 2.0**-21 * np.abs(steps)
            if next(iter(node.inputs.values())).dtype.is_float:
                # A lone division that gives a tie is exact, so the rule for ties still decides.
                slack = slack * (steps % 1 != 0.5)
            expected["output"] = Expectation(expected["output"].values, steps, np.asarray(slack))
        return expected

    def _roundable(self, node: Node[Any], inputs: Arrays) -> Arrays:
        """In float64, the inputs that are wider than the precision and may be rounded to it."""
        assert self.precision
        form, ports = float_format(self.precision), node.inputs if self.in_model else node.operator.multiplied
        floats = (port for port in ports if port in inputs and node.inputs[port].dtype.is_float)
        return {
            it: inputs[it].astype(np.float64) for it in floats if float_format(inputs[it].dtype.name).bits > form.bits
        }

    def _truncated(self, node: Node[Any], inputs: Arrays, port: str) -> Expectation:
        """Cutting the operands off errs twice as much as rounding them, but can be reproduced."""
        assert self.precision
        form = float_format(self.precision)
        cut = {
            name: form.round(it, Rounding.TRUNCATE).astype(inputs[name].dtype)
            for name, it in self._roundable(node, inputs).items()
        }
        bound = partial(node.operator.bound_with_rounded_operands, form=form, rounding=Rounding.TRUNCATE)
        return replace(self.expect(node, inputs | cut, bound)[port], variant=None)

    def _with_precision(self, node: Node[Any], inputs: Arrays, own: Expectations, form: FloatFormat) -> Expectations:
        ports = [port for port, it in own.items() if node.outputs[port].dtype.is_float and it.values.size]
        operands = self._roundable(node, inputs)
        if not ports or not (operands or self.in_model):
            return {}
        draws = _MORE_DRAWS if min(own[port].values.size for port in ports) < _FEW_VALUES else 0
        outcomes = [wide_results(node, inputs | rounded) for rounded in _roundings(operands, form, draws)]
        widened = {}
        for port in ports:
            exact = own[port].centre.astype(np.float64)
            effects = [finite(np.abs(it[port] - exact)) for it in outcomes]
            profile = own[port].noise
            noise = _noise_of(effects, np.abs(exact) + rms(finite(exact)) if profile is None else profile)
            last_place = form.spacing(exact) * (
                self.in_model and float_format(own[port].values.dtype.name).bits > form.bits
            )
            looser = own[port].widened(MOST_RATIO * noise + last_place, np.hypot(noise, last_place / 4))
            widened[port] = replace(looser, variant=partial(self._truncated, node, inputs, port) if operands else None)
        return widened


def _kept_as(name: str, output: DType) -> Any:
    """The room of a large output needs few digits."""
    return output.numpy if name == "values" else np.float64 if name == "exact" or output.itemsize == 8 else np.float32


def reference_results(node: Node[Any], inputs: Arrays) -> Arrays:
    """A trial's edits may give an input values that its type cannot hold. The outputs keep their types even so."""
    if all(array.dtype == node.inputs[port].dtype.numpy for port, array in inputs.items()) or not any(
        info.size for info in node.outputs.values()
    ):
        return run_reference(node, inputs)
    results = node.operator.reference(node, inputs)
    return {port: np.asarray(results[port]).astype(info.dtype.numpy) for port, info in node.outputs.items()}


def _in_float32(node: Node[Any], inputs: Arrays, bound: Bound) -> Expectations:
    needed = [node.inputs[port.name] for port in node.operator.inputs[:2] if port.name in node.inputs]
    bands = bound(node, inputs) if all(info.size for info in (*needed, *node.outputs.values())) else {}
    results = {} if bands.keys() == node.outputs.keys() else reference_results(node, inputs)
    expected = {port: Expectation(values) for port, values in results.items()}
    for port, (exact, slack, noise) in bands.items():
        values = results[port] if results else round_to_float(exact, node.outputs[port].dtype)
        if values.shape == np.shape(exact):
            expected[port] = Expectation(values, np.asarray(exact), np.broadcast_to(slack, values.shape))
            # Only `output` has a formula, by which to tell a long sum's honest error from a fault.
            if noise is not None and port == "output":
                formula = partial(node.operator.formula, node, inputs)
                expected[port] = replace(expected[port], noise=np.broadcast_to(noise, values.shape), formula=formula)
    return expected


def quantized_steps(node: Node[Any], inputs: Arrays) -> Array | None:
    """A quantised `output` before its rounding, within its type's range."""
    output = node.outputs.get("output")
    if not (output and output.size and output.dtype.is_integer and output.dtype.itemsize <= 2):
        return None
    if not (output.quantization or node.operator.family == "quantization"):
        return None
    steps = node.operator.unrounded(node, inputs)
    return None if steps is None else np.asarray(np.clip(steps, *output.dtype.limits))


def _roundings(operands: Arrays, form: FloatFormat, draws: int) -> Iterator[Arrays]:
    """The operands rounded, and then moved at random by as much, since few effects may all be small by chance."""
    rounded, random = {port: form.round(it) for port, it in operands.items()}, np.random.default_rng(0)
    yield rounded
    for _ in range(draws):
        yield {
            port: it + form.spacing(it) * random.uniform(-0.5, 0.5, it.shape) * (rounded[port] != it)
            for port, it in operands.items()
        }


def _noise_of(effects: list[Array], profile: Array) -> Array:
    """The usual size of the effects, for results whose errors are in proportion to `profile`."""
    profile = np.fmax(profile, typical(profile))
    usual = profile * rms(finite(ratios(np.array(effects), profile)))
    return np.asarray(np.fmax(_SHARE_OF_EFFECT * usual, effects[0] / 4))
