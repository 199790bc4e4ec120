"""Reductions, softmax and normalisations."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.kernels import normalizing as kernels
from opwright.backends.cpu.kernels.elementwise import map_normalized
from opwright.backends.cpu.kernels.fixed_softmax import FixedSoftmaxArgs, fixed_softmax
from opwright.backends.cpu.kernels.grouping import GroupArgs, MomentArgs, group_terms, line_moments
from opwright.backends.cpu.kernels.lines import WIDEST_TILE, Geometry
from opwright.backends.cpu.kernels.looping import WIDENED
from opwright.backends.cpu.kernels.quantized_softmax import QUANTIZED, QuantizedSoftmaxArgs, quantized_softmax
from opwright.backends.cpu.plan import INPUT, NOWHERE, OUTPUT, Buffer, HostStep, Kernel, Packing, Plan, Step
from opwright.backends.cpu.planners.broadcasting import Source, add_map, fused, ports
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.core.tensor import TensorInfo
from opwright.numerics.activations import ActivationFunction
from opwright.numerics.quantized import Arithmetic
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.normalization.channels import channel_axis
from opwright.ops.normalization.given_statistics import batch_norm_terms
from opwright.ops.normalization.softmax import fixed_point_exponentials

# A tile that is read more than once should stay in the second-level cache.
_REREAD_ELEMENTS = 1 << 16
_FOLDS = {"mean": "sum", "l2": "sum_square"} | {it: it for it in ("sum", "l1", "sum_square", "prod", "min", "max")}


class _Lines(NamedTuple):
    outer: int
    length: int
    inner: int

    @classmethod
    def of(cls, shape: Sequence[int], axes: Sequence[int]) -> "_Lines":
        """The axes are neighbours, in ascending order."""
        first, stop = axes[0], axes[-1] + 1
        return cls(math.prod(shape[:first]), math.prod(shape[first:stop]), math.prod(shape[stop:]))

    def geometry(self, rereads: bool = True) -> Geometry:
        tile = min(max(_REREAD_ELEMENTS // self.length // 64, 1) * 64, WIDEST_TILE) if rereads else WIDEST_TILE
        return Geometry(self.length, self.inner, tile, -(-self.inner // tile))

    def step(self, code: Any, arguments: Any, cost: int) -> Step:
        return Step(code, arguments, self.outer * arguments.geometry.tiles, math.prod(self) * cost // LANES)


def _on_floats(node: Node[Any]) -> bool:
    return all(info.dtype in WIDENED for info in node.inputs.values())


def _supports_reduce(node: Node[Any]) -> bool:
    return _on_floats(node) and node.params.kind in _FOLDS and bool(node.params.axes)


def _plan_reduce(node: Node[Any], plan: Plan) -> None:
    """One pass for each run of neighbouring axes, with float64 between passes."""
    kind, shape = node.params.kind.value, list(node.input.shape)
    runs = [list(run) for reduced, run in groupby(range(len(shape)), node.params.axes.__contains__) if reduced]
    runs.sort(key=lambda run: -_Lines.of(shape, run).length)
    fold, source, dtype = _FOLDS[kind], INPUT, node.input.dtype
    for run in runs:
        lines, last = _Lines.of(shape, run), run is runs[-1]
        shape = [1 if axis in run else size for axis, size in enumerate(shape)]
        result = node.output if last else TensorInfo(shape=tuple(shape), dtype=DType.FLOAT64)
        target = OUTPUT if last else plan.temporary(f"without {run}", result)
        factor = node.output.size / node.input.size if last and kind == "mean" else 1.0
        arguments = kernels.ReduceArgs(source, target, lines.geometry(False), factor, last and kind == "l2")
        plan.steps.append(lines.step(kernels.reduce_lines(fold, dtype, result.dtype, lines.inner == 1), arguments, 5))
        fold, source, dtype = "sum" if fold in ("l1", "sum_square") else fold, target, result.dtype


def _supports_extremes(node: Node[Any]) -> bool:
    return _on_floats(node) and node.input.shape[node.params.axis] <= 2**32


def _plan_extremes(node: Node[Any], plan: Plan) -> None:
    lines, sign = _Lines.of(node.input.shape, [node.params.axis]), 1.0 if node.operator.name == "argmax" else -1.0
    flip = 0 if node.params.last_index else 2**32 - 1
    code = kernels.find_extremes(node.input.dtype, node.output.dtype, lines.inner == 1)
    plan.steps.append(lines.step(code, kernels.ExtremeArgs(INPUT, OUTPUT, lines.geometry(False), sign, flip), 16))


def _plan_softmax(node: Node[Any], plan: Plan) -> None:
    lines = _Lines.of(node.input.shape, [node.params.axis])
    code = kernels.softmax_lines(node.input.dtype, node.operator.name == "log_softmax", lines.inner == 1)
    plan.steps.append(lines.step(code, kernels.SoftmaxArgs(INPUT, OUTPUT, lines.geometry(), node.params.beta), 30))


def _supports_fixed_softmax(node: Node[Any]) -> bool:
    fixed = node.output.dtype is node.input.dtype in EIGHT_BIT and node.params.arithmetic is Arithmetic.TFLITE
    return fixed and _Lines.of(node.input.shape, [node.params.axis]).inner == 1


def _plan_fixed_softmax(node: Node[Any], plan: Plan) -> None:
    lines, table = _Lines.of(node.input.shape, [node.params.axis]), fixed_point_exponentials(node).astype(np.int64)
    arguments = FixedSoftmaxArgs(INPUT, OUTPUT, lines.geometry(), plan.table(table))
    plan.steps.append(lines.step(fixed_softmax(node.input.dtype), arguments, 100))


def _supports_quantized_softmax(node: Node[Any]) -> bool:
    one_scale = not any(info.quantization and info.quantization.per_channel for info in (node.input, node.output))
    exact = node.params.arithmetic is Arithmetic.EXACT and abs(node.params.beta) < 1e30
    return node.input.dtype in QUANTIZED and one_scale and exact


def _plan_quantized_softmax(node: Node[Any], plan: Plan) -> None:
    source, output, lines = node.input, node.output, _Lines.of(node.input.shape, [node.params.axis])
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


def _norm_axes(node: Node[Any]) -> list[int]:
    return [node.params.axis] if node.operator.name == "l2_normalize" else list(node.params.axes)


def _supports_norm(node: Node[Any]) -> bool:
    axes, affine = _norm_axes(node), [info for port, info in node.inputs.items() if port != "input"]
    if not (_on_floats(node) and axes and axes == list(range(axes[0], axes[-1] + 1)) and len(node.outputs) == 1):
        return False
    shape = tuple(node.input.shape[axis] for axis in axes)
    along_lines = all((info.shape, info.dtype) == (shape, affine[0].dtype) for info in affine)
    return along_lines and getattr(node.params, "p", 2) == 2


def _plan_norm(node: Node[Any], plan: Plan) -> None:
    lines, name, epsilon = _Lines.of(node.input.shape, _norm_axes(node)), node.operator.name, node.params.epsilon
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

    code = kernels.normalize_lines(
        node.input.dtype, name in ("layer_norm", "mean_stddev_norm"), affine, lines.inner == 1
    )
    arguments = kernels.NormArgs(INPUT, OUTPUT, lines.geometry(), vector("gamma", 1), vector("beta", 0), *numbers)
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
    return _on_floats(node) and first_or_last and len(affine) <= 1


def _plan_groups(node: Node[Any], plan: Plan) -> None:
    axis, shape, params = channel_axis(node), node.input.shape, node.params
    batch, channels = math.prod(shape[: _batch_axes(node)]), shape[axis]
    cells, groups = node.input.size // (batch * channels), getattr(params, "groups", channels)
    lines = _Lines(batch * channels, cells, 1) if axis == _batch_axes(node) else _Lines(batch, cells, channels)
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


def _supports_softmax(node: Node[Any]) -> bool:
    return _on_floats(node) and 1e-30 < node.params.beta < 1e30


KERNELS = [
    Kernel("reduce_lines", ("reduce",), _supports_reduce, _plan_reduce),
    Kernel("find_extremes", ("argmax", "argmin"), _supports_extremes, _plan_extremes),
    Kernel("softmax_lines", ("softmax", "log_softmax"), _supports_softmax, _plan_softmax),
    Kernel("softmax_fixed_point", ("softmax",), _supports_fixed_softmax, _plan_fixed_softmax),
    Kernel("softmax_quantized", ("softmax", "log_softmax"), _supports_quantized_softmax, _plan_quantized_softmax),
    Kernel(
        "normalize_lines", ("layer_norm", "rms_norm", "mean_stddev_norm", "l2_normalize"), _supports_norm, _plan_norm
    ),
    Kernel("normalize_groups", ("instance_norm", "group_norm"), _supports_groups, _plan_groups),
    Kernel("map_batch_norm", ("batch_norm",), _on_floats, _plan_batch_norm),
]
