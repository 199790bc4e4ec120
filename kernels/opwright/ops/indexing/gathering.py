"""Operators that read at given indices."""

import numpy as np

from opwright.core.dtypes import INTEGERS, Array
from opwright.core.params import by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Int
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, P, Port
from opwright.ops.indexing.indices import IndexParams, placed
from opwright.ops.movement.base import TENSOR, check_rank, movable, with_shape
from opwright.ops.registry import register


class GatherParams(IndexParams):
    axis: Int = by_convention(-1, onnx=0, pytorch=0, tflite=0)
    batch_dims: Int = 0
    """How many outer axes the input and the indices share; each item of those has its own indices."""


class GatherElementsParams(IndexParams):
    axis: Int = 0


class GatherNdParams(IndexParams):
    batch_dims: Int = 0
    """How many outer axes the input and the indices share; each item of those has its own indices."""


class _Gather(Operator[P]):
    inputs = (INPUT, Port("indices", "Where to read: integers."))

    def matters(self, node: Node[P], parameter: str) -> bool:
        # Only invalid indices tell the ways to treat them apart, and metadata does not show those.
        return parameter == "axis"

    def work(self, node: Node[P]) -> int:
        return 2 * node.output.size


def _check_batch(rules: Rules, batch_dims: int, most: int) -> None:
    message = f"batch_dims must be from 0 to {most} here, not {batch_dims}"
    if rules.require(0 <= batch_dims <= most, "batch_dims", "params.batch_dims", message, f"0 to {most}", batch_dims):
        ours, theirs = (list(rules.inputs[port].shape[:batch_dims]) for port in ("input", "indices"))
        message = f"the batch axes of indices are {theirs}, but those of input are {ours}"
        rules.require(ours == theirs, "same_batch", "inputs.indices.shape", message, ours, theirs)
    rules.stop_if_broken()


def check_element_indices(rules: Rules, axis: int) -> int:
    """For indices that name one element each along an axis, and keep their own position along the others."""
    source, indices = movable(rules), rules.inputs["indices"]
    rules.dtype("indices", INTEGERS)
    axis = rules.axis("axis", axis, source.rank)
    if rules.rank("indices", source.rank):
        for other, (count, size) in enumerate(zip(indices.shape, source.shape)):
            message = f"axis {other} of indices has size {count}, but that of input only {size}"
            field = f"inputs.indices.shape[{other}]"
            rules.require(other == axis or count <= size, "indices_inside", field, message, f"at most {size}", count)
    return axis


def element_positions(indices: Array, axis: int) -> tuple[Array, ...]:
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def addressed_shape(rules: Rules, batch_dims: int = 0) -> tuple[int, ...]:
    """For indices whose last axis holds coordinates: the shape of all that they address. Stops a broken rule."""
    source, indices = movable(rules), rules.inputs["indices"]
    rules.dtype("indices", INTEGERS)
    rules.require(indices.rank, "rank", "inputs.indices.shape", "indices needs a last axis, for the coordinates")
    rules.stop_if_broken()
    _check_batch(rules, batch_dims, min(indices.rank - 1, source.rank))
    depth, most = indices.shape[-1], source.rank - batch_dims
    message = f"each index has {depth} coordinates, but input has {most} axes to address"
    rules.require(1 <= depth <= most, "index_depth", "inputs.indices.shape", message, f"1 to {most}", depth)
    rules.stop_if_broken()
    return indices.shape[:-1] + source.shape[batch_dims + depth :]


def _zeros(output: TensorInfo) -> Arrays:
    return {"output": np.zeros(output.shape, output.dtype.numpy)}


def _masked(values: Array, inside: Array, output: TensorInfo) -> Arrays:
    kept = values if inside.all() else np.where(inside, values, np.zeros((), values.dtype))
    return {"output": kept.reshape(output.shape)}


