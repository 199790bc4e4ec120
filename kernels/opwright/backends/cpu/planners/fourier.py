"""Plans Fourier transforms, one axis after another."""

import math
from typing import Any

import numpy as np

from opwright.backends.cpu.kernels.fourier import FOURIER_LANES, FourierArgs, Signal, fourier_lines
from opwright.backends.cpu.plan import INPUT, OUTPUT, SCRATCH, Kernel, Plan, Step
from opwright.backends.cpu.planners.lines import Lines
from opwright.core.dtypes import FLOATS, Array, DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Node

# A stage takes time in proportion to its radix. For a larger prime the reference's chirp transform is quicker.
_LARGEST_RADIX = 61
# A longer line's table and scratch would no longer be small beside a plan.
_LONGEST = 1 << 16
# The buffers of a batch should stay in the second-level cache.
_MOST_BATCH_ELEMENTS = 1 << 14


def _radices(length: int) -> list[int] | None:
    radices = []
    for radix in (4, *range(2, _LARGEST_RADIX + 1)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices if length == 1 else None


def _roots_of_unity(length: int) -> Array:
    angles = 2 * np.pi * np.arange(length) / length
    roots = np.stack([np.cos(angles), -np.sin(angles)], 1)
    return np.where(np.abs(roots) < 1e-15, 0.0, roots)


def _passes(node: Node[Any]) -> list[tuple[int, int, bool]]:
    """(axis, length, whether it is onesided) in the order of the work, which keeps the real signal at an end."""
    params = node.params
    if node.operator.name == "fft":
        return [(params.axis, int(params.length), params.onesided)]
    passes = list(zip(params.axes, map(int, params.lengths), (False, params.onesided)))
    return passes if params.inverse else passes[::-1]


def _supports(node: Node[Any]) -> bool:
    (axis, length, _), *rest = passes = _passes(node)
    # Padding one axis before another is cut would transform lines that nobody needs.
    wastes = any(node.input.shape[later] > 2 * size and length > node.input.shape[axis] for later, size, _ in rest)
    fast = all(length <= _LONGEST and _radices(length) is not None for _, length, _ in passes)
    return node.input.dtype in FLOATS and fast and not wastes


def _plan(node: Node[Any], plan: Plan) -> None:
    params, passes, source, dtype = node.params, _passes(node), INPUT, node.input.dtype
    *shape, parts = node.input.shape if params.last_axis_holds_parts else (*node.input.shape, 1)
    for index, (axis, length, onesided) in enumerate(passes, 1):
        outer, given, inner = Lines.of(shape, [axis])
        shape[axis] = length // 2 + 1 if onesided and not params.inverse else length
        result = node.output if index == len(passes) else TensorInfo(shape=(math.prod(shape), 2), dtype=DType.FLOAT64)
        target = OUTPUT if index == len(passes) else plan.temporary("spectra", result)
        lines, radices = outer * inner, _radices(length) or []
        batch = FOURIER_LANES if lines > 2 and length * FOURIER_LANES <= _MOST_BATCH_ELEMENTS else 1
        arguments = FourierArgs(
            *(
                source,
                target,
                SCRATCH,
                plan.table(_roots_of_unity(length)),
                plan.table(np.array([*radices, 1], np.int64)),
            ),
            stages=len(radices),
            given=Signal(given, parts),
            wanted=Signal(shape[axis], result.shape[-1]),
            length=length,
            inner=inner,
            lines=lines,
            batch=batch,
            mirrors=onesided and params.inverse,
            sign=-1.0 if params.inverse else 1.0,
            factor=1 / length if params.inverse else 1.0,
        )
        cost, scratch = lines * length * (10 + sum(radices)), 32 * length * batch
        plan.steps.append(Step(fourier_lines(dtype, result.dtype), arguments, -(-lines // batch), cost, scratch))
        source, dtype, parts = target, result.dtype, 2


KERNELS = [Kernel("fourier_lines", ("fft", "fft2d"), _supports, _plan)]
