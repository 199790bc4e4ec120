"""Plans normalisations."""

import math
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.elementwise import map_normalized
from opwright.backends.cpu.kernels.group_norm import GroupArgs, MomentArgs, group_terms, line_moments
from opwright.backends.cpu.kernels.normalization import NormArgs, normalize_lines
from opwright.backends.cpu.plan import INPUT, NOWHERE, OUTPUT, Buffer, HostStep, Kernel, Packing, Plan, Step
from opwright.backends.cpu.planners.broadcasting import Source, add_map, fused, ports
from opwright.backends.cpu.planners.lines import Lines, on_floats
from opwright.core.dtypes import DType
from opwright.core.tensor import TensorInfo
from opwright.numerics.activations import ActivationFunction
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.normalization.batch_norm import batch_norm_terms
from opwright.ops.normalization.channels import channel_axis


def _norm_axes(node: Node[Any]) -> list[int]:
    return [node.params.axis] if node.operator.name == "l2_normalize" else list(node.params.axes)


def _supports_norm(node: Node[Any]) -> bool:
    axes, affine = _norm_axes(node), [info for port, info in node.inputs.items() if port != "input"]
    if not (on_floats(node) and axes and axes == list(range(axes[0], axes[-1] + 1)) and len(node.outputs) == 1):
        return False
    shape = tuple(node.input.shape[axis] for axis in axes)
    along_lines = all((info.shape, info.dtype) == (shape, affine[0].dtype) for info in affine)
    return along_lines and getattr(node.params, "p", 2) == 2


def _plan_norm(node: Node[Any], plan: Plan) -> None:
    lines, name, epsilon = Lines.of(node.input.shape, _norm_axes(node)), node.operator.name, node.params.epsilon
    under_root = getattr(node.params, "epsilon_under_root", True)
    if name == "l2_normalize":
        # No norm of floats lies between 0 and the floor, which turns 0 / 0 into 0.
        numbers = (1.0, 0.0, 0.0, max(math.sqrt(epsilon) if under_root else epsilon, 1e-100))
    else:
        numbers = (1 / lines.length, epsilon * under_root, epsilon * (not under_root), 0.0)
    affine = next((info.dtype for port, info in node.inputs.items() if port != "input"), None)

    def vector(port: str, usual: int) -> Buffer:
        if port in node.inputs:
            return Buffer(port)
        return plan.table(np.full(lines.length, usual, affine.numpy)) if affine else NOWHERE

    code = normalize_lines(node.input.dtype, name in ("layer_norm", "mean_stddev_norm"), affine, lines.inner == 1)
    arguments = NormArgs(INPUT, OUTPUT, lines.geometry(), vector("gamma", 1), vector("beta", 0), *numbers)
    plan.steps.append(lines.step(code, arguments, 25))


def _plan_batch_norm(node: Node[Any], plan: Plan) -> None:
    axis, epsilon, shape = channel_axis(node), node.params.epsilon, node.input.shape

    def terms(inputs: Arrays) -> Arrays:
        with np.errstate(all="ignore"):
            return {"terms": np.stack(batch_norm_terms(inputs, epsilon))}

    vectors = tuple(port for port in node.inputs if port != "input")
    info = TensorInfo(shape=(3, shape[axis]), dtype=DType.FLOAT64)
    plan.packing("terms", Packing(info, vectors, [HostStep(terms, vectors)], (epsilon, vectors)))
    spread = (shape[axis], *(1,) * (len(shape) - 1 - axis))
    sources = [Source(Buffer("terms", row * info.nbytes // 3), spread) for row in range(3)]
    function, constants = fused(node.params.activation)
    code = map_normalized(node.input.dtype, DType.FLOAT64, function)
    add_map(plan, code, shape, [*ports(node, "input"), *sources], constants, cost=12)


def _batch_axes(node: Node[Any]) -> int:
    return int(channel_axis(node) > 0 and (node.params.axis is not None or "N" in node.input.axes))


def _supports_groups(node: Node[Any]) -> bool:
    first_or_last = channel_axis(node) in (_batch_axes(node), node.input.rank - 1)
    affine = {info.dtype for port, info in node.inputs.items() if port != "input"}
    return on_floats(node) and first_or_last and len(affine) <= 1


def _plan_groups(node: Node[Any], plan: Plan) -> None:
    axis, shape, params = channel_axis(node), node.input.shape, node.params
    batch, channels = math.prod(shape[: _batch_axes(node)]), shape[axis]
    cells, groups = node.input.size // (batch * channels), getattr(params, "groups", channels)
    lines = Lines(batch * channels, cells, 1) if axis == _batch_axes(node) else Lines(batch, cells, channels)
    info = TensorInfo(shape=(batch, channels), dtype=DType.FLOAT64)
    means, factors, offsets = (plan.temporary(name, info) for name in ("means", "factors", "offsets"))
    moments = MomentArgs(INPUT, lines.geometry(False), means, factors, 1 / cells)
    plan.steps.append(lines.step(line_moments(node.input.dtype, lines.inner == 1), moments, 10))

    affine = next((given.dtype for port, given in node.inputs.items() if port != "input"), DType.FLOAT32)
    gamma, beta = (
        Buffer(port) if port in node.inputs else plan.table(np.full(channels, usual, affine.numpy))
        for port, usual in (("gamma", 1), ("beta", 0))
    )
    numbers = (params.epsilon, getattr(params, "gamma", 1.0), getattr(params, "beta", 0.0))
    arguments = GroupArgs(means, factors, offsets, gamma, beta, groups, channels // groups, *numbers)
    plan.steps.append(Step(group_terms(affine), arguments, batch * groups, 10 * info.size))

    terms = [Source(buffer, (lines.outer, 1, lines.inner)) for buffer in (means, factors, offsets)]
    code = map_normalized(node.input.dtype, DType.FLOAT64, ActivationFunction.IDENTITY)
    add_map(plan, code, lines, [Source(INPUT, lines), *terms], cost=12)


KERNELS = [
    Kernel(
        "normalize_lines", ("layer_norm", "rms_norm", "mean_stddev_norm", "l2_normalize"), _supports_norm, _plan_norm
    ),
    Kernel("normalize_groups", ("instance_norm", "group_norm"), _supports_groups, _plan_groups),
    Kernel("map_batch_norm", ("batch_norm",), on_floats, _plan_batch_norm),
]
