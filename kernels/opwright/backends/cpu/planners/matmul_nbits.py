"""Plans products with packed weights."""

from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.kernels.matmul_nbits import (
    TILE_COLUMNS,
    TILE_ROWS,
    NbitsArgs,
    SpreadArgs,
    ZeroPoints,
    matmul_nbits,
    spread_fields,
    step_bytes,
)
from opwright.backends.cpu.plan import INPUT, NOWHERE, OUTPUT, Buffer, Kernel, Plan, Step
from opwright.backends.cpu.planners.gemm.problem import ceil_div
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Node
from opwright.ops.linear.matmul_nbits import MatmulNbitsParams

# Every tile of columns reads a whole block of rows, which should stay in the second-level cache.
_ROWS_BYTES = 256 << 10


def _plan(node: Node[MatmulNbitsParams], plan: Plan) -> None:
    dtype, bits, depth = node.input.dtype, node.params.bits, node.input.shape[-1]
    columns, blocks, block_bytes = node.inputs["weights"].shape
    rows, padded_depth = node.input.size // depth, blocks * block_bytes * 8 // bits
    lanes, vectors = step_bytes(bits, block_bytes * 8 // bits), rows * padded_depth // LANES
    spread = plan.temporary("<spread>", TensorInfo(shape=(rows, padded_depth), dtype=DType.FLOAT32))
    spreading = SpreadArgs(INPUT, spread, depth, padded_depth)
    plan.steps.append(Step(spread_fields(dtype, bits, lanes), spreading, rows, 3 * vectors))

    given = node.inputs.get("zero_point")
    kind = ZeroPoints.MIDDLE if not given else ZeroPoints.PACKED if given.dtype is DType.UINT8 else ZeroPoints.FLOATS
    arguments = NbitsArgs(
        spread=spread,
        target=OUTPUT,
        weights=Buffer("weights"),
        scales=Buffer("scale"),
        zero_points=Buffer("zero_point") if given else NOWHERE,
        zero_points_row=given.size // columns if given else 0,
        # A load of no lanes from an address that is not mapped would be slow.
        bias=Buffer("bias" if "bias" in node.inputs else "scale"),
        has_bias="bias" in node.inputs,
        rows=rows,
        columns=columns,
        blocks=blocks,
        block_bytes=block_bytes,
        block_rows=max(_ROWS_BYTES // (4 * padded_depth * TILE_ROWS), 1) * TILE_ROWS,
    )
    items = ceil_div(rows, arguments.block_rows) * ceil_div(columns, TILE_COLUMNS)
    plan.steps.append(Step(matmul_nbits(dtype, bits, lanes, kind), arguments, items, 2 * vectors * columns))


KERNELS = [Kernel("matmul_nbits", ("matmul_nbits",), lambda node: node.input.dtype in WIDENED, _plan)]
