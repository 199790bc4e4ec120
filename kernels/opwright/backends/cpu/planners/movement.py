"""Joining, parting, slicing and growing, as strided copies."""

from typing import Any

import numpy as np

from opwright.backends.cpu.plan import INPUT, OUTPUT, Buffer, Kernel, Plan, always
from opwright.backends.cpu.planners.strided import View, add_copy, add_fill
from opwright.numerics.conversion import constant
from opwright.ops.contract.operator import Node, variadic
from opwright.ops.movement.concatenation import same_quantization
from opwright.ops.movement.expansion import PadMode
from opwright.ops.movement.slicing import Slicing


def _plan_parts(node: Node[Any], plan: Plan) -> None:
    joins, axis, start = node.operator.name in ("concat", "stack"), node.params.axis, 0
    whole = node.output if joins else node.input
    port, parts = ("input", node.inputs) if joins else ("output", node.outputs)
    for index, part in enumerate(variadic(parts, port)):
        size = part.shape[axis] if part.rank == whole.rank else 1
        window = View.of(OUTPUT if joins else INPUT, whole).narrow(axis, start, size)
        own = View.of(Buffer(f"{port}_{index}"), part, window.shape)
        add_copy(plan, *((own, window) if joins else (window, own)), whole.dtype.itemsize)
        start += size


def _plan_dense(node: Node[Any], plan: Plan, source: View) -> None:
    add_copy(plan, source, View.of(OUTPUT, node.output, source.shape), node.output.dtype.itemsize)


def _plan_slice(node: Node[Any], plan: Plan) -> None:
    assert isinstance(node.operator, Slicing)
    view = View.of(INPUT, node.input)
    for axis, run in enumerate(node.operator.ranges(node)):
        view = view.narrow(axis, run.start, run.size, run.step)
    _plan_dense(node, plan, view)


def _plan_repeat(node: Node[Any], plan: Plan) -> None:
    view = View.of(INPUT, node.input, (1,) * (node.output.rank - node.input.rank) + node.input.shape)
    shape = tuple(part for size, full in zip(view.shape, node.output.shape) for part in (full // size, size))
    _plan_dense(node, plan, View(INPUT, shape, tuple(part for stride in view.strides for part in (0, stride))))


def _plan_shuffle(node: Node[Any], plan: Plan) -> None:
    axis, groups = node.input.axes["C"], node.params.groups
    view = View.of(INPUT, node.input).unflatten(axis, (groups, node.input.shape[axis] // groups))
    _plan_dense(node, plan, view.transpose((*range(axis), axis + 1, axis, *range(axis + 2, len(view.shape)))))


def _plan_pad(node: Node[Any], plan: Plan) -> None:
    source, target = View.of(INPUT, node.input), View.of(OUTPUT, node.output)
    with np.errstate(all="ignore"):
        value = constant(node.params.value or 0, node.output.dtype)
    for axis, (before, after) in enumerate(node.params.padding):
        kept, start = source.shape[axis] + min(before, 0) + min(after, 0), max(before, 0)
        for first, size in ((0, before), (start + kept, after)):
            if size > 0:
                add_fill(plan, target.narrow(axis, first, size), value)
        source, target = source.narrow(axis, max(-before, 0), kept), target.narrow(axis, start, kept)
    add_copy(plan, source, target, value.itemsize)


def _joins_as_stored(node: Node[Any]) -> bool:
    return all(same_quantization(part, node.output) for part in node.inputs.values())


KERNELS = [
    Kernel("join_copy", ("concat", "stack"), _joins_as_stored, _plan_parts),
    Kernel("part_copy", ("split", "unstack"), always, _plan_parts),
    Kernel("slice_copy", ("slice", "strided_slice", "reverse"), always, _plan_slice),
    Kernel("repeat_copy", ("expand", "tile", "copy"), always, _plan_repeat),
    Kernel("shuffle_copy", ("channel_shuffle",), always, _plan_shuffle),
    Kernel("pad_copy", ("pad",), lambda node: node.params.mode is PadMode.CONSTANT, _plan_pad),
]
