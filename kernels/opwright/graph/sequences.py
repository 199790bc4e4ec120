"""Lists of tensors, as ONNX's sequences are.

While a graph is translated, a sequence is a list of tensors, and nothing has to run for it. Into and out of a loop it
travels as two tensors, so that a body which appends to it is planned once, and not for every length.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from opwright.core.dtypes import DType
from opwright.core.tensor import MAX_RANK, TensorInfo
from opwright.graph.builder import Builder
from opwright.graph.tensor import Tensor

_ROW = 2 + MAX_RANK


@dataclass(frozen=True)
class TensorSequence(Tensor):
    """Of what it inherits, only `dtype` means anything."""

    packed: tuple[Tensor, Tensor] | None = None
    """The first items: all their values in a row, and for each a row of its start, its rank and its sizes."""
    tail: tuple[Tensor, ...] = ()

    @classmethod
    def of(cls, dtype: DType, tensors: Iterable[Tensor] = ()) -> Self:
        return cls("", TensorInfo(shape=(), dtype=dtype), tail=tuple(tensors))

    @classmethod
    def unpacking(cls, values: Tensor, rows: Tensor) -> Self:
        return replace(cls.of(values.dtype), packed=(values, rows))

    def tagged(self, **changes: Any) -> Self:
        return self

    def length(self) -> int:
        return self._packed_count + len(self.tail)

    @property
    def _packed_count(self) -> int:
        return self.packed[1].shape[0] if self.packed else 0

    def appended(self, tensor: Tensor) -> Self:
        return replace(self, tail=(*self.tail, tensor))

    def item(self, builder: Builder, index: int) -> Tensor:
        """A negative index counts from the end. Raises IndexError."""
        index += self.length() if index < 0 else 0
        if not 0 <= index < self.length():
            raise IndexError(f"the sequence has {self.length()} tensors")
        if self.packed and index < self._packed_count:
            return self._unpacked(builder, builder.numbers(_part(builder, self.packed[1], index, 1)))
        return self.tail[index - self._packed_count]

    def items(self, builder: Builder) -> list[Tensor]:
        rows = builder.numbers(self.packed[1]) if self.packed else []
        return [*(self._unpacked(builder, rows[at : at + _ROW]) for at in range(0, len(rows), _ROW)), *self.tail]

    def _unpacked(self, builder: Builder, row: Sequence[int]) -> Tensor:
        assert self.packed
        start, rank, *sizes = row
        return builder.reshape(_part(builder, self.packed[0], start, math.prod(sizes[:rank])), sizes[:rank])

    def pack(self, builder: Builder) -> tuple[Tensor, Tensor]:
        empty = builder.constant([], self.dtype), builder.reshape(builder.constant([], DType.INT64), (0, _ROW))
        values, rows = ([tensor] for tensor in self.packed or empty)
        start = values[0].shape[0]
        for tensor in self.tail:
            row = [start, tensor.rank, *tensor.shape, *[0] * (MAX_RANK - tensor.rank)]
            rows.append(builder.reshape(builder.constant(row, DType.INT64), (1, _ROW)))
            values.append(builder.reshape(tensor.tagged(layout=None), (tensor.info.size,)))
            start += tensor.info.size
        return _joined(builder, values), _joined(builder, rows)


def _part(builder: Builder, tensor: Tensor, start: int, count: int) -> Tensor:
    return builder.op("slice", {"starts": [start], "sizes": [count]}, input=tensor)


def _joined(builder: Builder, parts: Sequence[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    return builder.emit("concat", {"axis": 0}, {f"input_{at}": part for at, part in enumerate(parts)})["output"]
