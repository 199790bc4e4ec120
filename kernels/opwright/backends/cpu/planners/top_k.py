"""Plans top_k."""

from typing import Any

from opwright.backends.cpu.kernels.top_k import INDEX_TYPES, RANKED, TopKArgs, top_k_lines
from opwright.backends.cpu.plan import INPUT, SCRATCH, Buffer, Kernel, Plan, Step
from opwright.backends.cpu.planners.lines import Lines
from opwright.ops.contract.operator import Node


def _supports(node: Node[Any]) -> bool:
    types = node.input.dtype in RANKED and node.outputs["indices"].dtype in INDEX_TYPES
    return types and node.input.shape[node.params.axis] <= 2**32


def _plan(node: Node[Any], plan: Plan) -> None:
    (outer, length, inner), k = Lines.of(node.input.shape, [node.params.axis]), node.params.k
    outputs, ranks = (Buffer("values"), Buffer("indices")), Buffer(SCRATCH.name, 8 * k)
    arguments = TopKArgs(INPUT, *outputs, SCRATCH, ranks, length, inner, k, 0 if node.params.largest else -1)
    code, items = top_k_lines(node.input.dtype, node.outputs["indices"].dtype), outer * inner
    plan.steps.append(Step(code, arguments, items, items * (length + 200 * k), 8 * k + 4 * length))


KERNELS = [Kernel("top_k_lines", ("top_k",), _supports, _plan)]
