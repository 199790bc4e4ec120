"""Plans what follows a sum of products: bias, and activation or requantisation."""

from typing import Any, NamedTuple

import numpy as np

from opwright.backends.opencl.plan import Defines, Plan, Sizes, typed
from opwright.backends.opencl.planners.elementwise import activation_terms, add_lookup
from opwright.core.dtypes import DType
from opwright.core.tensor import UNIT_QUANTIZATION
from opwright.ops.contract.operator import Node
from opwright.ops.elementwise.activation import activation_table
from opwright.ops.linear.requantization import Requantization, operands_of, requantizer_of


class Stage(NamedTuple):
    """What output_stage.cl needs."""

    defines: Defines
    buffers: tuple[str | None, ...]
    sizes: Sizes


def plan_stage(node: Node[Any], plan: Plan, channels: int, lanes: int = 1) -> Stage:
    source, weights = operands_of(node)
    bias = next((port for port in ("bias", "c") if port in node.inputs and getattr(node.params, "beta", True)), None)
    dtypes = {"A": source.dtype, "B": weights.dtype, "T": node.output.dtype}
    dtypes["BIAS"] = node.inputs[bias].dtype if bias else source.dtype if source.dtype.is_float else DType.INT32
    defines = typed(dtypes, lanes) | {"QUANTIZED": int(not source.dtype.is_float)}
    rows, columns = (1, 1, *node.inputs["c"].shape)[-2:] if bias == "c" else (1, node.inputs[bias].size if bias else 1)
    sizes: Sizes = {"biased": bias is not None, "bias_row": columns * (rows > 1), "bias_column": int(columns > 1)}
    if source.dtype.is_float:
        function, constants = activation_terms(node.params.activation)
        is_gemm = node.operator.name == "gemm"
        factors = {name: float(getattr(node.params, name)) if is_gemm else 1.0 for name in ("alpha", "beta")}
        return Stage(defines | function, (bias, None), sizes | constants | factors)

    terms = np.zeros((channels, 4), np.int32)
    terms[:, 3] = (weights.quantization or UNIT_QUANTIZATION).zero_points
    sizes |= {"zero": source.zero_point, "mode": -1, "output_zero": 0, "low": 0, "high": 0}
    if requantizer := requantizer_of(node):
        if requantizer.mode.is_fixed_point:
            terms[:, 0], terms[:, 1] = requantizer.multiplier, requantizer.shift
        else:
            words = np.ascontiguousarray(requantizer.scale).reshape(-1, 1).view(np.int32)
            terms[:, : words.shape[1]] = words
        sizes |= {"mode": list(Requantization).index(requantizer.mode), "output_zero": requantizer.zero_point}
        sizes |= {"low": requantizer.low, "high": requantizer.high}
    return Stage(defines, (bias, plan.table(terms)), sizes)


def add_activation_pass(node: Node[Any], plan: Plan) -> None:
    """On 8 bits, an activation that does more than clamp is a second pass over the output."""
    output, activation = node.output, node.params.activation
    if output.dtype.itemsize == 1 and not activation.clamp():
        add_lookup(plan, "output", "output", output.size, activation_table(activation, output, output))
