"""Plans cumsum."""

from typing import Any

from opwright.backends.cpu.kernels.scan import SCAN_LANES, SCANNED, ScanArgs, running_sums
from opwright.backends.cpu.plan import INPUT, OUTPUT, Kernel, Plan, Step
from opwright.backends.cpu.planners.lines import Lines
from opwright.ops.contract.operator import Node


def _supports(node: Node[Any]) -> bool:
    return node.input.dtype in SCANNED and not node.input.quantization


def _plan(node: Node[Any], plan: Plan) -> None:
    outer, length, inner = Lines.of(node.input.shape, [node.params.axis])
    vectors = -(-inner // SCAN_LANES)
    arguments = ScanArgs(INPUT, OUTPUT, length, inner, vectors, node.params.reverse, node.params.exclusive)
    items = outer * vectors
    plan.steps.append(Step(running_sums(node.input.dtype, inner == 1), arguments, items, 10 * items * length))


KERNELS = [Kernel("running_sums", ("cumsum",), _supports, _plan)]
