"""Plans fully connected layers, matmul and gemm."""

import math
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.gemm.arguments import MatrixOffsets, Run
from opwright.backends.cpu.plan import ADDEND, INPUT, OUTPUT, Buffer, Kernel, Layer, Plan
from opwright.backends.cpu.planners.gemm.problem import Addend, Problem, Weights, adds_same_shape, plain_rows, times
from opwright.backends.cpu.planners.gemm.steps import add_gemm, can_multiply
from opwright.backends.cpu.planners.output_stage import with_table_pass
from opwright.backends.cpu.planners.strided import View, add_permute
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import Array
from opwright.ops.contract.operator import Node
from opwright.ops.linear.fully_connected import FullyConnectedParams, weight_matrix
from opwright.ops.linear.matmul import GemmParams, gemm_shape

_NEGLIGIBLE_BYTES = 16 << 20


def _plan_fully_connected(node: Node[FullyConnectedParams], plan: Plan) -> None:
    params, columns = node.params, node.output.shape[-1]
    rows, depth = node.output.size // columns, node.inputs["weights"].size // columns
    view = View.of(Buffer("weights"), node.inputs["weights"])
    view = view.transpose((1, 0)) if params.transpose_weights else view
    layout, trained = node.input.layout, params.weights_trained_layout[1:]
    image: tuple[Any, ...] = ()
    if params.flattened_axes == len(trained) and layout and len(layout) == len(trained) + 1:
        image = (layout, trained, node.input.shape[-3:])
        view = view.unflatten(0, [*map(node.input.extent, trained)]).transpose([*map(trained.index, layout[1:]), 3])
    view = view.unflatten(0, (1, view.shape[0]))
    weights = Weights("weights", 1, lambda w: weight_matrix(node, w)[None], (params.transpose_weights, image), view)
    problem = Problem(
        source_port="input",
        source=INPUT,
        target=OUTPUT,
        image=plain_rows(node.input.size, rows, depth),
        runs=[Run(0, 0, 0, depth)],
        rows=rows,
        columns=columns,
        target_row=columns,
        offsets=MatrixOffsets(),
        channels=columns,
        weights=weights,
    )
    add_gemm(node, plan, problem.in_layer(node))


def _batch_indices(own: tuple[int, ...], batch: tuple[int, ...]) -> Array:
    return np.broadcast_to(np.arange(math.prod(own)).reshape(own), batch).reshape(-1)


def _plan_batched(node: Node[Any], plan: Plan, alpha: float, addend_port: str | None, beta: float) -> None:
    a, b, shape = node.inputs["a"], node.inputs["b"], gemm_shape(node)
    rows, depth, columns, count = shape.rows, shape.depth, shape.columns, math.prod(shape.b_batch)
    source = Buffer("a")
    if node.params.transpose_a and a.rank > 1 and min(rows, depth) > 1:
        source = plan.temporary("<rows>", a)
        add_permute(plan, Buffer("a"), source, a, (*range(a.rank - 2), a.rank - 1, a.rank - 2))
    order = (0, 2, 1) if node.params.transpose_b else (0, 1, 2)
    stored = tuple((count, depth, columns)[axis] for axis in order)
    view = View.of(Buffer("b"), b, stored).transpose(order)
    weights = Weights("b", count, lambda w: w.reshape(stored).transpose(order), (order, stored), view)

    added = (1,) * (node.output.rank + 2) + (node.inputs[addend_port].shape if addend_port else ())
    added_batch, (added_rows, added_columns) = added[len(added) - 2 - len(shape.batch) : -2], added[-2:]
    if count == 1 and math.prod(added[:-1]) in (1, a.size // depth if added_rows > 1 else 1):
        rows, left, right = a.size // depth, np.zeros(1, np.int64), np.zeros(1, np.int64)
    else:
        left, right = _batch_indices(shape.a_batch, shape.batch), _batch_indices(shape.b_batch, shape.batch)
    # Each matrix of weights has column sums of its own, and so channels of its own.
    offsets = MatrixOffsets(
        source=times(left, rows * depth),
        weights=right,
        target=times(np.arange(len(left)), rows * columns),
        channel=times(right, columns),
    )
    addend = None
    if addend_port:
        starts = times(_batch_indices(added_batch, shape.batch)[: len(left)], added_rows * added_columns)
        offsets = offsets._replace(addend=starts)
        addend = Addend(Buffer(addend_port), added_columns * (added_rows > 1), int(added_columns > 1), beta)
    problem = Problem(
        source_port="a",
        source=source,
        target=OUTPUT,
        image=plain_rows(a.size, rows, depth),
        runs=[Run(0, 0, 0, depth)],
        rows=rows,
        columns=columns,
        target_row=columns,
        offsets=offsets,
        channels=count * columns,
        weights=weights,
        alpha=alpha,
        addend=addend,
    )
    add_gemm(node, plan, problem)


def _plan_matmul(node: Node[Any], plan: Plan) -> None:
    if isinstance(node, Layer):
        _plan_batched(node, plan, node.scale, ADDEND.name if ADDEND.name in node.inputs else None, 1.0)
    else:
        _plan_batched(node, plan, 1.0, None, 0.0)


def _plan_gemm(node: Node[GemmParams], plan: Plan) -> None:
    params = node.params
    _plan_batched(node, plan, params.alpha, "c" if "c" in node.inputs and params.beta else None, params.beta)


def _supports_matmul(node: Node[Any]) -> bool:
    """Each matrix of b is padded to whole vectors and has a row in a table, which must not dwarf a large job."""
    shape, b = gemm_shape(node), node.inputs["b"]
    matrices = math.prod(shape.batch) if math.prod(shape.b_batch) > 1 else 1
    extra = 8 * len(MatrixOffsets._fields) * matrices + 4 * (b.size // shape.columns) * (-shape.columns % LANES)
    job = sum(info.nbytes for info in (*node.inputs.values(), node.output))
    return can_multiply(node) and extra <= max(job, _NEGLIGIBLE_BYTES)


def _has_no_vector(node: Node[Any]) -> bool:
    return min(node.inputs["a"].rank, node.inputs["b"].rank) > 1


def _supports_gemm(node: Node[GemmParams]) -> bool:
    return _supports_matmul(node) and ("c" not in node.inputs or _has_no_vector(node))


KERNELS = [
    Kernel(
        "gemm_tiles",
        ("fully_connected",),
        can_multiply,
        with_table_pass(_plan_fully_connected),
        adds_same_shape,
    ),
    Kernel("gemm_tiles", ("matmul",), _supports_matmul, with_table_pass(_plan_matmul), _has_no_vector),
    Kernel("gemm_tiles", ("gemm",), _supports_gemm, _plan_gemm),
]
