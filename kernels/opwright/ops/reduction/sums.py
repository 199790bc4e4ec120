"""The formulas of reduce and cumsum."""

import math
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.conversion import stored_values
from opwright.numerics.formula import Formula, FunctionRows, Index, KernelArithmetic, Rows, SumRows, flat_sum, take_rows
from opwright.ops.contract.operator import Node

_SQUARED = ("sum_square", "l2")


def _as_output(node: Node[Any], real: Array) -> Array:
    return real if node.output.dtype.is_float else stored_values(real, node.output).astype(np.float64)


def reduce_formula(node: Node[Any], stored: Array) -> Formula:
    """For the kinds that sum."""
    kind, axes, source = node.params.kind, node.params.axes, node.input
    of = flat_sum("each sum", math.prod(source.shape[axis] for axis in axes), averages=kind == "mean")

    def finish(sums: Array) -> Array:
        real = sums * source.scale ** (2 if kind in _SQUARED else 1) / (of.size if of.averages else 1)
        return _as_output(node, np.sqrt(real) if kind == "l2" else np.log(real) if kind == "log_sum" else real)

    def gather(index: Index) -> Rows:
        values = take_rows(stored, axes, index).astype(np.float64) - source.zero_point

        def log_sum_exp(arithmetic: KernelArithmetic) -> Array:
            terms, shift = arithmetic.exponentials(values * source.scale, of)
            return _as_output(node, np.log(arithmetic.sum(terms, of))[:, None] + shift)

        if kind == "log_sum_exp":
            return FunctionRows(log_sum_exp)
        terms = np.abs(values) if kind == "l1" else values
        return SumRows(of, terms, None, finish, kind in _SQUARED, source.zero_point)

    return Formula(tuple(size for axis, size in enumerate(source.shape) if axis not in axes), (), (of,), gather)


def cumsum_formula(node: Node[Any], stored: Array) -> Formula:
    params, source = node.params, node.input
    of = flat_sum("each sum", source.shape[params.axis])

    def gather(index: Index) -> SumRows:
        places, others = index[params.axis], index[: params.axis] + index[params.axis + 1 :]
        lines = take_rows(stored, (params.axis,), others or (np.zeros_like(places),)).astype(np.float64)
        lines, places = (lines[:, ::-1], of.size - 1 - places) if params.reverse else (lines, places)
        terms = np.where(np.arange(of.size) + params.exclusive <= places[:, None], lines - source.zero_point, 0)
        return SumRows(of, terms, None, lambda sums: _as_output(node, sums * source.scale))

    return Formula(source.shape, (), (of,), gather)
