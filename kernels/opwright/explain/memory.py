"""How much memory explain takes beside the tensors that it is given, so that a service can admit it."""

from typing import Any

from opwright.core.status import OpwrightError
from opwright.explain.faults import MOVING_FAMILIES
from opwright.explain.tiles import tiles, values_in
from opwright.graph.interpreter import traced
from opwright.graph.model import Model
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.registry import find_operator
from opwright.runtime.api import CallLike, parse_call
from opwright.runtime.checked_call import CheckedCall, inline_payloads

_EXPECTED_BYTES = 16
"""For each float of an output: its exact value, its bound and its usual error."""
_COPIES = 6
"""Of a tensor: edited for a trial, or read in another order."""
_TEMPORARY_BYTES = 8 * 12
"""For each value that a reference holds at once, in float64."""
_FEWER_TEMPORARY_BYTES = {**dict.fromkeys(MOVING_FAMILIES, 8), "indexing": 16, "reductions": 24, "ranking": 24}
_SAMPLE_BYTES, _MOST_SAMPLED_TERMS = 8 * 8, 2**21


def _kept_bytes(node: Node[Any]) -> int:
    return sum(info.nbytes + info.size * (2 + _EXPECTED_BYTES * info.dtype.is_float) for info in node.outputs.values())


def _passing_bytes(node: Node[Any]) -> int:
    """While one node is searched."""
    at_once = max((values_in(part.node) for part in tiles(node)), default=values_in(node))
    per_value = _FEWER_TEMPORARY_BYTES.get(node.operator.family, _TEMPORARY_BYTES)
    copies = _COPIES * sum(info.nbytes for info in (*node.inputs.values(), *node.outputs.values()))
    return copies + per_value * at_once + _SAMPLE_BYTES * min(node.operator.work(node), _MOST_SAMPLED_TERMS)


def working_bytes(target: str | Model, call: CallLike, inputs: Arrays, dump_bytes: int) -> int:
    """An upper estimate. The outputs count by what the call makes them, which may be far more than was dumped."""
    try:
        if isinstance(target, Model):
            nodes = [operation.node for operation in traced(target.graph, inputs)[0].builder.emitted]
        else:
            operator, parsed = find_operator(target), parse_call(call, target)
            nodes = [CheckedCall(operator, parsed, inline_payloads(operator, parsed) | inputs).resolution.node]
    except OpwrightError:
        # It is either refused at once, or a model whose inputs are among the dumps.
        return (_EXPECTED_BYTES + _COPIES) * dump_bytes
    largest = max(nodes, key=values_in, default=None)
    return dump_bytes + sum(map(_kept_bytes, nodes)) + (_passing_bytes(largest) if largest else 0)
