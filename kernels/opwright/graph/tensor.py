"""A tensor as translators and passes see it: a description, and a key in place of the values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo


@dataclass(frozen=True)
class Tensor:
    """A tensor of a graph that is being planned for some input shapes."""

    key: str
    """Names the bytes. Tensors with one key have one shape and dtype, but may differ in layout and quantisation."""
    info: TensorInfo
    is_constant: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.info.shape

    @property
    def rank(self) -> int:
        return self.info.rank

    @property
    def dtype(self) -> DType:
        return self.info.dtype

    def tagged(self, **changes: Any) -> Tensor:
        """The same bytes with another `layout` or `quantization`; None removes one. Nothing is copied or checked."""
        return Tensor(self.key, self.info.replace(**changes), self.is_constant)
