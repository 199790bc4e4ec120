"""Plans local response normalisation along one axis."""

from typing import Any

from opwright.backends.cpu.kernels.local_response import LocalResponseArgs, local_response
from opwright.backends.cpu.plan import INPUT, OUTPUT, SCRATCH, Kernel, Plan, Step
from opwright.backends.cpu.planners.lines import Lines, on_floats
from opwright.backends.cpu.target import LANES
from opwright.ops.contract.operator import Node
from opwright.ops.normalization.norms import window_axes


def _supports(node: Node[Any]) -> bool:
    return on_floats(node) and len(window_axes(node)) == 1


def _plan(node: Node[Any], plan: Plan) -> None:
    params, (outer, length, inner) = node.params, Lines.of(node.input.shape, window_axes(node))
    before = (params.size - 1 + params.extra_cell_before) // 2
    before, after = min(before, length - 1), min(params.size - 1 - before, length - 1)
    numbers = (params.kappa, params.alpha / params.size if params.is_scaled else params.alpha, params.beta)
    arguments = LocalResponseArgs(INPUT, OUTPUT, SCRATCH, length, inner, before, after, *numbers)
    items, scratch = (outer, 8 * (before + length + after)) if inner == 1 else (outer * length, 0)
    cost = node.input.size * (100 + 4 * (before + after)) // LANES
    plan.steps.append(Step(local_response(node.input.dtype, inner == 1), arguments, items, cost, scratch))


KERNELS = [Kernel("local_response", ("local_response_norm",), _supports, _plan)]
