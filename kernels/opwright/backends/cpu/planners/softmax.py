"""Plans softmax and its logarithm."""

from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.fixed_softmax import FixedSoftmaxArgs, fixed_softmax
from opwright.backends.cpu.kernels.quantized_softmax import QUANTIZED, QuantizedSoftmaxArgs, quantized_softmax
from opwright.backends.cpu.kernels.softmax import SoftmaxArgs, softmax_lines
from opwright.backends.cpu.plan import INPUT, OUTPUT, Kernel, Plan
from opwright.backends.cpu.planners.lines import Lines, on_floats
from opwright.core.dtypes import EIGHT_BIT
from opwright.numerics.quantized import Arithmetic
from opwright.ops.contract.operator import Node
from opwright.ops.normalization.softmax import fixed_point_exponentials


def _supports_softmax(node: Node[Any]) -> bool:
    return on_floats(node) and 1e-30 < node.params.beta < 1e30


def _plan_softmax(node: Node[Any], plan: Plan) -> None:
    lines = Lines.of(node.input.shape, [node.params.axis])
    code = softmax_lines(node.input.dtype, node.operator.name == "log_softmax", lines.inner == 1)
    plan.steps.append(lines.step(code, SoftmaxArgs(INPUT, OUTPUT, lines.geometry(), node.params.beta), 30))


def _supports_fixed_softmax(node: Node[Any]) -> bool:
    fixed = node.input.dtype in EIGHT_BIT and node.params.arithmetic is Arithmetic.TFLITE
    return fixed and Lines.of(node.input.shape, [node.params.axis]).inner == 1


def _plan_fixed_softmax(node: Node[Any], plan: Plan) -> None:
    lines, table = Lines.of(node.input.shape, [node.params.axis]), fixed_point_exponentials(node).astype(np.int64)
    arguments = FixedSoftmaxArgs(INPUT, OUTPUT, lines.geometry(), plan.table(table))
    plan.steps.append(lines.step(fixed_softmax(node.input.dtype, node.output.dtype), arguments, 100))


def _supports_quantized_softmax(node: Node[Any]) -> bool:
    one_scale = not any(info.quantization and info.quantization.per_channel for info in (node.input, node.output))
    exact = node.params.arithmetic is Arithmetic.EXACT and abs(node.params.beta) < 1e30
    return node.input.dtype in QUANTIZED and one_scale and exact


def _plan_quantized_softmax(node: Node[Any], plan: Plan) -> None:
    source, output, lines = node.input, node.output, Lines.of(node.input.shape, [node.params.axis])
    step = source.scale * abs(node.params.beta)
    arguments = QuantizedSoftmaxArgs(
        source=INPUT,
        target=OUTPUT,
        geometry=lines.geometry(),
        exponentials=plan.table(np.exp(np.arange(256**source.dtype.itemsize) * -step)),
        step=step,
        flip=-1 if node.params.beta < 0 else 0,
        output_scale=output.scale,
        output_zero=output.zero_point,
    )
    code = quantized_softmax(source.dtype, output.dtype, node.operator.name == "log_softmax", lines.inner == 1)
    plan.steps.append(lines.step(code, arguments, 100))


KERNELS = [
    Kernel("softmax_lines", ("softmax", "log_softmax"), _supports_softmax, _plan_softmax),
    Kernel("softmax_fixed_point", ("softmax",), _supports_fixed_softmax, _plan_fixed_softmax),
    Kernel("softmax_quantized", ("softmax", "log_softmax"), _supports_quantized_softmax, _plan_quantized_softmax),
]
