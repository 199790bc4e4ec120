"""What the detection operators share: checks, and images in one axis order."""

import math
from collections.abc import Sequence

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.rules import Rules
from opwright.core.status import refusal
from opwright.core.tensor import TensorInfo
from opwright.ops.indexing.indices import signed

FARTHEST = 2**31
"""The largest pixel coordinate. Products of two stay inside 64 bits."""


def check_shape(rules: Rules, port: str, *pattern: int | str) -> bool:
    """Numbers must match; a word stands for any size."""
    shape, wanted = rules.inputs[port].shape, f"[{', '.join(map(str, pattern))}]"
    fits = len(shape) == len(pattern) and all(isinstance(p, str) or p == size for p, size in zip(pattern, shape))
    message = f"{port} must be {wanted}, not {list(shape)}"
    return rules.require(fits, "shape", f"inputs.{port}.shape", message, wanted, list(shape))


def check_positive(rules: Rules, parameter: str, *values: float) -> None:
    bad = next((value for value in values if not 0 < value < math.inf), None)
    rules.require(bad is None, "positive", f"params.{parameter}", f"{parameter} must be above 0 and finite, not {bad}")


def check_fraction(rules: Rules, parameter: str, value: float) -> None:
    message = f"{parameter} must be from 0 to 1, not {value}"
    rules.require(0 <= value <= 1, "fraction", f"params.{parameter}", message)


def plain_info(shape: Sequence[int], dtype: DType = DType.FLOAT32) -> TensorInfo:
    return TensorInfo.model_construct(shape=tuple(shape), dtype=dtype)


def as_nhwc(array: Array, image: TensorInfo) -> Array:
    """A view with four axes."""
    array = array.reshape((1,) * (4 - array.ndim) + array.shape)
    return array if image.layout and image.layout.channels_last else array.transpose(0, 2, 3, 1)


def from_nhwc(array: Array, image: TensorInfo) -> Array:
    ordered = array if image.layout and image.layout.channels_last else array.transpose(0, 3, 1, 2)
    return ordered.reshape(image.shape)


def regions_of(image: TensorInfo, count: int, size: Sequence[int]) -> TensorInfo:
    """One batch item of this height and width for each region."""
    return image.replace(shape=(1,) * (4 - image.rank) + image.shape).resized(N=count, H=size[0], W=size[1])


def batch_items(indices: Array, image: TensorInfo, port: str) -> Array:
    """As int64, or a refusal if one names no batch item."""
    count = image.extent("N")
    outside = ~((indices >= 0) & (indices < count))
    if outside.any():
        first = int(outside.argmax())
        message = f"{port}[{first}] names batch item {indices[first]}, but input has {count}"
        raise refusal("index_in_range", f"inputs.{port}", message, f"0 to {count - 1}", str(indices[first]))
    return signed(indices)


def check_coordinates(pixels: Array, port: str) -> None:
    """Refuses rows of pixel coordinates that are not finite, or absurdly far away."""
    outside = ~(np.abs(pixels) < FARTHEST).all(-1)
    if outside.any():
        first = int(outside.argmax())
        message = f"{port}[{first}] lies at pixels {pixels[first].tolist()}, which must be finite and below {FARTHEST}"
        raise refusal("coordinates_finite", f"inputs.{port}", message)
