"""Plans convolutions. The kernels want channels last, so other tensors are converted on the way in and out."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.depthwise import MOST_EXACT_TAPS, DepthwiseArgs, depthwise_any, depthwise_sliding
from opwright.backends.cpu.kernels.gemm.arguments import TILE_COLUMNS, TILE_ROWS, Image, MatrixOffsets, Run
from opwright.backends.cpu.plan import OUTPUT, Buffer, HostStep, Kernel, Packing, Plan, RowStep, Step
from opwright.backends.cpu.planners import convolution_dots, winograd
from opwright.backends.cpu.planners.channels_last import is_channels_last, source_of, target_of, weights_view
from opwright.backends.cpu.planners.gemm.problem import Problem, Weights, adds_same_shape, plain_rows
from opwright.backends.cpu.planners.gemm.steps import add_gemm, by_rows, can_multiply, gemm_step
from opwright.backends.cpu.planners.gemm.weights import pack_bias, weight_zero_points
from opwright.backends.cpu.planners.output_stage import per_channel, plan_stage, with_table_pass
from opwright.backends.cpu.planners.permutation import nhwc_view
from opwright.backends.cpu.planners.strided import View, add_copy
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import Array, DType
from opwright.core.settings import settings
from opwright.core.tensor import TensorInfo
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.convolution.params import groups_of, ordered_weights, slides_of, window_of
from opwright.ops.convolution.transposed import TransposedParams, transposed_slides, transposed_weights

# Each phase of a transposed convolution is a step of its own.
_MOST_PHASES = 256


def _supports(node: Node[Any]) -> bool:
    """The limit on work counts only the taps inside the input, but kernels multiply the padding too."""
    depth = node.inputs["weights"].size // node.output.extent("C")
    taps_per_cell = depth // math.prod(node.params.strides) if isinstance(node.params, TransposedParams) else depth
    return can_multiply(node) and node.output.size * taps_per_cell <= settings().max_work


def _has_few_filters(node: Node[Any]) -> bool:
    return _supports(node) and convolution_dots.suits(node)


def _problem(
    node: Node[Any],
    name: str,
    ends: tuple[Buffer, Buffer],
    slides: Sequence[Slide],
    taps: Sequence[Sequence[int]],
    weights: Weights,
    pixels: int = 1,
) -> Problem:
    """`taps` has each axis' offsets from a window's corner; of `slides`, only sizes, strides and counts are read.

    Each window gives `pixels` of the output.
    """
    (depth, height, width), taps = (Slide(), *slides)[-3:], ([0], *taps)[-3:]
    channels, outputs, groups = node.input.extent("C"), node.output.extent("C") * pixels, weights.matrix_count
    runs: list[Run] = []
    for z, y, x in itertools.product(*taps):
        if runs and (runs[-1].z, runs[-1].y, runs[-1].start + runs[-1].length) == (z, y, x * channels):
            runs[-1] = runs[-1]._replace(length=runs[-1].length + channels)
        else:
            runs.append(Run(z, y, x * channels, channels // groups))
    rows = node.input.extent("N") * math.prod(slide.windows for slide in slides)
    image = Image(
        *(node.input.size, depth.size, height.size, width.size * channels),
        *(depth.windows, height.windows, width.windows, depth.stride, height.stride, width.stride * channels),
    )
    if all(list(tap) == [0] for tap in taps) and all(s.size == s.windows and s.stride == 1 for s in slides):
        image = plain_rows(node.input.size, rows, channels)
    columns, group = outputs // groups, np.arange(groups)
    return Problem(
        source_port="input",
        source=ends[0],
        target=ends[1],
        image=image,
        runs=runs,
        rows=rows,
        columns=columns,
        target_row=outputs,
        offsets=MatrixOffsets(
            line=group * (channels // groups), weights=group, target=group * columns, channel=group * columns
        ),
        channels=outputs,
        weights=weights,
        name=name,
    )


def _by_group(ordered: Array, groups: int) -> Array:
    """From [O, *window, I] to [group, K, O in the group]."""
    return ordered.reshape(groups, len(ordered) // groups, -1).swapaxes(1, 2)


def _pixels_in_a_row(node: Node[Any]) -> int:
    """How many neighbouring pixels of a thin output share a vector. Not for floats, whose NaNs would reach further."""
    width, count = slides_of(node)[-1], max(LANES // node.output.extent("C"), 1)
    simple = groups_of(node) == 1 == width.dilation and "weights_zero_point" not in node.inputs
    pays = not node.input.dtype.is_float and simple and width.stride <= width.window
    return math.gcd(count, width.windows) if pays else 1


def _side_by_side(node: Node[Any], count: int, weights: Array) -> Array:
    """[O, *window, I] for `count` pixels at once: each has the window at its own place, and real zeros beside it."""
    ordered, width = ordered_weights(node, weights), slides_of(node)[-1]
    shape = (count, *ordered.shape[:-2], width.window + (count - 1) * width.stride, ordered.shape[-1])
    zeros = weight_zero_points(node, "weights", {}).reshape(-1, *[1] * (ordered.ndim - 1))
    wide = np.broadcast_to(zeros, shape).astype(ordered.dtype)
    for pixel in range(count):
        wide[pixel, ..., pixel * width.stride : pixel * width.stride + width.window, :] = ordered
    return _by_group(wide.reshape(-1, *shape[2:]), 1)


def _plan_tiles(node: Node[Any], plan: Plan) -> None:
    slides, groups, view = slides_of(node), groups_of(node), weights_view(node)
    view = view.unflatten(0, (groups, view.shape[0] // groups)).transpose((0, *range(2, len(view.shape) + 1), 1))
    form = (node.params.weights_layout, groups)
    weights = Weights("weights", groups, lambda w: _by_group(ordered_weights(node, w), groups), form, view)
    if (count := _pixels_in_a_row(node)) > 1:
        *outer, width = slides
        window, stride = width.window + (count - 1) * width.stride, width.stride * count
        slides = (*outer, width._replace(window=window, stride=stride, windows=width.windows // count))
        weights = Weights("weights", 1, partial(_side_by_side, node, count), (form, count, width.stride))
    taps = [range(-slide.before, slide.span - slide.before, slide.dilation) for slide in slides]
    source = source_of(node, plan)
    with target_of(node, plan) as target:
        problem = _problem(node, "", (source, target), slides, taps, weights, count).in_layer(node)
        plan.steps.append(step := gemm_step(node, plan, problem))
    if len(slides) == 2 and slides[1].windows >= 2 * TILE_ROWS:
        height = slides[0]
        row_for_row = (height.window, height.stride, height.before, height.windows) == (1, 1, 0, height.size)
        plan.by_rows = RowStep(by_rows(step, slides[1].windows), height, int(row_for_row))


def _takes_addend(node: Node[Any]) -> bool:
    return adds_same_shape(node) and is_channels_last(node.output)


def _supports_transposed(node: Node[TransposedParams]) -> bool:
    return _supports(node) and math.prod(node.params.strides) <= _MOST_PHASES


def _phase_weights(node: Node[TransposedParams], chosen: list[list[int]], weights: Array) -> Array:
    ordered = transposed_weights(node, weights)
    for axis, taps in enumerate(chosen):
        ordered = ordered.take(taps or [0], axis + 1)
    return _by_group(ordered, node.params.groups)


def _plan_transposed(node: Node[TransposedParams], plan: Plan) -> None:
    """The output cells with one remainder by the stride are a plain convolution with some of the taps."""
    slides, groups, whole = transposed_slides(node), node.params.groups, nhwc_view(OUTPUT, node.output)
    source, part = source_of(node, plan), whole
    for axis, slide in enumerate(slides):
        part = part.narrow(axis + 1, 0, -(-slide.size // slide.stride))
    computed = plan.temporary("<phase>", node.output.replace(shape=part.shape))
    for phases in itertools.product(*(range(min(slide.stride, slide.size)) for slide in slides)):
        part, chosen, taps, plain = whole, [], [], []
        for axis, (phase, s) in enumerate(zip(phases, slides)):
            reads = {tap: divmod(phase + s.before - tap * s.dilation, s.stride) for tap in reversed(range(s.window))}
            chosen.append([tap for tap, (_, remainder) in reads.items() if not remainder])
            # Without a tap the result is the bias, which a tap that only ever sees padding gives too.
            taps.append([reads[tap][0] for tap in chosen[-1]] or [s.windows])
            plain.append(Slide(size=s.windows, windows=-((phase - s.size) // s.stride)))
            part = part.narrow(axis + 1, phase, plain[-1].windows, s.stride)
        matrices: Callable[[Array], Array] = partial(_phase_weights, node, chosen)
        weights = Weights("weights", groups, matrices, (node.params.weights_layout, groups, str(chosen)))
        add_gemm(node, plan, _problem(node, str(phases), (source, computed), plain, taps, weights))
        add_copy(plan, View.of(computed, node.output, part.shape), part, node.output.dtype.itemsize)


def _is_depthwise(node: Node[Any]) -> bool:
    exact = node.input.dtype.is_float or math.prod(window_of(node)) <= MOST_EXACT_TAPS
    fixed_zeros = not any(port.endswith("_zero_point") for port in node.inputs)
    # With a vector's worth of filters for each channel, the tiles are full.
    thin = node.output.extent("C") < LANES * node.input.extent("C")
    return _supports(node) and groups_of(node) == node.input.extent("C") and thin and exact and fixed_zeros


def _is_sliding(window: int, least_channels: int, node: Node[Any]) -> bool:
    width = slides_of(node)[-1]
    slides_along = window_of(node) == (window, window) and width.stride <= 2 and width.dilation == 1
    return _is_depthwise(node) and slides_along and node.output.extent("C") >= least_channels


def _pack_depthwise(node: Node[Any], plan: Plan) -> tuple[Buffer, Buffer]:
    channels, taps = node.output.extent("C"), math.prod(window_of(node))

    def centred(arrays: Arrays) -> Array:
        weights = ordered_weights(node, arrays["weights"]).reshape(channels, taps).T.astype(np.float32)
        return weights - weight_zero_points(node, "weights", arrays)

    def weights(arrays: Arrays) -> Arrays:
        return {"<taps>": per_channel(centred(arrays), taps * channels, DType.FLOAT32)}

    def bias(arrays: Arrays) -> Arrays:
        sums = centred(arrays).sum(0).astype(np.int64) * node.input.zero_point
        return {"<centred bias>": per_channel(np.reshape(arrays.get("bias", 0), -1) - sums, channels, DType.INT32)}

    form = (node.params.weights_layout, node.inputs["weights"], node.input.zero_point)
    info = TensorInfo(shape=(taps * channels + TILE_COLUMNS,), dtype=DType.FLOAT32)
    packed = plan.packing("<taps>", Packing(info, ("weights",), [HostStep(weights, ("weights",))], form))
    if node.input.dtype.is_float:
        return packed, pack_bias(node, plan, channels, DType.FLOAT32)
    sources = tuple(port for port in ("weights", "bias") if port in node.inputs)
    info = TensorInfo(shape=(channels + TILE_COLUMNS,), dtype=DType.INT32)
    return packed, plan.packing("<centred bias>", Packing(info, sources, [HostStep(bias, sources)], form))


def _plan_depthwise(node: Node[Any], plan: Plan) -> None:
    dtype, channels, (height, width) = node.input.dtype, node.output.extent("C"), slides_of(node)
    stage, stage_arguments = plan_stage(node, plan, channels)
    if plan.kernel == "depthwise_any":
        code = depthwise_any(dtype, stage)
    else:
        code = depthwise_sliding(dtype, stage, LANES if channels >= LANES else LANES // 2, width.window)
    source = source_of(node, plan, repeats=channels // node.input.extent("C"))
    padding = plan.table(np.full(LANES, node.input.zero_point).astype(dtype.numpy))
    with target_of(node, plan) as target:
        arguments = DepthwiseArgs(
            source, target, *_pack_depthwise(node, plan), padding, channels, height, width, stage_arguments
        )
        cost = node.output.size * (height.window * width.window + (4 if dtype.is_float else 16)) // LANES
        plan.steps.append(step := Step(code, arguments, node.output.extent("N") * height.windows, cost))
    plan.by_rows = RowStep(step, height, max(1 << (height.span - 1).bit_length(), 2))


_PLANAR = ("conv2d", "depthwise_conv2d")
KERNELS = [
    Kernel("convolution_dots", _PLANAR, _has_few_filters, convolution_dots.plan_dots),
    Kernel("depthwise_3x3", _PLANAR, partial(_is_sliding, 3, max(LANES // 2, 4)), with_table_pass(_plan_depthwise)),
    Kernel("depthwise_5x5", _PLANAR, partial(_is_sliding, 5, LANES), with_table_pass(_plan_depthwise)),
    Kernel("depthwise_any", _PLANAR, _is_depthwise, with_table_pass(_plan_depthwise)),
    Kernel("convolution_winograd", ("conv2d",), winograd.suits, winograd.plan_winograd, _takes_addend),
    Kernel("convolution_tiles", (*_PLANAR, "conv3d"), _supports, with_table_pass(_plan_tiles), _takes_addend),
    Kernel(
        "transposed_tiles",
        ("conv_transpose2d", "conv_transpose3d"),
        _supports_transposed,
        with_table_pass(_plan_transposed),
    ),
]
