"""Some outputs of a node as a node of their own, on which explain tries candidates, or takes a large node in tiles."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import TensorInfo
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Alternative, CauseKind, Cut, Node, Part, Region


def cut_info(info: TensorInfo, slices: Mapping[int, slice]) -> tuple[TensorInfo, Cut]:
    cut = tuple(slices.get(axis, slice(0, size)) for axis, size in enumerate(info.shape))
    if (whole := info.quantization) and whole.per_channel:
        channels = cut[(whole.axis or 0) % info.rank]
        points = whole.zero_point[channels] if len(whole.zero_point) > 1 else whole.zero_point
        info = info.replace(quantization=whole.replace(scale=whole.scale[channels], zero_point=points))
    return info.replace(shape=tuple(piece.stop - piece.start for piece in cut)), (*cut, ...)


def following(node: Node[Any], region: Region, followers: Mapping[int, Mapping[str, int]]) -> Part:
    """`followers` gives, for each output axis that may be cut, the axis of each input that runs with it."""
    infos, cuts = dict(node.inputs), {}
    for port, info in node.inputs.items():
        own = {ports[port] % info.rank: region[axis] for axis, ports in followers.items() if port in ports}
        if own := {axis: piece for axis, piece in own.items() if info.shape[axis] > 1}:
            infos[port], cuts[port] = cut_info(info, own)
    output, cut = cut_info(node.output, {axis: region[axis] for axis in followers})
    return Part(replace(node, inputs=infos, outputs={"output": output}), cuts, cut)


def broadcast_followers(node: Node[Any], axes: Iterable[int], ports: Iterable[str]) -> dict[int, dict[str, int]]:
    ranks, rank = {port: node.inputs[port].rank for port in ports if port in node.inputs}, node.output.rank
    return {axis: {port: axis - rank for port, own in ranks.items() if rank - axis <= own} for axis in axes}


def across(node: Node[Any], region: Region, axes: Iterable[int], ports: Iterable[str]) -> Part:
    """For output axes along which each index depends only on the same index of `ports`, which may broadcast."""
    return following(node, region, broadcast_followers(node, axes, ports))


def apart_from(node: Node[Any], region: Region, axes: Iterable[int]) -> Part:
    """For an operator that mixes the values of `input` only along these axes, and keeps its shape."""
    return across(node, region, set(range(node.input.rank)).difference(axes), ["input"])


def some_windows(node: Node[Any], region: Region, slides: tuple[Slide, ...]) -> Part | None:
    """For an operator with `padding`. All channels are kept."""
    assert node.input.layout
    axes, reads, writes, padding = node.input.axes, {}, {}, []
    if "N" in axes:
        reads[0] = writes[0] = region[0]
    for letter, slide in zip(node.input.layout.spatial, slides):
        axis = axes[letter]
        windows = writes[axis] = region[axis]
        first = windows.start * slide.stride - slide.before
        reach = (windows.stop - 1) * slide.stride - slide.before + slide.span
        if first >= slide.size or reach <= 0:
            return None
        reads[axis] = slice(max(first, 0), min(reach, slide.size))
        padding.append((max(-first, 0), slide.after))
    return _with_padding(node, reads, writes, padding)


def some_transposed_windows(node: Node[Any], region: Region, slides: tuple[Slide, ...]) -> Part:
    """The same where `slides` run over the output, with a window for each input cell."""
    assert node.input.layout
    axes, reads, writes, padding = node.input.axes, {}, {}, []
    if "N" in axes:
        reads[0] = writes[0] = region[0]
    for letter, slide in zip(node.input.layout.spatial, slides):
        cells = writes[axes[letter]] = region[axes[letter]]
        reaching = (cells.start + slide.before - slide.span + 1, cells.stop - 1 + slide.before)
        first, last = (min(max(cell // slide.stride, 0), slide.windows - 1) for cell in reaching)
        reads[axes[letter]] = slice(first, last + 1)
        padding.append((slide.before + cells.start - first * slide.stride, slide.after))
    return _with_padding(node, reads, writes, padding)


def _with_padding(
    node: Node[Any], reads: dict[int, slice], writes: dict[int, slice], padding: list[tuple[int, int]]
) -> Part:
    (source, read), (output, written) = cut_info(node.input, reads), cut_info(node.output, writes)
    params = node.params.replace(padding=tuple(padding))
    part = replace(node, params=params, inputs=node.inputs | {"input": source}, outputs={"output": output})
    return Part(part, {"input": read}, written)


def narrowed_part(part: Part, axis: int, indices: slice) -> Part:
    """With fewer indices along an axis that `input` and the output share, and that the part has whole."""
    (source, _), (output, _) = (cut_info(info, {axis: indices}) for info in (part.node.input, part.node.output))
    read, written = ((*cut[:axis], indices, *cut[axis + 1 :]) for cut in (part.inputs["input"], part.output))
    return Part(replace(part.node, inputs={"input": source}, outputs={"output": output}), {"input": read}, written)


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
