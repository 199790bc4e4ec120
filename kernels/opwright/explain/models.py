"""The first layer of a model whose dump is wrong, and why."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from opwright.backends.reference import run_reference
from opwright.core.call import Call, Convention, TensorSpec
from opwright.core.schema import quote, suggest
from opwright.core.status import OpwrightError, refusal
from opwright.core.tensor import same_but_outer_ones
from opwright.explain.allowance import Allowance, Expectations
from opwright.explain.budget import Budget
from opwright.explain.causes import Asked, cause_of
from opwright.explain.diagnosing import diagnose
from opwright.explain.diagnosis import Cause, Diagnosis, LayerReport, Verdict
from opwright.explain.dumps import Dump
from opwright.explain.faults import alternatives
from opwright.explain.fits import Fit
from opwright.explain.layers import BY_SHAPE, Checked, Layers
from opwright.explain.trials import Trial
from opwright.explain.walking import Step, Walker
from opwright.explain.wording import with_summary
from opwright.graph.builder import Operation
from opwright.graph.form import Graph
from opwright.graph.interpreter import operands, traced
from opwright.graph.model import Model
from opwright.ops.contract.alternatives import listed
from opwright.ops.contract.operator import Arrays
from opwright.runtime.api import parse_call

EVERY_DUMP = "*"


def explain_model(model: Model, call: Call, arrays: Arrays, actual: Any, seconds: float) -> Diagnosis:
    """`call.outputs` describes the dumps' buffers, by their names or `*` for all."""
    graph = model.graph
    if call.params or call.inputs:
        raise refusal("model_params", "params", "for a model, a call holds only outputs, tolerance and precision")
    given = dict(actual) if isinstance(actual, Mapping) else {_name_of_lone_dump(model, call, actual): actual}
    for name in call.outputs.keys() - {EVERY_DUMP, *given}:
        message = f"the call describes {quote(name)}, but actual does not hold it{suggest(name, given)}"
        raise refusal("unknown_output", f"outputs.{name[:200]}", message)
    every: TensorSpec | None = call.outputs.get(EVERY_DUMP)
    dumps = {
        name: Dump.of(value, call.outputs.get(name, every), graph.format != "onnx", f"actual.{name[:200]}")
        for name, value in given.items()
    }
    dumped_inputs = {
        name: dumps[name].payload for name in graph.inputs if name in dumps and not dumps[name].buffer_fields
    }
    # TFLite defines its quantised arithmetic to the bit. ONNX leaves it to floats.
    allowance = Allowance(call.tolerance, call.precision or model.options.precision, True, graph.format == "onnx")
    layers = Layers(Walker(*traced(graph, dumped_inputs | arrays), allowance), dumps)
    layers.check()
    reports = {name: _report(graph, name, checked) for name, checked in layers.checked.items()}
    strays = [name for name in dumps if name not in reports]
    if not any(checked.step or not checked.compared.matches for checked in layers.checked.values()):
        message = f"actual holds {quote(list(dumps))}, but no tensor that the model computes has such a name or shape"
        raise refusal("unknown_output", "actual", message)
    reports |= {name: LayerReport(dump=name, note="no tensor of the model was found for it") for name in strays}
    warnings = list(_warnings(layers, strays))
    wrong = [name for name, checked in layers.checked.items() if not checked.compared.matches]
    if not wrong:
        for name, other in (doubtful := layers.skippable()).items():
            note = f"it has the values of {reports[name].tensor!r}, but so would {other!r} if that layer did nothing"
            reports[name] = reports[name].model_copy(update={"verdict": None, "note": note})
            warnings.append(f"{name!r} names no tensor, and {note}; name the dump to be sure")
        return _without_wrong_layer(layers, list(reports.values()), [*strays, *doubtful], warnings)
    name = wrong[0]
    diagnosis = _diagnose_layer(layers, name, Budget(seconds) if seconds else None)
    reports[name] = reports[name].model_copy(update={"verdict": diagnosis.verdict})
    update = {"layer": reports[name], "layers": list(reports.values()), "warnings": diagnosis.warnings + warnings}
    before, later = list(reports).index(name), len(wrong) - 1
    where = "The fault is at or before" if diagnosis.dump_next else "The first wrong layer is"
    opening = [
        f"{where} {_label(reports[name])}, matched by {reports[name].matched_by}. Of the other dumps, {before} before "
        f"it match, and {later} after it {'is' if later == 1 else 'are'} wrong on their own inputs."
    ]
    if diagnosis.dump_next:
        opening.append(f"To narrow that down, dump {diagnosis.dump_next!r} next.")
    return with_summary(diagnosis.model_copy(update=update), *opening)


