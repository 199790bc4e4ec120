"""Pooling's parameters."""

from typing import Annotated

from pydantic import Tag

from opwright.core.dtypes import DType
from opwright.core.params import Params, by_convention
from opwright.core.schema import BY_FORM, KEYWORD, NUMBERS, Choice, Ints
from opwright.numerics.rounding import Rounding
from opwright.numerics.windows import SizeRounding, Slide, WindowPadding, resolved_slides
from opwright.ops.contract.operator import Node


class PoolKind(Choice):
    MAX = "max"
    AVG = "avg"
    L2 = "l2"


class GlobalWindow(Choice):
    """The window is the whole of every spatial axis."""

    GLOBAL = "global"


class WindowStrides(Choice):
    """The strides equal the window."""

    WINDOW = "window"


class IndexScope(Choice):
    """What an index counts within: the window (unclipped), one channel's plane, one batch item, or the tensor."""

    WINDOW = "window"
    PLANE = "plane"
    ITEM = "item"
    TENSOR = "tensor"


class PoolParams(Params):
    kind: PoolKind
    window: Annotated[Annotated[Ints, Tag(NUMBERS)] | Annotated[GlobalWindow, Tag(KEYWORD)], BY_FORM]
    """Cells along each spatial axis, outermost first."""
    strides: Annotated[Annotated[Ints, Tag(NUMBERS)] | Annotated[WindowStrides, Tag(KEYWORD)], BY_FORM] = by_convention(
        (1,), pytorch=WindowStrides.WINDOW
    )
    """Cells from one window to the next."""
    dilations: Ints = (1,)
    """Cells from one tap of a window to the next."""
    padding: WindowPadding = ((0, 0),)
    """(before, after) for each spatial axis, or a rule. Padding never wins a maximum."""
    rounding: SizeRounding = SizeRounding.FLOOR
    keep_last_window: bool = by_convention(True, onnx=False, pytorch=False, tflite=False)
    """With ceil: whether a last window that starts after the input's end is kept."""
    exclude_padding: bool = by_convention(False, onnx=True, tflite=True)
    """Whether the divisor counts only cells of the input. Otherwise declared padding counts, as a real zero."""
    count_overhang: bool = False
    """Whether the cells that ceil adds beyond the declared padding count in the divisor, as padding does."""
    l2_mean: bool = by_convention(True, onnx=False, pytorch=False)
    """Whether L2 is the root of the mean of the squares, rather than of their sum."""
    accumulator: DType | None = None
    """The type of the running sum. Left out: float32, but float64 for float64 and int32 for integer tensors.
    In float16 or bfloat16, cells are added in row order and every step is rounded."""
    use_inf_as_limit: bool = True
    """Whether a float maximum starts from -inf, rather than from the type's lowest finite value."""
    result_rounding: Rounding = by_convention(Rounding.HALF_EVEN, tflite=Rounding.HALF_AWAY)
    """How an integer result is rounded."""
    round_with_zero_point: bool = by_convention(False, tflite=True)
    """Whether the output's zero point is added before rounding, rather than after. It decides ties."""
    pad_with_stored_zero: bool = False
    """Whether counted padding adds a stored 0, as ACL's 8-bit kernels do, rather than the zero point."""
    indices: bool = False
    """Whether max pooling also gives `indices`. The first maximum in row order wins, and so does the first NaN."""
    index_scope: IndexScope = by_convention(
        IndexScope.ITEM, onnx=IndexScope.TENSOR, pytorch=IndexScope.PLANE, tflite=IndexScope.ITEM
    )
    """Indices are flat positions within this, in the tensor's own layout. A window with no input cell gives 0."""
    index_column_major: bool = False
    """Whether indices count the spatial axes first to last, as with ONNX's storage_order 1."""
    index_dtype: DType = by_convention(DType.UINT32, onnx=DType.INT64, pytorch=DType.INT64, tflite=DType.INT64)


def slides_of(node: Node[PoolParams]) -> tuple[Slide, ...]:
    params = node.params
    return resolved_slides(node.input, node.output, params.window, params.strides, params.dilations, params.padding)


def counted_range(params: PoolParams, slide: Slide) -> tuple[int, int]:
    """The cells, from the first to one past the last, that count in a window's divisor."""
    if params.exclude_padding:
        return 0, slide.size
    return -slide.before, max(slide.reach, slide.size) if params.count_overhang else slide.size + slide.after
