"""Plans non-maximum suppression."""

from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.suppression import BOX_ROWS, SuppressionArgs, suppress_boxes
from opwright.backends.cpu.plan import SCRATCH, Buffer, Kernel, Plan, Step
from opwright.backends.cpu.target import LANES
from opwright.backends.interface import PaddedOutputs
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Node


def _supports(node: Node[Any]) -> bool:
    on_float32 = all(info.dtype is DType.FLOAT32 for info in node.inputs.values())
    return on_float32 and node.inputs["boxes"].shape[1] <= 2**32


def _selected(padded: Arrays) -> Arrays:
    """A row of (batch item, class, box) for each kept box."""
    counts = padded["counts"]
    longest = counts.max()
    items, classes, ranks = np.nonzero(np.arange(longest) < counts[..., None])
    return {"output": np.stack([items, classes, padded["kept"][items, classes, ranks]], 1)}


def _plan(node: Node[Any], plan: Plan) -> None:
    params, (batch, classes, box_count) = node.params, node.inputs["scores"].shape
    most = params.max_output_boxes_per_class
    kept, counts = (TensorInfo(shape=(batch, classes, *rest), dtype=DType.INT64) for rest in ([most], []))
    plan.padded_outputs = PaddedOutputs({"kept": kept, "counts": counts}, _selected)
    arguments = SuppressionArgs(
        boxes=Buffer("boxes"),
        scores=Buffer("scores"),
        kept=Buffer("kept"),
        counts=Buffer("counts"),
        heap=SCRATCH,
        kept_boxes=Buffer(SCRATCH.name, 8 * box_count),
        classes=classes,
        box_count=box_count,
        most=most,
        centred=params.center_point_box,
        takes_any_score=params.score_threshold is None,
        score_threshold=params.score_threshold or 0.0,
        iou_threshold=params.iou_threshold,
    )
    items, scratch = batch * classes, 8 * box_count + 4 * BOX_ROWS * most
    plan.steps.append(Step(suppress_boxes(), arguments, items, items * box_count * (20 + most // LANES), scratch))


KERNELS = [Kernel("suppress_boxes", ("non_max_suppression",), _supports, _plan)]
