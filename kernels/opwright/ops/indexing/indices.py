"""What operators with tensors of indices share."""

from collections.abc import Sequence

import numpy as np

from opwright.core.dtypes import INTEGERS, Array, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Choice
from opwright.core.status import refusal


class OutOfRange(Choice):
    """What an index outside its axis does. skip: a gather gives a stored 0, and a scatter writes nothing."""

    SKIP = "skip"
    CLAMP = "clamp"
    ERROR = "error"


class IndexParams(Params):
    negative_indices: bool = by_convention(False, onnx=True, pytorch=True)
    """Whether a negative index counts from the end, rather than being out of range."""
    out_of_range: OutOfRange = by_convention(
        OutOfRange.SKIP, onnx=OutOfRange.ERROR, pytorch=OutOfRange.ERROR, tflite=OutOfRange.ERROR
    )


def index_dtype(rules: Rules, output: str, default: DType, count: int) -> DType:
    """The type of an output of indices below `count`: the stated one, or else the parameter's."""
    stated = rules.stated(output).dtype
    dtype, field = stated or default, f"outputs.{output}.dtype" if stated else "params.index_dtype"
    if rules.require(dtype in INTEGERS, "indices_dtype", field, f"indices must be integers, not {dtype}"):
        rules.require(count - 1 <= dtype.limits[1], "indices_range", field, f"{dtype} cannot count {count} indices")
    return dtype


def signed(indices: Array) -> Array:
    """As int64. Those that it cannot hold stay out of any range."""
    return np.asarray(np.minimum(indices, 2**63 - 1) if indices.dtype == np.uint64 else indices, np.int64)


def placed(indices: Array, sizes: int | Sequence[int], params: IndexParams) -> tuple[Array, Array]:
    """Indices clamped into their axes, and which of them count. Several sizes run along the last axis of `indices`."""
    given, limits = signed(indices), np.array(sizes, np.int64)
    wrapped = np.where(given < 0, given + limits, given) if params.negative_indices else given
    inside = np.asarray((wrapped >= 0) & (wrapped < limits))
    if params.out_of_range is OutOfRange.ERROR and not inside.all():
        where = np.unravel_index(inside.argmin(), inside.shape)
        index, size = int(indices[where]), int(np.broadcast_to(limits, inside.shape)[where])
        message = f"indices{[int(i) for i in where]} is {index}, which is outside an axis of size {size}"
        wanted = f"{-size if params.negative_indices else 0} to {size - 1}"
        raise refusal("index_in_range", "inputs.indices", message, wanted, index)
    if params.out_of_range is OutOfRange.CLAMP:
        inside = np.broadcast_to(limits > 0, inside.shape)
    return np.asarray(np.clip(wrapped, 0, np.maximum(limits - 1, 0))), inside
