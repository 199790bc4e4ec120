"""Plans convolutions and matrix products. All but depthwise ones are one problem: gathered rows times weights."""

import math
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.opencl.plan import (
    REALS,
    Defines,
    Kernel,
    Launch,
    Plan,
    Sizes,
    Traits,
    ceil_div,
    lanes_for,
)
from opwright.backends.opencl.planners.moving import image_strides
from opwright.backends.opencl.planners.output_stage import add_activation_pass, plan_stage
from opwright.backends.opencl.planners.pooling import (
    MOST_UNROLLED_TAPS,
    fits_32_bits,
    slide_sizes,
    variable_slide_sizes,
)
from opwright.backends.opencl.planners.strided import packed
from opwright.backends.opencl.planners.tensor_cores import PANEL_WIDTH, Tiling, pipeline_defines, tensor_tiling
from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.core.tensor import dense_strides
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Node
from opwright.ops.convolution.params import groups_of, slides_of, weights_axes, window_of
from opwright.ops.linear.matmul import gemm_shape
from opwright.ops.linear.requantization import operands_of

_CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "conv3d")
_TENSOR_CORES = "opencl_tensor_cores"
_PORTABLE_TILE = Tiling(64, 64)


class Problem(NamedTuple):
    """For each matrix, every row gathers a window of `channels` values a tap. Strides count elements."""

    source: str
    weights: str
    """As [matrix, column, tap, channel]."""
    rows: int
    columns: int
    channels: int
    slides: tuple[Slide, ...]
    source_strides: tuple[int, ...]
    """For the item, depth, height, width and channel."""
    target_strides: tuple[int, int, int]
    """For the item, the pixel and the column."""
    matrices: Array
    """For each: its offset in the source, the weights and the target, and its first output channel."""
    depth_first: bool = False
    """Whether the weights are [matrix, channel, column] instead."""


def _plain(source: str, weights: str, rows: int, depth: int, columns: int, matrices: Array) -> Problem:
    return Problem(
        source, weights, rows, columns, depth, (Slide(),) * 2, (depth, 0, 0, 0, 1), (columns, 0, 1), matrices
    )


def _weight_axes(node: Node[Any]) -> list[tuple[int, int]]:
    """(size, stride) of O, the window and I."""
    shape = node.inputs["weights"].shape
    return [(1, 0) if axis is None else (shape[axis], dense_strides(shape)[axis]) for axis in weights_axes(node)]


