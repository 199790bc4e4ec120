"""The constants that an integer kernel is given in place of scales.

A real factor m is multiplier * 2^(shift - 31), as in gemmlowp, CMSIS-NN and TFLite. The clamp is in stored values.
"""

from typing import Any

from numpy.typing import ArrayLike

from opwright.numerics.fixed_point import split_multiplier
from opwright.ops.contract.operator import Node
from opwright.ops.elementwise.fused import fused_activation
from opwright.ops.linear.requantization import WeightedParams, requantizer_of


def fixed_point_constants(node: Node[Any]) -> dict[str, Any]:
    """Empty unless the operator's main output is quantised as a whole."""
    output = node.outputs.get("output")
    if not (output and output.quantization) or output.quantization.per_channel:
        return {}
    sources = {port: info for port, info in node.inputs.items() if info.quantization and port != "bias"}
    constants: dict[str, Any] = {f"{port}_zero_point": info.zero_point for port, info in sources.items()}
    constants["output_zero_point"] = output.zero_point
    constants["output_min"], constants["output_max"] = fused_activation(node.params).stored_bounds(output)
    scales = [info.scale for info in sources.values()]
    if isinstance(node.params, WeightedParams) and (requantizer := requantizer_of(node)):
        return constants | {"multiplier": requantizer.multiplier.tolist(), "shift": requantizer.shift.tolist()}
    if node.operator.name in ("add", "sub") and len(scales) == 2:
        # Both operands are shifted left and brought to one scale, twice the larger of theirs.
        left_shift, common = 20 if output.dtype.itemsize == 1 else 15, 2 * max(scales)
        operands = _split(scales[0] / common, "a_") | _split(scales[1] / common, "b_")
        return constants | {"left_shift": left_shift} | operands | _split(common / 2**left_shift / output.scale)
    if node.operator.name == "mul" and len(scales) == 2:
        return constants | _split(scales[0] * scales[1] * node.params.scale / output.scale)
    return constants | (_split(scales[0] / output.scale) if len(scales) == 1 else {})


def _split(factor: ArrayLike, prefix: str = "") -> dict[str, list[int]]:
    multiplier, shift = split_multiplier(factor)
    return {f"{prefix}multiplier": multiplier.reshape(-1).tolist(), f"{prefix}shift": shift.reshape(-1).tolist()}
