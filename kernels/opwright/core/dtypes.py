"""Element types."""

from functools import cache
from typing import Any, Self

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from opwright.core.schema import Choice

Array = NDArray[Any]


class DType(Choice):
    """NumPy's name for an element type, or bfloat16. ACL's names, such as QASYMM8 and F16, are accepted too."""

    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    UINT16 = "uint16"
    INT16 = "int16"
    UINT32 = "uint32"
    INT32 = "int32"
    UINT64 = "uint64"
    INT64 = "int64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if isinstance(value, str):
            return super()._missing_(_ACL_NAMES.get(value.upper(), value))
        if isinstance(value, np.dtype | type):
            return super()._missing_(np.dtype(value).name)
        return None

    @classmethod
    def of(cls, dtype: DTypeLike) -> Self:
        """Raises ValueError for a NumPy type that is no real number."""
        return cls(np.dtype(dtype).name)

    @property
    def numpy(self) -> np.dtype[Any]:
        return _numpy_dtype(self)

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def is_integer(self) -> bool:
        return "int" in self.value

    @property
    def limits(self) -> tuple[Any, Any]:
        """The lowest and highest finite values, as Python numbers."""
        if self.is_float:
            highest = float(ml_dtypes.finfo(self.numpy).max)  # type: ignore[no-untyped-call]
            return -highest, highest
        return (0, 1) if self is DType.BOOL else (np.iinfo(self.numpy).min, np.iinfo(self.numpy).max)


@cache
def _numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if dtype is DType.BFLOAT16 else dtype.value)


_ACL_NAMES = {
    "QASYMM8": "uint8",
    "QASYMM8_SIGNED": "int8",
    "QSYMM8": "int8",
    "QSYMM8_PER_CHANNEL": "int8",
    "QSYMM16": "int16",
    "QASYMM16": "uint16",
    "SIZET": "uint64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"S{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
}

FLOATS = tuple(dtype for dtype in DType if dtype.is_float)
INTEGERS = tuple(dtype for dtype in DType if dtype.is_integer)
UNSIGNED = (DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64)
EIGHT_BIT = (DType.UINT8, DType.INT8)
ACL_LAYER_TYPES = (DType.FLOAT32, DType.FLOAT16, *EIGHT_BIT)
"""What most of ACL's layers take."""
