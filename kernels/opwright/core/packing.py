"""How 4- and 2-bit values lie in words."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, Tag

from opwright.core.dtypes import Array, DType
from opwright.core.schema import BY_FORM, KEYWORD, NUMBERS, Choice, Int, Schema


class PackingOrder(Choice):
    """Whether a word's first value is in its lowest bits or in its highest."""

    LOW_FIRST = "low_first"
    HIGH_FIRST = "high_first"


FieldOrder = Annotated[tuple[Int, ...], Field(max_length=32), Tag(NUMBERS)]


class Packing(Schema):
    """The payload is an array of integer words, each of which holds consecutive values along one axis."""

    axis: Int = -1
    order: Annotated[FieldOrder | Annotated[PackingOrder, Tag(KEYWORD)], BY_FORM] = PackingOrder.LOW_FIRST
    """As a list: for each field from the lowest, which value it holds. AWQ's is [0, 2, 4, 6, 1, 3, 5, 7]."""
    word_dtype: DType | None = None
    """The type of a word. Left out, it is the payload's own; for an output or bare bytes it is uint8, or the unsigned
    type that a list in `order` fills."""

    def word_type(self, dtype: DType) -> DType:
        bits = len(self.order) * dtype.bits if isinstance(self.order, tuple) else 8
        return self.word_dtype or DType(f"uint{bits}")

    def shifts(self, dtype: DType) -> list[int]:
        """For each value of a word in turn, the lowest bit of its field."""
        count = self.word_type(dtype).bits // dtype.bits
        fields: Any = np.argsort(self.order) if isinstance(self.order, tuple) else range(count)
        shifts = [int(field) * dtype.bits for field in fields]
        return shifts[::-1] if self.order is PackingOrder.HIGH_FIRST else shifts


def unpack(words: Array, dtype: DType, count: int, packing: Packing) -> Array:
    """The first `count` values along the packed axis, one a byte. `words` has this machine's byte order."""
    axis, shifts = packing.axis % words.ndim, packing.shifts(dtype)
    values = np.empty((*words.shape[:axis], count, *words.shape[axis + 1 :]), np.uint8)
    source, target = np.moveaxis(words, axis, 0), np.moveaxis(values, axis, 0)
    for index, shift in enumerate(shifts):
        field = target[index :: len(shifts)]
        field[...] = source[: len(field)] >> shift & (1 << dtype.bits) - 1
    return values.view(dtype.numpy)


def pack(values: Array, packing: Packing) -> Array:
    """The reverse of `unpack`. The spare fields of a last word are 0."""
    dtype = DType.of(values.dtype)
    axis, shifts, word = packing.axis % values.ndim, packing.shifts(dtype), packing.word_type(dtype)
    count = -(-values.shape[axis] // len(shifts))
    words = np.zeros((*values.shape[:axis], count, *values.shape[axis + 1 :]), f"u{word.itemsize}")
    source, target = np.moveaxis(values.view(np.uint8), axis, 0), np.moveaxis(words, axis, 0)
    for index, shift in enumerate(shifts):
        field = source[index :: len(shifts)] & (1 << dtype.bits) - 1
        target[: len(field)] |= field.astype(words.dtype) << shift
    return words.view(word.numpy)
