"""Quantised weights in a float model, which runs on their real values. Packed ones stay packed where they can."""

import math
from functools import partial

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.core.status import refusal
from opwright.core.tensor import Quantization, TensorInfo
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.registry import builtin
from opwright.importers.tflite.tensors import NEGLIGIBLE_SCALE, PACKED_BITS, signed_fields
from opwright.ops.linear.matmul_nbits import LEAST_BLOCK

# For weights with one scale a row, which is then repeated for each block.
_LONGEST_BLOCK = 128


def scaled(weights: Tensor) -> Tensor:
    """To LiteRT, 8-bit weights without a scale have the scale 0."""
    unscaled = weights.dtype in EIGHT_BIT and not weights.info.quantization
    return weights.tagged(quantization=Quantization(scale=(NEGLIGIBLE_SCALE,))) if unscaled else weights


def real_weights(node: NodeContext, weights: Tensor, dtype: DType) -> Tensor:
    """LiteRT reads them as int8 with no zero point, even from the UINT8 tensors that TensorFlow 1 wrote."""
    if not (dtype.is_float and weights.dtype in EIGHT_BIT):
        return weights
    quantization = scaled(weights).info.quantization
    signed = weights.tagged(quantization=None)
    if signed.dtype is DType.UINT8:
        signed = node.inner("cast", {"dtype": DType.INT8, "overflow": "wrap"}, input=signed)
    symmetric = signed.tagged(quantization=quantization and quantization.replace(zero_point=(0,)))
    return node.inner("dequantize", {"dtype": dtype}, input=symmetric)


def _row_scales(node: NodeContext, index: int) -> Array:
    """[rows, blocks] for an input that has one scale, one for each row, or one for each block of a row."""
    tensor, rows = node.file_inputs[index], node[index].shape[0]
    if tensor and tensor.blocks:
        size, depth = tensor.blocks.size, node[index].info.size // max(rows, 1)
        if size < 1 or depth % size or tensor.blocks.scales.size != rows * depth // size:
            message = f"{tensor.blocks.scales.size} scales for blocks of {size} do not fit {list(tensor.shape)}"
            raise refusal("scale_count", f"inputs[{index}]", message)
        return tensor.blocks.scales.reshape(rows, -1)
    quantization = node[index].info.quantization
    if quantization and quantization.per_channel and quantization.axis:
        raise unsupported(f"the scales of input {index} must run along its first axis", f"inputs[{index}]")
    scales = quantization.scales if quantization else np.zeros(1, np.float32)
    return np.broadcast_to(np.where(scales == NEGLIGIBLE_SCALE, 0, scales)[:, None], (rows, 1))


def _scale_table(node: NodeContext, index: int, scales: Array) -> Tensor:
    info, source = TensorInfo(shape=scales.shape, dtype=DType.FLOAT32), node.packed_inputs.get(index, node[index])
    return node.builder.derived("scales", info, lambda _: np.ascontiguousarray(scales, np.float32), source)


def _unsigned_blocks(bits: int, depth: int, info: TensorInfo, data: Array) -> Array:
    """As matmul_nbits has them: from the middle of the range, with each row padded to whole blocks."""
    rows, middle, shifts = info.shape[0], 1 << (bits - 1), np.arange(0, 8, bits, dtype=np.uint8)
    if info.size * 8 == rows * depth * bits:
        return np.asarray(data ^ np.bitwise_or.reduce(middle << shifts)).reshape(info.shape)
    fields = np.full((rows, info.size // rows * len(shifts)), middle, np.uint8)
    fields[:, :depth] = signed_fields(data, bits, (rows, depth)) + middle
    return np.asarray(np.bitwise_or.reduce(fields.reshape(*info.shape, -1) << shifts, -1))


def packed_product(node: NodeContext, source: Tensor) -> Tensor | None:
    """The product of a FULLY_CONNECTED with its bias, if its weights are packed and its input is float32."""
    tensor = node.file_inputs[1]
    if not (tensor and 1 in node.packed_inputs and source.dtype is DType.FLOAT32 and node[1].info.size):
        if tensor and tensor.blocks:
            raise unsupported("scales in blocks need packed weights and a float32 input", "inputs[1]")
        return None
    (rows, depth), bits, scales = tensor.shape, PACKED_BITS[tensor.type], _row_scales(node, 1)
    block = max(min(1 << (depth - 1).bit_length(), _LONGEST_BLOCK), LEAST_BLOCK)
    if tensor.blocks and (block := math.gcd(tensor.blocks.size, _LONGEST_BLOCK)) < LEAST_BLOCK:
        raise unsupported(f"blocks of {tensor.blocks.size} are no multiple of {LEAST_BLOCK}", "inputs[1]")
    info = TensorInfo(shape=(rows, -(-depth // block), block * bits // 8), dtype=DType.UINT8)
    weights = node.builder.derived("blocks", info, partial(_unsigned_blocks, bits, depth, info), node.packed_inputs[1])
    repeats = info.shape[1] // scales.shape[1]
    scale = node.inner(
        "expand", {"shape": (*scales.shape, repeats)}, input=node.unsqueezed(_scale_table(node, 1, scales), 2)
    )
    inputs = {"weights": weights, "scale": node.builder.reshape(scale, info.shape[:2]), "bias": node.optional(2)}
    return node.inner("matmul_nbits", {"bits": bits}, input=source, **inputs)


@builtin("EMBEDDING_LOOKUP", takes=("blocks",))
def _embedding_lookup(node: NodeContext) -> Tensor:
    """Only the rows that are looked up become real values."""
    table, tensor, dtype = node.stored(1), node.file_inputs[1], node.declared[0].dtype
    if not (tensor and dtype.is_float and table.dtype in EIGHT_BIT and table.rank and table.info.size):
        return node.inner("gather", input=table, indices=node[0])
    rows, shape, bits = table.shape[0], (*node[0].shape, *table.shape[1:]), PACKED_BITS.get(tensor.type, 8)
    if 1 in node.packed_inputs and table.info.size // rows * bits % 8 == 0:
        table = node.packed_inputs[1]
    else:
        bits = 8
    found = node.inner("gather", input=node.builder.reshape(table, (rows, -1)), indices=node[0])
    # Shifting a field to the top of a word and back gives it its sign.
    words = node.unsqueezed(node.cast(found, DType.INT32), -1)
    raised = node.inner("shift_left", a=words, b=node.builder.constant(range(32 - bits, 23, -bits), DType.INT32))
    values = node.cast(
        node.inner("shift_right", a=raised, b=node.builder.constant(32 - bits, DType.INT32)), DType.FLOAT32
    )
    scales = node.inner("gather", input=_scale_table(node, 1, _row_scales(node, 1)), indices=node[0])
    in_blocks = node.builder.reshape(values, (*scales.shape, node[1].info.size // rows // scales.shape[-1]))
    real = node.inner("mul", a=in_blocks, b=node.unsqueezed(scales, -1))
    return node.cast(node.builder.reshape(real, shape), dtype)


@builtin("DENSIFY")
def _densify(node: NodeContext) -> Tensor:
    """A sparse constant is made dense when it is read."""
    return node[0]
