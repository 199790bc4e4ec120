"""What the shape rules of copying operators share."""

from collections.abc import Sequence

from opwright.core.rules import Rules
from opwright.core.status import Code
from opwright.core.tensor import MAX_RANK, TensorInfo

MOST_OUTPUTS = 4096
"""Each output costs a description and a buffer, even if it is empty."""
TENSOR = {"shape": [2, 3, 4], "dtype": "float32"}


def movable(rules: Rules, port: str = "input") -> TensorInfo:
    """An input whose elements keep their meaning wherever they go."""
    rules.whole_tensor_quantization(rules.inputs[port].quantization, f"inputs.{port}")
    return rules.inputs[port]


def check_rank(rules: Rules, rank: int, field: str) -> None:
    """Stops the rule if the output would have too many axes."""
    message = f"the output would have {rank} axes, and a tensor has at most {MAX_RANK}"
    if not rules.require(rank <= MAX_RANK, "rank", field, message, f"at most {MAX_RANK}", rank):
        rules.stop_if_broken()


def with_shape(source: TensorInfo, shape: Sequence[int]) -> TensorInfo:
    """The layout tag stays only while the rank does."""
    return source.replace(shape=tuple(shape), layout=source.layout if len(shape) == source.rank else None)


def distinct_axes(rules: Rules, axes: Sequence[int], rank: int, parameter: str = "axes") -> tuple[int, ...]:
    """Counted from 0. Stops the rule if one is repeated or outside the rank."""
    counted: list[int] = []
    for index, axis in enumerate(axes):
        axis = rules.axis(f"{parameter}[{index}]", axis, rank)
        if not rules.require(axis not in counted, "axis_once", f"params.{parameter}", f"axis {axis} is named twice"):
            rules.stop_if_broken()
        counted.append(axis)
    return tuple(counted)


def check_length(rules: Rules, parameter: str, values: Sequence[object], count: int, of: str) -> bool:
    message = f"{parameter} has {len(values)} entries, but needs one for each of the {count} {of}"
    return rules.require(len(values) == count, "axis_count", f"params.{parameter}", message, count, len(values))


def check_output_count(rules: Rules, count: int, field: str) -> None:
    """Stops the rule unless there are some outputs, and not too many."""
    rules.require(count >= 1, "at_least", field, f"there must be at least 1 output, not {count}", "at least 1", count)
    message = f"there would be {count} outputs, above the limit of {MOST_OUTPUTS}"
    rules.require(count <= MOST_OUTPUTS, "output_count", field, message, MOST_OUTPUTS, count, code=Code.LIMIT_EXCEEDED)
    rules.stop_if_broken()


def check_sizes(rules: Rules, parameter: str, sizes: tuple[int, ...]) -> None:
    check_rank(rules, len(sizes), f"params.{parameter}")
    for index, size in enumerate(sizes):
        rules.at_least(f"{parameter}[{index}]", size, 0)
