"""Steps with their buffers placed: one table that native code runs, in as few segments as it can.

A segment ends at a step in NumPy, and after some tens of milliseconds, so that Python sees Ctrl-C and deadlines.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.plan import HostStep
from opwright.core.deadline import check_deadline
from opwright.core.dtypes import Array
from opwright.core.forking import cached_property
from opwright.core.memory import ALIGNMENT, address_of, aligned_size
from opwright.core.settings import settings
from opwright.runtime import step_table
from opwright.runtime.encoding import FAULT_OFFSET, SCRATCH_BYTES, STAGE, EncodedSteps, Place, PlacedHostStep
from opwright.runtime.step_table import ARENA, FIRST_EXTERNAL, TEMPLATE_WORDS, THREADS
from opwright.runtime.thread_pool import thread_pool
from opwright.runtime.workspace import Workspace, borrow, give_back

# A piece of a step should outlast the few hundred nanoseconds that claiming it and meeting at the barrier cost.
_LEAST_PIECE_COST = 600
# A few pieces for each thread, so that one that falls behind is helped out.
_PIECES_PER_THREAD = 4
# Below this a whole run is over before a worker has joined it.
_LEAST_SHARED_COST = 20_000
# Some tens of milliseconds, beside which a return to Python costs nothing.
_MOST_SEGMENT_COST = 1 << 28

_HostCall = Callable[[Workspace, int, Sequence[Array]], None]


class _Segment(NamedTuple):
    """A call of NumPy, or else a job for the dispatcher."""

    host_call: _HostCall | None
    template: Array | None = None
    template_address: int = 0
    threads: int = 1


class Schedule:
    def __init__(self, steps: EncodedSteps, arena_bytes: int, externals: int) -> None:
        self._steps = steps
        self._table, self._stage_of_row, costs, self._first_rows = _rows(steps.native)
        self._cost_before = np.concatenate([[0], np.cumsum(costs)])
        rows = len(self._table)
        self._pool = thread_pool() if rows else None

        threads = int(self._table[:, THREADS].max(initial=1))
        self._counters_at = aligned_size((TEMPLATE_WORDS + externals) * 8)
        self._scratch_at = self._counters_at + step_table.counter_bytes(rows, threads)
        self._scratch_bytes = aligned_size(int(steps.native[:, SCRATCH_BYTES].max(initial=0)))
        self._arena_at = self._scratch_at + self._scratch_bytes * threads + ALIGNMENT
        self._workspace_bytes = self._arena_at + arena_bytes
        self._fault_at = self._arena_at + FAULT_OFFSET if steps.can_fault else 0
        self._whole = self._segments(0, rows, steps.host(False))
        self._brief_job = 0
        """For a single job that ends before it would pay to give up the GIL: what `bind_arrays` needs to run it."""
        is_brief = threads == 1 and self._cost_before[-1] < _LEAST_SHARED_COST
        if self._pool and is_brief and len(self._whole) == 1 and not self._fault_at:
            self._brief_words = np.array([self._pool.run_job_address, self._whole[0].template_address], np.int64)
            self._brief_job = address_of(self._brief_words)

    def run(self, external: tuple[Array, ...], between_stages: Callable[[], None] | None = None) -> None:
        """`between_stages` is also called before the first stage and after the last."""
        workspace, pool = borrow(self._workspace_bytes), self._pool
        if pool and self._brief_job and not between_stages:
            check_deadline()
            pool.bind_arrays(workspace.address, external, self._brief_job)
            give_back(workspace)
            return
        if pool:
            pool.bind_arrays(workspace.address, external, None)
        if self._fault_at:
            workspace.array[self._fault_at] = 0
        for host_call, _, template, threads in self._apart(between_stages) if between_stages else self._whole:
            check_deadline()
            if host_call:
                host_call(workspace, self._arena_at, external)
            elif pool:
                pool.run(workspace.address, template, threads)
        has_fault = self._fault_at and not between_stages and workspace.array[self._fault_at]
        give_back(workspace)
        if has_fault:
            # Stage by stage nothing is left out, so the step that names the fault raises it.
            self.run(external, lambda: None)

    def _apart(self, between_stages: Callable[[], None]) -> Iterator[_Segment]:
        for segments in self._by_stage:
            between_stages()
            yield from segments
        between_stages()

    @cached_property
    def _by_stage(self) -> list[list[_Segment]]:
        host: list[list[PlacedHostStep]] = [[] for _ in range(self._steps.stage_count)]
        for step in self._steps.host(True):
            host[step.stage].append(step)
        starts = np.searchsorted(self._stage_of_row, np.arange(len(host) + 1)).tolist()
        return [*map(self._segments, starts, starts[1:], host)]

    def _segments(self, first: int, stop: int, host: Sequence[PlacedHostStep]) -> list[_Segment]:
        """For the table's rows from `first` to `stop`, with these steps in NumPy among them."""
        segments: list[_Segment] = []
        for stage, position, step, places in host:
            row = int(self._first_rows[np.searchsorted(self._steps.native[:, STAGE], stage) + position])
            segments += [*self._jobs(first, row), _Segment(partial(_run_on_host, step, places))]
            first = row
        return [*segments, *self._jobs(first, stop)]

    def _jobs(self, first: int, stop: int) -> Iterator[_Segment]:
        while first < stop:
            fitting = np.searchsorted(self._cost_before, self._cost_before[first] + _MOST_SEGMENT_COST, "right") - 1
            end = min(max(int(fitting), first + 1), stop)
            threads = int(self._table[first:end, THREADS].max())
            job = (address_of(self._table), first, end, threads, self._counters_at, self._scratch_bytes)
            template = np.array([*job, 0, self._scratch_at, self._arena_at], np.int64)
            yield _Segment(None, template, address_of(template), threads)
            first = end


