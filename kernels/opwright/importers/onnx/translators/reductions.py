"""Operators that work along axes: reductions, rankings, softmax and the Fourier transform."""

import math

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.onnx.site import Site, axis_of
from opwright.importers.onnx.table import ANY, translates

_KINDS = {
    **{f"Reduce{name}": name.lower() for name in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum")},
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
    "ReduceSumSquare": "sum_square",
}


@translates(" ".join(_KINDS), axes=ANY, keepdims=ANY, noop_with_empty_axes=ANY)
def reduce(site: Site) -> Tensor:
    params = {
        "kind": _KINDS[site.op_type],
        "axes": site.ints(1, "axes") or [],
        "keep_dims": bool(site.get("keepdims")),
        "empty_axes_mean_all": not site.get("noop_with_empty_axes"),
    }
    return site.op("reduce", params, input=site[0])


@translates("ArgMax ArgMin", axis=ANY, keepdims=ANY, select_last_index=ANY)
def arg_extreme(site: Site) -> Tensor:
    flags = {"keep_dims": bool(site.get("keepdims")), "last_index": bool(site.get("select_last_index"))}
    return site.op(site.op_type.lower(), {"axis": site.get("axis"), **flags}, input=site[0])


@translates("CumSum", exclusive=ANY, reverse=ANY)
def cumsum(site: Site) -> Tensor:
    flags = {name: bool(value) for name, value in site.attributes.items()}
    return site.op("cumsum", {"axis": site.number(1), **flags}, input=site[0])


# Without `sorted` any order is right, so the sorted one is too.
@translates("TopK", axis=ANY, k=ANY, largest=ANY, sorted=ANY)
def top_k(site: Site) -> list[Tensor]:
    params = {"k": site.number(1, site.get("k")), "axis": site.get("axis"), "largest": bool(site.get("largest", 1))}
    results = site.emit("top_k", params, {"input": site[0]})
    return [results["values"], site.cast(results["indices"], DType.INT64)]


@translates("Softmax LogSoftmax", axis=ANY)
def softmax(site: Site) -> Tensor:
    source, operator = site[0], "softmax" if site.op_type == "Softmax" else "log_softmax"
    axis = axis_of(site.get("axis"), source.rank)
    # Before opset 13 it ran over `axis` and every axis after it.
    shape = source.shape if site.opset >= 13 else (*source.shape[:axis], math.prod(source.shape[axis:]))
    return site.reshape(site.op(operator, {"axis": axis}, input=site.reshape(source, shape)), source.shape)


@translates("DFT", axis=ANY, inverse=ANY, onesided=ANY)
def dft(site: Site) -> Tensor:
    params = {
        "axis": site.number(2, site.get("axis", -2)),
        "length": site.number(1),
        "inverse": bool(site.get("inverse")),
        "onesided": bool(site.get("onesided")),
        "last_axis_holds_parts": True,
    }
    return site.op("fft", params, input=site[0])
