"""Operators that read or change shapes, make tensors, or choose a branch."""

import math

import numpy as np
from onnx import TensorProto

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.onnx.site import Site, axes_of, require
from opwright.importers.onnx.table import ANY, translates


# A Constant node becomes a constant of the graph when the file is read, so only its attributes are checked.
@translates("Constant", value=ANY, sparse_value=ANY, value_int=ANY, value_ints=ANY, value_float=ANY, value_floats=ANY)
@translates("Identity")
def identity(site: Site) -> Tensor:
    return site[0]


@translates("Shape", start=ANY, end=ANY)
def shape(site: Site) -> Tensor:
    return site.constant(site[0].shape[site.get("start") : site.get("end")], DType.INT64)


@translates("Size")
def size(site: Site) -> Tensor:
    return site.constant(site[0].info.size, DType.INT64)


@translates("Reshape", allowzero=(0, 1))
def reshape(site: Site) -> Tensor:
    return site.op("reshape", {"shape": site.ints(1), "zero_copies_size": not site.get("allowzero")}, input=site[0])


@translates("Flatten", axis=ANY)
def flatten(site: Site) -> Tensor:
    source, axis = site[0], site.get("axis")
    require(abs(axis) <= source.rank, f"axis {axis} is outside a tensor of rank {source.rank}")
    return site.reshape(source, (math.prod(source.shape[:axis]), math.prod(source.shape[axis:])))


@translates("Squeeze", axes=ANY)
def squeeze(site: Site) -> Tensor:
    sizes, given = site[0].shape, site.ints(1, "axes")
    axes = axes_of(given, len(sizes)) if given else [axis for axis, size in enumerate(sizes) if size == 1]
    require(all(sizes[axis] == 1 for axis in axes), f"the axes {axes} of shape {list(sizes)} must have size 1")
    return site.reshape(site[0], [size for axis, size in enumerate(sizes) if axis not in axes])


@translates("Unsqueeze", axes=ANY)
def unsqueeze(site: Site) -> Tensor:
    given, sizes = site.ints(1, "axes") or [], list(site[0].shape)
    for axis in sorted(axes_of(given, len(sizes) + len(given))):
        sizes.insert(axis, 1)
    return site.reshape(site[0], sizes)


@translates("Transpose", perm=ANY)
def transpose(site: Site) -> Tensor:
    return site.permute(site[0], site.get("perm", range(site[0].rank)[::-1]))


@translates("ConstantOfShape", value=ANY)
def constant_of_shape(site: Site) -> Tensor:
    value = site.get("value", np.zeros((), np.float32))
    require(value.size == 1, f"its value must be one number, not {value.size}")
    return site.op("expand", {"shape": site.ints(0)}, input=site.builder.constant(value.reshape(())))


@translates("Range", stash_type=(TensorProto.FLOAT, TensorProto.DOUBLE))
def arange(site: Site) -> Tensor:
    start, end, step = map(site.number, range(3))
    return site.op("range", {"start": start, "end": end, "step": step, "dtype": site[0].dtype})


@translates("OneHot", axis=ANY)
def one_hot(site: Site) -> Tensor:
    values = site.numbers(2) or []
    require(len(values) == 2, f"values must hold off_value and on_value, not {len(values)} numbers")
    off, on = (int(value) if isinstance(value, bool) else value for value in values)
    params = {"depth": int(site.number(1)), "axis": site.get("axis"), "off_value": off, "on_value": on}
    return site.op("one_hot", {**params, "dtype": site[2].dtype}, indices=site[0])


@translates("If", then_branch=ANY, else_branch=ANY)
def branch(site: Site) -> list[Tensor | None]:
    body = site.get("then_branch" if site.number(0) else "else_branch")
    return list(body.translate(site.builder, dict(zip(site.get("captured"), site.inputs[1:]))))
