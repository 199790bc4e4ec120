"""Tensor values written as JSON numbers."""

import math

import numpy as np

from opwright.core.call import TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.status import refusal
from opwright.numerics.rounding import round_to_float


def array_from_data(spec: TensorSpec, field: str, default: DType = DType.FLOAT32) -> Array:
    """The array that `spec.data` spells. Floats are rounded to the dtype; anything else must fit it exactly."""
    dtype, field = spec.dtype or default, f"{field}.data"
    try:
        cells = np.array(spec.data, dtype=object)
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


def _floats(cells: Array, dtype: DType) -> Array:
    wide = cells.astype(np.float64)
    array = round_to_float(wide, dtype)
    if (overflowed := np.isinf(array) & np.isfinite(wide)).any():
        raise ValueError(f"{wide[overflowed].flat[0]} is out of range")
    return array


def _exact(cells: Array, dtype: DType) -> Array:
    array = cells.astype(dtype.numpy)
    if (changed := np.asarray(array.astype(object) != cells)).any():
        raise ValueError(f"{cells[changed].flat[0]!r} does not fit")
    return array