def _convolution(node: Node[Any], plan: Plan) -> Problem:
    groups, slides, axes = groups_of(node), slides_of(node), _weight_axes(node)
    channels, columns = node.input.extent("C") // groups, node.output.extent("C") // groups
    source, target = image_strides(node.input), image_strides(node.output)
    steps = [channels * source["C"], node.inputs["weights"].size // groups, columns * target["C"], columns]
    weights, rows = packed(plan, "weights", node.input.dtype.itemsize, axes), node.output.size // (groups * columns)
    strides = tuple(source.get(letter, 0) for letter in "NDHWC"), (target["N"], target["W"], target["C"])
    matrices = np.arange(groups)[:, None] * np.array(steps)
    pointwise = all(it.window == it.stride == 1 and it.size == it.windows for it in slides)
    if pointwise and groups == source["C"] == target["C"] == 1:
        return _plain("input", weights, rows, channels, columns, matrices)
    return Problem("input", weights, rows, columns, channels, slides, *strides, matrices)


def _fully_connected(node: Node[Any], plan: Plan) -> Problem:
    params, columns = node.params, node.output.shape[-1]
    depth = node.inputs["weights"].size // columns
    column, step = (depth, 1) if params.transpose_weights else (1, columns)
    layout, trained, inner = node.input.layout, params.weights_trained_layout[1:], [(depth, step)]
    if params.flattened_axes == len(trained) and layout and len(layout) == len(trained) + 1:
        strides = dict(zip(trained, dense_strides(tuple(map(node.input.extent, trained)), step)))
        inner = [(node.input.extent(letter), strides[letter]) for letter in layout[1:]]
    weights = packed(plan, "weights", node.input.dtype.itemsize, [(columns, column), *inner])
    return _plain("input", weights, node.output.size // columns, depth, columns, np.zeros((1, 4)))


def _matmul(node: Node[Any], plan: Plan) -> Problem:
    shape, itemsize = gemm_shape(node), node.inputs["a"].dtype.itemsize
    rows, depth, columns = shape.rows, shape.depth, shape.columns

    def by_depth(port: str, lines: int, is_so: bool) -> str:
        inner = [(lines, depth), (depth, 1)] if is_so else [(lines, 1), (depth, lines)]
        return packed(plan, port, itemsize, [(node.inputs[port].size // (lines * depth), lines * depth), *inner])

    is_flat = math.prod(shape.b_batch) == 1 and "c" not in node.inputs
    matrices = 1 if is_flat else math.prod(shape.batch)
    all_rows = node.output.size // (columns * matrices)
    # Tensor cores read whole panels of b in either order, which spares it a transposition.
    depth_first = plan.kernel == _TENSOR_CORES and not node.params.transpose_b and columns % 8 == 0
    depth_first &= tensor_tiling(plan.traits, all_rows, columns, depth, matrices).columns >= PANEL_WIDTH
    a = by_depth("a", rows, not node.params.transpose_a)
    b = "b" if depth_first else by_depth("b", columns, node.params.transpose_b)
    if is_flat:
        return _plain(a, b, all_rows, depth, columns, np.zeros((1, 4)))._replace(depth_first=depth_first)
    left, right = (
        np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape.batch).reshape(-1)
        for own in (shape.a_batch, shape.b_batch)
    )
    offsets = [left * rows * depth, right * depth * columns, np.arange(len(left)) * rows * columns, 0 * left]
    return _plain(a, b, rows, depth, columns, np.stack(offsets, 1))._replace(depth_first=depth_first)


def _supports(node: Node[Any], traits: Traits) -> bool:
    source, weights = operands_of(node)
    if node.operator.name in _CONVOLUTIONS and not fits_32_bits(slides_of(node)):
        return False
    if (c := node.inputs.get("c")) and (min(source.rank, weights.rank) < 2 or math.prod(c.shape[:-2]) > 1):
        return False
    fixed_zeros = not any(port.endswith("_zero_point") for port in node.inputs)
    return source.dtype in REALS or (source.dtype in EIGHT_BIT and fixed_zeros)


def _supports_tensor_cores(node: Node[Any], traits: Traits) -> bool:
    return traits.has_tensor_cores and operands_of(node)[0].dtype is DType.FLOAT16 and _supports(node, traits)


def _plan(node: Node[Any], plan: Plan) -> None:
    name = node.operator.name
    describe = _convolution if name in _CONVOLUTIONS else _fully_connected if name == "fully_connected" else _matmul
    it = describe(node, plan)
    depth, count = it.channels * math.prod(slide.window for slide in it.slides), len(it.matrices)
    stage = plan_stage(node, plan, int(it.matrices[:, 3].max()) + it.columns)
    sizes: Sizes = {
        "count": it.rows,
        "columns": it.columns,
        "depth": depth,
        "channels": it.channels,
        **slide_sizes(it.slides),
        "source": it.source_strides,
        "target": it.target_strides,
        "batched": count > 1,
        **stage.sizes,
    }
    file, tile, defines = "product", _PORTABLE_TILE, Defines()
    if plan.kernel == _TENSOR_CORES:
        file, tile = "tensor_cores", tensor_tiling(plan.traits, it.rows, it.columns, depth, count)
        defines = pipeline_defines(plan.traits, tile, depth, it.depth_first)
        whole_source = it.source_strides[-1] == 1 and it.channels % 8 == 0
        whole_target = it.target_strides[-1] == 1 and it.columns % 8 == 0 and node.output.dtype is DType.FLOAT16
        defines |= {"WHOLE_SOURCE": int(whole_source), "WHOLE_WEIGHTS": int(depth % 8 == 0)}
        defines |= {"WHOLE_TARGET": int(whole_target)}
    matrices = plan.table(it.matrices.astype(np.int32)) if count > 1 else None
    buffers = (it.source, it.weights, "output", matrices, *stage.buffers)
    groups = count * ceil_div(it.rows, tile.rows) * ceil_div(it.columns, tile.columns)
    fixed = plan.fixes(node.output.size * depth / 2)
    defines |= stage.defines
    plan.launches.append(Launch(file, file, defines, buffers, sizes, groups, tile.group, fixed, tiled=True))
    add_activation_pass(node, plan)


def _is_depthwise(node: Node[Any], traits: Traits) -> bool:
    return groups_of(node) == node.input.extent("C") == node.output.extent("C") and _supports(node, traits)


def _plan_depthwise(node: Node[Any], plan: Plan) -> None:
    source, slides, (outputs, *window, _) = node.input, slides_of(node), _weight_axes(node)
    assert source.layout
    channels, planes = (outputs[0], 1) if source.layout.channels_last else (1, outputs[0])
    lanes = min(lanes_for(source.dtype.itemsize, channels), 8)
    stage, taps = plan_stage(node, plan, outputs[0], lanes), math.prod(window_of(node))
    # Neighbouring windows share their loads, once there are enough of them to fill the device anyway.
    run = 4 if node.output.size // lanes >= 2048 * plan.traits.units else 1
    count = node.output.size // (slides[-1].windows * lanes) * ceil_div(slides[-1].windows, run)
    sizes: Sizes = {"count": count, "packs": channels // lanes, "planes": planes, **slide_sizes(slides), **stage.sizes}
    weights = packed(plan, "weights", source.dtype.itemsize, [*window, outputs])
    padding = plan.table(np.full(lanes, source.zero_point).astype(source.dtype.numpy))
    buffers, defines = ("input", weights, "output", padding, *stage.buffers), stage.defines | {"RUN": run}
    fixed = plan.fixes(node.output.size * taps * 2) and taps <= MOST_UNROLLED_TAPS
    launch = Launch("depthwise", "depthwise", defines, buffers, sizes, ceil_div(count, 128), 128, fixed)
    plan.launches.append(launch._replace(variable=variable_slide_sizes(slides, run)))
    add_activation_pass(node, plan)


_PRODUCTS = (*_CONVOLUTIONS, "fully_connected", "matmul", "gemm")
KERNELS = [
    Kernel("opencl_depthwise", ("conv2d", "depthwise_conv2d"), _is_depthwise, _plan_depthwise),
    Kernel(_TENSOR_CORES, _PRODUCTS, _supports_tensor_cores, _plan),
    Kernel("opencl_product", _PRODUCTS, _supports, _plan),
]
