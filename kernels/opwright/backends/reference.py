"""The back end that serves every node, by its operator's NumPy reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.backends.interface import REFERENCE, Backend, NodePlan
from opwright.ops.contract.operator import Arrays, Node


@dataclass
class ReferencePlan(NodePlan):
    node: Node[Any]


class ReferenceBackend(Backend):
    def kernel_names(self, operator: str) -> list[str]:
        return [REFERENCE]

    def supports(self, node: Node[Any]) -> bool:
        return True

    def plan(self, node: Node[Any]) -> ReferencePlan:
        return ReferencePlan(REFERENCE, node)


def run_reference(node: Node[Any], inputs: Arrays) -> Arrays:
    """The reference's outputs, checked against the shape rule. They may be views of the inputs."""
    if not any(info.size for info in node.outputs.values()):
        return {name: np.empty(info.shape, info.dtype.numpy) for name, info in node.outputs.items()}
    with np.errstate(all="ignore"):
        results = node.operator.reference(node, inputs)
    outputs = {name: np.asarray(results[name]) for name in node.outputs}
    for name, array in outputs.items():
        info = node.outputs[name]
        if array.dtype != info.dtype.numpy or (array.shape != info.shape and not node.operator.bounded_outputs):
            raise AssertionError(
                f"{node.operator.name}'s reference gave {name} as {array.dtype} {array.shape}, "
                f"but its shape rule says {info.dtype} {info.shape}"
            )
    return outputs
