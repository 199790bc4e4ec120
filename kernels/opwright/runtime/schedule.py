"""Steps with their buffers placed: one table that native code runs, in as few segments as it can.

A segment ends at a step in NumPy, and after some tens of milliseconds, so that Python sees Ctrl-C and deadlines.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.plan import NOWHERE, SCRATCH, Buffer, HostStep, Step
from opwright.core.deadline import check_deadline
from opwright.core.dtypes import Array
from opwright.core.forking import cached_property
from opwright.core.memory import address_of, aligned_size
from opwright.core.settings import settings
from opwright.core.tensor import TensorInfo
from opwright.runtime import step_table
from opwright.runtime.step_table import ABSOLUTE, ARENA, FIRST_EXTERNAL, TEMPLATE_WORDS, Row
from opwright.runtime.thread_pool import thread_pool
from opwright.runtime.workspace import Workspace, borrow, give_back

__all__ = ["ARENA", "FIRST_EXTERNAL", "Place", "Schedule", "Stage"]

# A piece of a step should outlast the few hundred nanoseconds that claiming it and meeting at the barrier cost.
_LEAST_PIECE_COST = 600
# A few pieces for each thread, so that one that falls behind is helped out.
_PIECES_PER_THREAD = 4
# Below this a whole run is over before a worker has joined it.
_LEAST_SHARED_COST = 20_000
# Some tens of milliseconds, beside which a return to Python costs nothing.
_MOST_SEGMENT_COST = 1 << 28


class Place(NamedTuple):
    """Where a buffer lies: an offset from one of a run's base addresses."""

    slot: int
    offset: int
    info: TensorInfo | None
    array: Array | None = None
    """The memory of an ABSOLUTE place, kept alive."""

    @classmethod
    def fixed(cls, array: Array, info: TensorInfo | None = None) -> "Place":
        return cls(ABSOLUTE, address_of(array), info, array)


class Stage(NamedTuple):
    steps: Sequence[Step | HostStep]
    places: Mapping[str, Place]


class _Rows(NamedTuple):
    """The table's rows from `first` to `stop`."""

    first: int
    stop: int
    threads: int
    cost: int


_HostCall = Callable[[Workspace, int, Sequence[Array]], None]


class _Segment(NamedTuple):
    """A call of NumPy, or else a job for the dispatcher."""

    host_call: _HostCall | None
    template: Array | None = None
    template_address: int = 0
    threads: int = 1


class Schedule:
    def __init__(self, stages: Sequence[Stage], arena_bytes: int, externals: int) -> None:
        self._stages = stages
        steps = [step for stage in stages for step in stage.steps if isinstance(step, Step)]
        most_threads = settings().threads if sum(step.cost for step in steps) >= _LEAST_SHARED_COST else 1
        rows: list[Row] = []
        self._work: list[list[_Rows | _HostCall]] = [[] for _ in stages]
        for stage, work in zip(stages, self._work):
            for step in stage.steps:
                if isinstance(step, HostStep):
                    work.append(partial(_run_on_host, step, stage.places))
                    continue
                for row, cost in _rows(step, stage.places, most_threads):
                    work.append(_Rows(len(rows), len(rows) + 1, row.threads, cost))
                    rows.append(row)
        self._table = np.array(step_table.table(rows), np.int64)
        self._pool = thread_pool() if rows else None

        threads = max((row.threads for row in rows), default=1)
        self._counters_at = aligned_size((TEMPLATE_WORDS + externals) * 8)
        self._scratch_at = self._counters_at + step_table.counter_bytes(len(rows), threads)
        self._scratch_bytes = aligned_size(max((step.scratch for step in steps), default=0))
        self._arena_at = self._scratch_at + self._scratch_bytes * threads
        self._workspace_bytes = self._arena_at + arena_bytes
        self._whole = self._segments([part for work in self._work for part in work])

    def run(self, external: tuple[Array, ...], between_stages: Callable[[], None] | None = None) -> None:
        """`between_stages` is also called before the first stage and after the last."""
        workspace, pool = borrow(self._workspace_bytes), self._pool
        if pool:
            pool.bind_arrays(workspace.address, external, None)
        for host_call, _, template, threads in self._apart(between_stages) if between_stages else self._whole:
            check_deadline()
            if host_call:
                host_call(workspace, self._arena_at, external)
            elif pool:
                pool.run(workspace.address, template, threads)
        give_back(workspace)

    def _apart(self, between_stages: Callable[[], None]) -> Iterator[_Segment]:
        for segments in self._by_stage:
            between_stages()
            yield from segments
        between_stages()

    @cached_property
    def _by_stage(self) -> list[list[_Segment]]:
        return [self._segments(work) for work in self._work]

    def _segments(self, work: Sequence[_Rows | _HostCall]) -> list[_Segment]:
        return [self._job(part) if isinstance(part, _Rows) else _Segment(part) for part in _joined(work)]

    def _job(self, rows: _Rows) -> _Segment:
        job = (address_of(self._table), rows.first, rows.stop, rows.threads, self._counters_at, self._scratch_bytes)
        template = np.array([*job, 0, self._scratch_at, self._arena_at], np.int64)
        return _Segment(None, template, address_of(template), rows.threads)


def _rows(step: Step, places: Mapping[str, Place], most_threads: int) -> Iterator[tuple[Row, int]]:
    """A step's row and its cost. A step that is too long for one segment has several, each with some of its items."""
    code, words = step.code.address, _words(step.arguments, places)
    threads = max(1, min(most_threads, step.items, step.cost // _LEAST_PIECE_COST))
    shares = step.items // threads
    count = max(1, min(shares, -(-step.cost // (threads * _MOST_SEGMENT_COST))))
    cost = step.cost // (threads * count)
    for begin, end in pairwise([*(shares * part // count * threads for part in range(count)), step.items]):
        pieces = max(1, min(_PIECES_PER_THREAD, (end - begin) // threads, cost // _LEAST_PIECE_COST))
        yield Row(code, begin, end - begin, threads, pieces, words), cost


def _joined(work: Sequence[_Rows | _HostCall]) -> list[_Rows | _HostCall]:
    joined: list[_Rows | _HostCall] = []
    for part in work:
        last = joined[-1] if joined else None
        if isinstance(part, _Rows) and isinstance(last, _Rows) and last.cost + part.cost <= _MOST_SEGMENT_COST:
            joined[-1] = _Rows(last.first, part.stop, max(last.threads, part.threads), last.cost + part.cost)
        else:
            joined.append(part)
    return joined


@cache
def _float_fields(record: type) -> frozenset[int]:
    return frozenset(at for at, kind in enumerate(getattr(record, "__annotations__", {}).values()) if kind is float)


def _words(arguments: tuple[Any, ...], places: Mapping[str, Place]) -> list[int]:
    """The argument block, as a slot and a value for each word. A kernel sees the value plus the slot's base address."""
    words: list[int] = []
    floats = _float_fields(type(arguments))
    for at, value in enumerate(arguments):
        if at in floats:
            words += (ABSOLUTE, *struct.unpack("q", struct.pack("d", value)))
        elif type(value) is int:
            words += (ABSOLUTE, value)
        elif isinstance(value, tuple):
            words += _words(value, places)
        elif not isinstance(value, Buffer):
            words += (ABSOLUTE, value.address if hasattr(value, "address") else int(value))
        elif value.name in (SCRATCH.name, NOWHERE.name):
            words += (step_table.SCRATCH if value.name == SCRATCH.name else ABSOLUTE, value.offset)
        else:
            words += (places[value.name].slot, places[value.name].offset + value.offset)
    return words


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
