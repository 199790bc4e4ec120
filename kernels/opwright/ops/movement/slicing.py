"""Operators that read an evenly spaced run of indices along each axis."""

from dataclasses import dataclass

from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Int, Ints
from opwright.core.tensor import MAX_RANK, TensorInfo
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, P, value_port
from opwright.ops.movement.base import TENSOR, check_length, check_rank, distinct_axes, movable, with_shape
from opwright.ops.registry import register

_MASKS = ("begin_mask", "end_mask", "shrink_axis_mask", "ellipsis_mask", "new_axis_mask")


class SliceParams(Params):
    starts: Ints
    ends: Ints | None = None
    """Exclusive, and clamped to the axis. Without ends or sizes, the slice runs to the end."""
    sizes: Ints | None = None
    """Instead of ends: how many indices each axis spans, or -1 for all the rest."""
    axes: Ints | None = None
    """The axes that the other lists speak of. Left out, the outermost ones."""
    steps: Ints | None = None
    """Left out, 1. A negative one runs backwards."""
    negative_from_end: bool = by_convention(False, onnx=True, pytorch=True, tflite=True)
    """Whether negative starts and ends count from the end. Otherwise any negative end means "to the end"."""


class StridedSliceParams(Params):
    begin: Ints
    end: Ints
    strides: Ints | None = None
    """Left out, 1. A negative one runs backwards."""
    begin_mask: Int = 0
    """Bit i ignores begin[i]. Bit 0 is the outermost entry in every mask; in ACL's C++ it is the last axis."""
    end_mask: Int = 0
    """Bit i ignores end[i]."""
    shrink_axis_mask: Int = 0
    """Bit i takes only the index begin[i], and removes the axis."""
    ellipsis_mask: Int = 0
    """Bit i makes entry i stand for all the axes that no entry names."""
    new_axis_mask: Int = 0
    """Bit i makes entry i add an axis of size 1."""


class ReverseParams(Params):
    axes: Ints | None = None
    """Left out, all of them. One that is repeated counts once."""


@dataclass(frozen=True)
class IndexRange:
    """Like `range`, whose numbers cannot be symbolic sizes."""

    start: int
    size: int
    step: int = 1

    @property
    def stop(self) -> int:
        return self.start + (self.size - 1) * self.step + (1 if self.step > 0 else -1)


class Slicing(Operator[P]):
    """The output holds, in row order, the elements that one range for each axis of the input picks."""

    def ranges(self, node: Node[P]) -> list[IndexRange]:
        """All lie inside their axes."""
        raise NotImplementedError

    def reference(self, node: Node[P], inputs: Arrays) -> Arrays:
        picks = tuple(slice(run.start, None if run.stop < 0 else run.stop, run.step) for run in self.ranges(node))
        return {"output": inputs["input"][picks].reshape(node.output.shape)}

    def matters(self, node: Node[P], parameter: str) -> bool:
        return False

    def work(self, node: Node[P]) -> int:
        return 2 * node.output.size


def _clamped(index: int | None, default: int, size: int, low: int, high: int) -> int:
    return default if index is None else min(max(index + size if index < 0 else index, low), high)


def _run(size: int, start: int | None, end: int | None, step: int) -> IndexRange:
    """Python's slice, in a form whose numbers are no larger than the axis."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    first = _clamped(start, low if step > 0 else high, size, low, high)
    count = -((first - _clamped(end, high if step > 0 else low, size, low, high)) // step)
    if count < 2:
        return IndexRange(first, 1) if count > 0 else IndexRange(0, 0)
    return IndexRange(first, count, step)


def _check_steps(rules: Rules, parameter: str, steps: tuple[int, ...]) -> None:
    for index, step in enumerate(steps):
        rules.require(step, "step_not_zero", f"params.{parameter}[{index}]", f"{parameter}[{index}] must not be 0")


def _slice_run(rules: Rules, params: SliceParams, index: int, size: int, step: int) -> IndexRange:
    start, end = params.starts[index], None if params.ends is None else params.ends[index]
    if params.sizes is not None:
        count = params.sizes[index]
        end = size if count == -1 else start + count
        message = f"{count} indices from {start} do not lie in an axis of size {size}"
        rules.require(0 <= start <= end <= size, "slice_inside", f"params.sizes[{index}]", message)
        rules.at_least(f"steps[{index}]", step, 1)
    elif not params.negative_from_end:
        rules.at_least(f"starts[{index}]", start, 0)
        end = None if end is not None and end < 0 else end
    # Going backwards, ONNX clamps a start before the axis to its first index, where Python gives nothing.
    return _run(size, max(start, -size), end, step)


class Slice(Slicing[SliceParams]):
    """A box of the input, with optional steps. The rank stays."""

    name = "slice"
    aliases = ("narrow",)
    params = SliceParams
    inputs = (INPUT, *map(value_port, ("starts", "ends", "sizes", "axes", "steps")))
    example = Example({"starts": [0, 1, 1], "ends": [2, 3, -1]}, {"input": TENSOR})

    def infer(self, rules: Rules, params: SliceParams) -> tuple[SliceParams, Infos]:
        source, count = movable(rules), len(params.starts)
        rules.require(
            None in (params.ends, params.sizes), "ends_or_sizes", "params.sizes", "give ends or sizes, not both"
        )
        for name in ("ends", "sizes", "axes", "steps"):
            if (values := getattr(params, name)) is not None:
                check_length(rules, name, values, count, "starts")
        message = f"starts has {count} entries, but input has only {source.rank} axes"
        rules.require(count <= source.rank, "axis_count", "params.starts", message, source.rank, count)
        steps = params.steps or (1,) * count
        _check_steps(rules, "steps", steps[:MAX_RANK])
        rules.stop_if_broken()
        runs = [IndexRange(0, size) for size in source.shape]
        for index, axis in enumerate(distinct_axes(rules, params.axes or range(count), source.rank)):
            runs[axis] = _slice_run(rules, params, index, source.shape[axis], steps[index])
        explicit = params.replace(
            starts=tuple(run.start for run in runs),
            ends=tuple(run.stop for run in runs),
            steps=tuple(run.step for run in runs),
            sizes=None,
            axes=None,
            negative_from_end=False,
        )
        return explicit, {"output": with_shape(source, [run.size for run in runs])}

    def ranges(self, node: Node[SliceParams]) -> list[IndexRange]:
        return [*map(IndexRange, node.params.starts, node.output.shape, node.params.steps or ())]


def _strided(source: TensorInfo, params: StridedSliceParams) -> tuple[list[IndexRange], list[int]]:
    """The range of each input axis, empty where a shrunk index is outside it, and the output's shape."""
    runs: list[IndexRange] = []
    shape: list[int] = []
    count = len(params.begin)
    unnamed = source.rank - _named_axes(params)
    # With no ellipsis, one is implied after the last entry.
    ellipsis = params.ellipsis_mask % (1 << count) or 1 << count
    for index in range(count + 1):
        if ellipsis >> index & 1:
            whole = source.shape[len(runs) : len(runs) + unnamed]
            runs += (IndexRange(0, size) for size in whole)
            shape += whole
        elif index == count:
            break
        elif params.new_axis_mask >> index & 1:
            shape.append(1)
        else:
            size, step = source.shape[len(runs)], params.strides[index] if params.strides else 1
            start = None if params.begin_mask >> index & 1 else params.begin[index]
            if params.shrink_axis_mask >> index & 1:
                start = start or 0
                runs.append(IndexRange(start % size, 1) if -size <= start < size else IndexRange(0, 0))
            else:
                runs.append(_run(size, start, None if params.end_mask >> index & 1 else params.end[index], step))
                shape.append(runs[-1].size)
    return runs, shape


