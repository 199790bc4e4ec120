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
from opwright.backends.cpu.kernels.matmul_nibbles import (
    PLANES,
    WORD_WEIGHTS,
    RoundingArgs,
    blocks_in_a_step,
    matmul_nibbles,
    round_blocks,
)
from opwright.backends.cpu.plan import INPUT, NOWHERE, OUTPUT, Buffer, Code, Kernel, Plan, Step
from opwright.backends.cpu.planners.gemm.problem import ceil_div
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Node
from opwright.ops.linear.matmul_nbits import MatmulNbitsParams

# Every tile of columns reads a whole block of rows, which should stay in the second-level cache.
_ROWS_BYTES = 256 << 10


Product = Node[MatmulNbitsParams]


def _zero_points(node: Product) -> ZeroPoints:
    given = node.inputs.get("zero_point")
    return ZeroPoints.MIDDLE if not given else ZeroPoints.PACKED if given.dtype is DType.UINT8 else ZeroPoints.FLOATS


def _plan_floats(node: Product, plan: Plan) -> None:
    dtype, bits, depth = node.input.dtype, node.params.bits, node.input.shape[-1]
    _, blocks, block_bytes = node.inputs["weights"].shape
    rows, padded_depth = node.input.size // depth, blocks * block_bytes * 8 // bits
    lanes, vectors = step_bytes(bits, block_bytes * 8 // bits), rows * padded_depth // LANES
    spread = plan.temporary("<spread>", TensorInfo(shape=(rows, padded_depth), dtype=DType.FLOAT32))
    spreading = SpreadArgs(INPUT, spread, depth, padded_depth)
    plan.steps.append(Step(spread_fields(dtype, bits, lanes), spreading, rows, 3 * vectors))
    _add_tiles(node, plan, matmul_nbits(dtype, bits, lanes, _zero_points(node)), spread)


def _plan_nibbles(node: Product, plan: Plan) -> None:
    dtype, depth, (_, blocks, block_bytes) = node.input.dtype, node.input.shape[-1], node.inputs["weights"].shape
    rows, block_size = node.input.size // depth, 2 * block_bytes
    words = PLANES * blocks * block_size // WORD_WEIGHTS
    planes = plan.temporary("<rounded>", TensorInfo(shape=(rows, words), dtype=DType.FLOAT32))
    plan.steps.append(
        Step(round_blocks(dtype), RoundingArgs(INPUT, planes, depth, blocks, block_size), rows, rows * words)
    )
    _add_tiles(node, plan, matmul_nibbles(dtype, blocks_in_a_step(block_size), _zero_points(node)), planes)


def _add_tiles(node: Product, plan: Plan, code: Code, spread: Buffer) -> None:
    """`spread` is the temporary that holds the input in the kernel's order."""
    (rows, words), (columns, blocks, block_bytes) = plan.temporaries[spread.name].shape, node.inputs["weights"].shape
    given = node.inputs.get("zero_point")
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
        block_rows=max(_ROWS_BYTES // (4 * words * TILE_ROWS), 1) * TILE_ROWS,
    )
    items = ceil_div(rows, arguments.block_rows) * ceil_div(columns, TILE_COLUMNS)
    plan.steps.append(Step(code, arguments, items, 2 * rows * words // LANES * columns))


def _in_floats(node: Product) -> bool:
    return node.input.dtype in WIDENED and not node.params.quantize_input


def _in_integers(node: Product) -> bool:
    return node.input.dtype in WIDENED and node.params.quantize_input and node.params.bits == 4


KERNELS = [
    Kernel("matmul_nbits", ("matmul_nbits",), _in_floats, _plan_floats),
    Kernel("matmul_nibbles", ("matmul_nbits",), _in_integers, _plan_nibbles),
]
