"""Plans the check of a tensor of indices. A kernel finds a bad one, and only then NumPy is asked to name it."""

from collections.abc import Callable, Mapping
from typing import Any

from opwright.backends.cpu.kernels.indices import PIECE, IndexArgs, IndexRule, place_indices
from opwright.backends.cpu.plan import FAULT, Buffer, HostStep, Packing, Plan, Step
from opwright.core.dtypes import Array, DType
from opwright.core.symbols import is_symbol
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Node


def checked_indices(
    node: Node[Any],
    plan: Plan,
    port: str,
    axes: Mapping[str, int],
    refuse: Callable[[Array, int], object],
    rule: IndexRule,
    *,
    are_counts: bool = False,
) -> Buffer:
    """The port's values as int64. They index these ports' axes, laid end to end, or count elements along them.

    `refuse(indices, size)` is the reference's own check.
    """
    info, name = node.inputs[port], f"<{port}>"
    size = sum(node.inputs[indexed].shape[axis] for indexed, axis in axes.items())
    # A size that varies is read from the tensors, so that one plan serves all.
    fixed_size, sources = (None, (port, *axes)) if is_symbol(size) else (size, (port,))

    def name_fault(arrays: Arrays) -> Arrays:
        refuse(arrays[port], fixed_size or sum(arrays[indexed].shape[axis] for indexed, axis in axes.items()))
        return {}

    arguments = IndexArgs(Buffer(port), Buffer(name), FAULT, info.size, size + are_counts, rule)
    steps: list[Step | HostStep] = [Step(place_indices(info.dtype), arguments, -(-info.size // PIECE), info.size)]
    if rule.refuses_outside:
        steps.append(HostStep(name_fault, sources, any_size=True, on_fault=True))
    placed = TensorInfo(shape=(info.size,), dtype=DType.INT64)
    return plan.packing(name, Packing(placed, sources, steps, (fixed_size, rule, are_counts)))
