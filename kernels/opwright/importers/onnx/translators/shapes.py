"""Operators that read or change shapes, or make tensors."""

import math

import numpy as np
from onnx import TensorProto

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext, axes_of, axis_of, require, require_rank
from opwright.importers.onnx.registry import ANY, FLAG, translates
from opwright.importers.onnx.tensors import DTYPES


# A Constant node becomes a constant of the graph when the file is read, so only its attributes are checked.
@translates("Constant", value=ANY, sparse_value=ANY, value_int=ANY, value_ints=ANY, value_float=ANY, value_floats=ANY)
@translates("Identity")
def identity(node: NodeContext) -> Tensor:
    return node.value(0)


@translates("Shape", start=ANY, end=ANY)
def shape(node: NodeContext) -> Tensor:
    return node.constant(node[0].shape[node.get("start") : node.get("end")], DType.INT64)


@translates("Size")
def size(node: NodeContext) -> Tensor:
    return node.constant(node[0].info.size, DType.INT64)


@translates("Reshape", allowzero=FLAG)
def reshape(node: NodeContext) -> Tensor:
    return node.op("reshape", {"shape": node.ints(1), "zero_copies_size": not node.get("allowzero")}, input=node[0])


@translates("Flatten", axis=ANY)
def flatten(node: NodeContext) -> Tensor:
    source, axis = node[0], node.get("axis")
    require(abs(axis) <= source.rank, f"axis {axis} is outside a tensor of rank {source.rank}")
    return node.reshape(source, (math.prod(source.shape[:axis]), math.prod(source.shape[axis:])))


@translates("Squeeze", axes=ANY)
def squeeze(node: NodeContext) -> Tensor:
    sizes, given = node[0].shape, node.ints(1, "axes")
    axes = (
        [axis_of(axis, len(sizes)) for axis in given]
        if given
        else [axis for axis, size in enumerate(sizes) if size == 1]
    )
    require(all(sizes[axis] == 1 for axis in axes), f"the axes {axes} of shape {list(sizes)} must have size 1")
    return node.reshape(node[0], [size for axis, size in enumerate(sizes) if axis not in axes])


@translates("Unsqueeze", axes=ANY)
def unsqueeze(node: NodeContext) -> Tensor:
    given, sizes = node.ints(1, "axes") or [], list(node[0].shape)
    for axis in sorted(axes_of(given, len(sizes) + len(given))):
        sizes.insert(axis, 1)
    return node.reshape(node[0], sizes)


@translates("Transpose", perm=ANY)
def transpose(node: NodeContext) -> Tensor:
    return node.permute(node[0], node.get("perm", range(node[0].rank)[::-1]))


@translates("ConstantOfShape", value=ANY)
def constant_of_shape(node: NodeContext) -> Tensor:
    value = node.get("value", np.zeros((), np.float32))
    require(value.size == 1, f"its value must be one number, not {value.size}")
    return node.op("expand", {"shape": node.ints(0)}, input=node.builder.constant(value.reshape(())))


@translates("Range", stash_type=(TensorProto.FLOAT, TensorProto.DOUBLE))
def arange(node: NodeContext) -> Tensor:
    start, end, step = map(node.number, range(3))
    return node.op("range", {"start": start, "end": end, "step": step, "dtype": node[0].dtype})


@translates("EyeLike", k=ANY, dtype=ANY)
def eye_like(node: NodeContext) -> Tensor:
    require_rank(node[0], "its input", 2, 2)
    rows, columns = node[0].shape
    diagonals = node.op("sub", a=node.positions(columns), b=node.positions(rows, 0, 2))
    ones = node.op("equal", a=diagonals, b=node.constant(node.get("k"), DType.INT64))
    return node.cast(ones, DTYPES.get(node.get("dtype")) or node[0].dtype)


@translates("OneHot", axis=ANY)
def one_hot(node: NodeContext) -> Tensor:
    values = node.numbers(2) or []
    require(len(values) == 2, f"values must hold off_value and on_value, not {len(values)} numbers")
    off, on = (int(value) if isinstance(value, bool) else value for value in values)
    params = {"depth": int(node.number(1)), "axis": node.get("axis"), "off_value": off, "on_value": on}
    return node.op("one_hot", {**params, "dtype": node[2].dtype}, indices=node[0])
