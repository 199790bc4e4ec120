"""Weights of 2, 4 or 8 bits with a scale for each block. They stay as the file packs them."""

from opwright.core.dtypes import DType
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, axis_of, require, require_rank
from opwright.importers.onnx.registry import ANY, contributed

_BITS = (2, 4, 8)
_INT8_ACCURACY = 4


@contributed(
    "MatMulNBits",
    (3, 6),
    {"K": int, "N": int, "block_size": int, "bits": 4, "accuracy_level": 0, "weight_prepacked": 0},
    required=("K", "N", "block_size"),
    refused_inputs={4: "g_idx"},
    bits=_BITS,
    accuracy_level=ANY,
    weight_prepacked=(0,),
)
def matmul_nbits(node: NodeContext) -> Tensor:
    depth, columns, block, bits = map(node.get, ("K", "N", "block_size", "bits"))
    require(node[0].shape[-1:] == (depth,), f"K is {depth}, but its input is {list(node[0].shape)}")
    require(block > 0, f"block_size must be positive, not {block}")

    def flat(tensor: Tensor | None) -> Tensor | None:
        return tensor and node.reshape(tensor, [tensor.info.size])

    weights = node.reshape(node[1], (columns, -(-depth // block), block * bits // 8))
    tables = {"scale": flat(node[2]), "zero_point": flat(node.optional(3)), "bias": node.optional(5)}
    # accuracy_level is the least precision that is acceptable. We go below the input's own only where that is faster.
    quantize_input = node.get("accuracy_level") == _INT8_ACCURACY and bits == 4
    params = {"bits": bits, "block_size": block, "quantize_input": quantize_input}
    return node.op("matmul_nbits", params, input=node[0], weights=weights, **tables)


def _unpacked(node: NodeContext, packed: Tensor, bits: int) -> Tensor:
    """The fields of each byte along the last axis, lowest first."""
    shifts = node.constant(list(range(0, 8, bits)), DType.UINT8)
    fields = node.op("shift_right", a=node.reshape(packed, (*packed.shape, 1)), b=shifts)
    fields = node.op("bitwise_and", a=fields, b=node.constant(2**bits - 1, DType.UINT8))
    return node.reshape(fields, (*packed.shape[:-1], packed.shape[-1] * 8 // bits))


@contributed(
    "GatherBlockQuantized", (3, 4), {"gather_axis": 0, "quantize_axis": 1, "block_size": 128, "bits": 4}, bits=_BITS
)
def gather_block_quantized(node: NodeContext) -> Tensor:
    table, indices, rank = node[0], node[1], node[0].rank
    gathered, blocked = (axis_of(node.get(name), rank) for name in ("gather_axis", "quantize_axis"))
    require_rank(node[2], "its scales", rank, rank)
    bits, block = node.get("bits"), node.get("block_size") or table.shape[blocked]
    packed = table.dtype is DType.UINT8 and bits < 8
    require(not packed or gathered < blocked == rank - 1, "packed bytes must have their blocks along the last axis")
    rows = node.reshape(indices, [indices.info.size])

    def picked(tensor: Tensor, places: Tensor) -> Tensor:
        """An index that is out of range gets a scale of 0."""
        shape = [1 if axis != gathered else table.shape[axis] for axis in range(rank)]
        if places is rows and tensor.shape[gathered] == 1:
            tensor = node.op("expand", {"shape": shape}, input=tensor)
        return node.op("gather", {"axis": gathered, "out_of_range": "skip"}, input=tensor, indices=places)

    stored, places = picked(table, rows), rows
    if gathered == blocked:
        # The block of each index stands in for it, and each row is then a block of its own.
        places, block = _blocks_of(node, rows, table.shape[blocked], block), 1
    scales, points = picked(node[2], places), (given := node.optional(3)) and picked(given, places)
    if packed:
        stored = _unpacked(node, stored, bits)
        points = points and node.slice(_unpacked(node, points, bits), rank - 1, 0, scales.shape[-1])
    blocks = [-(-size // block) if axis == blocked else size for axis, size in enumerate(stored.shape)]
    if points is None and table.dtype is DType.UINT8:
        points = node.op("fill", {"shape": blocks, "value": 2 ** (bits - 1), "dtype": DType.UINT8})
    scales = node.op("expand", {"shape": blocks}, input=scales)
    real = node.op("dequantize", {"axis": blocked, "block_size": block}, input=stored, scale=scales, zero_point=points)
    return node.reshape(real, (*real.shape[:gathered], *indices.shape, *real.shape[gathered + 1 :]))


def _blocks_of(node: NodeContext, indices: Tensor, size: int, block: int) -> Tensor:
    """The block that each index lies in. One that is out of range stays so."""
    whole = node.op("floor_div", a=node.positions(size), b=node.constant(block, DType.INT64))
    # gather gives 0 for an index that it skips, so the blocks are counted from their end while it runs.
    past_end = node.constant(-(-size // block), DType.INT64)
    from_end = node.op("gather", {"out_of_range": "skip"}, input=node.op("sub", a=whole, b=past_end), indices=indices)
    return node.op("add", a=from_end, b=past_end)
