"""Aligned buffers."""

import ctypes
import math
from typing import Any

import numpy as np

from opwright.core.dtypes import Array

ALIGNMENT = 64
"""A cache line, and the widest vector: a load that straddles two lines costs double."""


def aligned_size(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def address_of(array: Array) -> int:
    return array.ctypes.data


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    # For a writable buffer, ctypes finds the address four times as fast as `address_of`.
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % ALIGNMENT)


def aligned_bytes(nbytes: int) -> Array:
    return aligned_empty((nbytes,), np.dtype(np.uint8))


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
