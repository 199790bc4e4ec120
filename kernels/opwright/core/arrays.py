"""NumPy arrays from what callers hold: lists, bytes, torch tensors and anything else with DLPack."""

import contextlib
import ctypes
import sys
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.dtypes import Array, DType
from opwright.core.packing import Packing, unpack
from opwright.core.status import refusal


class SupportsDLPack(Protocol):
    def __dlpack__(self, *arguments: Any, **options: Any) -> Any: ...


TensorLike = ArrayLike | SupportsDLPack | bytes

_EXPORT_ERRORS = (BufferError, RuntimeError, TypeError, ValueError)
_CPU, _UNSIGNED = 1, 1
_TYPE_CODES = {
    4: DType.BFLOAT16,
    10: DType.FLOAT8_E4M3FN,
    11: DType.FLOAT8_E4M3FNUZ,
    12: DType.FLOAT8_E5M2,
    13: DType.FLOAT8_E5M2FNUZ,
    14: DType.FLOAT8_E8M0FNU,
    17: DType.FLOAT4_E2M1FN,
}
"""DLPack's codes for the types that NumPy does not import."""


class _DLTensor(ctypes.Structure):
    """Its fields up to the type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ExportedAsBits:
    """Relabels a type that NumPy would refuse as the unsigned integers of its width, and remembers what it was."""

    def __init__(self, tensor: SupportsDLPack) -> None:
        self._tensor = tensor
        self.dtype: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        exported = _DLTensor.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])
        dtype = _TYPE_CODES.get(exported.code)
        if dtype and exported.bits * exported.lanes == 8 * dtype.itemsize:
            self.dtype = dtype
            exported.code, exported.bits, exported.lanes = _UNSIGNED, 8 * dtype.itemsize, 1
        return capsule


def _from_dlpack(tensor: Any) -> Array:
    exporter: Any = _ExportedAsBits(tensor)
    on_device = hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] != _CPU
    array = np.from_dlpack(exporter, device="cpu" if on_device else None)
    if exporter.dtype is not DType.FLOAT4_E2M1FN:
        return array.view(exporter.dtype.numpy) if exporter.dtype else array
    # Two values share a byte, along the axis that is dense: the last, unless the tensor was transposed.
    pairs = np.atleast_1d(array)
    axis = min(reversed(range(pairs.ndim)), key=lambda it: (pairs.shape[it] == 1, pairs.strides[it]))
    return unpack(pairs, exporter.dtype, 2 * pairs.shape[axis], Packing(axis=axis))


def _from_torch(tensor: Any) -> Array:
    if tensor.is_quantized:
        raise TypeError("it is quantised; give its int_repr(), and state its quantization")
    return _from_dlpack(tensor.detach().to_dense().resolve_neg().cpu())


def as_arrays(inputs: Mapping[str, TensorLike | None]) -> dict[str, Array]:
    """An input that is None counts as left out."""
    arrays = {}
    for name, value in inputs.items():
        if value is not None:
            arrays[name] = value if type(value) is np.ndarray else as_array(value, f"inputs.{name}")
    return arrays


def as_array(value: TensorLike, field: str) -> Array:
    """The values on the CPU, in their own type, and without a copy where they lie there already. Bytes are uint8."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8)
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            return _from_torch(value)
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            # Some libraries export only part of their tensors so, and the rest through __array__.
            with contextlib.suppress(*(_EXPORT_ERRORS if hasattr(value, "__array__") else ())):
                return _from_dlpack(value)
        return np.asarray(value)
    except _EXPORT_ERRORS as error:
        message = f"{field[:200]}, a {type(value).__name__}, gives no array of numbers: {str(error)[:200]}"
        raise refusal("dtype_real", field[:200], message) from error
