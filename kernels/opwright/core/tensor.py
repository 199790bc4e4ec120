"""Descriptions of tensors: what the values mean, and how they lie in a buffer or a file."""

import math
import re
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from opwright.core.dtypes import INTEGERS, Array, DType
from opwright.core.layouts import Layout
from opwright.core.packing import Packing
from opwright.core.schema import Choice, Floats, Int, Ints, Schema, broken

MAX_RANK = 8
MAX_BYTES = 2**63 - 1
_MOST_LANES = 4096
_MOST_WORD_BYTES = 4096

Size = Annotated[Int, Field(ge=0)]
Shape = Annotated[tuple[Size, ...], Field(max_length=MAX_RANK)]


class Encoding(Choice):
    """How a payload holds a tensor: as an npy file, the bare bytes of the buffer, Verilog's hex text or a picture."""

    NPY = "npy"
    RAW = "raw"
    HEX = "hex"
    IMAGE = "image"


class ByteOrder(Choice):
    LITTLE = "little"
    BIG = "big"


class Quantization(Schema):
    """A stored value q stands for scale * (q - zero_point). Scales are float32 numbers."""

    scale: Floats
    """One scale, or one for each index of `axis`."""
    zero_point: Ints = (0,)
    """One zero point, or as many as there are scales."""
    axis: Int | None = None
    """The axis along which the scales run; only when there are several."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        with np.errstate(over="ignore"):
            scales = self.scales
        usable = np.isfinite(scales) & (scales > 0)
        if not self.scale or not usable.all():
            bad = str(self.scale[int(usable.argmin())]) if self.scale else "none"
            raise broken("scale_positive", f"a scale must be a positive float32 number, not {bad}", field="scale")
        if len(self.zero_point) not in (1, len(self.scale)):
            message = f"there are {len(self.zero_point)} zero points for {len(self.scale)} scales"
            raise broken("zero_point_count", message, field="zero_point", actual=len(self.zero_point))
        return self

    @property
    def per_channel(self) -> bool:
        return len(self.scale) > 1

    @property
    def scales(self) -> Array:
        return np.array(self.scale, np.float32)

    @property
    def zero_points(self) -> Array:
        """As many as there are scales."""
        return np.full(len(self.scale), self.zero_point, np.int64)

    def along(self, rank: int) -> tuple[Array, Array]:
        """Scales and zero points, shaped to broadcast against a tensor of this rank."""
        shape = [-1 if self.per_channel and axis == (self.axis or 0) % rank else 1 for axis in range(rank)]
        return self.scales.reshape(shape), self.zero_points.reshape(shape)

    def same_as(self, other: "Quantization", rank: int) -> bool:
        pairs = () if self is other else zip(self.along(rank), other.along(rank))
        return all(np.array_equal(ours, theirs) for ours, theirs in pairs)


UNIT_QUANTIZATION = Quantization.model_construct(scale=(1.0,), zero_point=(0,))


class Padding(Schema):
    """Unused elements round the two innermost axes of a buffer, whatever its layout."""

    top: Size = 0
    right: Size = 0
    bottom: Size = 0
    left: Size = 0


def _check_file_layout(given: str) -> str:
    """Gives the one spelling that the rest of the code knows: NC/16HW16 and NCHWB16 are NCHW16c."""
    canonical = re.sub(r"^([A-Z]*C)/?([0-9]+)([A-Z]+)\2$", r"\1\3\2C", given)
    parts = re.fullmatch(r"([NCDHW]+)(?:([0-9]+)C|B([0-9]+))?", canonical)
    if not parts or "".join(sorted(parts[1])) not in ("CHNW", "CDHNW", "CHW", "CDHW"):
        message = "it must name each of N, C, H and W (and D in 3-D) once, in any order, then any block, as in NCHW16c"
        raise broken("file_layout", message)
    lanes = parts[2] or parts[3]
    if lanes and not 1 <= int(lanes) <= _MOST_LANES:
        raise broken("file_layout", f"a block must have 1 to {_MOST_LANES} channels")
    return f"{parts[1]}{int(lanes)}c" if lanes else parts[1]


FileLayout = Annotated[str, StringConstraints(to_upper=True, max_length=16), AfterValidator(_check_file_layout)]


class TensorFields(Schema):
    """What a complete and a partial description share."""

    shape: Shape | None = None
    """Sizes, outermost first, as in NumPy."""
    dtype: DType | None = None
    layout: Layout | None = None
    """Left out, it is the convention's own."""
    quantization: Quantization | None = None
    packing: Packing | None = None
    """For a 4- or 2-bit type. `shape` still counts values; the fields below describe the array of words."""
    strides_in_bytes: Shape | None = None
    """For a buffer with holes: the distance between neighbours along each axis, in the file's axis order."""
    offset_in_bytes: Size | None = None
    """Where the first element lies in the buffer."""
    padding: Padding | None = None
    """ACL's way to give strides and offset."""
    file_layout: FileLayout | None = None
    """The order of the axes in the file, when it differs from `layout`. In NCHW16c, C counts blocks of 16 channels,
    whose lanes are a last axis. NC/16HW16 means the same, and NHCWB16 means NHCW16c."""
    encoding: Encoding | None = None
    """Left out, it is npy. Only an input may be an image."""
    byte_order: ByteOrder | None = None
    """Of a raw buffer or a hex word. Left out, it is little: a word's first element is in its lowest bits."""
    word_bytes: Annotated[Int, Field(ge=1, le=_MOST_WORD_BYTES)] | None = None
    """The size of a word of a hex dump. Left out, it is one element."""

    @property
    def is_bytes(self) -> bool:
        """Whether the payload is a file that says nothing of its shape and type."""
        return self.encoding in (Encoding.RAW, Encoding.HEX)

    @property
    def lanes(self) -> int:
        """The channels in a block of the file; 0 if it has no blocks."""
        return int(self.file_layout.strip("NCDHWc") or 0) if self.file_layout else 0

    @property
    def is_strided(self) -> bool:
        """Whether the payload is a whole buffer, with the tensor somewhere inside it."""
        return not (self.strides_in_bytes is None and self.offset_in_bytes is None and self.padding is None)

    def stated(self) -> dict[str, Any]:
        """The describing fields that are not left out."""
        return {name: value for name in TensorFields.model_fields if (value := getattr(self, name)) is not None}


