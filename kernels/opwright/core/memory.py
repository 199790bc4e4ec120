"""Aligned buffers."""

import ctypes
import math
from typing import Any

import numpy as np

from opwright.core.dtypes import Array

ALIGNMENT = 64
"""A cache line, and the widest vector: a load that straddles two lines costs double."""

_OBJECT_HEAD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def aligned_size(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def address_of(array: Array) -> int:
    """`array.ctypes.data`, ten times as fast: NumPy's C interface puts the pointer right after the object's head."""
    return _word_at(id(array) + _OBJECT_HEAD).value


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % ALIGNMENT)


def aligned_bytes(nbytes: int) -> Array:
    return aligned_empty((nbytes,), np.dtype(np.uint8))


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
