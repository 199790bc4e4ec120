"""Copies between arrays with any strides: how buffers with holes and other axis orders get in and out."""

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.memory import aligned_empty
from opwright.core.status import refusal


def copy_into(target: Array, source: Array) -> None:
    target[...] = source


def contiguous(array: Array) -> Array:
    """The array itself if kernels can read it, and otherwise a dense copy."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned:
        return array
    copy = aligned_empty(array.shape, array.dtype)
    copy_into(copy, array)
    return copy


def check_out(name: str, array: object, shape: tuple[int, ...], dtype: object, others: list[Array]) -> None:
    """Refuses an `out` array that a kernel could not safely fill. `others` are the run's other arrays."""
    field = f"out.{name}"
    if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype != dtype:
        found = f"{array.dtype} {list(array.shape)}" if isinstance(array, np.ndarray) else type(array).__name__
        raise refusal("out_matches", field, f"{field} must be {dtype} {list(shape)}, not {found}")
    if not array.flags.carray:
        raise refusal("out_contiguous", field, f"{field} must be writable, aligned and C-contiguous")
    if any(np.may_share_memory(array, other) for other in others):
        raise refusal("out_apart", field, f"{field} shares memory with an input or another output")