def _rows(steps: Array) -> tuple[Array, Array, Array, Array]:
    """The table; each row's stage and cost; and each step's first row, with the count of rows at the end.

    A step that is too long for one segment has several rows, each with some of its items.
    """
    _, _, items, cost, *_ = steps.T
    most_threads = settings().threads if cost.sum() >= _LEAST_SHARED_COST else 1
    threads = np.minimum(items, cost // _LEAST_PIECE_COST).clip(1, most_threads)
    counts = np.maximum(np.minimum(items // threads, -(-cost // (threads * _MOST_SEGMENT_COST))), 1)
    first_rows = np.concatenate([[0], np.cumsum(counts)])

    step = np.repeat(np.arange(len(steps)), counts)
    stage, code, items, cost, _, word_count, words_at = steps[step].T
    threads, count, part = threads[step], counts[step], np.arange(len(step)) - first_rows[step]
    shares, cost = items // threads, cost // (threads * count)
    begin = shares * part // count * threads
    end = np.where(part + 1 == count, items, shares * (part + 1) // count * threads)
    pieces = np.minimum((end - begin) // threads, cost // _LEAST_PIECE_COST).clip(1, _PIECES_PER_THREAD)
    table = np.empty((len(step), step_table.ROW_WORDS), np.int64)
    table.T[:] = code, begin, end - begin, threads, pieces, word_count, words_at
    return table, stage, cost, first_rows


def _run_on_host(
    step: HostStep, places: Mapping[str, Place], workspace: Workspace, arena_at: int, external: Sequence[Array]
) -> None:
    def array_at(name: str) -> Array:
        slot, offset, info, fixed = places[name]
        assert info
        if slot == ARENA:
            return np.ndarray(info.shape, info.dtype.numpy, workspace.array, arena_at + offset)
        return (external[slot - FIRST_EXTERNAL] if fixed is None else fixed).reshape(info.shape)

    for name, values in step.function({name: array_at(name) for name in step.reads}).items():
        if name in places:
            array_at(name)[...] = values
