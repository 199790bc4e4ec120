"""Plans reductions of plain integers, masks and quantised tensors."""

from typing import Any

from opwright.backends.cpu.kernels.integer_reductions import (
    REDUCED,
    FinishArgs,
    FoldArgs,
    finish_totals,
    reduce_integer_lines,
)
from opwright.backends.cpu.plan import INPUT, OUTPUT, Buffer, Kernel, Plan, Step
from opwright.backends.cpu.planners.lines import reduction_passes
from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Node
from opwright.ops.elementwise.base import follows_tflite
from opwright.ops.elementwise.tflite_steps import mean_multiplier
from opwright.ops.movement.concatenation import same_quantization

_FOLDS = {"sum": "sum", "mean": "sum", "prod": "prod", "min": "min", "max": "max", "any": "max", "all": "min"}
# Up to so many 8-bit values, the reference's sum of real values in float64 is exact too.
_MOST_EXACT_TERMS = 1 << 20


def _stored(info: TensorInfo) -> DType:
    return DType.UINT8 if info.dtype is DType.BOOL else info.dtype


def _finish(node: Node[Any]) -> str | None:
    """How a total becomes a result; None if no kernel can."""
    kind = node.params.kind
    if kind in ("any", "all"):
        return "truth"
    if not node.output.quantization or (kind in ("min", "max") and same_quantization(node.input, node.output)):
        return "quotient"
    if kind not in ("sum", "mean") or node.input.dtype.itemsize > 2:
        return None
    if follows_tflite(node):
        return "rounded_twice"
    is_exact = node.input.dtype in EIGHT_BIT and node.input.size // node.output.size <= _MOST_EXACT_TERMS
    return "rounded_once" if is_exact else None


def _supports(node: Node[Any]) -> bool:
    known = _stored(node.input) in REDUCED and node.params.kind in _FOLDS and bool(node.params.axes)
    return known and _finish(node) is not None


def _finish_arguments(node: Node[Any], totals: Buffer, how: str) -> FinishArgs:
    source, output, count = node.input, node.output, node.input.size // node.output.size
    plain = FinishArgs(totals, OUTPUT, count if node.params.kind == "mean" else 1)
    if how in ("quotient", "truth"):
        return plain
    quantized = plain._replace(zero_total=source.zero_point * count, output_zero=output.zero_point)
    if how == "rounded_once":
        return quantized._replace(scale=source.scale, output_scale=output.scale)
    multiplier, shift = mean_multiplier(plain.divisor, source.scale / output.scale)
    return quantized._replace(multiplier=multiplier, left_shift=min(max(shift, 0), 31), right_shift=max(-shift, 0))


def _plan(node: Node[Any], plan: Plan) -> None:
    source, dtype, how = INPUT, _stored(node.input), _finish(node)
    assert how
    for index, lines in enumerate(reduction_passes(node.input.shape, node.params.axes)):
        target = plan.temporary(f"totals {index}", TensorInfo(shape=(lines.outer, lines.inner), dtype=DType.INT64))
        code = reduce_integer_lines(_FOLDS[node.params.kind], dtype, lines.inner == 1)
        plan.steps.append(lines.step(code, FoldArgs(source, target, lines.geometry(False)), 5))
        source, dtype = target, DType.INT64
    code, count = finish_totals(how, _stored(node.output)), node.output.size
    plan.steps.append(Step(code, _finish_arguments(node, source, how), count, 10 * count))


KERNELS = [Kernel("reduce_integer_lines", ("reduce",), _supports, _plan)]
