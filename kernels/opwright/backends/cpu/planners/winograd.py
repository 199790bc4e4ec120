"""Plans a model's inner 3x3 layers with Winograd's transform."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.gemm.arguments import TILE_ROWS, GemmArgs, MatrixOffsets, Run
from opwright.backends.cpu.kernels.winograd import POSITIONS, WinogradArgs, winograd_3x3
from opwright.backends.cpu.plan import ADDEND, INPUT, NOWHERE, OUTPUT, SCRATCH, Layer, Plan, Step
from opwright.backends.cpu.planners.gemm.blocking import even_blocks, in_odd_lines
from opwright.backends.cpu.planners.gemm.problem import Problem, Weights, ceil_div, plain_rows, times
from opwright.backends.cpu.planners.gemm.steps import by_rows, gemm_step
from opwright.backends.cpu.planners.gemm.weights import pack_bias
from opwright.backends.cpu.planners.output_stage import plan_stage
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import Array, DType
from opwright.core.memory import aligned_size
from opwright.core.settings import settings
from opwright.numerics.activations import NO_ACTIVATION
from opwright.ops.contract.operator import Node
from opwright.ops.convolution.params import groups_of, ordered_weights, slides_of

# With fewer channels the transforms cost more than they save.
_LEAST_CHANNELS = 32
# With fewer patches, fetching weights that are 16/9 as large takes longer than the products did.
_LEAST_PATCHES = 4 * TILE_ROWS
_CACHED_BYTES = 512 << 10
_MOST_BLOCK_PATCHES = 9 * TILE_ROWS


def _patches(node: Node[Any]) -> int:
    return node.output.extent("N") * ceil_div(node.output.extent("H"), 2) * ceil_div(node.output.extent("W"), 2)


def suits(node: Node[Any]) -> bool:
    """It rounds otherwise than a plain sum does, so it never serves a call, nor a tensor that somebody asks for."""
    if not (isinstance(node, Layer) and node.is_inner and node.input.dtype is DType.FLOAT32 and groups_of(node) == 1):
        return False
    plain = all((slide.window, slide.stride, slide.dilation) == (3, 1, 1) for slide in slides_of(node))
    wide = min(node.input.extent("C"), node.output.extent("C")) >= _LEAST_CHANNELS
    if not (plain and wide and node.scale == 1 and node.input.axes["C"] == 3):
        return False
    # A picture one pixel high would throw half of each patch away.
    return _LEAST_PATCHES <= _patches(node) <= node.output.size // node.output.extent("C") // 3


def _transformed(weights: Array) -> Array:
    """From [O, 3, 3, I] to [position, I, O], rounded once."""
    spread = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    taps = weights.transpose(1, 2, 3, 0).astype(np.float64, order="C")
    with np.errstate(invalid="ignore"):
        return np.tensordot(np.kron(spread, spread), taps.reshape(9, *taps.shape[2:]), 1).astype(np.float32)


def plan_winograd(node: Node[Any], plan: Plan) -> None:
    channels, columns, patches = node.input.extent("C"), node.output.extent("C"), _patches(node)
    # Weights that stay in the second-level cache share it with a small block. Others are fetched for each block.
    room = _CACHED_BYTES // (4 * POSITIONS) - channels * columns
    most = max(room // (channels + columns), _LEAST_PATCHES) if room > 0 else _MOST_BLOCK_PATCHES
    threads = settings().threads if patches >= 2 * _LEAST_PATCHES else 1
    block = even_blocks(patches, min(most, _MOST_BLOCK_PATCHES, ceil_div(patches, threads) + 5), TILE_ROWS, threads)

    line, row = (ceil_div(count, LANES) * LANES for count in (channels, columns))
    source_matrix, target_matrix = (in_odd_lines(block * count) for count in (line, row))
    target_at = 4 * POSITIONS * source_matrix
    end = aligned_size(target_at + 4 * POSITIONS * target_matrix)
    form, positions = (node.params.weights_layout, "winograd"), np.arange(POSITIONS)
    problem = Problem(
        name="winograd",
        source_port="input",
        source=SCRATCH,
        target=replace(SCRATCH, offset=target_at),
        image=plain_rows(POSITIONS * source_matrix, block, line),
        runs=[Run(0, 0, 0, channels)],
        rows=block,
        columns=columns,
        target_row=row,
        offsets=MatrixOffsets(
            source=times(positions, source_matrix), weights=positions, target=times(positions, target_matrix)
        ),
        channels=columns,
        weights=Weights("weights", POSITIONS, lambda weights: _transformed(ordered_weights(node, weights)), form),
    )
    operands = {port: node.inputs[port] for port in ("input", "weights")}
    bare = Node(node.operator, node.params.replace(activation=NO_ACTIVATION), operands, node.outputs)
    gemm = by_rows(gemm_step(bare, plan, problem, end), 1)

    stage, stage_arguments = plan_stage(node, plan, columns)
    height, width = slides_of(node)
    assert isinstance(gemm.arguments, GemmArgs)
    arguments = WinogradArgs(
        gemm=gemm.arguments,
        multiply=gemm.code,
        source=INPUT,
        target=OUTPUT,
        addend=ADDEND if ADDEND.name in node.inputs else NOWHERE,
        has_addend=ADDEND.name in node.inputs,
        bias=pack_bias(node, plan, columns, DType.FLOAT32),
        padding=plan.table(np.zeros(channels, np.float32)),
        channels=channels,
        height=height,
        width=width,
        patches=patches,
        block_patches=block,
        source_matrix=source_matrix,
        target_matrix=target_matrix,
        stage=stage_arguments,
    )
    blocks = ceil_div(patches, block)
    plan.steps.append(Step(winograd_3x3(stage), arguments, blocks, blocks * gemm.cost, gemm.scratch))
