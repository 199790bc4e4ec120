"""Plans one element-wise step over operands that broadcast."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.kernels.broadcasting import (
    AXIS_WORDS,
    CONTIGUOUS,
    LONGEST_SCATTERED_RUN,
    MOST_OPERANDS,
    REPEATED,
    SCATTERED,
    Constants,
    MapArgs,
    Operand,
)
from opwright.backends.cpu.plan import NOWHERE, OUTPUT, Buffer, Code, Plan, Step
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import Array, DType
from opwright.core.tensor import dense_strides
from opwright.numerics.activations import Activation, ActivationFunction
from opwright.ops.contract.operator import Node

# Long enough to hide the start of a run, and short enough to share a small tensor between threads.
_LONGEST_RUN = 4096
# Below this, starting a run costs more than staging an operand element by element.
_SHORTEST_RUN = 24
_NO_CONSTANTS = Constants()


class Source(NamedTuple):
    """A dense operand."""

    buffer: Buffer
    shape: Sequence[int] = ()


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """In elements: the target's, then each operand's."""


def ports(node: Node[Any], *names: str) -> list[Source]:
    return [Source(Buffer(name), node.inputs[name].shape) for name in names]


def table_source(plan: Plan, values: Array) -> Source:
    return Source(plan.table(values.reshape(-1)), values.shape)


def unsigned(dtype: DType) -> DType:
    """For kernels that only move bits."""
    return DType(f"uint{8 * dtype.itemsize}")


def fused(activation: Activation) -> tuple[ActivationFunction, Constants]:
    """One variant serves the identity and every ReLU."""
    if bounds := activation.clamp():
        return ActivationFunction.LU_BOUNDED_RELU, Constants(bounds[1], bounds[0])
    return activation.function, Constants(*activation.constants)


def _merged_axes(shape: Sequence[int], sources: Sequence[Source]) -> list[_Axis]:
    """Innermost first, without those of size 1, and with neighbours joined where every operand allows."""
    shapes = [(1,) * (len(shape) - len(own)) + tuple(own) for own in (shape, *(source.shape for source in sources))]
    strides = [[step * (size > 1) for size, step in zip(own, dense_strides(own))] for own in shapes]
    axes: list[_Axis] = []
    for size, steps in reversed(list(zip(shape, zip(*strides)))):
        if axes and steps == tuple(step * axes[-1].size for step in axes[-1].strides):
            axes[-1] = axes[-1]._replace(size=axes[-1].size * size)
        elif size > 1:
            axes.append(_Axis(size, steps))
    return axes or [_Axis(1, (1,) * len(shapes))]


def _operand(plan: Plan, buffer: Buffer, run: Sequence[_Axis], column: int) -> Operand:
    if all(axis.strides[column] == axis.strides[0] for axis in run):
        return Operand(buffer, CONTIGUOUS, NOWHERE)
    if not any(axis.strides[column] for axis in run):
        return Operand(buffer, REPEATED, NOWHERE)
    offsets = np.zeros(1, np.int64)
    for axis in run:
        offsets = np.add.outer(np.arange(axis.size) * axis.strides[column], offsets).reshape(-1)
    return Operand(buffer, SCATTERED, plan.table(offsets))


def add_map(
    plan: Plan,
    code: Code,
    shape: Sequence[int],
    sources: Sequence[Source],
    constants: Constants = _NO_CONSTANTS,
    *,
    table: Array | None = None,
    target: Buffer = OUTPUT,
    cost: int = 4,
) -> None:
    """`shape` is the target's, and `cost` the operations for each vector."""
    axes = _merged_axes(shape, sources)
    # A run is some whole inner axes, and a stretch of the next.
    whole, inner = 0, 1
    while whole + 1 < len(axes) and inner * axes[whole].size < _SHORTEST_RUN:
        whole, inner = whole + 1, inner * axes[whole].size
    cut = axes[whole]
    stretch = min(cut.size, LONGEST_SCATTERED_RUN // inner // 16 * 16 if whole else _LONGEST_RUN)
    run = [*axes[:whole], cut._replace(size=stretch)]
    counting, last = axes[whole + 1 :], (cut.size - 1) % stretch + 1
    if cut.size > stretch or not counting:
        counting.insert(0, _Axis(-(-cut.size // stretch), tuple(step * stretch for step in cut.strides)))
    words = [(axis.size, *axis.strides, *[0] * (AXIS_WORDS - 2 - len(sources))) for axis in counting]
    operands = [_operand(plan, source.buffer, run, column) for column, source in enumerate(sources, 1)]
    first, second, third, fourth = operands + [Operand(NOWHERE, CONTIGUOUS, NOWHERE)] * (MOST_OPERANDS - len(operands))
    arguments = MapArgs(
        target,
        *(first, second, third, fourth),
        axes=plan.integers(words),
        axis_count=len(counting),
        length=stretch * inner,
        last_length=last * inner,
        constants=constants,
        table=NOWHERE if table is None else plan.table(table),
    )
    items = math.prod(axis.size for axis in counting)
    plan.steps.append(Step(code, arguments, items, math.prod(shape) * cost // LANES))