def _name_of_lone_dump(model: Model, call: Call, dump: Any) -> str:
    """The one tensor that the call describes; or else the output, unless only an inner tensor has the dump's shape."""
    if len(described := call.outputs.keys() - {EVERY_DUMP}) == 1:
        return described.pop()
    [output, *others], shape = model.graph.outputs, tuple(getattr(dump, "shape", ()))
    alike = [name for name, tensor in model.trace.tensors.items() if same_but_outer_ones(tensor.shape, shape)]
    is_inner = alike and output in model.outputs and math.prod(shape) != model.outputs[output].size
    # A name that is no tensor's sends the dump to the matching by shape and values.
    return "actual" if others or is_inner else output


def _report(graph: Graph, name: str, checked: Checked) -> LayerReport:
    index, comparison = checked.step.operation.sources[0] if checked.step else None, checked.compared.comparison
    return LayerReport(
        dump=name,
        tensor=checked.pairing.tensor,
        matched_by=checked.pairing.matched_by,
        index=index,
        operator=None if index is None else graph.nodes[index].operator,
        call_operator=checked.step.operation.name if checked.step else None,
        verdict=Verdict.MATCH if checked.compared.matches else Verdict.UNEXPLAINED,
        differing=comparison.differing,
        total=comparison.total,
        note="an input or a constant" if index is None else None,
    )


def _label(report: LayerReport) -> str:
    what = f"node {report.index} ({report.operator})" if report.operator else "an input or a constant"
    return f"{what}, {report.tensor!r}" + (f", dumped as {report.dump!r}" if report.dump != report.tensor else "")


def _warnings(layers: Layers, strays: list[str]) -> Iterator[str]:
    if strays:
        yield f"no tensor of the model was found for {quote(strays)}"
    if guessed := [name for name, it in layers.checked.items() if it.pairing.matched_by == BY_SHAPE]:
        yield f"only the shape suggests which tensor {quote(guessed)} is; name the dumps to be sure"
    if layers.walker.allowance.tolerance is None and any(it.step and it.step.drift for it in layers.checked.values()):
        yield "where a layer's inputs were not dumped, the room for their rounding is estimated, not derived"


def _without_wrong_layer(
    layers: Layers, reports: list[LayerReport], strays: list[str], warnings: list[str]
) -> Diagnosis:
    ways = listed(list(dict.fromkeys(report.matched_by for report in reports if report.matched_by)))
    total = sum(report.total for report in reports)
    right = f"{len(layers.checked)} dumps, matched by {ways}, have all their {total:,} values within the bound"
    line = f"unexplained: {len(strays)} of the dumps could not be checked; {right}." if strays else f"match: {right}."
    return Diagnosis(
        verdict=Verdict.UNEXPLAINED if strays else Verdict.MATCH,
        summary="\n".join([line, *(f"warning: {warning}" for warning in warnings)]),
        comparisons=[checked.compared.comparison for checked in layers.checked.values()],
        layers=reports,
        warnings=warnings,
    )


def _alone(operation: Operation, inputs: Arrays, allowance: Allowance) -> tuple[Trial, Asked]:
    """An operation as a call of its own."""
    node = operation.node
    stated = {port: info.stated() for port, info in node.outputs.items()}
    params = to_jsonable_python(node.params, exclude_none=True)
    call = parse_call({"convention": "acl", "inputs": node.inputs, "outputs": stated})
    return Trial(node, Convention.ACL, params, stated, inputs, allowance).unpinned(), Asked(call, inputs)


