"""Packs weights and biases into the order in which the micro-kernel reads them."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.kernels.elementwise import map_cast
from opwright.backends.cpu.kernels.gemm.arguments import TILE_COLUMNS, Word
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.plan import Buffer, HostStep, Packing, Plan, Step
from opwright.backends.cpu.planners.broadcasting import Source, add_map
from opwright.backends.cpu.planners.gemm.problem import Problem, ceil_div
from opwright.backends.cpu.planners.output_stage import per_channel
from opwright.backends.cpu.planners.strided import View, copy_steps
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import Array, DType
from opwright.core.symbols import upper_bound
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Node


class PackedWeights(NamedTuple):
    """Three parts of one buffer. Only QUADS has the last two, with an entry for each output channel."""

    panels: Buffer
    column_sums: Buffer
    zero_points: Buffer


class _Panels(NamedTuple):
    """Neighbouring panels of one width."""

    first_column: int
    number: int
    columns: int

    @property
    def width(self) -> int:
        return ceil_div(self.columns, LANES) * LANES


class _Layout(NamedTuple):
    """Of the packed buffer, in words."""

    name: str
    word: Word
    matrices: int
    words: int
    groups: tuple[_Panels, _Panels]
    """The panels of full width, and the last, which may be narrower."""
    channel_words: int

    @property
    def columns(self) -> int:
        return sum(panels.number * panels.width for panels in self.groups)

    @property
    def panel_words(self) -> int:
        return self.matrices * self.words * self.columns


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
    if "bias" not in node.inputs:
        return plan.table(per_channel(0, upper_bound(channels), dtype))
    zeros = per_channel(0, channels, dtype)
    info, name = TensorInfo.of(zeros), "<bias>"
    steps: list[Step | HostStep] = [
        HostStep(lambda arrays: {name: per_channel(arrays["bias"], channels, dtype)}, ("bias",))
    ]
    if node.inputs["bias"].dtype is dtype and node.inputs["bias"].size == channels:
        packed, spare = View.of(Buffer(name), info), View(plan.table(zeros[:TILE_COLUMNS]), (TILE_COLUMNS,), (4,))
        steps = [
            *copy_steps(plan, View(Buffer("bias"), (channels,), (4,)), packed.narrow(0, 0, channels), 4),
            *copy_steps(plan, spare, packed.narrow(0, channels, TILE_COLUMNS), 4),
        ]
    return plan.packing(name, Packing(info, ("bias",), steps, (dtype, channels)))


def pack_weights(node: Node[Any], plan: Plan, problem: Problem, word: Word, panel_columns: int) -> PackedWeights:
    weights, whole = problem.weights, (problem.columns - 1) // panel_columns
    last = _Panels(whole * panel_columns, 1, problem.columns - whole * panel_columns)
    layout = _Layout(
        name=f"<weights {problem.name}>",
        word=word,
        matrices=weights.matrix_count,
        words=ceil_div(problem.depth, word.elements),
        groups=(_Panels(0, whole, panel_columns), last),
        channel_words=ceil_div(problem.channels + TILE_COLUMNS, 16) * 16 if word is Word.QUADS else 0,
    )
    sources = tuple(port for port in (weights.port, f"{weights.port}_zero_point") if port in node.inputs)
    info = TensorInfo(shape=(layout.panel_words + 2 * layout.channel_words,), dtype=word.sum)
    form = (weights.form, node.inputs[weights.port], word, panel_columns, info.size)
    packing = Packing(info, sources, [HostStep(partial(_pack_in_numpy, node, problem, layout), sources)], form)
    if weights.view and word is Word.FLOAT and (dtype := node.inputs[weights.port].dtype) in WIDENED:
        packing = _by_kernels(plan, packing, weights.view, dtype, layout)
    return PackedWeights(
        plan.packing(layout.name, packing),
        Buffer(layout.name, 4 * layout.panel_words),
        Buffer(layout.name, 4 * (layout.panel_words + layout.channel_words)),
    )


def _by_kernels(plan: Plan, packing: Packing, view: View, dtype: DType, layout: _Layout) -> Packing:
    """Float weights are only moved, and then widened if they have 16 bits. Kernels do that faster than NumPy."""
    moved = layout.name if dtype is DType.FLOAT32 else f"{layout.name} in {dtype}"
    steps: list[Step | HostStep] = [
        step for panels in layout.groups for step in _copy_panels(plan, view, moved, dtype.itemsize, layout, panels)
    ]
    if dtype is DType.FLOAT32:
        return packing._replace(steps=steps)
    shape, widen = packing.info.shape, map_cast(dtype, DType.FLOAT32, False)
    add_map(replace(plan, steps=steps), widen, shape, [Source(Buffer(moved), shape)], target=Buffer(layout.name))
    return packing._replace(steps=steps, temporaries=((moved, packing.info.replace(dtype=dtype)),))


def _copy_panels(plan: Plan, view: View, target: str, itemsize: int, layout: _Layout, panels: _Panels) -> list[Step]:
    words, last = layout.words, len(view.shape) - 1
    strides = tuple(step * itemsize for step in (words * layout.columns, panels.width, words * panels.width, 1))
    shape = (layout.matrices, words, panels.number, panels.width)
    stored = View(Buffer(target, panels.first_column * words * itemsize), shape, strides)
    given = view.narrow(last, panels.first_column, panels.number * panels.columns)
    used = stored.narrow(3, 0, panels.columns).unflatten(1, view.shape[1:-1])
    spare = stored.narrow(3, panels.columns, panels.width - panels.columns)
    zeros = View(plan.table(np.zeros(LANES, np.float32)), spare.shape, (0, 0, 0, itemsize))
    return [
        *copy_steps(plan, given.unflatten(last, (panels.number, panels.columns)), used, itemsize),
        *copy_steps(plan, zeros, spare, itemsize),
    ]


def _pack_in_numpy(node: Node[Any], problem: Problem, layout: _Layout, arrays: Arrays) -> Arrays:
    port, word = problem.weights.port, layout.word
    matrices = problem.weights.matrices(arrays[port])
    packed = np.zeros(layout.panel_words + 2 * layout.channel_words, word.sum.numpy)
    panels, column_sums, zero_points = np.split(packed, np.cumsum([layout.panel_words, layout.channel_words]))
    if not word.sum.is_float:
        zeros, shift = weight_zero_points(node, port, arrays), _quad_shift(node, port)
        zeros = np.tile(zeros, problem.channels // len(zeros)).reshape(-1, 1, problem.columns)
        if word is Word.QUADS:
            sums = matrices.sum(1, np.int64, keepdims=True) - zeros.astype(np.int64) * problem.depth
            column_sums[: sums.size], zero_points[: zeros.size] = sums.reshape(-1), (zeros - shift).reshape(-1)
        matrices = matrices.astype(np.int16) - (zeros if word is Word.PAIRS else shift)
    _fill_panels(panels.view(np.int8 if word is Word.QUADS else word.element.numpy), matrices, layout)
    return {layout.name: packed}


def _fill_panels(stored: Array, matrices: Array, layout: _Layout) -> None:
    """From [matrix, K, columns] to [matrix, panel, word, column, element of the word]."""
    elements, depth = layout.word.elements, layout.words * layout.word.elements
    padded = np.zeros((layout.matrices, depth, layout.columns), stored.dtype)
    padded[:, : matrices.shape[1], : matrices.shape[2]] = matrices
    for panels in layout.groups:
        first, stop = panels.first_column, panels.first_column + panels.number * panels.width
        part = padded[:, :, first:stop].reshape(layout.matrices, layout.words, elements, panels.number, panels.width)
        place = stored.reshape(layout.matrices, -1)[:, first * depth : stop * depth]
        place[...] = part.transpose(0, 3, 1, 4, 2).reshape(place.shape)
