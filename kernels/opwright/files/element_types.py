"""The element type of a payload, also where NumPy or the file has no name for it."""

from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import ValidationError

from opwright.core.dtypes import INTEGERS, Array, DType
from opwright.core.status import refusal
from opwright.core.tensor import TensorFields


def is_anonymous(payload: np.dtype[Any]) -> bool:
    """Whether these are items without a type, as which NumPy saves bfloat16 and the narrow types."""
    return payload.name in ("void8", "void16") and not payload.names


def holds_bits(payload: np.dtype[Any], dtype: DType) -> bool:
    """Whether a payload stands for a type that NumPy lacks: as anonymous items, or as integers of its width."""
    if not (dtype.is_narrow or dtype is DType.BFLOAT16) or payload.itemsize != dtype.itemsize:
        return False
    return is_anonymous(payload) or payload.kind == "u" or (payload.kind == "i" and dtype.is_integer)


def payload_dtype(payload: np.dtype[Any], stated: DType | None, field: str) -> DType:
    """The element type of a payload, checked against the stated one. Nothing is ever cast."""
    if stated and holds_bits(payload, stated):
        return stated
    anonymous = is_anonymous(payload)
    if anonymous and payload.itemsize == 1:
        message = f"{field} holds anonymous bytes, as NumPy saves float8, int4 and their like; state which as its dtype"
        raise refusal("dtype_needed", f"{field}.dtype", message, "a narrow type", stated)
    if anonymous:
        found = DType.BFLOAT16
    else:
        try:
            found = DType.of(payload)
        except ValueError:
            message = f"{field} holds {str(payload)[:80]}, which is not a real number type"
            raise refusal("dtype_real", f"{field}.dtype", message, "a real type", str(payload)[:80]) from None
    if stated not in (None, found):
        message = f"{field} is stated as {stated}, but its data is {found}"
        if stated and stated.bits in (2, 4) and found in INTEGERS:
            message += "; if each word holds several values, state the packing"
        raise refusal("dtype_matches", f"{field}.dtype", message, stated, found)
    return found


def as_described(array: Array, description: object) -> Array:
    """With the narrow type that a file cannot say, but the TensorInfo that Opwright writes beside the array does."""
    if array.itemsize == 1 and isinstance(description, str | bytes):
        with suppress(ValidationError):
            info = TensorFields.model_validate_json(description)
            is_plain_array = not (info.packing or info.is_bytes)
            if info.dtype and is_plain_array and holds_bits(array.dtype, info.dtype):
                stored = array if array.dtype == np.int8 else array.view(np.uint8)
                return without_spare_bits(stored, info.dtype, "file")
    return array


def without_spare_bits(stored: Array, dtype: DType, field: str) -> Array:
    """A narrow tensor, from one byte for each value.

    In uint8, the bits above a value must be 0, or repeat the sign of an integer. int8 holds the values themselves, so
    its 9 is not the int4 -7.
    """
    most, (low, high) = (1 << dtype.bits) - 1, dtype.limits if dtype.is_integer else (0, 0)
    if stored.dtype == np.int8:
        stray = (stored < low) | (stored > high)
    elif stored.max(initial=0) > most:
        stray = (stored > most) & (stored <= 255 + low)
    else:
        return stored.view(dtype.numpy)
    if stray.any():
        byte = int(stored[stray][0])
        message = f"{field} has the byte {byte}, which is no {dtype}; if it holds several, state the packing"
        raise refusal("spare_bits", field, message, f"a value of {dtype}", byte)
    return np.asarray(stored.view(np.uint8) & most).view(dtype.numpy)
