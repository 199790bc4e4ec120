"""Plans pooling. A channels-first tensor is a batch of pictures with one channel."""

import math
from collections.abc import Sequence

import numpy as np

from opwright.backends.opencl.plan import (
    GROUP,
    REALS,
    Kernel,
    Launch,
    Plan,
    Sizes,
    Traits,
    ceil_div,
    lanes_for,
    typed,
)
from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.numerics.rounding import Rounding
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Node
from opwright.ops.pooling.params import PoolKind, PoolParams, counted_range, slides_of

MOST_UNROLLED_TAPS = 49
_MOST_PACKED_STEP = 4
_MOST_REACH = 2**30
_MOST_EXACT_CELLS = 2**23
# Their sum must fit 32 bits.
_MOST_INT16_CELLS = 2**16 - 1


def slide_sizes(slides: Sequence[Slide]) -> Sizes:
    """Each field as an array for depth, height and width."""
    columns = dict(zip(Slide._fields, zip(*(Slide(), *slides)[-3:])))
    return {name: columns[name] for name in ("size", "window", "stride", "dilation", "before", "windows")}


def variable_slide_sizes(slides: Sequence[Slide], run: int) -> tuple[str, ...]:
    """NVIDIA's compiler can end a loop over taps after one turn if it knows that the loop starts in the padding.

    It knows that along an axis with a single `run` of windows, unless the padding stays an argument.
    """
    return ("before",) if any(slide.before and slide.windows <= run for slide in slides) else ()


def fits_32_bits(slides: Sequence[Slide]) -> bool:
    return all(slide.reach + slide.before + slide.after + 4 * slide.stride < _MOST_REACH for slide in slides)


def _supports(node: Node[PoolParams], traits: Traits) -> bool:
    params, slides = node.params, slides_of(node)
    is_int16 = node.input.dtype is DType.INT16
    types = node.input.dtype in (*REALS, *EIGHT_BIT, DType.INT16)
    sums = params.kind is PoolKind.MAX or params.accumulator in (DType.FLOAT32, DType.INT32)
    cells = math.prod(slide.window for slide in slides)
    small = fits_32_bits(slides) and cells <= (_MOST_INT16_CELLS if is_int16 else _MOST_EXACT_CELLS)
    return types and sums and small and not params.indices


def _plan(node: Node[PoolParams], plan: Plan) -> None:
    params, source, output, slides = node.params, node.input, node.output, slides_of(node)
    assert source.layout
    channels = source.extent("C") if source.layout.channels_last else 1
    lanes, dtype = lanes_for(source.dtype.itemsize, channels), source.dtype
    counted = [(0, 1), *(counted_range(params, slide) for slide in slides)][-3:]
    sizes: Sizes = {
        "packs": channels // lanes,
        **slide_sizes(slides),
        "counted_from": tuple(low for low, _ in counted),
        "counted_to": tuple(high for _, high in counted),
        "kind": list(PoolKind).index(params.kind),
        "divides": params.kind is PoolKind.AVG or params.l2_mean,
        "lowest": -math.inf if dtype.is_float and params.use_inf_as_limit else float(dtype.limits[0]),
    }
    if not dtype.is_float:
        sizes |= {
            "scale": np.float64(source.scale),
            "output_scale": np.float64(output.scale),
            "zero": source.zero_point,
            "output_zero": output.zero_point,
            "low": dtype.limits[0],
            "rounding": list(Rounding).index(params.result_rounding),
            "zero_inside": params.round_with_zero_point,
            "stored_padding": params.pad_with_stored_zero,
            "same_scale": (source.scale, source.zero_point) == (output.scale, output.zero_point),
        }
    taps, (height, width) = math.prod(slide.window for slide in slides), slides[-2:]
    # Too few outputs to fill the device take as long as more would.
    fixed = plan.fixes(max(output.size, plan.traits.units * GROUP) * taps / 4) and taps <= MOST_UNROLLED_TAPS
    # Lanes along a line pick their values out of whole packs, which is cheap only with the sizes compiled in.
    along_width = fixed and channels == 1 and dtype.is_float and max(width.stride, width.dilation) <= _MOST_PACKED_STEP
    pixels = lanes_for(dtype.itemsize, width.size, width.windows) if along_width else 1
    lanes *= pixels
    # With narrow accesses the arithmetic of indices dominates, so several windows share it.
    run = 4 if fixed and lanes * dtype.itemsize < 4 and height.windows >= 4 else 1
    count = output.size // (lanes * height.windows) * ceil_div(height.windows, run)
    defines = typed({"T": dtype}, lanes) | {"QUANTIZED": int(not dtype.is_float), "PIXELS": pixels, "RUN": run}
    lead = -width.before % pixels
    span = ceil_div(lead + (pixels - 1) * width.stride + (width.window - 1) * width.dilation + 1, pixels)
    defines |= {"LEAD": lead, "SPAN": span} if pixels > 1 else {}
    sizes, groups = sizes | {"count": count}, ceil_div(count)
    launch = Launch("pool", "pool", defines, ("input", "output"), sizes, groups, fixed=fixed)
    plan.launches.append(launch._replace(variable=variable_slide_sizes(slides, run)))


KERNELS = [Kernel("opencl_pool", ("pool2d", "pool3d"), _supports, _plan)]
