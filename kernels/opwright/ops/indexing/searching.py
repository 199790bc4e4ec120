"""Operators that find elements by their values, so that the data decides the outputs' sizes."""

import math

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Int
from opwright.core.symbols import applied
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import OUTPUT, Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.movement.base import movable, with_shape
from opwright.ops.registry import register

_EXAMPLE = Example({}, {"input": {"shape": [3, 4], "dtype": "int32"}})


def _indices(*shape: int) -> TensorInfo:
    return TensorInfo.model_construct(shape=shape, dtype=DType.INT64)


class NonzeroParams(Params):
    axes_first: bool = by_convention(False, onnx=True)
    """Whether the output is [axes, elements], rather than [elements, axes]."""


class Nonzero(Operator[NonzeroParams]):
    """The int64 indices of the elements that are not a real 0, in row order. NaN is not 0."""

    name = "nonzero"
    aliases = ("argwhere",)
    params = NonzeroParams
    example = _EXAMPLE
    bounded_outputs = True

    def infer(self, rules: Rules, params: NonzeroParams) -> tuple[NonzeroParams, Infos]:
        source = movable(rules)
        shape = (source.rank, source.size) if params.axes_first else (source.size, source.rank)
        return params, {"output": _indices(*shape)}

    def reference(self, node: Node[NonzeroParams], inputs: Arrays) -> Arrays:
        found = np.argwhere(inputs["input"].astype(np.float64) != node.input.zero_point).astype(np.int64)
        return {"output": found.T if node.params.axes_first else found}


class UniqueParams(Params):
    axis: Int | None = None
    """The axis whose slices are compared. Left out, the elements are, and the output is a list."""
    sorted: bool = True
    """Whether the output ascends, rather than keeping the order in which its entries first appear."""


class Unique(Operator[UniqueParams]):
    """The different elements, or slices along an axis. All NaNs count as one value, the largest."""

    name = "unique"
    params = UniqueParams
    outputs = (
        OUTPUT,
        Port("indices", "Where each entry of the output first appears in the input."),
        Port("inverse_indices", "Where each entry of the input lies in the output."),
        Port("counts", "How often each entry of the output appears."),
    )
    example = _EXAMPLE
    bounded_outputs = True

    def infer(self, rules: Rules, params: UniqueParams) -> tuple[UniqueParams, Infos]:
        source = movable(rules)
        axis = None if params.axis is None else rules.axis("axis", params.axis, source.rank)
        output = with_shape(source, [source.size]) if axis is None else source
        listed = _indices(output.shape[axis or 0])
        outputs = {"output": output, "indices": listed, "inverse_indices": listed, "counts": listed}
        return params.replace(axis=axis), outputs

    def reference(self, node: Node[UniqueParams], inputs: Arrays) -> Arrays:
        axis = node.params.axis or 0
        values = inputs["input"].reshape(node.output.shape)
        comparable = np.moveaxis(values.astype(np.float64) if node.input.dtype.is_float else values, axis, 0)
        # Ranks stand in for the values, since NumPy takes two slices that hold NaN to differ.
        ranks = np.unique(comparable, return_inverse=True)[1].reshape(len(comparable), math.prod(comparable.shape[1:]))
        keys, along = (ranks.sum(1), None) if ranks.shape[1] <= 1 else (ranks, 0)
        _, first, inverse, counts = np.unique(keys, True, True, True, along)
        if not node.params.sorted:
            order = np.argsort(first)
            first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
        found = {"indices": first, "inverse_indices": inverse.reshape(-1), "counts": counts}
        return {"output": np.take(values, first, axis), **{port: it.astype(np.int64) for port, it in found.items()}}

    def work(self, node: Node[UniqueParams]) -> int:
        return (node.input.size + node.outputs["counts"].size) * (1 + applied(int.bit_length, node.input.size))


register("indexing", Nonzero(), Unique())
