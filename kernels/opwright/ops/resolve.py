"""From a call to a Node. Conventions are resolved here, once; nothing after this sees one."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from opwright.core.call import Convention, TensorSpec
from opwright.core.params import Params, convention_defaults
from opwright.core.rules import Rules, channels_last_by_default
from opwright.core.schema import quote, suggest
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, SchemaError, parse
from opwright.core.tensor import TensorInfo, same_but_outer_ones
from opwright.files.storage import complete, overlaps_itself
from opwright.ops.contract.operator import Arity, Arrays, Infos, Node, Operator, Port, variadic

_MOST_BOUND_VALUES = 65536


@dataclass(frozen=True)
class Resolution:
    node: Node[Any]
    inputs: Infos
    """With all that was stated about buffers and files, which the Node's own lack."""
    outputs: Infos
    warnings: list[str]


def resolve(
    operator: Operator[Any],
    params: Mapping[str, Any],
    inputs: Infos,
    outputs: Mapping[str, TensorSpec] | None = None,
    convention: Convention | None = Convention.ACL,
    values: Arrays | None = None,
) -> Resolution:
    """Checks a call and makes it explicit, or raises OpwrightError.

    `values` holds the tensors that stand for parameters. Without a convention, the answer is ACL's, with warnings.
    """
    bound = bound_ports(operator)
    dense = {name: info.dense() for name, info in inputs.items() if name not in bound}
    rules = Rules(operator.name, convention or Convention.ACL, dict(dense), outputs or {})
    given = {name: value for name, value in params.items() if value is not None}
    _check_ports(rules, operator.inputs, inputs)
    for name in filter(bound.__contains__, inputs):
        _bind(rules, operator, given, name, bound[name], (values or {}).get(name))
    try:
        parsed = _parse_params(operator, given, rules.convention)
    except SchemaError as error:
        raise SchemaError.of(error.status.violations + rules.violations, subject=operator.name) from None
    rules.stop_if_broken()
    rules.stated_params = given.keys()

    explicit, inferred = operator.infer(rules, parsed)
    rules.stop_if_broken()
    _check_names(rules, "output", rules.stated_outputs, inferred)
    stored = {name: _check_output(rules, name, info) for name, info in inferred.items()}
    rules.stop_if_broken()
    node = Node(operator, explicit, rules.inputs, {name: info.dense() for name, info in inferred.items()})
    _check_limits(rules, node, inputs, stored)
    rules.stop_if_broken()
    warnings = rules.warnings + ([] if convention else _convention_warnings(node, given, rules))
    # Nobody who uses the narrow types takes them for ACL's.
    if rules.convention is Convention.ACL and not any(info.dtype.is_narrow for info in inputs.values()):
        warnings += [f"ACL refuses {what}, so it has no answer to compare." for what in operator.acl_refusals(node)]
    return Resolution(node, inputs, stored, warnings)


def bound_ports(operator: Operator[Any]) -> dict[str, str]:
    """The inputs whose values are needed for planning, and the parameter that each stands for."""
    return {port.name: port.binds for port in operator.inputs if port.binds}


def _parse_params(operator: Operator[Any], given: Mapping[str, Any], convention: Convention) -> Params:
    defaults = {name: values[convention] for name, values in convention_defaults(operator.params).items()}
    params: Params = parse(operator.params, {**defaults, **given}, "params", operator.name)
    return params


