"""Permutations and the four block operators, as strided copies."""

import itertools
from collections.abc import Iterator
from typing import Any

from opwright.backends.cpu.plan import INPUT, OUTPUT, Buffer, Kernel, Plan, always
from opwright.backends.cpu.planners.strided import View, add_copy, add_fill, add_permute
from opwright.core.tensor import TensorInfo
from opwright.numerics.conversion import constant
from opwright.ops.contract.operator import Node
from opwright.ops.movement.blocks import BatchToSpaceParams, BlockShape, DepthMode, DepthParams, SpaceToBatchParams
from opwright.ops.movement.reshaping import layout_order

Box = tuple[int, int, int, int]
"""Cells of one axis as (first block, blocks, first phase, phases); cell = block * block size + phase."""


def nhwc_view(buffer: Buffer, info: TensorInfo) -> View:
    assert info.layout
    view = View.of(buffer, info, [info.extent(letter) for letter in info.layout])
    return view if info.layout.channels_last else view.transpose((0, *range(2, len(info.layout)), 1))


def _plan_permute(node: Node[Any], plan: Plan) -> None:
    order = node.params.order if node.operator.name == "permute" else layout_order(node.input, node.params.layout)
    add_permute(plan, INPUT, OUTPUT, node.input, order)


def _plan_depth(node: Node[DepthParams], plan: Plan) -> None:
    size, to_space = node.params.block_size, node.operator.name == "depth_to_space"
    source, target = nhwc_view(INPUT, node.input), nhwc_view(OUTPUT, node.output)
    deep, wide = (source, target) if to_space else (target, source)
    # Both become [N, H, block row, W, block column, C].
    wide = wide.unflatten(2, (deep.shape[2], size)).unflatten(1, (deep.shape[1], size))
    if node.params.mode is DepthMode.DCR:
        deep = deep.unflatten(3, (size, size, wide.shape[-1])).transpose((0, 1, 3, 2, 4, 5))
    else:
        deep = deep.unflatten(3, (wide.shape[-1], size, size)).transpose((0, 1, 4, 2, 5, 3))
    add_copy(plan, *((deep, wide) if to_space else (wide, deep)), node.input.dtype.itemsize)


def _boxes(start: int, stop: int, block: int) -> Iterator[Box]:
    """A range of cells as a partial block, whole blocks, and another partial block."""
    while start < stop:
        index, phase = divmod(start, block)
        blocks = (stop - start) // block if phase == 0 else 0
        phases = block if blocks else min(block - phase, stop - start)
        yield index, blocks or 1, phase, phases
        start += (blocks or 1) * phases


def _batched_parts(batched: View, block: BlockShape, rows: range, columns: range) -> Iterator[tuple[View, int, int]]:
    """The parts of the batched tensor, as [N, H, block row, W, block column, C], that hold these rows and columns of
    the whole picture, each with its first row and column."""
    batched = batched.unflatten(0, (block.height, block.width, batched.shape[0] // block.area))
    batched = batched.transpose((2, 3, 0, 4, 1, 5))
    for row, column in itertools.product(
        _boxes(rows.start, rows.stop, block.height), _boxes(columns.start, columns.stop, block.width)
    ):
        part = batched.narrow(1, *row[:2]).narrow(2, *row[2:]).narrow(3, *column[:2]).narrow(4, *column[2:])
        yield part, row[0] * block.height + row[2], column[0] * block.width + column[2]


def _matching_parts(
    batched: View, picture: View, block: BlockShape, top: int, left: int
) -> Iterator[tuple[View, View]]:
    rows, columns = range(top, top + picture.shape[1]), range(left, left + picture.shape[2])
    for part, row, column in _batched_parts(batched, block, rows, columns):
        height, width = part.shape[1:3], part.shape[3:5]
        area = picture.narrow(1, row - top, height[0] * height[1]).narrow(2, column - left, width[0] * width[1])
        yield part, area.unflatten(2, width).unflatten(1, height)


def _plan_batch_to_space(node: Node[BatchToSpaceParams], plan: Plan) -> None:
    (top, _), (left, _) = node.params.crops
    source, target = nhwc_view(INPUT, node.input), nhwc_view(OUTPUT, node.output)
    for batched, picture in _matching_parts(source, target, node.params.block_shape, top, left):
        add_copy(plan, batched, picture, node.input.dtype.itemsize)


def _plan_space_to_batch(node: Node[SpaceToBatchParams], plan: Plan) -> None:
    block, ((top, bottom), (left, right)) = node.params.block_shape, node.params.padding
    source, target = nhwc_view(INPUT, node.input), nhwc_view(OUTPUT, node.output)
    for batched, picture in _matching_parts(target, source, block, top, left):
        add_copy(plan, picture, batched, node.input.dtype.itemsize)
    low, far = top + source.shape[1], left + source.shape[2]
    margins = [(range(top), range(far + right)), (range(low, low + bottom), range(far + right))]
    margins += [(range(top, low), range(left)), (range(top, low), range(far, far + right))]
    zero = constant(node.input.zero_point, node.input.dtype)
    for rows, columns in margins:
        for part, _, _ in _batched_parts(target, block, rows, columns):
            add_fill(plan, part, zero)


KERNELS = [
    Kernel("permute_copy", ("permute", "convert_layout"), always, _plan_permute),
    Kernel("block_copy", ("depth_to_space", "space_to_depth"), always, _plan_depth),
    Kernel("block_copy", ("batch_to_space",), always, _plan_batch_to_space),
    Kernel("block_copy", ("space_to_batch",), always, _plan_space_to_batch),
]
