"""Operators that read or write at indices, or find them."""

from opwright.core.dtypes import DType
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, axis_of, require, require_rank
from opwright.importers.onnx.registry import ANY, FLAG, translates

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


@translates("Gather GatherElements", axis=ANY)
def gather(node: NodeContext) -> Tensor:
    operator = "gather" if node.op_type == "Gather" else "gather_elements"
    return node.op(operator, {"axis": node.get("axis")}, input=node[0], indices=node[1])


@translates("GatherND", batch_dims=ANY)
def gather_nd(node: NodeContext) -> Tensor:
    return node.op("gather_nd", {"batch_dims": node.get("batch_dims")}, input=node[0], indices=node[1])


@translates("Scatter ScatterElements ScatterND", axis=ANY, reduction=_REDUCTIONS)
def scatter(node: NodeContext) -> Tensor:
    reduction = node.get("reduction", "none")
    params = {"reduction": "update" if reduction == "none" else reduction}
    if node.op_type != "ScatterND":
        params["axis"] = node.get("axis")
    operator = "scatter" if node.op_type == "ScatterND" else "scatter_elements"
    return node.op(operator, params, input=node[0], indices=node[1], updates=node[2])


@translates("TensorScatter", axis=ANY, mode=("linear", "circular"))
def tensor_scatter(node: NodeContext) -> Tensor:
    cache, update, starts = node[0], node[1], node.optional(2)
    axis = axis_of(node.get("axis"), cache.rank)
    require(axis > 0, "axis must not be that of the batch")
    require_rank(update, "its update", cache.rank, cache.rank)
    places = node.positions(update.shape[axis], axis, cache.rank)
    if starts:
        places = node.op("add", a=places, b=node.along(node.cast(starts, DType.INT64), 0, cache.rank))
    if node.get("mode") == "circular":
        places = node.op("mod", {"fmod": False}, a=places, b=node.constant(cache.shape[axis], DType.INT64))
    places = node.op("expand", {"shape": update.shape}, input=places)
    return node.op("scatter_elements", {"axis": axis}, input=cache, indices=places, updates=update)


@translates("ReverseSequence", batch_axis=FLAG, time_axis=FLAG)
def reverse_sequence(node: NodeContext) -> Tensor:
    source, time, batch = node[0], node.get("time_axis"), node.get("batch_axis")
    require_rank(source, "its input", 2)
    require(time != batch, f"time_axis and batch_axis are both {time}")
    require(node[1].shape == (source.shape[batch],), f"sequence_lens must be [{source.shape[batch]}]")
    lengths, steps = node.along(node[1], batch, source.rank), node.positions(source.shape[time], time, source.rank)
    mirrored = node.op("sub", a=node.op("sub", a=lengths, b=node.constant(1, DType.INT64)), b=steps)
    places = node.op("select", condition=node.op("less", a=steps, b=lengths), x=mirrored, y=steps)
    places = node.op("expand", {"shape": source.shape}, input=places)
    return node.op("gather_elements", {"axis": time}, input=source, indices=places)


@translates("NonZero")
def nonzero(node: NodeContext) -> Tensor:
    return node.op("nonzero", input=node[0])


@translates("Compress", axis=ANY)
def compress(node: NodeContext) -> Tensor:
    require_rank(node[1], "its condition", 1, 1)
    source = node[0] if "axis" in node.attributes else node.reshape(node[0], [node[0].info.size])
    chosen = node.op("nonzero", input=node[1])
    return node.op(
        "gather", {"axis": node.get("axis", 0)}, input=source, indices=node.reshape(chosen, chosen.shape[1:])
    )


@translates("Unique", axis=ANY, sorted=FLAG)
def unique(node: NodeContext) -> list[Tensor]:
    params = {"axis": node.get("axis"), "sorted": node.flag("sorted")}
    return list(node.emit("unique", params, {"input": node[0]}).values())
