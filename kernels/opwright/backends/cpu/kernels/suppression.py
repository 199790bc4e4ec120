"""Greedy non-maximum suppression, in float32 as every framework does it.

The candidates wait in a heap, so only those that are looked at are ever sorted. Each is compared with a vector of
kept boxes at a time.
"""

from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.heap import LOW_HALF, make_heap, pop_least, rank_of
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType

F32, I64 = DType.FLOAT32, DType.INT64
BOX_ROWS = 5


class SuppressionArgs(NamedTuple):
    """An item is one class of one batch item."""

    boxes: Address
    scores: Address
    kept: Address
    """[items, most]: the indices of the surviving boxes."""
    counts: Address
    heap: Address
    kept_boxes: Address
    """[BOX_ROWS, most]: each field of the kept boxes."""
    classes: int
    box_count: int
    most: int
    centred: bool
    takes_any_score: bool
    score_threshold: float
    iou_threshold: float


@vec.inline
def _key(score: Any, index: Any) -> Any:
    """The best score has the least key, and NaN the greatest."""
    return (vec.convert(rank_of(-score), I64) << 32) | index


@vec.inline
def _box_at(args: SuppressionArgs, index: Any) -> tuple[Any, ...]:
    """Its low corner, its high corner and its area."""
    low, high = [], []
    for axis in range(2):
        first, second = args.boxes[4 * index + axis], args.boxes[4 * index + 2 + axis]
        low.append(vec.where(args.centred, first - second * 0.5, vec.minimum(first, second)))
        high.append(vec.where(args.centred, first + second * 0.5, vec.maximum(first, second)))
    return *low, *high, (high[0] - low[0]) * (high[1] - low[1])


@vec.inline
def _overlaps(args: SuppressionArgs, box: tuple[Any, ...], first: Any, count: Any) -> Any:
    """Whether it overlaps any of the kept boxes in the vector from `first` on, of which `count` exist."""
    kept = [vec.load(args.kept_boxes + row * args.most + first, LANES, count) for row in range(BOX_ROWS)]
    height, width = (
        vec.at_least(vec.minimum(kept[2 + axis], box[2 + axis]) - vec.maximum(kept[axis], box[axis]), 0.0)
        for axis in range(2)
    )
    shared = height * width
    above = (shared / (kept[4] + box[4] - shared) > args.iou_threshold) & vec.first_lanes(count, LANES)
    return vec.reduce_lanes(vec.convert(above, DType.INT32), vec.at_least) != 0


@vec.inline
def _keep(args: SuppressionArgs, box: tuple[Any, ...], at: Any) -> None:
    for row, value in enumerate(box):
        args.kept_boxes[row * args.most + at] = value


@family()
def suppress_boxes() -> KernelFunction:
    unpack = unpacker(SuppressionArgs, boxes=F32, scores=F32, kept=I64, counts=I64, heap=I64, kept_boxes=F32)

    def kernel(block: int, begin: int, end: int) -> None:
        args = unpack(block)
        for item in range(begin, end):
            scores, waiting, count = args.scores + item * args.box_count, 0, 0
            for index in range(args.box_count):
                if args.takes_any_score or scores[index] > args.score_threshold:
                    args.heap[waiting] = _key(scores[index], index)
                    waiting += 1
            make_heap(args.heap, waiting)
            while waiting and count < args.most:
                index = pop_least(args.heap, waiting) & LOW_HALF
                box, waiting, compared = _box_at(args, item // args.classes * args.box_count + index), waiting - 1, 0
                while compared < count and not _overlaps(args, box, compared, count - compared):
                    compared += LANES
                if compared >= count:
                    _keep(args, box, count)
                    args.kept[item * args.most + count] = index
                    count += 1
            args.counts[item] = count

    return kernel
