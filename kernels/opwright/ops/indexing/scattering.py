"""Operators that write at given indices."""

import math

import numpy as np

from opwright.core.dtypes import NUMERIC, WIDE_TYPES, Array, DType
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Int
from opwright.core.tensor import same_but_outer_ones
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import real_values, stored_values
from opwright.numerics.quantized import check_real
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator, P, Port
from opwright.ops.elementwise.base import check_alike
from opwright.ops.indexing.gathering import addressed_shape, check_element_indices, element_positions
from opwright.ops.indexing.indices import IndexParams, placed
from opwright.ops.registry import register

_MATRIX = {"shape": [4, 3], "dtype": "float32"}


class ScatterReduction(Choice):
    """How an update meets what is there. With update, the last one wins; a mean counts the input's value once.

    An integer mean is rounded down.
    """

    UPDATE = "update"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    MAX = "max"
    MIN = "min"
    MEAN = "mean"


_COMBINE: dict[ScatterReduction, np.ufunc] = {
    ScatterReduction.ADD: np.add,
    ScatterReduction.SUB: np.subtract,
    ScatterReduction.MUL: np.multiply,
    ScatterReduction.MAX: np.maximum,
    ScatterReduction.MIN: np.minimum,
    ScatterReduction.MEAN: np.add,
}


class ScatterParams(IndexParams):
    reduction: ScatterReduction = ScatterReduction.UPDATE
    zero_initialization: bool = False
    """With add: whether the sums start from zeros, so that only the input's shape is used."""


class ScatterElementsParams(ScatterParams):
    axis: Int = 0


class _Scatter(Operator[P]):
    inputs = (
        Port("input", "The tensor that a copy is made of."),
        Port("indices", "Where to write: integers."),
        Port("updates", "What to write."),
    )

    def matters(self, node: Node[P], parameter: str) -> bool:
        return False

    def error_bound(self, node: Node[P], inputs: Arrays) -> Bands:
        rounds = dict(node.params)["reduction"] not in ("update", "max", "min")
        return estimated(node, inputs, 8) if rounds else {}


def _check_updates(rules: Rules, params: ScatterParams, wanted: tuple[int, ...]) -> None:
    on_truth = params.reduction not in (ScatterReduction.SUB, ScatterReduction.MEAN)
    combined = WIDE_TYPES if on_truth else NUMERIC
    for port in ("input", "updates"):
        check_real(rules, port, tuple(DType) if params.reduction is ScatterReduction.UPDATE else combined)
    check_alike(rules, "updates", "input")
    shape = rules.inputs["updates"].shape
    message = f"updates is {list(shape)}, but the indices address {list(wanted)}"
    fits = same_but_outer_ones(shape, wanted)
    rules.require(fits, "updates_shape", "inputs.updates.shape", message, list(wanted), list(shape))
    message = f"zero_initialization goes with add only, not with {params.reduction}"
    fits = not params.zero_initialization or params.reduction is ScatterReduction.ADD
    rules.require(fits, "zero_initialization", "params.zero_initialization", message)


def _scattered(node: Node[P], params: ScatterParams, inputs: Arrays, rows: Array, inside: Array, width: int) -> Arrays:
    """Sees the input as a matrix of this width, and writes one row of updates for each of `rows`."""
    output = node.output
    wide = output.quantization or (output.dtype.is_float and params.reduction is not ScatterReduction.UPDATE)
    values, updates = (
        (real_values(inputs[port], node.inputs[port]) if wide else inputs[port]).reshape(-1, width)
        for port in ("input", "updates")
    )
    if params.reduction is ScatterReduction.MEAN and not wide and output.dtype is not DType.UINT64:
        values, updates = values.astype(np.int64), updates.astype(np.int64)
    values = np.zeros_like(values) if params.zero_initialization else values.copy()
    rows, updates = rows.ravel()[inside.ravel()], updates[inside.ravel()]
    if params.reduction is ScatterReduction.UPDATE:
        values[rows] = updates
    else:
        _COMBINE[params.reduction].at(values, rows, updates)
    if params.reduction is ScatterReduction.MEAN:
        counts = (np.bincount(rows, minlength=len(values))[:, None] + 1).astype(values.dtype)
        values = values / counts if wide else values // counts
    return {"output": stored_values(values, output).reshape(output.shape)}


class Scatter(_Scatter[ScatterParams]):
    """Writes the slices whose outer coordinates the last axis of indices holds, like ScatterND."""

    name = "scatter"
    aliases = ("ScatterND", "index_put")
    params = ScatterParams
    example = Example(
        {"reduction": "add"},
        {
            "input": _MATRIX,
            "indices": {"shape": [2, 1], "dtype": "int32", "data": [3, 1]},
            "updates": {"shape": [2, 3], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: ScatterParams) -> tuple[ScatterParams, Infos]:
        _check_updates(rules, params, addressed_shape(rules))
        return params, {"output": rules.inputs["input"]}

    def reference(self, node: Node[ScatterParams], inputs: Arrays) -> Arrays:
        shape, depth = node.output.shape, inputs["indices"].shape[-1]
        indices, inside = placed(inputs["indices"], shape[:depth], node.params)
        rows = np.ravel_multi_index(tuple(indices.reshape(-1, depth).T), shape[:depth])
        return _scattered(
            node, node.params, inputs, np.asarray(rows), np.asarray(inside.all(-1)), math.prod(shape[depth:])
        )


class ScatterElements(_Scatter[ScatterElementsParams]):
    """Writes one element for each index, which replaces that element's own position along the axis."""

    name = "scatter_elements"
    aliases = ("scatter_reduce",)
    params = ScatterElementsParams
    example = Example(
        {"axis": 0},
        {
            "input": _MATRIX,
            "indices": {"shape": [1, 3], "dtype": "int32", "data": [3, 0, 1]},
            "updates": {"shape": [1, 3], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: ScatterElementsParams) -> tuple[ScatterElementsParams, Infos]:
        axis = check_element_indices(rules, params.axis)
        _check_updates(rules, params, rules.inputs["indices"].shape)
        return params.replace(axis=axis), {"output": rules.inputs["input"]}

    def reference(self, node: Node[ScatterElementsParams], inputs: Arrays) -> Arrays:
        shape, axis = node.output.shape, node.params.axis
        indices, inside = placed(inputs["indices"], shape[axis], node.params)
        rows = np.ravel_multi_index(element_positions(indices, axis), shape)
        return _scattered(node, node.params, inputs, np.asarray(rows), inside, 1)


register("indexing", Scatter(), ScatterElements())