class TensorInfo(TensorFields):
    """A complete description of a tensor."""

    shape: Shape
    """Sizes, outermost first, as in NumPy."""
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(shape=array.shape, dtype=DType.of(array.dtype))

    @model_validator(mode="after")
    def _check(self) -> Self:
        # Zeros are left out since NumPy, too, multiplies the other sizes.
        span = math.prod(filter(None, self.shape)) * self.dtype.itemsize
        if span > MAX_BYTES:
            message = f"shape {list(self.shape)} of {self.dtype} spans {span} bytes, which overflows 64 bits"
            raise broken("size_overflow", message, field="shape")
        if self.quantization:
            self._check_quantization(self.quantization)
        if self.layout and self.file_layout and ("D" in self.layout) != ("D" in self.file_layout):
            message = f"file_layout {self.file_layout} does not have the axes of layout {self.layout}"
            raise broken("file_layout", message, field="file_layout")
        if self.packing:
            self._check_packing(self.packing)
        if self.is_strided or self.lanes:
            self.words._check_buffer()
        if self.encoding is Encoding.IMAGE:
            self._check_picture()
        return self

    def _check_picture(self) -> None:
        if self.is_strided or self.file_layout or self.packing:
            raise broken("picture", "a picture has no strides, padding, file_layout or packing", field="encoding")
        if self.dtype.is_narrow or self.dtype.limits[1] < 255:
            raise broken("picture", f"pixels run from 0 to 255, which {self.dtype} cannot hold", field="dtype")
        channels = self.extent("C")
        is_one_picture = self.rank >= 3 and self.size == channels * self.extent("H") * self.extent("W")
        if self.layout and not (is_one_picture and channels in (1, 3, 4)):
            message = f"{list(self.shape)} in {self.layout} is not one picture of 1, 3 or 4 channels"
            raise broken("picture", message, field="shape")

    def _check_packing(self, packing: Packing) -> None:
        bits, order, word = self.dtype.bits, packing.order, packing.word_dtype
        if bits not in (2, 4):
            raise broken("packed_dtype", f"only 4- and 2-bit types are packed, not {self.dtype}", field="packing")
        if not -self.rank <= packing.axis < self.rank:
            message = f"the packing's axis is {packing.axis}, which a tensor of rank {self.rank} does not have"
            raise broken("axis_in_rank", message, field="packing.axis", actual=packing.axis)
        if word and word not in INTEGERS:
            raise broken("word_dtype", f"words are integers of 8 to 64 bits, not {word}", field="packing.word_dtype")
        counts = [it // bits for it in ((word.bits,) if word else (8, 16, 32, 64))]
        if isinstance(order, tuple) and (len(order) not in counts or sorted(order) != list(range(len(order)))):
            wanted = " or ".join(map(str, counts))
            message = f"order must name each of the {wanted} values of {word or 'a word'} once, but is {list(order)}"
            raise broken("packing_order", message, field="packing.order")

    @property
    def words(self) -> "TensorInfo":
        """The array of words of a packed tensor, and otherwise the tensor itself."""
        if not self.packing:
            return self
        shape, word = list(self.shape), self.packing.word_type(self.dtype)
        shape[self.packing.axis] = -(-shape[self.packing.axis] * self.dtype.bits // word.bits)
        return self.replace(shape=tuple(shape), dtype=word, packing=None, quantization=None)

    def _check_quantization(self, quantization: Quantization) -> None:
        if not (self.dtype.is_integer or self.dtype.is_narrow):
            message = f"only integers and floats of at most 8 bits can be quantised, not {self.dtype}"
            raise broken("quantized_dtype", message, field="quantization")
        low, high = self.dtype.limits if self.dtype.is_integer else (0, 0)
        outside = next((point for point in quantization.zero_point if not low <= point <= high), None)
        if outside is not None:
            message = f"zero point {outside} is outside the range for {self.dtype}, {low} to {high}"
            raise broken("zero_point_range", message, field="quantization.zero_point", actual=outside)
        if not quantization.per_channel:
            return
        axis, count = quantization.axis, len(quantization.scale)
        if axis is None or not -self.rank <= axis < self.rank:
            message = f"{count} scales need an axis of the {self.rank} that the tensor has, not {axis}"
            raise broken("quantization_axis", message, field="quantization.axis", actual=axis)
        if self.shape[axis] != count:
            message = f"there are {count} scales for the {self.shape[axis]} indices of axis {axis}"
            raise broken("scale_count", message, field="quantization.scale", expected=self.shape[axis], actual=count)

    def _check_buffer(self) -> None:
        strides = self.strides_in_bytes
        if strides is not None and len(strides) not in (self.rank, self.rank + bool(self.lanes)):
            message = f"there are {len(strides)} strides for {self.rank} axes"
            raise broken("stride_count", message, field="strides_in_bytes", expected=self.rank, actual=len(strides))
        if self.padding and (strides not in (None, self.strides) or self.offset_in_bytes not in (None, self.offset)):
            message = f"the padding means strides {list(self.strides)} and offset {self.offset}, but others are stated"
            raise broken("padding_conflict", message, field="padding")
        for field, values in (("strides_in_bytes", self.strides), ("offset_in_bytes", (self.offset,))):
            if odd := [value for value in values if value % self.dtype.itemsize]:
                message = f"{odd[0]} is not a multiple of the {self.dtype.itemsize} bytes of {self.dtype}"
                raise broken("stride_aligned", message, field=field, actual=odd[0])
        if max(self.total_size, *self.strides, 0) > MAX_BYTES:
            message = f"the buffer would span {max(self.total_size, *self.strides)} bytes, which overflows 64 bits"
            raise broken("size_overflow", message, field="padding" if self.padding else "strides_in_bytes")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Of the elements alone, without holes."""
        return self.size * self.dtype.itemsize

    @property
    def axes(self) -> dict[str, int]:
        """The index of each named dimension; empty without a layout."""
        return self.layout.axes(self.rank) if self.layout else {}

    def extent(self, dimension: str) -> int:
        """The size of N, C, D, H or W; 1 for an outer dimension that the tensor lacks."""
        axis = self.axes.get(dimension)
        return 1 if axis is None else self.shape[axis]

    def resized(self, **extents: int) -> Self:
        """With some named dimensions changed. A missing outer one is added only if it is not 1."""
        assert self.layout
        shape = [extents.get(letter, self.extent(letter)) for letter in self.layout]
        while len(shape) > self.rank and shape[0] == 1:
            del shape[0]
        return self.replace(shape=tuple(shape))

    @property
    def scale(self) -> float:
        """Of a tensor that is quantised as a whole, rounded to float32; 1 if it is not quantised."""
        return float(np.float32((self.quantization or UNIT_QUANTIZATION).scale[0]))

    @property
    def zero_point(self) -> int:
        return (self.quantization or UNIT_QUANTIZATION).zero_point[0]

    def dense(self) -> "TensorInfo":
        """The meaning alone, without anything about buffers and files. This is what operators and kernels see."""
        return _DENSE.replace(shape=self.shape, dtype=self.dtype, layout=self.layout, quantization=self.quantization)

    @property
    def file_order(self) -> tuple[int, ...]:
        """The `transpose` order that takes the tensor to the axis order of its file."""
        axes = self.axes
        if not self.file_layout or not axes:
            return tuple(range(self.rank))
        return (*range(self.rank - len(axes)), *(axes[letter] for letter in self.file_layout if letter in axes))

    @property
    def file_shape(self) -> tuple[int, ...]:
        if not (lanes := self.lanes):
            return tuple(self.shape[axis] for axis in self.file_order)
        blocks, channels = -(-self.extent("C") // lanes), self.axes.get("C")
        return (*(blocks if axis == channels else self.shape[axis] for axis in self.file_order), lanes)

    def _padded_shape(self) -> tuple[int, ...]:
        """Outside a block's lanes. At least two axes, since top and bottom add rows to a vector too."""
        *outer, rows, columns = (1,) * (2 - self.rank) + self.file_shape[: self.rank]
        pad = self.padding or Padding()
        return (*outer, pad.top + rows + pad.bottom, pad.left + columns + pad.right)

    @property
    def _cell_bytes(self) -> int:
        return (self.lanes or 1) * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes and for each axis of `file_shape`, whether stated or implied."""
        strides = self.strides_in_bytes
        if strides is None or self.padding:
            strides = dense_strides(self._padded_shape(), self._cell_bytes)
            strides = strides[len(strides) - self.rank :]
        return (*strides, self.dtype.itemsize) if self.lanes and len(strides) == self.rank else strides

    @property
    def offset(self) -> int:
        if not self.padding:
            return self.offset_in_bytes or 0
        return (self.padding.top * self._padded_shape()[-1] + self.padding.left) * self._cell_bytes

    def offset_of(self, index: tuple[int, ...]) -> int:
        """Where an element lies in the buffer, in bytes."""
        place = [*index, 0]
        if self.lanes and "C" in self.axes:
            place[self.axes["C"]], place[-1] = divmod(index[self.axes["C"]], self.lanes)
        return self.offset + sum(place[axis] * stride for axis, stride in zip((*self.file_order, -1), self.strides))

    @property
    def least_size(self) -> int:
        """The bytes up to the end of the last element: the shortest buffer that holds the tensor."""
        last = sum((size - 1) * stride for size, stride in zip(self.file_shape, self.strides))
        return self.offset + last + self.dtype.itemsize if self.size else 0

    @property
    def total_size(self) -> int:
        """The bytes of the whole buffer, holes included."""
        if self.packing:
            return self.words.total_size
        if not (self.is_strided or self.file_layout):
            return self.nbytes
        if self.padding:
            return math.prod(self._padded_shape()) * self._cell_bytes
        # The last row has its padding too, unless the offset already stands for that.
        rows = [size * stride for size, stride in zip(self.file_shape, self.strides) if self.size]
        return max([self.least_size, *rows])

    @property
    def dense_axes(self) -> int:
        """How many inner axes have no holes between their elements."""
        pairs = zip(reversed(self.strides), reversed(dense_strides(self.file_shape, self.dtype.itemsize)))
        return next((count for count, (stride, dense) in enumerate(pairs) if stride != dense), len(self.strides))

    def has_holes(self, axis: int | None = None) -> bool:
        """Whether there are gaps along `axis` or any axis inside it. As in ACL, the default skips outer 1s."""
        if axis is None:
            axis = next(
                (index for index, size in enumerate(self.file_shape[: self.rank]) if size != 1), max(self.rank - 1, 0)
            )
        elif not -self.rank <= axis < self.rank:
            raise ValueError(f"axis {axis} is outside a tensor of rank {self.rank}")
        return self.dense_axes < bool(self.lanes) + (self.rank - axis if axis >= 0 else -axis)


_DENSE = TensorInfo.model_construct(shape=(), dtype=DType.FLOAT32, layout=None, quantization=None)


def dense_strides(shape: tuple[int, ...], itemsize: int = 1) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def same_but_outer_ones(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return (1,) * (len(second) - len(first)) + first == (1,) * (len(first) - len(second)) + second
