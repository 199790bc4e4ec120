"""Plans reductions, argmax and argmin."""

from typing import Any

from opwright.backends.cpu.kernels.reductions import NARROW_SCORES, ExtremeArgs, ReduceArgs, find_extremes, reduce_lines
from opwright.backends.cpu.plan import INPUT, OUTPUT, Kernel, Plan
from opwright.backends.cpu.planners.lines import Lines, on_floats, reduction_passes
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Node

_FOLDS = {"mean": "sum", "l2": "sum_square"} | {it: it for it in ("sum", "l1", "sum_square", "prod", "min", "max")}


def _supports_reduce(node: Node[Any]) -> bool:
    return on_floats(node) and node.params.kind in _FOLDS and bool(node.params.axes)


def _plan_reduce(node: Node[Any], plan: Plan) -> None:
    """The values are float64 between passes."""
    kind, passes = node.params.kind.value, list(reduction_passes(node.input.shape, node.params.axes))
    fold, source, dtype = _FOLDS[kind], INPUT, node.input.dtype
    for index, lines in enumerate(passes, 1):
        last = index == len(passes)
        result = node.output if last else TensorInfo(shape=(lines.outer, lines.inner), dtype=DType.FLOAT64)
        target = OUTPUT if last else plan.temporary(f"totals {index}", result)
        factor = node.output.size / node.input.size if last and kind == "mean" else 1.0
        arguments = ReduceArgs(source, target, lines.geometry(False), factor, last and kind == "l2")
        plan.steps.append(lines.step(reduce_lines(fold, dtype, result.dtype, lines.inner == 1), arguments, 5))
        fold, source, dtype = "sum" if fold in ("l1", "sum_square") else fold, target, result.dtype


def _supports_extremes(node: Node[Any]) -> bool:
    on_integers = node.input.dtype in NARROW_SCORES and node.output.dtype.itemsize >= 4
    return (on_floats(node) or on_integers) and node.input.shape[node.params.axis] <= 2**32


def _plan_extremes(node: Node[Any], plan: Plan) -> None:
    lines, sign = Lines.of(node.input.shape, [node.params.axis]), 1.0 if node.operator.name == "argmax" else -1.0
    flip = 0 if node.params.last_index else 2**32 - 1
    code = find_extremes(node.input.dtype, node.output.dtype, lines.inner == 1)
    plan.steps.append(lines.step(code, ExtremeArgs(INPUT, OUTPUT, lines.geometry(False), sign, flip), 16))


KERNELS = [
    Kernel("reduce_lines", ("reduce",), _supports_reduce, _plan_reduce),
    Kernel("find_extremes", ("argmax", "argmin"), _supports_extremes, _plan_extremes),
]
