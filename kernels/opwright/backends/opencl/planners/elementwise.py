"""Plans element-wise operators. Floats go through a formula, and 8-bit operands through a table of every answer."""

import math
from typing import Any

import numpy as np

from opwright.backends.opencl.plan import (
    REALS,
    Defines,
    Kernel,
    Plan,
    Sizes,
    Traits,
    all_real,
    lanes_for,
    raw_type,
    typed,
)
from opwright.backends.opencl.planners.strided import Axis, axis_sizes, merged
from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.core.tensor import TensorInfo, dense_strides
from opwright.numerics.activations import NO_ACTIVATION, Activation, ActivationFunction
from opwright.numerics.conversion import every_stored_value
from opwright.numerics.rounding import Rounding
from opwright.ops.contract.operator import Node
from opwright.ops.elementwise.fused import fused_activation
from opwright.ops.normalization.channels import channel_axis
from opwright.ops.quantization.operators import Scaling

_MOST_AXES = 8
_COMPARISONS = {"equal": "==", "not_equal": "!=", "greater": ">", "greater_equal": ">=", "less": "<"}
_COMPARISONS |= {"less_equal": "<="}
_BUILT_IN = ("floor", "ceil", "sqrt", "rsqrt", "exp", "log", "erf", "sin", "cos", "tan", "asin", "acos", "atan")
_FORMULAS = {
    **{name: f"{name}(a)" for name in (*_BUILT_IN, "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "abs": "fabs(a)",
    "neg": "-a",
    "square": "a * a",
    "round": "rint(a)",
    "reciprocal": "1 / a",
    "sign": "isnan(a) ? a : (a > 0) - (a < 0)",
    "activation": "a",
    "clip": "a",
    "cast": "a",
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b * p.factor",
    "div": "a / b",
    "pow": "pow(a, b)",
    "squared_difference": "(a - b) * (a - b)",
    "prelu": "a >= 0 ? a : a * b",
    "maximum": "larger(a, b)",
    "minimum": "smaller(a, b)",
    **{name: f"(a {sign} b) * p.factor" for name, sign in _COMPARISONS.items()},
}
_TABULATED = (*_FORMULAS, "floor_div", "mod", "quantize", "dequantize")


def activation_terms(activation: Activation) -> tuple[Defines, Sizes]:
    """What activation.cl needs."""
    a, b = bounds if (bounds := activation.clamp()) else activation.constants
    return {"ACTIVATION": "apply_" + ("clamped" if bounds else activation.function.value)}, {
        "a": float(a),
        "b": float(b),
    }


def _broadcast_axes(node: Node[Any]) -> list[Axis]:
    """With the stride of the first and of the last input."""
    shape, columns = node.output.shape, []
    for port in ("a", "b") if "a" in node.inputs else ("input", "input"):
        own = (1,) * (len(shape) - node.inputs[port].rank) + node.inputs[port].shape
        columns.append([stride * (size > 1) for size, stride in zip(own, dense_strides(own))])
    return merged(list(zip(shape, *columns))) or [(1, 1, 1)]


def _map_sizes(axes: list[Axis], lanes: int) -> Sizes:
    count = math.prod(axis[0] for axis in axes) // lanes
    return {"count": count, **axis_sizes(axes, ("size", "first", "second"), _MOST_AXES)}


def _supports_formula(node: Node[Any], traits: Traits) -> bool:
    compares = node.operator.name in _COMPARISONS and node.output.dtype.itemsize == 1
    return all(info.dtype in REALS for info in node.inputs.values()) and (compares or node.output.dtype in REALS)


def _activation_of(node: Node[Any]) -> Activation:
    params = node.params
    if node.operator.name == "clip":
        low, high = -math.inf if params.min is None else params.min, math.inf if params.max is None else params.max
        return NO_ACTIVATION.replace(function=ActivationFunction.LU_BOUNDED_RELU, a=high, b=low)
    return params if isinstance(params, Activation) else fused_activation(params)


def _plan_formula(node: Node[Any], plan: Plan) -> None:
    ports, axes = ("a", "b") if "a" in node.inputs else ("input", "input"), _broadcast_axes(node)
    dtypes = {"A": node.inputs[ports[0]].dtype, "B": node.inputs[ports[1]].dtype, "T": node.output.dtype}
    lanes = lanes_for(max(dtype.itemsize for dtype in dtypes.values()), axes[-1][0])
    defines, sizes = activation_terms(_activation_of(node))
    defines |= typed(dtypes, lanes) | {"FORMULA": f"({_FORMULAS[node.operator.name]})"}
    factor = node.params.true_value if node.output.dtype is DType.UINT8 else getattr(node.params, "scale", 1)
    sizes |= _map_sizes(axes, lanes) | {"factor": float(factor)}
    plan.add_map("elementwise", "formula", defines, (*ports, "output"), sizes)


def _add_table(plan: Plan, ports: tuple[str, str, str], axes: list[Axis], table: Array) -> None:
    lanes = lanes_for(table.itemsize, axes[-1][0])
    defines = typed({"A": DType.UINT8, "B": DType.UINT8}, lanes)
    defines |= {"T": raw_type(table.itemsize), "T_BITS": raw_type(table.itemsize * lanes)}
    sizes = _map_sizes(axes, lanes) | {"table_row": 256 * (table.size > 256)}
    plan.add_map("elementwise", "look_up", defines, (*ports, plan.table(table)), sizes)


def add_lookup(plan: Plan, source: str, target: str, count: int, table: Array) -> None:
    """`table` is indexed by the source's bytes. Source and target may be the same."""
    _add_table(plan, (source, source, target), [(count, 1, 1)], table)


def _per_channel(info: TensorInfo) -> bool:
    return bool(info.quantization and info.quantization.per_channel)


def _supports_table(node: Node[Any], traits: Traits) -> bool:
    bytewise = all(info.dtype in EIGHT_BIT for info in node.inputs.values()) and "scale" not in node.inputs
    return bytewise and not any(map(_per_channel, (*node.inputs.values(), node.output)))


def _plan_table(node: Node[Any], plan: Plan) -> None:
    shapes = {"a": (1, 256), "b": (256, 1)} if "a" in node.inputs else {"input": (1, 256)}
    infos = {port: node.inputs[port].replace(shape=shape, layout=None) for port, shape in shapes.items()}
    output = node.output.replace(shape=(256 if "a" in shapes else 1, 256), layout=None)
    values = {port: every_stored_value(info.dtype).reshape(info.shape) for port, info in infos.items()}
    with np.errstate(all="ignore"):
        table = node.operator.reference(Node(node.operator, node.params, infos, {"output": output}), values)["output"]
    ports = ("a", "b", "output") if "a" in shapes else ("input", "input", "output")
    _add_table(plan, ports, _broadcast_axes(node), table)


def _channel_sizes(info: TensorInfo, axis: int | None) -> Sizes:
    channels, inner = (1, 1) if axis is None else (info.shape[axis], math.prod(info.shape[axis:][1:]))
    return {"count": info.size, "channels": channels, "inner": inner}


def _supports_scaling(node: Node[Any], traits: Traits) -> bool:
    real, stored = (node.input, node.output) if node.operator.name == "quantize" else (node.output, node.input)
    scale = node.inputs.get("scale")
    scales = not scale or (scale.dtype in REALS and not node.params.block_size)
    return real.dtype in REALS and stored.dtype in EIGHT_BIT and scales


def _plan_scaling(node: Node[Any], plan: Plan) -> None:
    name = node.operator.name
    stored = node.output if name == "quantize" else node.input
    dtypes = {"A": node.input.dtype, "T": node.output.dtype, "SCALE": DType.FLOAT32, "ZERO": DType.INT32}
    if quantization := stored.quantization:
        axis = quantization.axis if quantization.per_channel else None
        terms = [plan.table(quantization.scales), plan.table(quantization.zero_points.astype(np.int32))]
    else:
        axis = node.params.axis if node.inputs["scale"].size > 1 else None
        dtypes |= {"SCALE": node.inputs["scale"].dtype, "ZERO": stored.dtype}
        zeros = np.zeros(node.inputs["scale"].size, np.uint8)
        terms = ["scale", "zero_point" if "zero_point" in node.inputs else plan.table(zeros)]
    sizes = _channel_sizes(stored, axis)
    if name == "quantize":
        sizes |= {"rounding": list(Rounding).index(node.params.result_rounding), "low": stored.dtype.limits[0]}
        sizes |= {"divides": node.params.scaling is Scaling.DIVIDE}
    plan.add_map("channels", name, typed(dtypes), ("input", "output", *terms), sizes)


def _plan_batch_norm(node: Node[Any], plan: Plan) -> None:
    ports = ("mean", "variance", "gamma", "beta")
    defines, sizes = activation_terms(node.params.activation)
    defines |= typed({"T": node.input.dtype, **{it.upper(): node.inputs.get(it, node.input).dtype for it in ports}})
    sizes |= _channel_sizes(node.input, channel_axis(node)) | {"epsilon": float(node.params.epsilon)}
    vectors = [port if port in node.inputs else None for port in ports]
    plan.add_map("channels", "batch_norm", defines, ("input", "output", *vectors), sizes)


KERNELS = [
    Kernel("opencl_elementwise", tuple(_FORMULAS), _supports_formula, _plan_formula),
    Kernel("opencl_table", _TABULATED, _supports_table, _plan_table),
    Kernel("opencl_quantization", ("quantize", "dequantize"), _supports_scaling, _plan_scaling),
    Kernel("opencl_batch_norm", ("batch_norm",), all_real, _plan_batch_norm),
]
