"""Builtins that read or write at computed positions. They copy stored values, whatever the scales."""

from functools import partial

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.status import refusal
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.registry import builtin


def _positions(node: NodeContext, count: int, dtype: DType = DType.INT64) -> Tensor:
    return node.inner("range", {"end": count, "dtype": dtype})


def _along(node: NodeContext, values: Tensor, axis: int, rank: int) -> Tensor:
    """A list as a tensor of this rank that broadcasts along every other axis."""
    return node.builder.reshape(values, [values.info.size if it == axis else 1 for it in range(rank)])


@builtin("GATHER", "GatherOptions", "axis batch_dims")
def _gather(node: NodeContext) -> Tensor:
    return node.inner("gather", node.options, input=node.stored(0), indices=node[1])


@builtin("GATHER_ND")
def _gather_nd(node: NodeContext) -> Tensor:
    return node.inner("gather_nd", input=node.stored(0), indices=node[1])


@builtin("ONE_HOT", "OneHotOptions", "axis")
def _one_hot(node: NodeContext) -> Tensor:
    params = {"depth": node.ints(1, 1)[0], "on_value": node.number(2), "off_value": node.number(3)}
    return node.op("one_hot", {**node.options, **params}, indices=node[0])


@builtin("SCATTER_ND")
def _scatter_nd(node: NodeContext) -> Tensor:
    zeros = node.full(node.ints(2), 0, node[1].dtype)
    return node.inner("scatter", {"reduction": "add"}, input=zeros, indices=node[0], updates=node.stored(1))


@builtin("SPARSE_TO_DENSE", "SparseToDenseOptions", "validate_indices")
def _sparse_to_dense(node: NodeContext) -> Tensor:
    indices = node[0] if node[0].rank == 2 else node.builder.reshape(node[0], (node[0].info.size, 1))
    background = node.inner("expand", {"shape": node.ints(1)}, input=node.builder.reshape(node.stored(3), ()))
    values = node.inner("expand", {"shape": indices.shape[:1]}, input=node.stored(2))
    return node.inner("scatter", input=background, indices=indices, updates=values)


def _segments(node: NodeContext, reduction: str, count: int) -> Tensor:
    dtype = node[0].dtype
    start = {"add": 0, "mul": 1, "max": dtype.limits[0], "min": dtype.limits[1]}[reduction]
    initial = node.full((count, *node[0].shape[node[1].rank :]), start, dtype)
    params = {"reduction": reduction, "out_of_range": "skip"}
    return node.inner("scatter", params, input=initial, indices=node.unsqueezed(node[1], -1), updates=node.stored(0))


@builtin("SEGMENT_SUM")
def _segment_sum(node: NodeContext) -> Tensor:
    if not node.ranked(1, 1)[0]:
        return node[0]
    last = node.inner("reduce", {"kind": "max", "axes": [0]}, input=node[1])
    return _segments(node, "add", node.builder.numbers(last)[0] + 1)


def _unsorted_segments(reduction: str, node: NodeContext) -> Tensor:
    return _segments(node, reduction, node.ints(2, 1)[0])


for _name, _reduction in (("SUM", "add"), ("PROD", "mul"), ("MAX", "max"), ("MIN", "min")):
    builtin(f"UNSORTED_SEGMENT_{_name}")(partial(_unsorted_segments, _reduction))


