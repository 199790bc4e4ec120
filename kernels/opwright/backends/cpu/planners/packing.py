"""Packs weights and biases into the order in which the register tiles read them."""

from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.product_args import TILE_COLUMNS, Word
from opwright.backends.cpu.plan import Buffer, HostStep, Packing, Plan, Step
from opwright.backends.cpu.planners.output_stage import per_channel
from opwright.backends.cpu.planners.problem import Problem, ceil_div
from opwright.backends.cpu.planners.strided import View, copy_steps
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import Array, DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Node


def weight_zero_points(node: Node[Any], port: str, arrays: Arrays) -> Array:
    """One, or one for each output channel."""
    quantization = node.inputs[port].quantization
    stated = quantization.zero_points if quantization else np.zeros(1)
    return arrays.get(f"{port}_zero_point", stated).reshape(-1).astype(np.int16)


def _quad_shift(node: Node[Any], port: str) -> int:
    return 128 if node.inputs[port].dtype is DType.UINT8 else 0


def has_weight_zeros(node: Node[Any], port: str) -> bool:
    return f"{port}_zero_point" in node.inputs or bool(
        (weight_zero_points(node, port, {}) != _quad_shift(node, port)).any()
    )


def pack_bias(node: Node[Any], plan: Plan, channels: int, dtype: DType) -> Buffer:
    zeros = per_channel(0, channels, dtype)
    if "bias" not in node.inputs:
        return plan.table(zeros)
    info, name = TensorInfo.of(zeros), "<bias>"
    steps: list[Step | HostStep] = [
        HostStep(lambda arrays: {name: per_channel(arrays["bias"], channels, dtype)}, ("bias",))
    ]
    if node.inputs["bias"].dtype is dtype and node.inputs["bias"].size == channels:
        packed = View.of(Buffer(name), info)
        steps = [
            *copy_steps(plan, View(Buffer("bias"), (channels,), (4,)), packed.narrow(0, 0, channels), 4),
            *copy_steps(
                plan,
                View(plan.table(zeros[:TILE_COLUMNS]), (TILE_COLUMNS,), (4,)),
                packed.narrow(0, channels, TILE_COLUMNS),
                4,
            ),
        ]
    return plan.packing(name, Packing(info, ("bias",), steps, (dtype, channels)))


def pack_weights(
    node: Node[Any], plan: Plan, problem: Problem, word: Word, panel_columns: int
) -> tuple[Buffer, Buffer, Buffer]:
    """Panels of whole vectors and then, for QUADS, each column's sum and each column's zero point."""
    weights, columns, name = problem.weights, problem.columns, f"<weights {problem.name}>"
    words, padded = ceil_div(problem.depth, word.elements), ceil_div(columns, LANES) * LANES
    terms = ceil_div(problem.channels + TILE_COLUMNS, 16) * 16 if word is Word.QUADS else 0
    size = weights.matrix_count * words * padded
    info = TensorInfo(shape=(size + 2 * terms,), dtype=word.sum)
    sources = tuple(port for port in (weights.port, f"{weights.port}_zero_point") if port in node.inputs)
    # The panels of full width, and the narrower one after them, as (first column, panels, columns in each).
    whole = (columns - 1) // panel_columns
    spans = [(0, whole, panel_columns), (whole * panel_columns, 1, columns - whole * panel_columns)]

    def pack(arrays: Arrays) -> Arrays:
        matrices, packed = weights.matrices(arrays[weights.port]), np.zeros(info.shape, word.sum.numpy)
        if word is not Word.FLOAT:
            zeros = weight_zero_points(node, weights.port, arrays)
            zeros = np.tile(zeros, problem.channels // len(zeros)).reshape(-1, 1, columns)
            shift = _quad_shift(node, weights.port)
            if word is Word.QUADS:
                sums = matrices.sum(1, np.int64, keepdims=True) - zeros.astype(np.int64) * problem.depth
                packed[size : size + sums.size] = sums.reshape(-1)
                packed[size + terms : size + terms + zeros.size] = (zeros - shift).reshape(-1)
            matrices = matrices.astype(np.int16) - (zeros if word is Word.PAIRS else shift)
        element = np.int8 if word is Word.QUADS else word.element.numpy
        filled = np.zeros((weights.matrix_count, words * word.elements, padded), element)
        filled[:, : problem.depth, :columns] = matrices
        by_matrix = packed[:size].view(element).reshape(weights.matrix_count, -1)
        for first, panels, width in spans:
            width = ceil_div(width, LANES) * LANES
            part = filled[:, :, first : first + panels * width].reshape(
                weights.matrix_count, words, word.elements, panels, width
            )
            stored = by_matrix[:, first * words * word.elements : (first + panels * width) * words * word.elements]
            stored[...] = part.transpose(0, 3, 1, 4, 2).reshape(stored.shape)
        return {name: packed}

    steps: list[Step | HostStep] = [HostStep(pack, sources)]
    if weights.view and node.inputs[weights.port].dtype is DType.FLOAT32:
        view, last, steps = weights.view, len(weights.view.shape) - 1, []
        for first, panels, width in spans:
            full = ceil_div(width, LANES) * LANES
            strides = (words * padded * 4, full * 4, words * full * 4, 4)
            stored = View(Buffer(name, first * words * 4), (weights.matrix_count, words, panels, full), strides)
            part = view.narrow(last, first, panels * width).unflatten(last, (panels, width))
            steps += copy_steps(plan, part, stored.narrow(3, 0, width).unflatten(1, view.shape[1:-1]), 4)
            spare = stored.narrow(3, width, full - width)
            steps += copy_steps(
                plan, View(plan.table(np.zeros(LANES, np.float32)), spare.shape, (0, 0, 0, 4)), spare, 4
            )
    form = (weights.form, node.inputs[weights.port], word, panel_columns, info.size)
    return (
        plan.packing(name, Packing(info, sources, steps, form)),
        Buffer(name, 4 * size),
        Buffer(name, 4 * (size + terms)),
    )
