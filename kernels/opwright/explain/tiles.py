"""Large tensors are taken a piece at a time, since float64 copies of the whole would take many times their memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.ops.contract.operator import Arrays, Node, Part, Region

TILE_VALUES = 2**21
"""Of a tile's inputs and outputs together."""
_CHUNK_VALUES = 2**16
_WORTHWHILE = 0.9
"""A tile is halved only if each half is at most this share of it."""


def values_in(node: Node[Any]) -> int:
    return sum(info.size for info in (*node.inputs.values(), *node.outputs.values()))


def part_of(node: Node[Any], region: Region) -> Part | None:
    return node.operator.part(node, region) if list(node.outputs) == ["output"] else None


def part_inputs(part: Part, inputs: Arrays) -> Arrays:
    return inputs | {port: inputs[port][cut] for port, cut in part.inputs.items()}


def part_around(node: Node[Any], index: tuple[int, ...]) -> Part | None:
    """A few values, and fewer where each takes much work."""
    shape = next(iter(node.outputs.values())).shape
    side = 3 if node.operator.work(node) > 4 * values_in(node) else 6
    counts = [1 if axis == 0 and len(shape) > 3 and side == 3 else side for axis in range(len(shape))]
    starts = [max(min(at - count // 2, size - count), 0) for at, size, count in zip(index, shape, counts)]
    return part_of(node, tuple(slice(at, min(at + count, size)) for at, size, count in zip(starts, shape, counts)))


def tiles(node: Node[Any]) -> list[Part]:
    """Parts that cover the output; none if the node is small, or cannot be cut."""
    if values_in(node) <= TILE_VALUES or "output" not in node.outputs:
        return []
    region = tuple(slice(0, size) for size in node.output.shape)
    found = list(_tiles(node, region, whole)) if (whole := part_of(node, region)) else []
    return found if len(found) > 1 else []


def _tiles(node: Node[Any], region: Region, part: Part) -> Iterator[Part]:
    options = []
    for axis, indices in enumerate(region if values_in(part.node) > TILE_VALUES else ()):
        middle = (indices.start + indices.stop) // 2
        pieces = (slice(indices.start, middle), slice(middle, indices.stop)) if middle > indices.start else ()
        halves = [(*region[:axis], piece, *region[axis + 1 :]) for piece in pieces]
        if len(parts := [it for half in halves if (it := part_of(node, half))]) == 2:
            options.append((max(values_in(it.node) for it in parts), axis, halves, parts))
    if not options or min(options)[0] > _WORTHWHILE * values_in(part.node):
        yield part
        return
    for half, smaller in zip(*min(options)[2:]):
        yield from _tiles(node, half, smaller)


def chunks(shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """Indices that cut an array into views of a size that stays in the cache."""
    inner, axis = 1, len(shape)
    while axis and inner * shape[axis - 1] <= _CHUNK_VALUES:
        axis -= 1
        inner *= shape[axis]
    if not axis:
        yield (...,)
        return
    step = _CHUNK_VALUES // inner
    for outer in np.ndindex(shape[: axis - 1]):
        yield from ((*outer, slice(start, start + step)) for start in range(0, shape[axis - 1], step))


def by_chunks(function: Callable[..., Array], *arrays: Array) -> Array:
    """For a function that treats each value of arrays of one shape by itself."""
    if arrays[0].size <= _CHUNK_VALUES:
        return np.asarray(function(*arrays))
    result = np.empty(arrays[0].shape, function(*(it.flat[:1] for it in arrays)).dtype)
    for chunk in chunks(result.shape):
        result[chunk] = function(*(it[chunk] for it in arrays))
    return result


def tiled(function: Callable[[Node[Any], Arrays], Arrays], node: Node[Any], inputs: Arrays) -> Arrays:
    """For a function that gives a node's outputs, as its reference does."""
    output = None
    for part in tiles(node):
        piece = function(part.node, part_inputs(part, inputs))["output"]
        output = np.empty(node.output.shape, piece.dtype) if output is None else output
        output[part.output] = piece
    return function(node, inputs) if output is None else {"output": output}


def spread_sample(array: Array, count: int = 4096) -> Array:
    """About `count` values from all over an array, or all that it has."""
    # An odd step does not keep to the same few channels.
    return array.reshape(-1) if array.size <= count else np.asarray(array.flat[:: array.size // count | 1])