def _diagnose_layer(layers: Layers, name: str, budget: Budget | None) -> Diagnosis:
    _, compared, step, port = layers.checked[name]
    if step is None:
        if compared.error:
            raise compared.error
        return Diagnosis(
            verdict=Verdict.UNEXPLAINED, summary="", comparisons=[compared.comparison], findings=compared.findings
        )
    trial, asked = _alone(step.operation, step.inputs, step.allowance)
    dumps = {port: layers.dumps[name]}
    search = partial(diagnose, lambda: (trial, ()), asked, {port: compared}, step.expected, dumps, budget, step.drift)
    if not (earlier := _undumped_before(layers, step.operation)):
        return search()
    if budget:
        # One change to an earlier layer is simpler than two to this one.
        budget.pairs = False
    diagnosis = search()
    nodes = sorted({operation.sources[0] for operation in earlier} - {step.operation.sources[0]})
    update: dict[str, Any] = {}
    if budget and not (diagnosis.causes or compared.is_blank or compared.comparison.unwritten):
        causes = list(_earlier_causes(layers, name, earlier, budget))
        if not causes:
            budget.pairs = True
            causes = search().causes
        update = {"search": budget.record()} | ({"causes": causes, "verdict": Verdict.EXPLAINED} if causes else {})
    if nodes:
        update["dump_next"] = _halfway(layers, [it for it in earlier if it.sources[0] in nodes])
        span = f"node {nodes[0]}" if len(nodes) == 1 else f"{len(nodes)} nodes from {nodes[0]} to {nodes[-1]}"
        update["warnings"] = [
            *diagnosis.warnings,
            f"the fault may lie earlier, in {span}, whose outputs were not dumped",
        ]
    return diagnosis.model_copy(update=update)


def _halfway(layers: Layers, operations: list[Operation]) -> str | None:
    """The model's name for a tensor in the middle of these."""
    names = {tensor.key: name for name, tensor in reversed(layers.walker.trace.tensors.items())}
    named = [names[it.key] for operation in operations for it in operation.outputs.values() if it.key in names]
    return named[len(named) // 2] if named else None


def _undumped_before(layers: Layers, last: Operation) -> list[Operation]:
    """In order, the operations between the nearest dumps and this one."""
    tensors = layers.walker.trace.tensors
    dumped = {tensors[checked.pairing.tensor].key for checked in layers.checked.values()}
    needed, found = {tensor.key for tensor in last.inputs.values()} - dumped, []
    for operation in reversed(layers.walker.operations):
        if any(tensor.key in needed for tensor in operation.outputs.values()):
            needed |= {tensor.key for tensor in operation.inputs.values()} - dumped - layers.walker.recovered
            found.append(operation)
    return found[::-1]


def _earlier_causes(layers: Layers, name: str, earlier: list[Operation], budget: Budget) -> Iterator[Cause]:
    """One change to one of the operations that were not dumped, carried forward to the dump."""
    trace, (_, _, step, port) = layers.walker.trace, layers.checked[name]
    assert step
    plain = [it.tensor for it in layers.dumps[name].readings(step.operation.outputs[port].info) if not it.changes]
    for place in reversed(range(len(earlier) if plain else 0)):
        operation = earlier[place]
        start, asked = _alone(operation, operands(trace, operation, layers.values), layers.walker.allowance)
        seen, unchanged = {start.key}, start.results()
        for change in alternatives(operation.node):
            trial = None if change.slow else start.changed(change)
            if not trial or trial.key in seen or trial.node.outputs.keys() != operation.outputs.keys():
                continue
            if not budget.allows():
                return
            seen.add(trial.key)
            budget.candidates += 1
            try:
                final = _carried(layers, trial, unchanged, earlier[place:], step)
            except OpwrightError:
                continue
            expectation = final and (final[port].widened(step.drift[port]) if port in step.drift else final[port])
            if not expectation or expectation.is_vague() or not expectation.accepts(plain[0]):
                continue
            # A change that the right answer fits as well has only swallowed the fault in its room.
            if not expectation.accepts(step.expected[port].values):
                cause, index = cause_of(Fit(trial), asked, "output"), operation.sources[0]
                where = f"in node {index} ({trace.graph.nodes[index].operator}), {cause.description}"
                # Its Call would give that node's output, which is not what was dumped.
                yield cause.model_copy(update={"description": where, "call": None})


def _carried(layers: Layers, trial: Trial, unchanged: Arrays, path: list[Operation], last: Step) -> Expectations:
    """Empty if the change does nothing, or gives what the next operation cannot take."""
    trace, values = layers.walker.trace, dict(layers.values)
    infos = {port: (info.shape, info.dtype) for port, info in trial.node.outputs.items()}
    if infos != {port: (tensor.shape, tensor.dtype) for port, tensor in path[0].outputs.items()}:
        return {}
    changed = trial.results()
    if all(array.tobytes() == unchanged[port].tobytes() for port, array in changed.items()):
        return {}
    values |= {path[0].outputs[port].key: array for port, array in changed.items()}
    for operation in path[1:]:
        results = run_reference(operation.node, operands(trace, operation, values))
        values |= {operation.outputs[port].key: array for port, array in results.items()}
    return last.allowance.expect(last.operation.node, operands(trace, last.operation, values))
