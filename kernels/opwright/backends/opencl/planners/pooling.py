"""Plans pooling. A channels-first tensor is a batch of pictures with one channel."""

import math
from collections.abc import Sequence

import numpy as np

from opwright.backends.opencl.plan import (
    REALS,
    Kernel,
    Launch,
    Plan,
    Sizes,
    Traits,
    ceil_div,
    is_quantized,
    lanes_for,
    typed,
)
from opwright.core.dtypes import DType
from opwright.numerics.rounding import Rounding
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Node
from opwright.ops.pooling.params import PoolKind, PoolParams, counted_range, slides_of

MOST_UNROLLED_TAPS = 49
_MOST_REACH = 2**30
_MOST_EXACT_CELLS = 2**23
# Their sum must fit 32 bits.
_MOST_INT16_CELLS = 2**16 - 1


def slide_sizes(slides: Sequence[Slide]) -> Sizes:
    """Each field as an array for depth, height and width."""
    columns = dict(zip(Slide._fields, zip(*(Slide(), *slides)[-3:])))
    return {name: columns[name] for name in ("size", "window", "stride", "dilation", "before", "windows")}


def fits_32_bits(slides: Sequence[Slide]) -> bool:
    return all(slide.reach + slide.before + slide.after + 4 * slide.stride < _MOST_REACH for slide in slides)


def _supports(node: Node[PoolParams], traits: Traits) -> bool:
    params, slides = node.params, slides_of(node)
    is_int16 = node.input.dtype is DType.INT16
    types = node.input.dtype in REALS or is_quantized(node.input, traits) or (is_int16 and traits.exact)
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
    defines = typed({"T": dtype}, lanes) | {"QUANTIZED": int(not dtype.is_float)}
    taps = math.prod(slide.window for slide in slides)
    fixed = plan.fixes(output.size * taps / 4) and taps <= MOST_UNROLLED_TAPS
    # With narrow accesses the arithmetic of indices dominates, so several windows share it.
    run = 4 if fixed and lanes * dtype.itemsize < 4 and slides[-2].windows >= 4 else 1
    count = output.size // (lanes * slides[-2].windows) * ceil_div(slides[-2].windows, run)
    defines, sizes, groups = defines | {"RUN": run}, sizes | {"count": count}, ceil_div(count)
    plan.launches.append(Launch("pool", "pool", defines, ("input", "output"), sizes, groups, fixed=fixed))


KERNELS = [Kernel("opencl_pool", ("pool2d", "pool3d"), _supports, _plan)]
