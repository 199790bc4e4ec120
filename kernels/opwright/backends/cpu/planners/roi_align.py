"""Plans RoI align. Maps with channels first are transposed before it, and the result after it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.kernels.roi_align import REGION_NUMBERS, RoiAlignArgs, align_regions
from opwright.backends.cpu.plan import INPUT, OUTPUT, HostStep, Kernel, Plan, Step
from opwright.backends.cpu.planners.strided import add_permute
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.detection.regions import RoiAlignKind, bin_geometry, checked_regions


def _describe_regions(node: Node[Any], arrays: Arrays) -> Arrays:
    """In NumPy, since a region may have to be refused by name. The plan may serve other sizes than the node's."""
    node = replace(node, inputs={port: info.replace(shape=arrays[port].shape) for port, info in node.inputs.items()})
    params, (items, corners) = node.params, checked_regions(node, arrays)
    left, top, right, bottom = (corners * params.spatial_scale - 0.5 * params.half_pixel).T
    down, across = map(partial(bin_geometry, params=params), (top, left), (bottom, right), params.pooled_size)
    return {"regions": np.stack([items, top, *down, left, *across], 1)}


def _plan(node: Node[Any], plan: Plan) -> None:
    (batch, height, width, channels), dtype = map(node.input.extent, "NHWC"), node.input.dtype
    count, (down, across) = node.output.extent("N"), node.params.pooled_size
    regions = plan.temporary("regions", TensorInfo(shape=(count, REGION_NUMBERS), dtype=DType.FLOAT64))
    plan.steps.append(HostStep(partial(_describe_regions, node), tuple(node.inputs), any_size=True))

    source, target, pooled = INPUT, OUTPUT, TensorInfo(shape=(count, down * across, channels), dtype=dtype)
    if not (node.input.layout and node.input.layout.channels_last):
        maps = TensorInfo(shape=(batch, channels, height * width), dtype=dtype)
        source, target = plan.temporary("maps", maps), plan.temporary("pooled", pooled)
        add_permute(plan, INPUT, source, maps, (0, 2, 1))
    arguments = RoiAlignArgs(source, target, regions, height, width, channels, down, across, node.params.clamp_bins)
    code, items = align_regions(dtype, node.params.kind is RoiAlignKind.MAX), count * down * across
    plan.steps.append(Step(code, arguments, items, items * (100 + 40 * channels // LANES)))
    if target != OUTPUT:
        add_permute(plan, target, OUTPUT, pooled, (0, 2, 1))


KERNELS = [Kernel("align_regions", ("roi_align",), lambda node: node.input.dtype in WIDENED, _plan)]
