"""Runs one node outside a program, as a node must whose outputs' shapes depend on its data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from opwright.backends.interface import NodePlan
from opwright.backends.reference import run_reference
from opwright.ops.contract.operator import Arrays, Node
from opwright.runtime.copying import contiguous
from opwright.runtime.program import Task
from opwright.runtime.selection import make_program


def node_function(node: Node[Any], plan: NodePlan) -> Callable[[Arrays], Arrays]:
    """From the node's inputs to its outputs: by a kernel with padded outputs, or else by the reference."""
    if (padded := plan.padded_outputs) is None:
        return partial(run_reference, node)
    task = Task.alone(replace(node, outputs=padded.infos))
    program = make_program([task], list(node.inputs), list(padded.infos), {}, None, [plan])
    return lambda inputs: padded.trim(program.run({port: contiguous(array) for port, array in inputs.items()}))
