"""A product with weights that are dequantised by blocks becomes one that reads them packed."""

from functools import partial

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.tensor import TensorInfo
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext
from opwright.ops.linear.matmul_nbits import BITS, LEAST_BLOCK


def _packed(dtype: DType, block: int, stored: Array) -> Array:
    """From [K, N] values to [N, blocks, bytes] of unsigned fields, lowest first."""
    fields = (stored.astype(np.int16) - dtype.limits[0]).astype(np.uint8).T
    fields = np.pad(fields, [(0, 0), (0, -fields.shape[1] % block)])
    fields = fields.reshape(len(fields), -1, block * dtype.bits // 8, 8 // dtype.bits)
    return np.asarray(np.bitwise_or.reduce(fields << np.arange(0, 8, dtype.bits, dtype=np.uint8), -1))


def packed_product(node: NodeContext, source: Tensor, weights: Tensor) -> Tensor | None:
    """None unless `weights` is a constant matrix of integers with a scale for each block of each column."""
    operation = node.builder.producer(weights)
    if not (operation and operation.name == "dequantize" and weights.is_constant and weights.rank == 2):
        return None
    stored, scale, point = operation.inputs["input"], operation.inputs.get("scale"), operation.inputs.get("zero_point")
    (block, width), dtype, (depth, columns) = operation.params.block_size or (0, 0), stored.dtype, weights.shape
    if not (
        scale and scale.dtype is source.dtype is weights.dtype and source.shape[-1:] == (depth,) and depth * columns
    ):
        return None
    if not (
        dtype.is_integer
        and dtype.bits in BITS
        and width == 1
        and LEAST_BLOCK <= block <= depth
        and block.bit_count() == 1
    ):
        return None
    info = TensorInfo(shape=(columns, scale.shape[0], block * dtype.bits // 8), dtype=DType.UINT8)
    inputs = {
        "weights": node.builder.derived(f"packed in blocks of {block}", info, partial(_packed, dtype, block), stored),
        "scale": node.permute(scale, (1, 0)),
    }
    # The fields are unsigned, so signed values move up by half their range, which is the operator's own zero point.
    if point or not dtype.limits[0]:
        points = node.cast(point, scale.dtype) if point else node.constant(0, scale.dtype)
        points = node.op("sub", a=points, b=node.constant(dtype.limits[0], scale.dtype))
        inputs["zero_point"] = node.permute(node.op("expand", {"shape": scale.shape}, input=points), (1, 0))
    return node.op("matmul_nbits", {"bits": dtype.bits, "block_size": block}, input=source, **inputs)
