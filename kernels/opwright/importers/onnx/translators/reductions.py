"""Operators that work along axes: reductions, rankings and softmax."""

import math

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext, axis_of
from opwright.importers.onnx.registry import ANY, FLAG, NO_EFFECT, translates

_KINDS = {
    **{f"Reduce{name}": name.lower() for name in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum")},
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
    "ReduceSumSquare": "sum_square",
}


@translates(" ".join(_KINDS), axes=ANY, keepdims=FLAG, noop_with_empty_axes=FLAG)
def reduce(node: NodeContext) -> Tensor:
    params = {
        "kind": _KINDS[node.op_type],
        "axes": sorted({axis_of(axis, node[0].rank) for axis in node.ints(1, "axes") or []}),
        "keep_dims": node.flag("keepdims"),
        "empty_axes_mean_all": not node.get("noop_with_empty_axes"),
    }
    return node.op("reduce", params, input=node[0])


@translates("ArgMax ArgMin", axis=ANY, keepdims=FLAG, select_last_index=FLAG)
def arg_extreme(node: NodeContext) -> Tensor:
    flags = {"keep_dims": node.flag("keepdims"), "last_index": node.flag("select_last_index")}
    return node.op(node.op_type.lower(), {"axis": node.get("axis"), **flags}, input=node[0])


@translates("CumSum CumProd", exclusive=FLAG, reverse=FLAG)
def cumulative(node: NodeContext) -> Tensor:
    flags = {name: bool(value) for name, value in node.attributes.items()}
    return node.op(node.op_type.lower(), {"axis": node.number(1), **flags}, input=node[0])


# Without `sorted` any order is right, so the sorted one is too.
@translates("TopK", axis=ANY, k=ANY, largest=FLAG, sorted=NO_EFFECT)
def top_k(node: NodeContext) -> list[Tensor]:
    params = {"k": node.number(1, node.get("k")), "axis": node.get("axis"), "largest": bool(node.get("largest", 1))}
    results = node.emit("top_k", params, {"input": node[0]})
    return [results["values"], node.cast(results["indices"], DType.INT64)]


def _softmax_rows(node: NodeContext) -> tuple[Tensor, int]:
    """Before opset 13 these operators ran over `axis` and every axis after it."""
    source, axis = node[0], axis_of(node.get("axis"), node[0].rank)
    shape = source.shape if node.opset >= 13 else (*source.shape[:axis], math.prod(source.shape[axis:]))
    return node.reshape(source, shape), axis


@translates("Softmax LogSoftmax", axis=ANY)
def softmax(node: NodeContext) -> Tensor:
    (rows, axis), operator = _softmax_rows(node), "softmax" if node.op_type == "Softmax" else "log_softmax"
    return node.reshape(node.op(operator, {"axis": axis}, input=rows), node[0].shape)


@translates("Hardmax", axis=ANY)
def hardmax(node: NodeContext) -> Tensor:
    rows, axis = _softmax_rows(node)
    best = node.op("argmax", {"axis": axis, "keep_dims": True}, input=rows)
    chosen = node.op("equal", a=best, b=node.positions(rows.shape[axis], axis, rows.rank))
    return node.reshape(node.cast(chosen, rows.dtype), node[0].shape)
