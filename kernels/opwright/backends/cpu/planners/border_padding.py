"""Plans the paddings that repeat a tensor's own values. The middle is copied first, and each border from that."""

from typing import Any

from opwright.backends.cpu.plan import INPUT, OUTPUT, Kernel, Plan
from opwright.backends.cpu.planners.strided import View, add_copy
from opwright.ops.contract.operator import Node
from opwright.ops.movement.expansion import PadMode


def _supports(node: Node[Any]) -> bool:
    """Each border must be one stretch of the input."""
    mode, padding = node.params.mode, node.params.padding
    if mode is PadMode.CONSTANT or any(min(pair) < 0 for pair in padding):
        return False
    edge = int(mode is PadMode.REFLECT)
    return mode is PadMode.EDGE or all(max(pair) + edge <= size for size, pair in zip(node.input.shape, padding))


def _origins(mode: PadMode, size: int, before: int) -> tuple[int, int, int]:
    """The indices that the first cells of the two borders repeat, and the step to the next cell's."""
    if mode is PadMode.EDGE:
        return 0, size - 1, 0
    if mode is PadMode.WRAP:
        return size - before, 0, 1
    return (before, size - 2, -1) if mode is PadMode.REFLECT else (before - 1, size - 1, -1)


def _plan(node: Node[Any], plan: Plan) -> None:
    shape, padding, itemsize = node.input.shape, node.params.padding, node.input.dtype.itemsize

    def grown(axes: int) -> View:
        """The output, without the borders of any but its first few axes."""
        view = View.of(OUTPUT, node.output)
        for axis in range(axes, len(shape)):
            view = view.narrow(axis, padding[axis][0], shape[axis])
        return view

    add_copy(plan, View.of(INPUT, node.input), grown(0), itemsize)
    for axis, (size, (before, after)) in enumerate(zip(shape, padding)):
        *origins, step = _origins(node.params.mode, size, before)
        for origin, start, count in zip(origins, (0, before + size), (before, after)):
            if count:
                border = grown(axis + 1).narrow(axis, start, count)
                add_copy(plan, grown(axis).narrow(axis, origin, count, step), border, itemsize)


KERNELS = [Kernel("pad_from_input", ("pad",), _supports, _plan)]
