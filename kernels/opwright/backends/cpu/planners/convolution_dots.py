"""Plans a float convolution with few filters."""

from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.convolution_dots import ITEM_PIXELS, DotsArgs, convolution_dots
from opwright.backends.cpu.plan import INPUT, Buffer, Packing, Plan, Step
from opwright.backends.cpu.planners.channels_last import source_of, target_of, weights_view
from opwright.backends.cpu.planners.gemm.problem import ceil_div
from opwright.backends.cpu.planners.gemm.weights import pack_bias
from opwright.backends.cpu.planners.output_stage import plan_stage
from opwright.backends.cpu.planners.permutation import nhwc_view
from opwright.backends.cpu.planners.strided import View, add_copy, add_fill, copy_steps
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.core.symbols import larger
from opwright.numerics.windows import Slide
from opwright.ops.contract.operator import Node
from opwright.ops.convolution.params import groups_of, slides_of, window_of

# A shorter sum does not pay for adding up the lanes, which takes about as long as this many loads.
_LEAST_TERMS, _LANE_SUM_COST = 64, 4


def _loads(node: Node[Any]) -> int:
    """For each pixel of the output."""
    height, width = window_of(node)
    return node.output.extent("C") * (height * ceil_div(width * node.input.extent("C"), LANES) + _LANE_SUM_COST)


def suits(node: Node[Any]) -> bool:
    """The tiles take a step for each term. A load here is seldom aligned, and so takes as long as two of those."""
    terms = node.inputs["weights"].size // node.output.extent("C")
    if not (node.input.dtype.is_float and groups_of(node) == 1 and terms >= max(_LEAST_TERMS, 2 * _loads(node))):
        return False
    height, width = slides_of(node)
    # A border that is wider than the picture would take more memory than the job.
    return width.dilation == 1 and all(_padded(it).size <= 2 * it.size + it.window for it in (height, width))


def _padded(slide: Slide) -> Slide:
    """The same windows, over an axis that holds the padding that they read."""
    reach = (slide.windows - 1) * slide.stride + slide.span
    return slide._replace(size=larger(reach, slide.before + slide.size), before=0)


def _padded_source(node: Node[Any], plan: Plan) -> Buffer:
    slides, given = slides_of(node), nhwc_view(INPUT, node.input)
    if all(_padded(slide).size == slide.size for slide in slides):
        return source_of(node, plan)
    shape = (given.shape[0], *(_padded(slide).size for slide in slides), given.shape[-1])
    padded = plan.temporary("<padded>", node.input.replace(shape=shape))
    inside, zero = View.of(padded, node.input, shape), np.zeros(1, node.input.dtype.numpy)
    for axis, slide in enumerate(slides, 1):
        stop = slide.before + slide.size
        add_fill(plan, inside.narrow(axis, 0, slide.before), zero)
        add_fill(plan, inside.narrow(axis, stop, shape[axis] - stop), zero)
        inside = inside.narrow(axis, slide.before, slide.size)
    add_copy(plan, given, inside, zero.itemsize)
    return padded


def _ordered_weights(node: Node[Any], plan: Plan) -> Buffer:
    given, info, name = weights_view(node), node.inputs["weights"], "<filters>"
    steps = copy_steps(plan, given, View.of(Buffer(name), info, given.shape), info.dtype.itemsize)
    return plan.packing(name, Packing(info, ("weights",), steps, (node.params.weights_layout, info)))


def plan_dots(node: Node[Any], plan: Plan) -> None:
    channels, filters, (height, width) = node.input.extent("C"), node.output.extent("C"), map(_padded, slides_of(node))
    stage, stage_arguments = plan_stage(node, plan, filters)
    weights, bias = _ordered_weights(node, plan), pack_bias(node, plan, filters, DType.FLOAT32)
    source = _padded_source(node, plan)
    rows = node.output.extent("N") * height.windows
    with target_of(node, plan) as target:
        arguments = DotsArgs(source, target, weights, bias, channels, filters, height, width, stage_arguments)
        items, cost = rows * ceil_div(width.windows, ITEM_PIXELS), rows * width.windows * _loads(node)
        plan.steps.append(Step(convolution_dots(stage), arguments, items, cost))
