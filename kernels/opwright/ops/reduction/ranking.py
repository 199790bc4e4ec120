"""Operators that rank values."""

import ml_dtypes
import numpy as np

from opwright.core.dtypes import INTEGERS, NUMERIC, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Int, OneInt
from opwright.core.symbols import applied
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, Port, value_port
from opwright.ops.indexing.indices import index_dtype, signed
from opwright.ops.movement.base import movable, with_shape
from opwright.ops.registry import register

_SCORES = {"shape": [2, 5], "dtype": "float32"}


class TopKParams(Params):
    k: OneInt
    axis: Int = -1
    largest: bool = True
    """Whether to take the largest values, rather than the smallest."""
    index_dtype: DType = by_convention(DType.INT32, onnx=DType.INT64, pytorch=DType.INT64)
    """The type of indices, unless that output states it."""


class InTopKParams(Params):
    k: OneInt
    ignore_epsilon: bool = by_convention(True, onnx=False, pytorch=False, tflite=False)
    """Whether a float score must exceed the target's by more than the type's epsilon to rank above it."""


class TopK(Operator[TopKParams]):
    """The k best values along an axis, best first. Among equals the lower index leads. NaN is the largest value."""

    name = "top_k"
    aliases = ("TOPK_V2",)
    params = TopKParams
    inputs = (INPUT, value_port("k"))
    outputs = (Port("values", "The best values."), Port("indices", "Where they lie along the axis."))
    example = Example({"k": 3}, {"input": _SCORES})

    def infer(self, rules: Rules, params: TopKParams) -> tuple[TopKParams, Infos]:
        source = movable(rules)
        rules.dtype("input", NUMERIC)
        axis = rules.axis("axis", params.axis, source.rank)
        size = source.shape[axis]
        message = f"k must be from 0 to the size of axis {axis}, {size}, not {params.k}"
        rules.require(0 <= params.k <= size, "k_in_axis", "params.k", message, f"0 to {size}", params.k)
        dtype = index_dtype(rules, "indices", params.index_dtype, size)
        values = with_shape(source, (*source.shape[:axis], params.k, *source.shape[axis + 1 :]))
        outputs = {"values": values, "indices": values.replace(dtype=dtype, quantization=None)}
        return params.replace(axis=axis, index_dtype=dtype), outputs

    def reference(self, node: Node[TopKParams], inputs: Arrays) -> Arrays:
        params, values = node.params, inputs["input"]
        if node.input.dtype.is_float:
            # Sorting puts NaN last, so for the largest values the row is sorted backwards instead of negated.
            values = values.astype(np.float64)
        keys = np.moveaxis(values, params.axis, -1)
        if params.largest:
            order = keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., : -params.k - 1 : -1]
        else:
            order = np.argsort(keys, kind="stable")
        indices = np.moveaxis(order[..., : params.k], -1, params.axis)
        best = np.take_along_axis(inputs["input"], indices, params.axis)
        return {"values": best, "indices": indices.astype(params.index_dtype.numpy)}

    def matters(self, node: Node[TopKParams], parameter: str) -> bool:
        return False

    def work(self, node: Node[TopKParams]) -> int:
        return node.input.size * applied(int.bit_length, node.input.shape[node.params.axis])


class InTopK(Operator[InTopKParams]):
    """uint8 1 for each row in which fewer than k scores exceed the target's. A target that is no class gives 0."""

    name = "in_top_k"
    aliases = ("TopKV",)
    params = InTopKParams
    inputs = (Port("predictions", "Scores, [N, classes]."), Port("targets", "A class for each row, [N]."))
    example = Example({"k": 2}, {"predictions": _SCORES, "targets": {"shape": [2], "dtype": "uint32", "data": [4, 1]}})

    def infer(self, rules: Rules, params: InTopKParams) -> tuple[InTopKParams, Infos]:
        predictions, targets = movable(rules, "predictions"), rules.inputs["targets"]
        rules.dtype("predictions", NUMERIC)
        rules.dtype("targets", INTEGERS)
        rules.at_least("k", params.k, 0)
        if rules.rank("predictions", 2) & rules.rank("targets", 1):
            rows = predictions.shape[0]
            message = f"there are {targets.size} targets for {rows} rows of predictions"
            rules.require(targets.size == rows, "target_count", "inputs.targets.shape", message, rows, targets.size)
        return params, {"output": targets.replace(dtype=DType.UINT8, quantization=None)}

    def reference(self, node: Node[InTopKParams], inputs: Arrays) -> Arrays:
        scores, targets = inputs["predictions"], signed(inputs["targets"])
        valid = (targets >= 0) & (targets < scores.shape[1])
        if not scores.size:
            return {"output": valid.astype(np.uint8)}
        wanted = np.take_along_axis(scores, np.where(valid, targets, 0)[:, None], 1)
        above = scores > wanted
        if node.inputs["predictions"].dtype.is_float and node.params.ignore_epsilon:
            epsilon = float(ml_dtypes.finfo(scores.dtype).eps)  # type: ignore[no-untyped-call]
            above = scores.astype(np.float64) - wanted.astype(np.float64) > epsilon
        return {"output": (valid & (above.sum(1) < node.params.k)).astype(np.uint8)}

    def matters(self, node: Node[InTopKParams], parameter: str) -> bool:
        return node.inputs["predictions"].dtype.is_float


register("ranking", TopK(), InTopK())
