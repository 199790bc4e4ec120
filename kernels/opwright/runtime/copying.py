"""Copies between arrays with any strides: how buffers with holes and other axis orders get in and out."""

from functools import lru_cache

import numpy as np

from opwright.backends.cpu.plan import INPUT, OUTPUT, Plan
from opwright.core.dtypes import Array
from opwright.core.forking import delay_fork
from opwright.core.memory import aligned_empty
from opwright.core.status import refusal
from opwright.runtime.encoding import Place, Stage, encode
from opwright.runtime.schedule import Schedule
from opwright.runtime.step_table import FIRST_EXTERNAL

# Below this NumPy is done before a plan is found.
_LEAST_PLANNED_BYTES = 16 << 10


def copy_into(target: Array, source: Array) -> None:
    """Both have one shape and dtype, and do not overlap."""
    if source.nbytes < _LEAST_PLANNED_BYTES:
        target[...] = source
    else:
        _copier(source.shape, source.strides, target.strides, source.itemsize).run((source, target))


@lru_cache(maxsize=64)
@delay_fork()
def _copier(shape: tuple[int, ...], source: tuple[int, ...], target: tuple[int, ...], itemsize: int) -> Schedule:
    from opwright.backends.cpu.planners.strided import (
        View,  # Imports Numba, which validate can do without.
        add_copy,
    )

    plan = Plan("strided_copy")
    add_copy(plan, View(INPUT, shape, source), View(OUTPUT, shape, target), itemsize)
    places = {name: Place.fixed(table) for name, table in plan.tables.items()}
    places |= {INPUT.name: Place(FIRST_EXTERNAL, 0, None), OUTPUT.name: Place(FIRST_EXTERNAL + 1, 0, None)}
    return Schedule(encode([Stage(plan.steps, places)]), 0, 2)


def is_dense(array: Array) -> bool:
    """Whether kernels can read it as it lies."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def contiguous(array: Array) -> Array:
    """The array itself if kernels can read it, and otherwise a dense copy."""
    if is_dense(array):
        return array
    copy = aligned_empty(array.shape, array.dtype)
    copy_into(copy, array)
    return copy


def check_out(name: str, array: object, shape: tuple[int, ...], dtype: object, others: list[Array]) -> None:
    """Refuses an `out` array that a kernel could not safely fill. `others` are the run's other arrays."""
    field = f"out.{name}"
    if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype != dtype:
        found = f"{array.dtype} {list(array.shape)}" if isinstance(array, np.ndarray) else type(array).__name__
        raise refusal("out_matches", field, f"{field} must be {dtype} {list(shape)}, not {found}")
    if not array.flags.carray:
        raise refusal("out_contiguous", field, f"{field} must be writable, aligned and C-contiguous")
    if any(np.may_share_memory(array, other) for other in others):
        raise refusal("out_apart", field, f"{field} shares memory with an input or another output")
