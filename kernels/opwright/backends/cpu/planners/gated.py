"""Plans SwiGLU and GeGLU."""

import math
from dataclasses import replace
from typing import Any

from opwright.backends.cpu.kernels.gated import PIECE, GatedArgs, gate_rows
from opwright.backends.cpu.plan import INPUT, OUTPUT, Buffer, Kernel, Plan, Step
from opwright.backends.cpu.planners.lines import on_floats
from opwright.backends.cpu.target import LANES
from opwright.ops.contract.operator import Node


def _plan(node: Node[Any], plan: Plan) -> None:
    params, output = node.params, node.output
    gate, up, length, source_row = INPUT, Buffer("up"), output.size, 0
    if "up" not in node.inputs:
        length = math.prod(output.shape[params.axis :])
        second_half, source_row = replace(INPUT, offset=length * output.dtype.itemsize), 2 * length
        gate, up = (INPUT, second_half) if params.gate_first else (second_half, INPUT)
    arguments = GatedArgs(gate, up, OUTPUT, length, source_row, params.gate.a)
    items = output.size // length * -(-length // PIECE)
    plan.steps.append(Step(gate_rows(output.dtype, params.gate.function), arguments, items, 20 * output.size // LANES))


KERNELS = [Kernel("gate_rows", ("swiglu", "geglu"), on_floats, _plan)]
