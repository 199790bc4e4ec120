"""Random operators. Every run draws the same numbers: those of the node's seed, or else of its name."""

import zlib
from collections.abc import Sequence

from opwright.core.dtypes import DType
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, require_rank
from opwright.importers.onnx.registry import ANY, translates
from opwright.importers.onnx.tensors import DTYPES


def _draws(node: NodeContext, shape: Sequence[int], dtype: DType, **params: object) -> Tensor:
    seed = int(node.get("seed", zlib.crc32(node.name.encode(errors="replace")))) % 2**32
    return node.op("random", {"seed": seed, "shape": shape, "dtype": dtype, **params})


def _result_of(node: NodeContext) -> tuple[Sequence[int], DType]:
    shape = node[0].shape if node.inputs else node.get("shape")
    return shape, DTYPES.get(node.get("dtype")) or node[0].dtype


@translates("RandomUniform RandomUniformLike", low=ANY, high=ANY, seed=ANY, shape=ANY, dtype=ANY)
def random_uniform(node: NodeContext) -> Tensor:
    return _draws(node, *_result_of(node), scale=node.get("high") - node.get("low"), offset=node.get("low"))


@translates("RandomNormal RandomNormalLike", mean=ANY, scale=ANY, seed=ANY, shape=ANY, dtype=ANY)
def random_normal(node: NodeContext) -> Tensor:
    return _draws(node, *_result_of(node), distribution="normal", scale=node.get("scale"), offset=node.get("mean"))


# ONNX's function body gives 1 with the probability 1 - p, against the operator's own description.
@translates("Bernoulli", seed=ANY, dtype=ANY)
def bernoulli(node: NodeContext) -> Tensor:
    shape, dtype = _result_of(node)
    wide = DType.FLOAT64 if node[0].dtype is DType.FLOAT64 else DType.FLOAT32
    return node.cast(node.op("less", a=_draws(node, shape, wide), b=node.cast(node[0], wide)), dtype)


@translates("Multinomial", sample_size=ANY, seed=ANY, dtype=ANY)
def multinomial(node: NodeContext) -> Tensor:
    require_rank(node[0], "its input", 2, 2)
    batch, classes = node[0].shape
    chances = node.op("softmax", {"axis": 1}, input=node.cast(node[0], DType.FLOAT64))
    # The last class takes whatever the others leave.
    bounds = node.slice(node.op("cumsum", {"axis": 1}, input=chances), 1, 0, classes - 1)
    draws = _draws(node, (batch, node.get("sample_size"), 1), DType.FLOAT64)
    passed = node.op("less_equal", a=node.reshape(bounds, (batch, 1, classes - 1)), b=draws)
    return node.sum(node.cast(passed, DTYPES[node.get("dtype")]), 2)