class Gather(_Gather[GatherParams]):
    """Takes whole slices along an axis, like numpy.take: the axes of indices replace that axis."""

    name = "gather"
    aliases = ("index_select", "embedding", "EMBEDDING_LOOKUP")
    params = GatherParams
    example = Example({"axis": 1}, {"input": TENSOR, "indices": {"shape": [2], "dtype": "int32", "data": [2, 0]}})

    def infer(self, rules: Rules, params: GatherParams) -> tuple[GatherParams, Infos]:
        source, indices = movable(rules), rules.inputs["indices"]
        rules.dtype("indices", INTEGERS)
        axis = rules.axis("axis", params.axis, source.rank)
        batch_dims = params.batch_dims + indices.rank if params.batch_dims < 0 else params.batch_dims
        _check_batch(rules, batch_dims, min(axis, indices.rank))
        shape = source.shape[:axis] + indices.shape[batch_dims:] + source.shape[axis + 1 :]
        check_rank(rules, len(shape), "inputs.indices.shape")
        return params.replace(axis=axis, batch_dims=batch_dims), {"output": with_shape(source, shape)}

    def reference(self, node: Node[GatherParams], inputs: Arrays) -> Arrays:
        values, axis, batch_dims = inputs["input"], node.params.axis, node.params.batch_dims
        indices, inside = placed(inputs["indices"], values.shape[axis], node.params)
        if not values.size:
            return _zeros(node.output)
        batch, outer = int(np.prod(values.shape[:batch_dims])), int(np.prod(values.shape[batch_dims:axis]))
        rows = values.reshape(batch, outer, values.shape[axis], -1)
        taken = rows[np.arange(batch)[:, None, None], np.arange(outer)[:, None], indices.reshape(batch, 1, -1)]
        return _masked(taken, inside.reshape(batch, 1, -1, 1), node.output)


class GatherElements(_Gather[GatherElementsParams]):
    """Takes one element for each index, which replaces that element's own position along the axis."""

    name = "gather_elements"
    aliases = ("take_along_dim",)
    params = GatherElementsParams
    example = Example(
        {"axis": 2}, {"input": TENSOR, "indices": {"shape": [2, 1, 2], "dtype": "int32", "data": [3, 0, 1, 1]}}
    )

    def infer(self, rules: Rules, params: GatherElementsParams) -> tuple[GatherElementsParams, Infos]:
        axis = check_element_indices(rules, params.axis)
        return params.replace(axis=axis), {"output": with_shape(rules.inputs["input"], rules.inputs["indices"].shape)}

    def reference(self, node: Node[GatherElementsParams], inputs: Arrays) -> Arrays:
        values, axis = inputs["input"], node.params.axis
        indices, inside = placed(inputs["indices"], values.shape[axis], node.params)
        if not values.size:
            return _zeros(node.output)
        return _masked(values[element_positions(indices, axis)], inside, node.output)


class GatherNd(_Gather[GatherNdParams]):
    """Takes the slices whose outer coordinates the last axis of indices holds."""

    name = "gather_nd"
    params = GatherNdParams
    example = Example({}, {"input": TENSOR, "indices": {"shape": [2, 2], "dtype": "int32", "data": [1, 2, 0, 1]}})

    def infer(self, rules: Rules, params: GatherNdParams) -> tuple[GatherNdParams, Infos]:
        shape = addressed_shape(rules, params.batch_dims)
        check_rank(rules, len(shape), "inputs.indices.shape")
        return params, {"output": rules.inputs["input"].replace(shape=shape, layout=None)}

    def reference(self, node: Node[GatherNdParams], inputs: Arrays) -> Arrays:
        values, batch_dims, depth = inputs["input"], node.params.batch_dims, inputs["indices"].shape[-1]
        sizes = values.shape[batch_dims : batch_dims + depth]
        indices, inside = placed(inputs["indices"], sizes, node.params)
        if not values.size:
            return _zeros(node.output)
        batch = int(np.prod(values.shape[:batch_dims]))
        coordinates = np.moveaxis(indices.reshape(batch, -1, depth), -1, 0)
        taken = values.reshape(batch, *sizes, -1)[(np.arange(batch)[:, None], *coordinates)]
        return _masked(taken, inside.all(-1).reshape(batch, -1, 1), node.output)


register("indexing", Gather(), GatherElements(), GatherNd())
