"""The host's side of a device's transfers. One thread copies far more slowly than the bus, so all take part."""

from functools import lru_cache
from mmap import PAGESIZE
from typing import Any

import numpy as np

from opwright.backends.cpu.plan import INPUT, OUTPUT, Step
from opwright.core.dtypes import Array
from opwright.core.forking import delay_fork
from opwright.core.memory import ALIGNMENT, aligned_empty
from opwright.core.settings import settings
from opwright.runtime.copying import copy_into
from opwright.runtime.encoding import Place, Stage, encode
from opwright.runtime.schedule import Schedule
from opwright.runtime.step_table import FIRST_EXTERNAL

_LEAST_SHARED_BYTES = 768 << 10
# Smaller blocks are mostly reused by the C library, so that their pages are there already.
_LEAST_FRESH_BYTES = 32 << 20


def _is_shared(nbytes: int) -> bool:
    return nbytes >= _LEAST_SHARED_BYTES and settings().threads > 1


def copy_to_pinned(target: Array, source: Array) -> None:
    """Both are dense bytes, and the target is aligned."""
    lines = source.size // ALIGNMENT if _is_shared(source.size) else 0
    if lines:
        _line_copier(lines).run((source, target))
    target[lines * ALIGNMENT :] = source[lines * ALIGNMENT :]


@lru_cache(maxsize=64)
@delay_fork()
def _line_copier(lines: int) -> Schedule:
    from opwright.backends.cpu.kernels.non_temporal_copy import LineCopyArgs, copy_non_temporal  # Imports Numba.

    places = {INPUT.name: Place(FIRST_EXTERNAL, 0, None), OUTPUT.name: Place(FIRST_EXTERNAL + 1, 0, None)}
    step = Step(copy_non_temporal(), LineCopyArgs(INPUT, OUTPUT), lines, 2 * lines)
    return Schedule(encode([Stage([step], places)]), 0, 2)


def copy_from_pinned(target: Array, source: Array) -> None:
    if _is_shared(source.size):
        copy_into(target, source)
    else:
        target[...] = source


def touched_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An output whose page faults are taken now, while the device still works."""
    array = aligned_empty(shape, dtype)
    if array.nbytes >= _LEAST_FRESH_BYTES:
        pages = np.ndarray((array.nbytes // PAGESIZE, PAGESIZE), np.uint8, array)
        copy_into(pages, np.broadcast_to(np.zeros(PAGESIZE, np.uint8), pages.shape))
    return array
