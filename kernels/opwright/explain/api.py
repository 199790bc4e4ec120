"""explain, for an operator or a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opwright.core.arrays import TensorLike, as_array
from opwright.core.call import Call, Convention
from opwright.core.rules import channels_last_by_default
from opwright.core.schema import quote, suggest
from opwright.core.status import refusal
from opwright.explain.allowance import Allowance
from opwright.explain.budget import Budget
from opwright.explain.buffer_faults import buffer_faults
from opwright.explain.causes import Asked
from opwright.explain.comparison import compare
from opwright.explain.diagnosing import diagnose
from opwright.explain.diagnosis import Diagnosis
from opwright.explain.dumps import Dump
from opwright.explain.models import explain_model
from opwright.explain.trials import Trial
from opwright.explain.wording import with_summary
from opwright.graph.model import Model
from opwright.ops.contract.operator import Alternative, Arrays
from opwright.ops.registry import find_operator
from opwright.ops.resolve import bound_ports
from opwright.runtime.api import CallLike, parse_call
from opwright.runtime.checked_call import CheckedCall, inline_payloads

DEFAULT_BUDGET = 5.0
Actual = TensorLike | Mapping[str, TensorLike] | tuple[TensorLike, ...]


def explain(
    target: str | Model,
    call: CallLike = None,
    /,
    *,
    actual: Actual,
    budget: float = DEFAULT_BUDGET,
    **inputs: TensorLike | None,
) -> Diagnosis:
    """Whether `actual` is what an operator or a model gives for these inputs, and if not, why.

    `actual` is one output, or several by name; an operator's may also be a tuple. A masked array marks values that
    were never written. `budget` is the seconds that the search for a cause may take. With 0 the outputs are only
    compared. Raises OpwrightError.
    """
    payloads = {name: as_array(value, f"inputs.{name}") for name, value in inputs.items() if value is not None}
    return explain_payloads(target, call, payloads, actual, budget)


def explain_payloads(
    target: str | Model, call: CallLike, payloads: Arrays, actual: Actual, seconds: float
) -> Diagnosis:
    """`explain`, for inputs whose names need not be keywords."""
    if not seconds >= 0:
        raise refusal(
            "budget", "budget", f"budget must be at least 0 seconds, not {seconds}", "at least 0", str(seconds)
        )
    if isinstance(actual, Mapping) and not actual:
        raise refusal("missing_actual", "actual", "actual holds no tensor")
    parsed = parse_call(call, target if isinstance(target, str) else "")
    for name, value in parsed.tolerance or ():
        if value is not None and not value >= 0:
            raise refusal("at_least", f"tolerance.{name}", f"tolerance.{name} must be at least 0, not {value}")
    with np.errstate(all="ignore"):
        if isinstance(target, Model):
            return explain_model(target, parsed, payloads, actual, seconds)
        return _explain_operator(target, parsed, payloads, actual, seconds)


def _by_port(actual: Actual, ports: list[str]) -> dict[str, Any]:
    if isinstance(actual, tuple) and 1 < len(actual) <= len(ports) and all(hasattr(it, "shape") for it in actual):
        return dict(zip(ports, actual))
    if not isinstance(actual, Mapping):
        return {ports[0]: actual}
    names = list(actual)
    # numpy.savez calls the arrays that it is given without names arr_0, arr_1 and so on.
    unnamed = names == [f"arr_{index}" for index in range(len(names))] or (len(names) == len(ports) == 1)
    if unnamed and len(names) <= len(ports):
        return dict(zip(ports, actual.values()))
    for name in names:
        if name not in ports:
            message = f"actual holds {quote(name)}, but there is no such output{suggest(str(name), ports)}"
            raise refusal("unknown_output", "actual", message)
    return {port: actual[port] for port in ports if port in actual}


def _explain_operator(name: str, call: Call, payloads: Arrays, actual: Actual, seconds: float) -> Diagnosis:
    operator, convention = find_operator(name), call.convention or Convention.ACL
    inline = inline_payloads(operator, call)
    for port in inline.keys() & payloads.keys():
        raise refusal("repeated_input", f"inputs.{port}", f"the input {port!r} was given twice")
    payloads = inline | payloads
    checked = CheckedCall(operator, call, payloads)
    node, stored = checked.resolution.node, checked.resolution.inputs
    for port in node.inputs.keys() - payloads.keys():
        raise refusal("missing_input", f"inputs.{port}", f"{name}: no data came for the input {port!r}")
    tensors = {port: checked.tensor(port, payload, stored[port]) for port, payload in payloads.items()}
    inputs = {port: tensors[port].reshape(info.shape) for port, info in node.inputs.items()}
    last = channels_last_by_default(convention)
    given = _by_port(actual, list(node.outputs))
    dumps = {port: Dump.of(value, call.outputs.get(port), last) for port, value in given.items()}
    allowance = Allowance(call.tolerance, call.precision)
    expected = allowance.expect(node, inputs)
    compared = {port: compare(port, node.outputs[port], expected[port], it) for port, it in dumps.items()}

    def start() -> tuple[Trial, list[Alternative]]:
        bound = {key: tensors[port].tolist() for port, key in bound_ports(operator).items() if port in tensors}
        meaning = {"shape", "dtype", "layout", "quantization"}
        stated = {
            port: {key: it for key, it in spec.stated().items() if key in meaning}
            for port, spec in call.outputs.items()
        }
        trial = Trial(node, convention, call.params | bound, stated, inputs, allowance).unpinned()
        return trial, buffer_faults({port: stored[port] for port in inputs}, payloads) if seconds else []

    diagnosis = diagnose(start, Asked(call, payloads), compared, expected, dumps, Budget(seconds) if seconds else None)
    warnings = diagnosis.warnings + ([] if diagnosis else checked.warnings)
    if missing := [port for port in node.outputs if port not in dumps]:
        warnings.append(f"actual does not hold {', '.join(missing)}, which was not compared")
    return with_summary(diagnosis.model_copy(update={"warnings": warnings}))
