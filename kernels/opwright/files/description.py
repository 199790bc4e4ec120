"""How a tensor lies in its buffer, from its TensorInfo alone."""

from typing import Any

from opwright.core.dtypes import DType
from opwright.core.layouts import Layout
from opwright.core.status import Answer, parse, refusal
from opwright.core.tensor import Quantization, TensorInfo
from opwright.files import storage


class Description(Answer):
    """How a tensor lies in its buffer."""

    shape: tuple[int, ...]
    dtype: DType
    layout: Layout | None = None
    """If none was stated, ACL's own: channels first."""
    quantization: Quantization | None = None
    element_size: int
    size: int
    """The number of elements."""
    strides_in_bytes: tuple[int, ...]
    offset_in_bytes: int
    total_size: int
    """The bytes of the whole buffer, holes included."""
    has_holes: bool
    """Whether there are gaps along the axis asked for, or along any inside it."""
    dense_axes: int
    """How many inner axes have no holes."""
    axes: dict[str, int]
    """The index of each dimension."""
    dimensions: list[str | None]
    """The dimension at each index."""
    acl_axes: dict[str, int]
    """The index of each dimension in ACL's numbering, which starts from the innermost."""
    acl_shape: tuple[int, ...]
    """Innermost first, without outer 1s."""


def describe(given: Any, axis: int | None = None) -> Description:
    """`axis` is the outermost axis that `has_holes` looks at."""
    info = storage.complete(parse(TensorInfo, given).stated(), False, "")
    if not info.layout and info.rank <= len(Layout.NCDHW):
        info = info.replace(layout=Layout.NCDHW if info.rank == len(Layout.NCDHW) else Layout.NCHW)
    if axis is not None and not -info.rank <= axis < info.rank:
        raise refusal("axis_range", "axis", f"axis {axis} is outside a tensor of rank {info.rank}", actual=axis)
    letters = {index: letter for letter, index in info.axes.items()}
    outer_ones = next((index for index, size in enumerate(info.shape) if size != 1), info.rank)
    return Description(
        **info.dense().stated(),
        element_size=info.words.dtype.itemsize,
        size=info.size,
        strides_in_bytes=info.words.strides,
        offset_in_bytes=info.words.offset,
        total_size=info.total_size,
        has_holes=info.words.has_holes(axis),
        dense_axes=info.words.dense_axes,
        axes=info.axes,
        dimensions=[letters.get(index) for index in range(info.rank)],
        acl_axes=info.layout.acl_axes(info.rank) if info.layout else {},
        acl_shape=info.shape[outer_ones:][::-1] or (1,),
    )