@builtin("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(node: NodeContext) -> Tensor:
    """The starts stay tensors, so that a decoder's cache needs no new plan for each position."""
    update, starts = node.stored(1), node.cast(node[2], DType.INT64)
    sizes = node.ranked(1, node[0].rank)
    if starts.info.size != len(sizes) or any(part > whole for part, whole in zip(sizes, node[0].shape)):
        message = f"{starts.info.size} starts cannot put {list(sizes)} into {list(node[0].shape)}"
        raise refusal("update_shape", "inputs", message)

    def written(whole: Tensor, axes: list[int]) -> Tensor:
        if not axes:
            return update
        axis, start = axes[0], node.inner("gather", input=starts, indices=node.builder.constant(axes[0]))
        start = node.inner("clip", {"min": 0, "max": whole.shape[axis] - sizes[axis]}, input=start)
        places = node.inner("add", a=_positions(node, sizes[axis]), b=start)
        part = written(node.inner("gather", {"axis": axis}, input=whole, indices=places), axes[1:])
        indices = node.inner("expand", {"shape": part.shape}, input=_along(node, places, axis, part.rank))
        return node.inner("scatter_elements", {"axis": axis}, input=whole, indices=indices, updates=part)

    return written(node.stored(0), [axis for axis, size in enumerate(sizes) if size != node[0].shape[axis]])


@builtin("REVERSE_SEQUENCE", "ReverseSequenceOptions", "seq_dim batch_dim")
def _reverse_sequence(node: NodeContext) -> Tensor:
    source, time, batch = node.stored(0), node.options["seq_dim"], node.options["batch_dim"]
    if time == batch or not (0 <= time < source.rank and 0 <= batch < source.rank):
        raise refusal("axis", "options", f"seq_dim {time} and batch_dim {batch} must be two of {source.rank} axes")
    steps = _along(node, _positions(node, source.shape[time]), time, source.rank)
    lengths = _along(node, node.cast(node[1], DType.INT64), batch, source.rank)
    mirrored = node.inner("sub", a=node.inner("sub", a=lengths, b=node.builder.constant(1)), b=steps)
    picked = node.selected(node.inner("less", a=steps, b=lengths), mirrored, steps)
    indices = node.inner("expand", {"shape": source.shape}, input=picked)
    return node.inner("gather_elements", {"axis": time}, input=source, indices=indices)


def _with_diagonal(node: NodeContext, rows: int, columns: int, diagonal: Tensor, others: Tensor) -> Tensor:
    is_diagonal = node.inner("equal", a=node.unsqueezed(_positions(node, rows), 1), b=_positions(node, columns))
    return node.selected(is_diagonal, node.unsqueezed(diagonal, -1 if rows <= columns else -2), others)


@builtin("MATRIX_DIAG")
def _matrix_diag(node: NodeContext) -> Tensor:
    size = (1, *node[0].shape)[-1]
    return _with_diagonal(node, size, size, node.stored(0), node.builder.constant(0, node[0].dtype))


@builtin("MATRIX_SET_DIAG")
def _matrix_set_diag(node: NodeContext) -> Tensor:
    rows, columns = (1, 1, *node[0].shape)[-2:]
    return _with_diagonal(node, rows, columns, node.stored(1), node.stored(0))


@builtin("WHERE")
def _where(node: NodeContext) -> Tensor:
    return node.inner("nonzero", input=node.stored(0))


@builtin("UNIQUE", "UniqueOptions", "idx_out_type")
def _unique(node: NodeContext) -> list[Tensor]:
    values, _, places, _ = node.several("unique", {"sorted": False}, input=node.stored(0))
    return [values, node.cast(places, node.declared[-1].dtype)]


@builtin("BUCKETIZE", "BucketizeOptions", "boundaries")
def _bucketize(node: NodeContext) -> Tensor:
    dtype = DType.FLOAT64 if node[0].dtype is DType.FLOAT64 else DType.FLOAT32
    boundaries = node.builder.constant(node.options["boundaries"], dtype)
    is_below = node.inner("less", a=node.unsqueezed(node.cast(node[0], dtype), -1), b=boundaries)
    passed = node.cast(node.inner("logical_not", input=is_below), DType.INT32)
    return node.inner("reduce", {"kind": "sum", "axes": [-1], "keep_dims": False}, input=passed)


def _non_max_suppression(has_scores: bool, node: NodeContext) -> list[Tensor]:
    """The outputs are padded with zeros to the most boxes that may be kept."""
    if has_scores and node.number(5):
        raise unsupported("soft suppression, with a sigma above 0, is not supported", "inputs[5]")
    most, count = node.ints(2, 1)[0], node.ranked(1, 1)[0]
    # LiteRT also drops a box whose overlap equals the threshold.
    overlap = float(np.nextafter(np.float32(node.number(3)), np.float32(0)))
    params = {"max_output_boxes_per_class": most, "iou_threshold": overlap, "score_threshold": node.number(4)}
    boxes, scores = node.unsqueezed(node[0], 0), node.builder.reshape(node[1], (1, 1, count))
    rows = node.inner("non_max_suppression", params, boxes=boxes, scores=scores)
    kept = node.several("unstack", {"axis": 1}, input=node.cast(rows, DType.INT32))[2]
    found = [kept, *[node.inner("gather", input=node[1], indices=kept)] * has_scores]
    padded = [node.inner("pad", {"padding": [[0, most - kept.shape[0]]]}, input=tensor) for tensor in found]
    return [*padded, node.builder.constant(kept.shape[0], DType.INT32)]


builtin("NON_MAX_SUPPRESSION_V4")(partial(_non_max_suppression, False))
builtin("NON_MAX_SUPPRESSION_V5")(partial(_non_max_suppression, True))
