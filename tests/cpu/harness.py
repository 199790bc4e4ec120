"""Runs kernels where a stray access shows: inputs end at an unreadable page, and outputs lie between guard values."""

import ctypes
import mmap

import numpy as np

from opwright.runtime import workspace
from opwright.runtime.calls import plan_call

GUARD, GUARD_BYTES = 0xA5, 512
_libc = ctypes.CDLL(None)


def fenced(array, at_start=False):
    """A copy between two unreadable pages, touching the second or, with `at_start`, the first."""
    pages = -(-array.nbytes // mmap.PAGESIZE) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8)
    for page in (0, pages - 1):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE if at_start else (pages - 1) * mmap.PAGESIZE - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_guarded(operator, call, kernel=None, **inputs):
    """Like `compute` on the cpu back end. `kernel` is the name of the one that must run."""
    call = {**call, "backend": "cpu"}
    inputs = {name: np.asarray(array) for name, array in inputs.items()}
    planned, inline = plan_call(operator, call, {name: fenced(array) for name, array in inputs.items()})
    assert kernel in (None, planned.kernel), planned.kernel
    runs = [_run_once(planned, inline, inputs, at_start, fill) for at_start, fill in ((False, 0xFF), (True, 0x3C))]
    for name, array in runs[0].items():
        assert array.tobytes() == runs[1][name].tobytes(), f"{name} depends on memory that was never written: {call}"
    return next(iter(runs[0].values())) if len(runs[0]) == 1 else runs[0]


def _run_once(planned, inline, inputs, at_start, fill):
    buffers, out = [], {}
    for name, info in planned.outputs.items():
        buffers.append(np.full(info.nbytes + 2 * GUARD_BYTES, GUARD, np.uint8))
        buffers[-1][GUARD_BYTES:-GUARD_BYTES] = fill
        out[name] = buffers[-1][GUARD_BYTES:-GUARD_BYTES].view(info.dtype.numpy).reshape(info.shape)
    spaces = []

    class GuardedWorkspace(workspace.Workspace):
        def __init__(self, nbytes):
            super().__init__(nbytes + GUARD_BYTES)
            self.nbytes = nbytes
            self.array[:nbytes], self.array[nbytes:] = fill, GUARD
            spaces.append(self)

    plain, workspace.Workspace = workspace.Workspace, GuardedWorkspace
    workspace._spare.clear()
    try:
        planned.run(inline | {name: fenced(array, at_start) for name, array in inputs.items()}, out)
    finally:
        workspace.Workspace = plain
        workspace._spare.clear()
    guards = [part for buffer in buffers for part in (buffer[:GUARD_BYTES], buffer[-GUARD_BYTES:])]
    assert all((guard == GUARD).all() for guard in guards), "wrote outside an output"
    assert all((space.array[space.nbytes :] == GUARD).all() for space in spaces), "wrote outside the workspace"
    return out