def _check_names(rules: Rules, side: str, names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            message = f"there is no {side} {quote(name)}{suggest(name, known)}"
            rules.require(False, f"unknown_{side}", f"{side}s.{name[:200]}", message)


def _check_ports(rules: Rules, ports: tuple[Port, ...], inputs: Infos) -> None:
    known: dict[str, None] = {}
    for port in ports:
        names = [port.name]
        if port.arity is Arity.VARIADIC:
            # One past the last member, so that a gap is answered with the name that is missing.
            names = [f"{port.name}_{index}" for index in range(len(variadic(inputs, port.name)) + 1)]
        known |= dict.fromkeys(names)
        present = port.arity is Arity.OPTIONAL or names[0] in inputs
        rules.require(present, "missing_input", f"inputs.{names[0]}", f"the input {names[0]!r} is missing")
    _check_names(rules, "input", inputs, known)


def _bind(rules: Rules, operator: Operator[Any], given: dict[str, Any], port: str, parameter: str, value: Any) -> None:
    field = f"inputs.{port}"
    if value is None:
        message = f"the value of {port} decides the output, so give it as {field}.data or as params.{parameter}"
        rules.require(parameter in given, "value_needed", f"{field}.data", message)
        return
    message = f"{port} stands for a parameter, so it may have at most {_MOST_BOUND_VALUES} values, not {value.size}"
    if not rules.require(value.size <= _MOST_BOUND_VALUES, "value_size", f"{field}.shape", message):
        return
    listed = value.tolist()
    if parameter in given:
        stated = _parse_params(operator, given, rules.convention)
        from_tensor = _parse_params(operator, {**given, parameter: listed}, rules.convention)
        message = f"{port} holds {quote(listed)}, but params.{parameter} is {quote(given[parameter])}"
        rules.require(stated == from_tensor, "value_conflict", field, message)
    given[parameter] = listed
    rules.bound.add(parameter)


def _check_output(rules: Rules, name: str, inferred: TensorInfo) -> TensorInfo:
    """The output as it is returned: the inferred tensor, in the buffer or file that the caller asked for."""
    stated, field = rules.stated(name), f"outputs.{name}"
    before = len(rules.violations)
    if stated.shape is not None and not same_but_outer_ones(stated.shape, inferred.shape):
        _report_shape(rules, name, stated.shape, inferred)
    for part, ours, theirs in (("dtype", inferred.dtype, stated.dtype), ("layout", inferred.layout, stated.layout)):
        message = f"the {part} of {name} is stated as {theirs}, but it is {ours}"
        rules.require(
            None in (ours, theirs) or ours is theirs, f"output_{part}", f"{field}.{part}", message, ours, theirs
        )
    wanted = stated.quantization
    if wanted and not (inferred.quantization and inferred.quantization.same_as(wanted, inferred.rank)):
        ours_text = inferred.quantization.model_dump_json(exclude_none=True) if inferred.quantization else "none"
        message = (
            f"the quantization of {name} is {ours_text[:200]}, not {wanted.model_dump_json(exclude_none=True)[:200]}"
        )
        rules.require(False, "output_quantization", f"{field}.quantization", message)
    if len(rules.violations) > before:
        return inferred
    try:
        stored = complete(
            inferred.dense().stated() | stated.stated(), channels_last_by_default(rules.convention), field
        )
    except SchemaError as error:
        code = Code.LIMIT_EXCEEDED if error.status.violations[0].rule == "size_overflow" else Code.INVALID_ARGUMENT
        raise OpwrightError.of(error.status.violations, code, rules.operator) from None
    if stored.strides_in_bytes:
        message = f"strides {list(stored.strides)} would put two elements of {name} in one place"
        rules.require(not overlaps_itself(stored), "strides_overlap", f"{field}.strides_in_bytes", message)
    return stored


def _report_shape(rules: Rules, name: str, stated: tuple[int, ...], inferred: TensorInfo) -> None:
    field = f"outputs.{name}.shape"
    if len(stated) != inferred.rank:
        message = f"{name} is stated as {list(stated)}, but it is {list(inferred.shape)}"
        rules.require(False, "output_shape", field, message, list(inferred.shape), list(stated))
        return
    letters = {axis: letter for letter, axis in inferred.axes.items()}
    words = {"N": "the batch", "C": "the channel count", "D": "the depth", "H": "the height", "W": "the width"}
    for axis, (theirs, ours) in enumerate(zip(stated, inferred.shape)):
        what = words.get(letters.get(axis, ""), f"axis {axis}")
        message = f"{what} of {name} is stated as {theirs}, but it is {ours} (the shape is {list(inferred.shape)})"
        rules.require(theirs == ours, "output_shape", f"{field}[{axis}]", message, ours, theirs)


def _check_limits(rules: Rules, node: Node[Any], inputs: Infos, outputs: Infos) -> None:
    def within(amount: int, setting: str, field: str, what: str) -> None:
        limit = getattr(settings(), setting)
        message = f"{what.format(amount)}, above the limit of {limit} (OPWRIGHT_{setting.upper()})"
        rules.require(amount <= limit, setting, field, message, f"at most {limit}", amount, code=Code.LIMIT_EXCEEDED)

    total = sum(info.total_size for info in outputs.values())
    within(
        total, "max_output_bytes", f"outputs.{next(iter(outputs), 'output')}.shape", "the output would take {} bytes"
    )
    for name, info in inputs.items():
        # Strides of 0 let a few bytes stand for a huge tensor, which would then be copied out.
        if info.strides_in_bytes and info.nbytes > info.total_size:
            within(info.nbytes, "max_output_bytes", f"inputs.{name}.shape", f"{name} would unfold to {{}} bytes")
    rules.stop_if_broken()
    within(node.operator.work(node), "max_work", "params", "it would take {} operations")


def _convention_warnings(node: Node[Any], given: Mapping[str, Any], rules: Rules) -> list[str]:
    warnings = []
    for name, values in convention_defaults(node.operator.params).items():
        if name in given:
            continue
        ours = values[Convention.ACL]
        others = [
            f"{json.dumps(value)} under {convention}"
            for convention, value in values.items()
            if value != ours and _changes_result(node, {**given, name: value}, name, Convention(convention), rules)
        ]
        if others:
            warnings.append(
                f"{name} was left out and is {json.dumps(ours)} under acl, but {' and '.join(others)}, "
                f"which gives another result. State {name} or a convention."
            )
    return warnings


def _changes_result(node: Node[Any], params: Mapping[str, Any], name: str, other: Convention, rules: Rules) -> bool:
    """`params` has the value that the `other` convention declares for `name`."""
    trial = Rules(rules.operator, rules.convention, dict(node.inputs), rules.stated_outputs)
    try:
        explicit, outputs = node.operator.infer(trial, _parse_params(node.operator, params, rules.convention))
        trial.stop_if_broken()
    except OpwrightError:
        return False
    if any(node.outputs[port].shape != info.shape for port, info in outputs.items() if port in node.outputs):
        return True
    if getattr(explicit, name) == getattr(node.params, name) or not node.operator.matters(node, name):
        return False
    # A shape rule may put another default in place of the declared one, as cast's does for the narrow floats.
    trial = Rules(rules.operator, other, dict(node.inputs), rules.stated_outputs)
    trial.stated_params = type(explicit).model_fields.keys() - {name}
    with suppress(OpwrightError):
        explicit, _ = node.operator.infer(trial, explicit)
    return bool(getattr(explicit, name) != getattr(node.params, name))
