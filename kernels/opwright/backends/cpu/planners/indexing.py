"""Plans the scatters, and the gathers whose indices differ from one item to the next.

All see their tensor as a matrix. A first step turns the indices into numbers of its rows.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu.kernels.elementwise import map_cast
from opwright.backends.cpu.kernels.scatter import (
    COMBINED,
    INDEX_TYPES,
    REDUCTIONS,
    LocateArgs,
    PutArgs,
    locate_rows,
    put_rows,
)
from opwright.backends.cpu.plan import FAULT, INPUT, OUTPUT, Buffer, HostStep, Kernel, Plan, Step
from opwright.backends.cpu.planners.broadcasting import Source, add_map, unsigned
from opwright.backends.cpu.planners.gather import index_rule, take_step
from opwright.backends.cpu.planners.strided import View, add_copy
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.indexing.indices import IndexParams, placed
from opwright.ops.movement.concatenation import same_quantization

_BY_ELEMENT = ("gather_elements", "scatter_elements")
# Threads that share a scatter each take at least so many columns, so that they keep off each other's cache lines.
_STRETCH = 1024


class _Addressing(NamedTuple):
    """The indices address the axes from `first` to `stop`. Each names one element, or else all the later axes."""

    first: int
    stop: int
    by_element: bool

    @classmethod
    def of(cls, node: Node[Any]) -> "_Addressing":
        if hasattr(node.params, "axis"):
            return cls(node.params.axis, node.params.axis + 1, node.operator.name in _BY_ELEMENT)
        first = getattr(node.params, "batch_dims", 0)
        return cls(first, first + int(node.inputs["indices"].shape[-1]), False)


def _refuse_outside(addressing: _Addressing, params: IndexParams, arrays: Arrays) -> Arrays:
    """In NumPy, which names the index that is out of range."""
    placed(arrays["indices"], arrays["input"].shape[addressing.first : addressing.stop], params)
    return {}


def _locate(node: Node[Any], plan: Plan) -> tuple[Buffer, int, int]:
    """The row numbers, how many there are, and the elements in a row."""
    addressing, shape, indices, params = _Addressing.of(node), node.input.shape, node.inputs["indices"], node.params
    sizes, outer = shape[addressing.first : addressing.stop], math.prod(shape[: addressing.first])
    after, total = math.prod(shape[addressing.stop :]), indices.size // len(sizes)
    inner, width = (after, 1) if addressing.by_element else (1, after)
    rows = plan.temporary("rows", TensorInfo(shape=(total,), dtype=DType.INT64))
    rule, length = index_rule(params), total // (outer * inner)
    arguments = LocateArgs(Buffer("indices"), rows, FAULT, plan.integers([sizes]), len(sizes), length, inner, rule)
    plan.steps.append(Step(locate_rows(indices.dtype), arguments, total, 10 * indices.size))
    if rule.refuses_outside:
        refuse = partial(_refuse_outside, addressing, params)
        plan.steps.append(HostStep(refuse, ("indices", "input"), any_size=True, on_fault=True))
    return rows, total, width


def _supports_indices(node: Node[Any]) -> bool:
    shape, indices = node.input.shape, node.inputs["indices"]
    if node.operator.name in _BY_ELEMENT:
        others = [axis for axis in range(len(shape)) if axis != node.params.axis]
        if any(shape[axis] != indices.shape[axis] for axis in others):
            return False
    return indices.dtype in INDEX_TYPES


def _supports_gather(node: Node[Any]) -> bool:
    return _supports_indices(node) and (node.operator.name != "gather" or node.params.batch_dims == node.params.axis)


def _plan_gather(node: Node[Any], plan: Plan) -> None:
    rows, count, width = _locate(node, plan)
    matrix = TensorInfo(shape=(node.input.size // width, width), dtype=node.input.dtype)
    plan.steps.append(take_step(INPUT, OUTPUT, matrix, 0, rows, count))


def _supports_scatter(node: Node[Any]) -> bool:
    params, source = node.params, node.input
    if params.reduction == "update":
        return _supports_indices(node) and same_quantization(node.inputs["updates"], source)
    combines = params.reduction in REDUCTIONS and source.dtype in (DType.FLOAT32, *COMBINED)
    return combines and not (source.quantization or params.zero_initialization) and _supports_indices(node)


def _widened(plan: Plan, port: str, size: int) -> Buffer:
    wide = plan.temporary(f"wide {port}", TensorInfo(shape=(size,), dtype=DType.FLOAT64))
    add_map(plan, map_cast(DType.FLOAT32, DType.FLOAT64, False), (size,), [Source(Buffer(port), (size,))], target=wide)
    return wide


def _plan_scatter(node: Node[Any], plan: Plan) -> None:
    """float32 is combined in float64, since one element may meet any number of updates."""
    rows, count, width = _locate(node, plan)
    reduction, dtype, size = node.params.reduction.value, node.input.dtype, node.input.size
    updates, target = Buffer("updates"), OUTPUT
    if reduction != "update" and dtype is DType.FLOAT32:
        updates, target, dtype = _widened(plan, "updates", count * width), _widened(plan, "input", size), DType.FLOAT64
    else:
        add_copy(plan, View.of(INPUT, node.input), View.of(OUTPUT, node.output), dtype.itemsize)
    code = put_rows(reduction, unsigned(dtype) if reduction == "update" else dtype)
    arguments = PutArgs(updates, target, rows, count, width, _STRETCH)
    plan.steps.append(Step(code, arguments, -(-width // _STRETCH), count * (5 + 3 * width // LANES)))
    if target != OUTPUT:
        add_map(plan, map_cast(DType.FLOAT64, DType.FLOAT32, False), (size,), [Source(target, (size,))])


KERNELS = [
    Kernel("take_located_rows", ("gather", "gather_elements", "gather_nd"), _supports_gather, _plan_gather),
    Kernel("put_rows", ("scatter", "scatter_elements"), _supports_scatter, _plan_scatter),
]
