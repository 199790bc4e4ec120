"""Plans operators that fold some axes: reductions, softmax and normalisations. A row is all that is folded into one."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opwright.backends.opencl.plan import (
    GROUP,
    REALS,
    Defines,
    Kernel,
    Launch,
    Plan,
    Sizes,
    Traits,
    all_real,
    ceil_div,
    typed,
)
from opwright.backends.opencl.planners.strided import axis_sizes, merged
from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.core.tensor import dense_strides
from opwright.numerics.quantized import Arithmetic
from opwright.ops.contract.operator import Node
from opwright.ops.elementwise.base import follows_tflite
from opwright.ops.elementwise.tflite_steps import mean_multiplier
from opwright.ops.normalization.channels import channel_axis
from opwright.ops.normalization.mean_variance import affine_shape
from opwright.ops.normalization.norms import Neighbourhood
from opwright.ops.normalization.softmax import fixed_point_exponentials
from opwright.ops.reduction.reduce import ReduceKind

_MOST_AXES = 8
# A float32 sum of more terms than this in one work item would lose digits.
_MOST_FLOAT_TERMS = 256
_EXACT_KINDS = (ReduceKind.SUM, ReduceKind.MEAN, ReduceKind.MIN, ReduceKind.MAX, ReduceKind.L1)
_MOST_EXACT_TERMS = 2**20
_VARIANCE, _DEVIATION, _MEAN_SQUARE, _LENGTH = range(4)


def _add_rows(
    node: Node[Any],
    plan: Plan,
    name: str,
    axes: Collection[int],
    sizes: Sizes,
    buffers: Sequence[str | None] = (),
    shapes: Sequence[tuple[int, ...]] = (),
    defines: Defines | None = None,
    prefers_wide: bool = False,
) -> None:
    """`shapes` has the shape as which the input is seen, and those as which gamma and beta broadcast against it."""
    source, output = node.input, node.output
    shape = shapes[0] if shapes else source.shape
    shapes = (*shapes, *[(1,) * len(shape)] * 2) if shapes else (shape, *[(1,) * len(shape)] * 2)
    columns = [[stride * (size > 1) for size, stride in zip(own, dense_strides(own))] for own in shapes[:3]]
    every = list(zip(shape, *columns))
    folded = merged([axis for index, axis in enumerate(every) if index in axes])
    kept = merged([axis for index, axis in enumerate(every) if index not in axes])
    length = math.prod(axis[0] for axis in folded)
    count, contiguous = source.size // length, not folded or folded[-1][1] == 1
    # Work items share a row where it is contiguous, or where there are too few rows to fill the device.
    wanted = max(ceil_div(GROUP * 4 * plan.traits.units, count), 32 if contiguous else 1)
    team = 1 << (min(wanted, GROUP, ceil_div(length, 4)) - 1).bit_length()
    sizes = sizes | {"count": count, "length": length, "team": team, "contiguous": contiguous}
    for side, group in (("kept", kept), ("folded", folded)):
        sizes |= axis_sizes(group, [f"{side}_{it}" for it in ("size", "source", "gamma", "beta")], _MOST_AXES)
    if quantized := not source.dtype.is_float:
        sizes |= {"scale": np.float64(source.scale), "output_scale": np.float64(output.scale)}
        sizes |= {"zero": source.zero_point, "output_zero": output.zero_point, "low": output.dtype.limits[0]}
    wide = not quantized and plan.traits.has_float64 and (prefers_wide or length > team * _MOST_FLOAT_TERMS)
    defines = typed({"T": source.dtype}) | {"WIDE": int(wide)} | (defines or {})
    file, groups = "quantized_rows" if quantized else "rows", ceil_div(count, GROUP // team)
    fixed = plan.fixes(source.size / 4)
    plan.launches.append(Launch(file, name, defines, ("input", "output", *buffers), sizes, groups, fixed=fixed))


def _supports_reduce(node: Node[Any], traits: Traits) -> bool:
    kind, short = node.params.kind, node.input.size // node.output.size <= _MOST_EXACT_TERMS
    if node.input.dtype in REALS:
        return kind not in (ReduceKind.ANY, ReduceKind.ALL)
    return node.input.dtype in EIGHT_BIT and node.input.quantization is not None and kind in _EXACT_KINDS and short


def _plan_reduce(node: Node[Any], plan: Plan) -> None:
    kind = node.params.kind
    sizes: Sizes = {"kind": list(ReduceKind).index(kind), "fixed_point": False, "multiplier": 0, "shift": 0}
    if follows_tflite(node) and node.operator.matters(node, "quantized_arithmetic"):
        count = node.input.size // node.output.size if kind is ReduceKind.MEAN else 1
        multiplier, shift = mean_multiplier(count, node.input.scale / node.output.scale)
        sizes |= {"fixed_point": True, "multiplier": multiplier, "shift": shift}
    # A product can leave float32's range on the way, and no common scale prevents that.
    _add_rows(node, plan, "reduce", node.params.axes, sizes, prefers_wide=kind is ReduceKind.PROD)


def _is_fixed_point(node: Node[Any]) -> bool:
    return not node.input.dtype.is_float and getattr(node.params, "arithmetic", None) is Arithmetic.TFLITE


def _keeps_8_bits(node: Node[Any]) -> bool:
    return node.input.dtype in EIGHT_BIT and node.output.dtype is node.input.dtype


def _supports_real_values(node: Node[Any], traits: Traits) -> bool:
    return all_real(node, traits) or (_keeps_8_bits(node) and not _is_fixed_point(node))


def _plan_softmax(node: Node[Any], plan: Plan) -> None:
    beta, axes = float(node.params.beta), [node.params.axis]
    sizes: Sizes = {"logarithm": node.operator.name == "log_softmax"}
    if node.input.dtype.is_float:
        _add_rows(node, plan, "softmax", axes, sizes | {"beta": beta})
        return
    with np.errstate(over="ignore", under="ignore"):
        exponents = -np.arange(256) * node.input.scale * abs(beta)
        tables = [plan.table(exponents), plan.table(np.exp(exponents))]
    _add_rows(node, plan, "softmax", axes, sizes | {"direction": -1 if beta < 0 else 1}, tables)


def _supports_fixed_point_softmax(node: Node[Any], traits: Traits) -> bool:
    return _keeps_8_bits(node) and _is_fixed_point(node)


def _plan_fixed_point_softmax(node: Node[Any], plan: Plan) -> None:
    table = plan.table(fixed_point_exponentials(node).astype(np.int32))
    _add_rows(node, plan, "fixed_point_softmax", [node.params.axis], {}, [table])


def _add_normalize(
    node: Node[Any], plan: Plan, axes: Collection[int], form: int, shapes: Sequence[tuple[int, ...]] = ()
) -> None:
    params, ports = node.params, ("gamma", "beta")
    epsilon = math.sqrt(params.epsilon) if form == _LENGTH and params.epsilon_under_root else params.epsilon
    if not node.input.dtype.is_float:
        _add_rows(node, plan, "normalize_rows", axes, {"form": form, "epsilon": np.float64(epsilon)})
        return
    sizes: Sizes = {"form": form, "epsilon": float(epsilon)}
    sizes |= {"gamma": float(getattr(params, "gamma", 1)), "beta": float(getattr(params, "beta", 0))}
    defines = typed({port.upper(): node.inputs[port].dtype if port in node.inputs else DType.FLOAT32 for port in ports})
    buffers = [port if port in node.inputs else None for port in ports]
    _add_rows(node, plan, "normalize_rows", axes, sizes, buffers, shapes, defines)


def _supports_layer(node: Node[Any], traits: Traits) -> bool:
    return all_real(node, traits) and len(node.outputs) == 1 and list(node.params.axes) == sorted(node.params.axes)


def _plan_layer(node: Node[Any], plan: Plan) -> None:
    shape, axes = node.input.shape, node.params.axes
    given = [node.inputs[port].shape if port in node.inputs else (1,) * len(shape) for port in ("gamma", "beta")]
    shapes = [shape, *(affine_shape(shape, axes, it) for it in given)]
    _add_normalize(node, plan, axes, _MEAN_SQUARE if node.operator.name == "rms_norm" else _VARIANCE, shapes)


def _plan_groups(node: Node[Any], plan: Plan) -> None:
    axis, shape = channel_axis(node), node.input.shape
    batch = shape[0] if axis > 0 and (node.params.axis is not None or "N" in node.input.axes) else 1
    groups = getattr(node.params, "groups", shape[axis])
    split = (batch, math.prod(shape[:axis]) // batch, groups, shape[axis] // groups, math.prod(shape[axis + 1 :]))
    vector = (1, 1, *split[2:4], 1)
    _add_normalize(node, plan, (1, 3, 4), _VARIANCE, [split, vector, vector])


def _plan_mean_stddev(node: Node[Any], plan: Plan) -> None:
    _add_normalize(node, plan, node.params.axes, _VARIANCE if node.params.epsilon_under_root else _DEVIATION)


def _supports_l2(node: Node[Any], traits: Traits) -> bool:
    return node.params.p == 2 and _supports_real_values(node, traits)


def _plan_l2(node: Node[Any], plan: Plan) -> None:
    _add_normalize(node, plan, [node.params.axis], _LENGTH)


def _plan_local_response(node: Node[Any], plan: Plan) -> None:
    params, source = node.params, node.input
    letters = "W" if params.kind is Neighbourhood.IN_MAP_1D else "HW"
    axes = [channel_axis(node)] if params.kind is Neighbourhood.CROSS_MAP else [source.axes[it] for it in letters]
    before, strides = (params.size - 1 + params.extra_cell_before) // 2, dense_strides(source.shape)
    sizes: Sizes = {
        **axis_sizes([(source.shape[axis], strides[axis]) for axis in axes], ("size", "stride"), 2),
        "count": source.size,
        "before": min(before, 2**30),
        "after": min(params.size - 1 - before, 2**30),
        "alpha": float(params.alpha / params.size ** len(axes) if params.is_scaled else params.alpha),
        "beta": float(params.beta),
        "kappa": float(params.kappa),
    }
    plan.add_map("channels", "local_response", typed({"T": source.dtype}), ("input", "output"), sizes)


KERNELS = [
    Kernel("opencl_reduce", ("reduce",), _supports_reduce, _plan_reduce),
    Kernel("opencl_softmax", ("softmax", "log_softmax"), _supports_real_values, _plan_softmax),
    Kernel("opencl_softmax_fixed_point", ("softmax",), _supports_fixed_point_softmax, _plan_fixed_point_softmax),
    Kernel("opencl_normalize", ("layer_norm", "rms_norm"), _supports_layer, _plan_layer),
    Kernel("opencl_normalize", ("instance_norm", "group_norm"), all_real, _plan_groups),
    Kernel("opencl_normalize", ("mean_stddev_norm",), _supports_real_values, _plan_mean_stddev),
    Kernel("opencl_normalize", ("l2_normalize",), _supports_l2, _plan_l2),
    Kernel("opencl_local_response", ("local_response_norm",), all_real, _plan_local_response),
]
