"""A few outputs of a node as a node of their own, on which explain tries a candidate before the whole."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Alternative, CauseKind, Cut, Node, Part

_SIDE = 3


def _round(index: int, size: int, count: int) -> slice:
    start = max(min(index - count // 2, size - count), 0)
    return slice(start, min(start + count, size))


def _cut(info: TensorInfo, slices: dict[int, slice]) -> tuple[TensorInfo, Cut]:
    cut = tuple(slices.get(axis, slice(0, size)) for axis, size in enumerate(info.shape))
    return info.replace(shape=tuple(piece.stop - piece.start for piece in cut)), (*cut, ...)


def across(node: Node[Any], index: tuple[int, ...], axes: Iterable[int], ports: Iterable[str]) -> Part | None:
    """For output axes along which each index depends only on the same index of `ports`, which may broadcast."""
    infos, cuts, rank = {port: node.inputs[port] for port in ports}, {}, node.output.rank
    if any(info.quantization and info.quantization.per_channel for info in (*infos.values(), node.output)):
        return None
    slices = {axis: _round(index[axis], node.output.shape[axis], 2 * _SIDE) for axis in axes}
    for port, info in infos.items():
        own = {axis - rank + info.rank: piece for axis, piece in slices.items() if axis >= rank - info.rank}
        infos[port], cuts[port] = _cut(info, {axis: piece for axis, piece in own.items() if info.shape[axis] > 1})
    output, cut = _cut(node.output, slices)
    return Part(replace(node, inputs=node.inputs | infos, outputs={"output": output}), cuts, cut)


def first_rows(node: Node[Any], index: tuple[int, ...], port: str) -> Part:
    """For an output whose axis 0 is that of one input."""
    rows = {0: _round(index[0], node.output.shape[0], _SIDE)}
    (source, reads), (output, cut) = _cut(node.inputs[port], rows), _cut(node.output, rows)
    return Part(replace(node, inputs=node.inputs | {port: source}, outputs={"output": output}), {port: reads}, cut)


def few_windows(node: Node[Any], index: tuple[int, ...], slides: tuple[Slide, ...]) -> Part | None:
    """The windows round one output of one batch item, for an operator with `padding`."""
    assert node.input.layout
    axes, reads, writes, padding = node.input.axes, {}, {}, []
    if "N" in axes:
        reads[0] = writes[0] = _round(index[0], node.output.shape[0], 1)
    for letter, slide in zip(node.input.layout.spatial, slides):
        axis = axes[letter]
        windows = writes[axis] = _round(index[axis], slide.windows, _SIDE)
        first = windows.start * slide.stride - slide.before
        reach = (windows.stop - 1) * slide.stride - slide.before + slide.span
        if first >= slide.size or reach <= 0:
            return None
        reads[axis] = slice(max(first, 0), min(reach, slide.size))
        padding.append((max(-first, 0), slide.after))
    (source, read), (output, written) = _cut(node.input, reads), _cut(node.output, writes)
    params = node.params.replace(padding=tuple(padding))
    return Part(
        Node(node.operator, params, node.inputs | {"input": source}, {"output": output}), {"input": read}, written
    )


def filled_padding(node: Node[Any], kind: CauseKind, phrase: str, value: int | None) -> Alternative:
    """The declared padding as cells of the input: this stored value, or without one the nearest cell's."""
    assert node.input.layout
    pairs = dict(zip(node.input.layout.spatial, node.params.padding))
    widths = [pairs.get(letter, (0, 0)) for letter in node.input.layout.dimensions(node.input.rank)]

    def pad(values: Array) -> Array:
        return np.pad(values, widths, "edge") if value is None else np.pad(values, widths, constant_values=value)

    shape = tuple(size + sum(pair) for size, pair in zip(node.input.shape, widths))
    return Alternative(
        kind, "the padding held values", phrase, {"padding": 0}, {"input": {"shape": shape}}, edits={"input": pad}
    )
