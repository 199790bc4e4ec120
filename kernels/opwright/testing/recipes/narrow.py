"""Cases for narrow types and block scales: scaled products, packed weights, casts and block quantisation."""

from collections.abc import Sequence

import numpy as np

from opwright.core.dtypes import FLOATS, Array, DType
from opwright.testing.recipes.draft import Draft, recipe
from opwright.testing.recipes.values import SPECIAL, TIES, allows_special, plain, put

BLOCK_TAIL = "the last block is short"


def blocked_length(draft: Draft, block: int) -> int:
    """A few blocks, the last of which is now and then short."""
    most, multiple = max(draft.limits.max_channels // block, 2), draft.limits.channel_multiple
    length = block * draft.between(1, 1 + round(most * draft.growth))
    if draft.chance(0.35) and block > multiple:
        length -= draft.pick(multiple, (block - 1) // multiple * multiple, block // 2 // multiple * multiple)
    if length % block:
        draft.aims.append(BLOCK_TAIL)
    return length


def every_value(dtype: DType) -> Array:
    """The finite values of a type of at most 8 bits, in order."""
    values = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(np.float64)
    return np.unique(values[np.isfinite(values)])


def put_operand(draft: Draft, port: str) -> None:
    """4- and 2-bit types take every value, and 8-bit floats those of a tensor that was scaled to fit."""
    info = draft.inputs[port]
    if info.dtype.bits < 8:
        put(draft, port, draft.numbers.choice(every_value(info.dtype), info.shape))
    else:
        put(draft, port, plain(draft, port, draft.pick(1, 1, 8) if info.dtype.is_narrow else 1))


def put_scales(draft: Draft, port: str, shape: Sequence[int], dtype: DType = DType.FLOAT32) -> None:
    """Neighbouring blocks get unlike scales, so that a kernel which takes the wrong one fails."""
    info = draft.tensor(port, shape, dtype)
    put(draft, port, 2.0 ** draft.numbers.uniform(-4, 0, info.shape))


def is_scaled(draft: Draft, ports: tuple[str, str]) -> bool:
    dtypes = [draft.stated(port).dtype for port in ports]
    return any(it and it.is_narrow for it in dtypes) or any(f"{port}_scale" in draft.call.inputs for port in ports)


def scaled_operands(draft: Draft, shapes: dict[str, list[int]], depth_axes: tuple[int, int]) -> None:
    """Scales and zero points are drawn where the call names them: a block each with `block_size`, else a row each."""
    block, first = draft.given.get("block_size"), next(iter(shapes))
    for (port, shape), axis in zip(shapes.items(), depth_axes):
        info = draft.tensor(port, shape, draft.stated(first).dtype or DType.FLOAT32)
        put_operand(draft, port)
        table = list(info.shape)
        table[axis] = -(-table[axis] // block) if block else 1
        if f"{port}_scale" in draft.call.inputs:
            put_scales(draft, f"{port}_scale", table)
        if f"{port}_zero_point" in draft.call.inputs:
            draft.tensor(f"{port}_zero_point", table, info.dtype)
            put_operand(draft, f"{port}_zero_point")
    if "bias" in draft.call.inputs:
        second = draft.inputs[list(shapes)[1]]
        draft.tensor("bias", [second.shape[-3 - depth_axes[1]]], DType.FLOAT32)


@recipe("matmul_nbits")
def packed_product(draft: Draft) -> None:
    bits, dtype = (
        draft.param("bits", draft.pick(4, 4, 4, 2, 8)),
        draft.dtype(options=(DType.FLOAT32, DType.FLOAT32, DType.FLOAT16)),
    )
    columns, blocks, block_bytes = draft.stated("weights").shape or (draft.channels(2), 0, 0)
    block = draft.param("block_size", block_bytes * 8 // bits or draft.pick(16, 32, 32, 64, 128))
    depth = (draft.stated().shape or [blocks * block or blocked_length(draft, block)])[-1]
    blocks = -(-depth // block)
    draft.tensor("input", [draft.pick(1, draft.size()), depth], dtype)
    draft.tensor("weights", [columns, blocks, block * bits // 8], DType.UINT8)
    put_scales(draft, "scale", [columns, blocks], dtype)
    if "zero_point" in draft.call.inputs or draft.chance(0.4):
        packed = draft.stated("zero_point").dtype in (None, DType.UINT8)
        draft.tensor("zero_point", [columns, -(-blocks * bits // 8) if packed else blocks], DType.UINT8)
    if "bias" in draft.call.inputs or draft.chance(0.3):
        draft.tensor("bias", [columns], dtype)


def put_rounding_edges(draft: Draft, target: DType, scale: Array | float = 1) -> None:
    """Values of a narrow type, the ties between them, their neighbours, and some beyond the largest."""
    info, values = draft.inputs["input"], every_value(target)
    ties = (values[1:] + values[:-1]) / 2
    edges = np.concatenate(
        [values, ties, ties * (1 + 2**-7), ties * (1 - 2**-7), values[[0, -1]] * 1.1, values[[0, -1]] * 4]
    )
    if target.is_float and target.bits == 8 and allows_special(draft, compares=False) and draft.chance(0.2):
        draft.aims.append(SPECIAL)
        edges = np.concatenate([edges, np.repeat([np.inf, -np.inf, np.nan], len(edges) // 20)])
    draft.aims.append(TIES)
    put(draft, "input", draft.numbers.choice(edges, info.shape) * scale)


def draw_block_scales(draft: Draft, shape: list[int], dtype: DType) -> Array:
    """The input of quantize or dequantize, with the scales that the call names. Gives each value's own scale."""
    block, axis = max(draft.given.get("block_size") or [0]), draft.param("axis", len(shape) - 1)
    if block and draft.stated().shape is None:
        shape[axis] = blocked_length(draft, block)
    shape = list(draft.tensor("input", shape, dtype).shape)
    table = [*shape[:axis], -(-shape[axis] // block), *shape[axis:][1:]] if block else [shape[axis]]
    info = draft.tensor("scale", table, dtype if dtype in FLOATS else DType.FLOAT32)
    # Powers of two keep ties exact.
    scales = put(draft, "scale", 2.0 ** draft.numbers.integers(-4, 2, info.shape)).astype(np.float64)
    if info.shape != tuple(table):
        return scales.reshape(-1)[:1].reshape(())
    if block:
        return np.asarray(np.take(scales, np.arange(shape[axis]) // block, axis))
    return scales.reshape([-1 if index == axis % len(shape) else 1 for index in range(len(shape))])
