"""Tensor values written as JSON numbers."""

import math

import numpy as np

from opwright.core.arrays import as_array
from opwright.core.call import TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.status import parse, refusal
from opwright.core.tensor import TensorInfo
from opwright.numerics.rounding import round_to_float


def array_from_data(spec: TensorSpec, field: str, default: DType = DType.FLOAT32) -> Array:
    """The array that `spec.data` spells. Floats are rounded to the dtype; anything else must fit it exactly."""
    if spec.packing and spec.dtype and spec.dtype.bits in (2, 4):
        return _words(spec, field)
    dtype, field = spec.dtype or default, f"{field}.data"
    data = as_array(spec.data, field) if hasattr(spec.data, "__dlpack__") else spec.data
    try:
        cells = np.array(data, dtype=object)
        if (cells == None).any():  # noqa: E711 (element-wise)
            raise ValueError("it holds a null")
        array = _floats(cells, dtype) if dtype.is_float else _exact(cells, dtype)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise refusal("data_values", field, f"{field} is not a regular array of {dtype}: {str(error)[:200]}") from None
    if spec.shape is None or spec.is_strided or array.ndim > 1:
        return array
    if array.size != (wanted := math.prod(spec.shape)):
        message = f"{field} has {array.size} values, but shape {list(spec.shape)} needs {wanted}"
        raise refusal("data_count", field, message, wanted, array.size)
    return array if spec.file_layout else array.reshape(spec.shape)


def _words(spec: TensorSpec, field: str) -> Array:
    """The data of a packed tensor is its words."""
    packed = parse(TensorInfo, spec.stated(), field).words
    return array_from_data(spec.replace(packing=None, dtype=packed.dtype, shape=packed.shape), field)


def _floats(cells: Array, dtype: DType) -> Array:
    wide = cells.astype(np.float64)
    array = round_to_float(wide, dtype)
    held = array.astype(np.float64)
    overflowed = np.where(np.isfinite(wide), ~np.isfinite(held), np.isnan(wide) != np.isnan(held))
    if dtype.bits < 8:
        overflowed |= np.abs(wide) > dtype.limits[1]  # These have neither infinity nor NaN to overflow to.
    if overflowed.any():
        raise ValueError(f"{wide[overflowed].flat[0]} is out of range")
    return array


def _exact(cells: Array, dtype: DType) -> Array:
    array = (cells.astype(np.int8) if dtype.is_narrow else cells).astype(dtype.numpy)
    if (changed := np.asarray(array.astype(object) != cells)).any():
        raise ValueError(f"{cells[changed].flat[0]!r} does not fit")
    return array
