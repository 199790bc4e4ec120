"""Steps with their buffers placed: one table that native code runs, in as few segments as it can.

A segment ends at a step in NumPy, and after some tens of milliseconds, so that Python sees Ctrl-C and deadlines.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.plan import FAULT, NOWHERE, SCRATCH, Buffer, HostStep, Step
from opwright.core.deadline import check_deadline
from opwright.core.dtypes import Array
from opwright.core.forking import cached_property
from opwright.core.memory import ALIGNMENT, address_of, aligned_size
from opwright.core.settings import settings
from opwright.core.symbols import is_symbol
from opwright.core.tensor import TensorInfo
from opwright.runtime import step_table
from opwright.runtime.step_table import ABSOLUTE, ARENA, FIRST_EXTERNAL, TEMPLATE_WORDS, Row
from opwright.runtime.thread_pool import thread_pool
from opwright.runtime.workspace import Workspace, borrow, give_back

__all__ = ["ARENA", "FIRST_EXTERNAL", "EncodedStep", "Place", "Schedule", "Stage", "argument_words"]

# A piece of a step should outlast the few hundred nanoseconds that claiming it and meeting at the barrier cost.
_LEAST_PIECE_COST = 600
# A few pieces for each thread, so that one that falls behind is helped out.
_PIECES_PER_THREAD = 4
# Below this a whole run is over before a worker has joined it.
_LEAST_SHARED_COST = 20_000
# Some tens of milliseconds, beside which a return to Python costs nothing.
_MOST_SEGMENT_COST = 1 << 28
# FAULT is the word before the arena.
_FAULT_OFFSET = -8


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


class EncodedStep(NamedTuple):
    """A step whose argument block is written."""

    code: int
    items: int
    cost: int
    scratch: int
    word_count: int
    words_at: int
    memory: object
    """What holds the block, kept alive."""


class Stage(NamedTuple):
    steps: Sequence[Step | EncodedStep | HostStep]
    places: Mapping[str, Place]


_HostCall = Callable[[Workspace, int, Sequence[Array]], None]


class _Segment(NamedTuple):
    """A call of NumPy, or else a job for the dispatcher."""

    host_call: _HostCall | None
    template: Array | None = None
    template_address: int = 0
    threads: int = 1


class Schedule:
    def __init__(self, stages: Sequence[Stage], arena_bytes: int, externals: int) -> None:
        self._stages = [stage for stage in stages if stage.places]
        """Their places keep weights and tables alive."""
        encoded = [[_encoded(it, places) if type(it) is Step else it for it in steps] for steps, places in stages]
        steps = [step for stage in encoded for step in stage if type(step) is EncodedStep]
        self._blocks = list({id(step.memory): step.memory for step in steps}.values())
        most_threads = settings().threads if sum([step.cost for step in steps]) >= _LEAST_SHARED_COST else 1
        rows: list[Row] = []
        # A model keeps many schedules, so these are flat lists, which cost the garbage collector little.
        self._work: list[int | _HostCall] = []
        """The cost of each row, and the calls of NumPy between them."""
        self._stage_ends: list[int] = []
        on_fault: set[int] = set()
        for stage, its_steps in zip(stages, encoded):
            for step in its_steps:
                if type(step) is EncodedStep:
                    its_rows, cost = _rows(step, most_threads)
                    rows += its_rows
                    self._work += [cost] * len(its_rows)
                elif isinstance(step, HostStep):
                    if step.on_fault:
                        on_fault.add(len(self._work))
                    self._work.append(partial(_run_on_host, step, stage.places))
            self._stage_ends.append(len(self._work))
        self._threads = [row.threads for row in rows]
        self._table = np.fromiter(chain.from_iterable(rows), np.int64)
        self._pool = thread_pool() if rows else None

        threads = max(self._threads, default=1)
        self._counters_at = aligned_size((TEMPLATE_WORDS + externals) * 8)
        self._scratch_at = self._counters_at + step_table.counter_bytes(len(rows), threads)
        self._scratch_bytes = aligned_size(max((step.scratch for step in steps), default=0))
        self._arena_at = self._scratch_at + self._scratch_bytes * threads + ALIGNMENT
        self._workspace_bytes = self._arena_at + arena_bytes
        self._fault_at = self._arena_at + _FAULT_OFFSET if on_fault else 0
        self._whole = self._segments([part for at, part in enumerate(self._work) if at not in on_fault], 0)

    def run(self, external: tuple[Array, ...], between_stages: Callable[[], None] | None = None) -> None:
        """`between_stages` is also called before the first stage and after the last."""
        workspace, pool = borrow(self._workspace_bytes), self._pool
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
        segments, row = [], 0
        for start, stop in pairwise([0, *self._stage_ends]):
            segments.append(self._segments(work := self._work[start:stop], row))
            row += sum(isinstance(part, int) for part in work)
        return segments

    def _segments(self, work: Sequence[int | _HostCall], first_row: int) -> list[_Segment]:
        segments: list[_Segment] = []
        row, cost = first_row, 0
        for part in work:
            if row > first_row and (not isinstance(part, int) or cost + part > _MOST_SEGMENT_COST):
                segments.append(self._job(first_row, row))
                first_row, cost = row, 0
            if isinstance(part, int):
                row, cost = row + 1, cost + part
            else:
                segments.append(_Segment(part))
        return [*segments, self._job(first_row, row)] if row > first_row else segments

    def _job(self, first: int, stop: int) -> _Segment:
        threads = max(self._threads[first:stop])
        job = (address_of(self._table), first, stop, threads, self._counters_at, self._scratch_bytes)
        template = np.array([*job, 0, self._scratch_at, self._arena_at], np.int64)
        return _Segment(None, template, address_of(template), threads)


def _encoded(step: Step, places: Mapping[str, Place]) -> EncodedStep:
    words = np.array(argument_words(step.arguments, places), np.int64)
    assert len(words) <= 2 * step_table.MOST_WORDS
    return EncodedStep(
        step.code.address, int(step.items), int(step.cost), int(step.scratch), len(words) // 2, address_of(words), words
    )


def _rows(step: EncodedStep, most_threads: int) -> tuple[list[Row], int]:
    """A step's rows, and the cost of each. There are several if the step is too long for one segment."""
    if most_threads == 1 and step.cost <= _MOST_SEGMENT_COST:
        return [Row(step.code, 0, step.items, 1, 1, step.word_count, step.words_at)], step.cost
    threads = max(1, min(most_threads, step.items, step.cost // _LEAST_PIECE_COST))
    shares = step.items // threads
    count = max(1, min(shares, -(-step.cost // (threads * _MOST_SEGMENT_COST))))
    cost, rows = step.cost // (threads * count), []
    for begin, end in pairwise([*(shares * part // count * threads for part in range(count)), step.items]):
        pieces = max(1, min(_PIECES_PER_THREAD, (end - begin) // threads, cost // _LEAST_PIECE_COST))
        rows.append(Row(step.code, begin, end - begin, threads, pieces, step.word_count, step.words_at))
    return rows, cost


@cache
def _float_fields(record: type) -> frozenset[int]:
    return frozenset(at for at, kind in enumerate(getattr(record, "__annotations__", {}).values()) if kind is float)


def argument_words(arguments: tuple[Any, ...], places: Mapping[str, Place]) -> list[int]:
    """The argument block, as a slot and a value for each word. A kernel sees the value plus the slot's base address."""
    words: list[int] = []
    floats = _float_fields(type(arguments))
    for at, value in enumerate(arguments):
        if at in floats:
            words += (ABSOLUTE, *struct.unpack("q", struct.pack("d", value)))
        elif type(value) is int or is_symbol(value):
            words += (ABSOLUTE, value)
        elif isinstance(value, tuple):
            words += argument_words(value, places)
        elif not isinstance(value, Buffer):
            words += (ABSOLUTE, value.address if hasattr(value, "address") else int(value))
        elif value.name == FAULT.name:
            words += (ARENA, _FAULT_OFFSET)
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
