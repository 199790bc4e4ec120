"""A graph's own operations for given inputs, unfused, for those who look at each layer."""

from opwright.backends.reference import run_reference
from opwright.core.status import refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.batching import fixed_batch_inputs, keeps_items_apart
from opwright.graph.builder import Operation
from opwright.graph.form import Graph
from opwright.graph.inputs import match_inputs
from opwright.graph.partition import ControlFlow
from opwright.graph.state import ModelState
from opwright.graph.trace import Trace, input_key
from opwright.ops.contract.operator import Arrays


def traced(graph: Graph, arrays: Arrays) -> tuple[Trace, Arrays]:
    """The whole trace, and the inputs by key. Where values decide shapes, the references compute them."""
    matched = match_inputs(graph, arrays)
    infos, state = {it.name: it.info for it in matched.values()}, ModelState()
    batched, batch = fixed_batch_inputs(graph, infos)
    if batched and not (len(batched) == len(infos) and keeps_items_apart(graph, state, infos, graph.outputs, [batch])):
        message = f"the model has a batch of 1, and its layers may mix the {batch} items, so give one item at a time"
        raise refusal("batch_matches", f"inputs.{batched[0]}.shape", message, 1, batch)
    trace = Trace(graph, infos, state.folded)
    given = {input_key(it.name): it.convert(arrays[name]) for name, it in matched.items()}
    values = dict(given)
    while undecided := trace.advance():
        run_emitted(trace, values)
        if isinstance(needed := undecided.needed, Operation):
            _run(trace, needed, values)
            trace = trace.resumed({}, {it.key: TensorInfo.of(values[it.key]) for it in needed.outputs.values()})
        else:
            trace = trace.resumed({needed.key: values[needed.key].reshape(-1).tolist()}, {})
    return trace, given


def run_emitted(trace: Trace, values: Arrays) -> None:
    """Adds to `values`, by key, every tensor of the trace that is not there yet."""
    for operation in trace.builder.emitted:
        if not all(it.is_constant or it.key in values for it in operation.outputs.values()):
            _run(trace, operation, values)


def operands(trace: Trace, operation: Operation, values: Arrays) -> Arrays:
    return {
        port: trace.builder.value(tensor) if tensor.is_constant else values[tensor.key]
        for port, tensor in operation.inputs.items()
    }


def _run(trace: Trace, operation: Operation, values: Arrays) -> None:
    node, inputs = operation.node, operands(trace, operation, values)
    is_control_flow = isinstance(node.operator, ControlFlow)
    results = node.operator.reference(node, inputs) if is_control_flow else run_reference(node, inputs)
    values |= {tensor.key: results[port] for port, tensor in operation.outputs.items()}
