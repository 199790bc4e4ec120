"""Runs kernels where a stray read or write shows.

Every buffer that a step is given (inputs, weights, packed weights, tables, temporaries, outputs and scratch) is a copy
between unreadable pages. Each job runs twice. First the buffers end at such a page, with NaNs before them and in all
that is not yet written. Then they start at one, among other bytes, and the items run in pieces from last to first, as
threads may run them. Both runs must give the same bits. A stray access ends the process; under `pytest -s` the last
line printed is its call.
"""

import ctypes
import mmap
from functools import cache
from itertools import pairwise
from typing import NamedTuple
from unittest import mock

import numpy as np

from opwright.backends.cpu.plan import SCRATCH, HostStep
from opwright.ops.registry import find_operator
from opwright.runtime import encoding, schedule, step_table
from opwright.runtime.api import parse_call, plan_call
from opwright.runtime.call_plan import CallPlan

FENCE_BYTES = 1 << 20
_libc = ctypes.CDLL(None)
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)
_fault = np.zeros(1, np.int64)
_AFTER_FAULT = _fault.ctypes.data + _fault.nbytes


class Trial(NamedTuple):
    at_start: bool
    fill: int
    pieces: int


# Bytes of 0xFF are a NaN in every float type.
TRIALS = (Trial(at_start=False, fill=0xFF, pieces=1), Trial(at_start=True, fill=0x3C, pieces=5))


def _between_fences(nbytes):
    size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * FENCE_BYTES), np.uint8)
    for start in (0, FENCE_BYTES + size):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), FENCE_BYTES, 0) == 0
    return memory[FENCE_BYTES : FENCE_BYTES + size]


@cache
def _reused_page(index):
    return _between_fences(4 * mmap.PAGESIZE)


def _place(nbytes, trial, index):
    """The `index`-th buffer of a stage, full of the trial's bytes."""
    memory = _reused_page(index) if nbytes <= 4 * mmap.PAGESIZE else _between_fences(nbytes)
    memory[:] = trial.fill
    return memory[:nbytes] if trial.at_start else memory[len(memory) - nbytes :]


def fenced(array):
    """A copy that ends at an unreadable page."""
    memory = _between_fences(array.nbytes)
    copy = memory[len(memory) - array.nbytes :].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _bytes_of(array):
    return array.reshape(-1).view(np.uint8)


def _run_step(step, places, copies, trial):
    def array(name):
        return copies[name].view(places[name].info.dtype.numpy).reshape(places[name].info.shape)

    if isinstance(step, HostStep):
        for name, values in step.function({name: array(name) for name in step.reads}).items():
            if name in places:
                array(name)[...] = values
        return
    moved = places | {name: encoding.Place.fixed(copy) for name, copy in copies.items()}
    words = np.reshape(encoding.argument_words(step.arguments, moved), (-1, 2))
    cuts = sorted({step.items * piece // trial.pieces for piece in range(trial.pieces + 1)})
    for begin, end in reversed(list(pairwise(cuts))):
        scratch = _place(step.scratch, trial, SCRATCH)
        bases = {step_table.ABSOLUTE: 0, step_table.SCRATCH: scratch.ctypes.data, step_table.ARENA: _AFTER_FAULT}
        block = np.array([bases[slot] + value for slot, value in words], np.int64)
        _KERNEL(step.code.address)(block.ctypes.data, begin, end)


def _run_schedule(trial, self, external, between_stages=None):
    arena = np.full(self._workspace_bytes, trial.fill, np.uint8)

    def home(place):
        if place.slot == step_table.ARENA:
            return arena[place.offset : place.offset + place.info.nbytes]
        return _bytes_of(external[place.slot - step_table.FIRST_EXTERNAL] if place.array is None else place.array)

    for steps, places in self._steps.memory[1]:
        # A run without inputs packs constants, and reaches nothing else.
        reached = {name: it for name, it in places.items() if external or it.array is not None}
        homes = {name: home(place) for name, place in reached.items() if place.slot != step_table.SCRATCH}
        copies = {name: _place(len(it), trial, index) for index, (name, it) in enumerate(homes.items())}
        for name, copy in copies.items():
            copy[:] = homes[name]
        for step in steps:
            _run_step(step, places, copies, trial)
        for name in [name for name, copy in copies.items() if not np.array_equal(copy, homes[name])]:
            homes[name][:] = copies[name]


def _in_each_trial(run, inputs, outputs):
    """`run(inputs, out)` fills arrays as `outputs` describes them."""
    results = []
    for trial in TRIALS:
        given = {name: array.copy() for name, array in inputs.items()}
        out = {name: np.empty(info.shape, info.dtype.numpy) for name, info in outputs.items()}
        for array in out.values():
            _bytes_of(array)[:] = trial.fill
        with mock.patch.object(schedule.Schedule, "run", lambda *it, trial=trial: _run_schedule(trial, *it)):
            run(given, out)
        assert all(given[name].tobytes() == array.tobytes() for name, array in inputs.items()), "wrote to an input"
        results.append(out)
    for name, array in results[0].items():
        assert array.tobytes() == results[1][name].tobytes(), f"{name} depends on stray memory or on the items' order"
    return results[0]


def run_guarded(operator, call, kernel=None, **inputs):
    """Like `compute` on the cpu back end. `kernel` is the name of the one that must run."""
    inputs = {name: np.asarray(array) for name, array in inputs.items()}
    planned, inline = plan_call(operator, {**call, "backend": "cpu"}, inputs)
    assert kernel in (None, planned.kernel), planned.kernel
    print(planned.kernel, operator, call, [array.shape for array in inputs.values()], flush=True)
    results = _in_each_trial(planned.run, inline | inputs, planned.outputs)
    return next(iter(results.values())) if len(results) == 1 else results


def run_prepared_guarded(operator, call, constants, **inputs):
    """Like a call of what `prepare` gives, for an operator with one output."""
    planned = CallPlan(find_operator(operator), parse_call({**call, "backend": "cpu"}), inputs, constants)
    return _in_each_trial(planned.run, inputs, planned.outputs)["output"]


def run_model_guarded(model, inputs):
    """Like `model.run`."""
    return _in_each_trial(lambda given, out: model.run(given, out=out), inputs, model.outputs)