def _named_axes(params: StridedSliceParams) -> int:
    return len(params.begin) - ((params.ellipsis_mask | params.new_axis_mask) % (1 << len(params.begin))).bit_count()


class StridedSlice(Slicing[StridedSliceParams]):
    """TensorFlow's strided slice: Python's indexing, with masks for what is left out, removed or added."""

    name = "strided_slice"
    params = StridedSliceParams
    inputs = (INPUT, *map(value_port, ("begin", "end", "strides")))
    example = Example({"begin": [1, 0, 3], "end": [2, 3, 0], "strides": [1, 2, -1]}, {"input": TENSOR})

    def infer(self, rules: Rules, params: StridedSliceParams) -> tuple[StridedSliceParams, Infos]:
        source, count = movable(rules), len(params.begin)
        strides = (1,) * count if params.strides is None else params.strides
        check_length(rules, "end", params.end, count, "entries of begin")
        check_length(rules, "strides", strides, count, "entries of begin")
        for mask in _MASKS:
            rules.at_least(mask, getattr(params, mask), 0)
        message = f"only one entry may be an ellipsis, not {params.ellipsis_mask.bit_count()}"
        rules.require(params.ellipsis_mask.bit_count() <= 1, "one_ellipsis", "params.ellipsis_mask", message)
        named = _named_axes(params)
        message = f"begin names {named} axes, but input has only {source.rank}"
        if rules.require(named <= source.rank, "axis_count", "params.begin", message, source.rank, named):
            _check_steps(rules, "strides", strides[:count])
        rules.stop_if_broken()
        runs, shape = _strided(source, params)
        check_rank(rules, len(shape), "params.new_axis_mask")
        message = f"begin {list(params.begin)} has an index outside an axis of {list(source.shape)} that is removed"
        inside = sum(not run.size for run in runs) == shape.count(0)
        rules.require(inside, "shrunk_index", "params.begin", message)
        output = with_shape(source, shape)
        return params.replace(strides=strides), {
            "output": output.replace(layout=None) if params.new_axis_mask else output
        }

    def ranges(self, node: Node[StridedSliceParams]) -> list[IndexRange]:
        return _strided(node.input, node.params)[0]


class Reverse(Slicing[ReverseParams]):
    """Flips axes."""

    name = "reverse"
    aliases = ("REVERSE_V2", "flip")
    params = ReverseParams
    inputs = (INPUT, value_port("axes"))
    example = Example({"axes": [0, -1]}, {"input": TENSOR})

    def infer(self, rules: Rules, params: ReverseParams) -> tuple[ReverseParams, Infos]:
        source = movable(rules)
        given = range(source.rank) if params.axes is None else params.axes
        axes = {rules.axis(f"axes[{index}]", axis, source.rank) for index, axis in enumerate(given)}
        return params.replace(axes=tuple(sorted(axes))), {"output": source}

    def ranges(self, node: Node[ReverseParams]) -> list[IndexRange]:
        flipped = node.params.axes or ()
        return [_run(size, None, None, -1 if axis in flipped else 1) for axis, size in enumerate(node.input.shape)]


register("movement", Slice(), StridedSlice(), Reverse())
