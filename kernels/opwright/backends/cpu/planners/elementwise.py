"""Element-wise operators on tensors that are not quantised."""

import math
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels import elementwise as kernels
from opwright.backends.cpu.kernels.broadcasting import Constants
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.plan import Kernel, Plan
from opwright.backends.cpu.planners.broadcasting import add_map, fused, ports, table_source, unsigned
from opwright.core.dtypes import DType
from opwright.numerics.activations import NO_ACTIVATION, Activation, ActivationFunction
from opwright.numerics.conversion import constant
from opwright.ops.contract.operator import Node
from opwright.ops.elementwise.base import Overflow

_TRANSCENDENTAL_COST = 20
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}


def _dtypes(node: Node[Any]) -> set[DType]:
    return {info.dtype for info in (*node.inputs.values(), node.output)}


def _is_plain(node: Node[Any]) -> bool:
    return not any(info.quantization for info in (*node.inputs.values(), node.output))


def _on_floats(node: Node[Any]) -> bool:
    return node.output.dtype in WIDENED and len(_dtypes(node)) == 1


def _on_integers(node: Node[Any]) -> bool:
    return node.output.dtype.is_integer and len(_dtypes(node)) == 1 and _is_plain(node)


def _activation(node: Node[Any]) -> Activation:
    return getattr(node.params, "activation", NO_ACTIVATION)


def _plan_activation(node: Node[Any], plan: Plan) -> None:
    function, constants = fused(node.params)
    code, cost = kernels.map_activation(function, node.input.dtype), 4 if node.params.clamp() else _TRANSCENDENTAL_COST
    add_map(plan, code, node.output.shape, ports(node, "input"), constants, cost=cost)


def _plan_function(node: Node[Any], plan: Plan) -> None:
    code = kernels.map_function(node.operator.name, node.input.dtype)
    cost = _TRANSCENDENTAL_COST if node.operator.name in ("exp", "log", "tanh", "erf") else 4
    add_map(plan, code, node.output.shape, ports(node, "input"), cost=cost)


def _plan_clip(node: Node[Any], plan: Plan) -> None:
    dtype, sources = node.input.dtype, ports(node, "input")
    limits = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    given = (node.params.min, node.params.max)
    with np.errstate(all="ignore"):
        low, high = (constant(limit if bound is None else bound, dtype) for bound, limit in zip(given, limits))
    if dtype.is_float:
        code = kernels.map_activation(ActivationFunction.LU_BOUNDED_RELU, dtype)
        add_map(plan, code, node.output.shape, sources, Constants(float(high), float(low)))
    else:
        sources += [table_source(plan, low), table_source(plan, high)]
        add_map(plan, kernels.map_clipped_integers(dtype), node.output.shape, sources)


def _plan_floats(node: Node[Any], plan: Plan) -> None:
    (function, constants), scale = fused(_activation(node)), getattr(node.params, "scale", 1.0)
    if scale == 1:
        code = kernels.map_floats(node.operator.name, node.output.dtype, function)
    else:
        code = kernels.map_scaled_product(node.output.dtype, function)
    add_map(plan, code, node.output.shape, ports(node, "a", "b"), constants._replace(c=scale))


def _saturates(node: Node[Any]) -> bool:
    return getattr(node.params, "overflow", None) is Overflow.SATURATE


def _supports_integers(node: Node[Any]) -> bool:
    fits = not _saturates(node) or node.output.dtype.limits[1] < 2**31
    return _on_integers(node) and fits and getattr(node.params, "scale", 1) == 1 and _activation(node).is_identity


def _plan_integers(node: Node[Any], plan: Plan) -> None:
    code = kernels.map_integers(node.operator.name, node.output.dtype, _saturates(node))
    add_map(plan, code, node.output.shape, ports(node, "a", "b"))


def _plan_relation(node: Node[Any], plan: Plan) -> None:
    name, dtype = node.operator.name, node.inputs["a"].dtype
    code = kernels.map_relation(_MIRRORED.get(name, name), DType.UINT8 if dtype is DType.BOOL else dtype)
    sources = ports(node, "b", "a") if name in _MIRRORED else ports(node, "a", "b")
    add_map(plan, code, node.output.shape, sources, Constants(getattr(node.params, "true_value", 1)))


def _supports_select(node: Node[Any]) -> bool:
    return len({(info.scale, info.zero_point) for info in (node.inputs["x"], node.inputs["y"], node.output)}) == 1


def _plan_select(node: Node[Any], plan: Plan) -> None:
    condition, x, y = ports(node, "condition", "x", "y")
    if node.params.vector_picks_rows:
        condition = condition._replace(shape=(*condition.shape, *(1,) * (node.output.rank - 1)))
    add_map(plan, kernels.map_selected(unsigned(node.output.dtype)), node.output.shape, [condition, x, y])


def _supports_cast(node: Node[Any]) -> bool:
    source, target = node.input.dtype, node.output.dtype
    if source.is_narrow or target.is_narrow:
        return False
    # 16-bit floats are reached through float32, which must not round first, unless the second step overflows anyway.
    through_float32 = source in WIDENED or source.itemsize < 4 or (target is DType.FLOAT16 and source.is_integer)
    if target in (DType.FLOAT16, DType.BFLOAT16):
        return through_float32
    return not (source.is_float and target is DType.UINT64)


def _plan_cast(node: Node[Any], plan: Plan) -> None:
    saturate = _saturates(node) and node.operator.matters(node, "overflow")
    code = kernels.map_cast(node.input.dtype, node.output.dtype, saturate)
    add_map(plan, code, node.output.shape, ports(node, "input"))


KERNELS = [
    Kernel("map_activation", ("activation",), _on_floats, _plan_activation),
    Kernel("map_function", tuple(kernels.FUNCTIONS), _on_floats, _plan_function),
    Kernel("map_clip", ("clip",), lambda node: _on_floats(node) or _on_integers(node), _plan_clip),
    Kernel("map_floats", tuple(kernels.FLOAT_OPERATIONS), _on_floats, _plan_floats),
    Kernel("map_integers", tuple(kernels.INTEGER_OPERATIONS), _supports_integers, _plan_integers),
    Kernel("map_relation", (*kernels.RELATIONS, *_MIRRORED), _is_plain, _plan_relation),
    Kernel("map_select", ("select",), _supports_select, _plan_select),
    Kernel("map_cast", ("cast",), _supports_cast, _plan_cast),
]
