"""Element types."""

from functools import cache
from typing import Any, Self

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from opwright.core.schema import Choice

Array = NDArray[Any]


class DType(Choice):
    """NumPy's or ml_dtypes' name for an element type. ACL's names, such as QASYMM8 and F16, are accepted too."""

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
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz"
    FLOAT8_E5M2 = "float8_e5m2"
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz"
    FLOAT8_E8M0FNU = "float8_e8m0fnu"
    FLOAT6_E2M3FN = "float6_e2m3fn"
    FLOAT6_E3M2FN = "float6_e3m2fn"
    FLOAT4_E2M1FN = "float4_e2m1fn"
    INT4 = "int4"
    UINT4 = "uint4"
    INT2 = "int2"
    UINT2 = "uint2"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if isinstance(value, str):
            name = value.upper().removeprefix("TORCH.")
            return super()._missing_(_OTHER_NAMES.get(name, name))
        if isinstance(value, np.dtype | type):
            return super()._missing_(np.dtype(value).name)
        return cls._missing_(str(value)) if type(value).__module__ == "torch" else None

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
    def bits(self) -> int:
        """Of a value. In an array, a value of fewer than 8 bits still takes a byte."""
        return 8 if self is DType.BOOL else _bits(self)

    @property
    def is_narrow(self) -> bool:
        """Whether it is a float of at most 8 bits or an integer of fewer. These are stored and scaled, never summed."""
        return self in _NARROW

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def is_integer(self) -> bool:
        return "int" in self.value

    @property
    def limits(self) -> tuple[Any, Any]:
        """The lowest and highest finite values, as Python numbers."""
        if self is DType.BOOL:
            return 0, 1
        return _limits(self)


@cache
def _numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, dtype.value, dtype.value))


def _type_info(dtype: DType) -> Any:
    describe: Any = ml_dtypes.finfo if dtype.is_float else ml_dtypes.iinfo
    return describe(dtype.numpy)


@cache
def _bits(dtype: DType) -> int:
    return int(_type_info(dtype).bits)


@cache
def _limits(dtype: DType) -> tuple[Any, Any]:
    info, number = _type_info(dtype), float if dtype.is_float else int
    return number(info.min), number(info.max)


_OTHER_NAMES = {
    "BF16": "bfloat16",
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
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

NARROW_FLOATS = tuple(dtype for dtype in DType if dtype.is_float and dtype.bits <= 8)
NARROW_INTEGERS = tuple(dtype for dtype in DType if dtype.is_integer and dtype.bits < 8)
_NARROW = frozenset(NARROW_FLOATS + NARROW_INTEGERS)
WIDE_TYPES = tuple(dtype for dtype in DType if not dtype.is_narrow)
"""The types that arithmetic takes. FLOATS and INTEGERS, too, leave the narrow ones out."""
FLOATS = tuple(dtype for dtype in WIDE_TYPES if dtype.is_float)
INTEGERS = tuple(dtype for dtype in WIDE_TYPES if dtype.is_integer)
NUMERIC = FLOATS + INTEGERS
HALVES = (DType.FLOAT16, DType.BFLOAT16)
UNSIGNED = (DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64)
EIGHT_BIT = (DType.UINT8, DType.INT8)
ACL_LAYER_TYPES = (DType.FLOAT32, DType.FLOAT16, *EIGHT_BIT)
"""What most of ACL's layers take."""
