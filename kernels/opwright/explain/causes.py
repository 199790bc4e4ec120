"""From a fit to a Cause, with the Call that says it."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from opwright.core.call import Call
from opwright.core.status import OpwrightError
from opwright.explain.diagnosis import Cause
from opwright.explain.fits import Fit
from opwright.ops.contract.operator import Arrays
from opwright.runtime.api import parse_call
from opwright.runtime.checked_call import CheckedCall


@dataclass(frozen=True)
class Asked:
    """The call as it came, and the payloads that it was about."""

    call: Call
    payloads: Arrays


def ranked_causes(fits: list[Fit], asked: Asked, port: str) -> list[tuple[Fit, Cause]]:
    """Simplest first: a framework's default, then what a Call can say, then the operator's own faults."""

    def rank(fit: Fit, cause: Cause) -> tuple[int, bool, int]:
        return -sum(change.conventional for change in fit.trial.changes), cause.call is None, len(fit.misreadings)

    ranked = sorted(((fit, cause_of(fit, asked, port)) for fit in fits), key=lambda pair: rank(*pair))
    return list({cause.description: (fit, cause) for fit, cause in ranked}.values())


def cause_of(fit: Fit, asked: Asked, port: str) -> Cause:
    changes = fit.changes
    return Cause(
        kinds=list(dict.fromkeys(change.kind for change in changes)),
        description=", and ".join(change.description for change in changes),
        call=_call(fit, asked, port),
        changes=[str(name) for name in (*(change.name for change in changes), *fit.implied)],
        evidence=fit.evidence,
        numbers=list(fit.numbers),
        values_checked=fit.values_checked,
    )


def _call(fit: Fit, asked: Asked, port: str) -> dict[str, Any] | None:
    trial, call = fit.trial, asked.call
    if trial.arithmetic or any(change.fields is None for change in fit.misreadings):
        return None
    inputs = {name: spec.stated() | {"data": spec.data} for name, spec in call.inputs.items()}
    outputs = {name: spec.stated() | {"shape": None, "layout": None} for name, spec in call.outputs.items()}
    for change in trial.changes:
        for name in change.edits:
            spec = call.inputs.get(name)
            in_buffer = spec and (spec.is_strided or spec.file_layout or spec.data is not None)
            # Strides say how the payload's bytes are read, so they cannot follow another way of reading them.
            if name not in change.read_with or in_buffer or "strides_in_bytes" in inputs.get(name, ()):
                return None
        for name, fields in (*change.inputs.items(), *change.read_with.items()):
            inputs[name] = inputs.get(name, {}) | dict(fields)
    for name, fields in trial.stated.items():
        outputs[name] = outputs.get(name, {}) | dict(fields)
    for name, spec in call.outputs.items():
        if spec.file_layout and name in trial.node.outputs:
            outputs[name]["layout"] = trial.node.outputs[name].layout or spec.layout
    for misreading in fit.misreadings:
        described = outputs.setdefault(port, {})
        if described.keys() & {"file_layout", "strides_in_bytes", "padding"}:
            return None
        described |= misreading.fields or {}
    document = {"convention": call.convention, "params": trial.params, "inputs": inputs, "outputs": outputs}
    plain: dict[str, Any] = _without_nulls(to_jsonable_python(document, fallback=_listed, inf_nan_mode="strings"))
    try:
        node = CheckedCall(trial.node.operator, parse_call(plain), asked.payloads).resolution.node
    except OpwrightError:
        return None
    return plain if node == trial.node else None


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "shape") else getattr(value, "name", None) or value.__name__


def _without_nulls(document: Any) -> Any:
    if not isinstance(document, dict):
        return document
    pruned = {name: _without_nulls(value) for name, value in document.items()}
    return {name: value for name, value in pruned.items() if value is not None and value != {}}
