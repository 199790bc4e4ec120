"""Steps with their buffers placed: one table that native code walks, cut only where a step runs in NumPy."""

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.plan import NOWHERE, SCRATCH, Buffer, HostStep, Step
from opwright.core.dtypes import Array
from opwright.core.memory import address_of, aligned_empty, aligned_size
from opwright.core.settings import settings
from opwright.core.tensor import TensorInfo
from opwright.runtime import table_format as fmt
from opwright.runtime.table_format import ABSOLUTE, ARENA, FIRST_EXTERNAL
from opwright.runtime.workspace import Workspace, borrow, give_back

__all__ = ["ARENA", "FIRST_EXTERNAL", "Place", "Schedule", "Stage"]

# A piece of a step should outlast the few hundred nanoseconds that claiming it and meeting at the barrier cost.
_LEAST_PIECE_COST = 600
# A few pieces for each thread, so that one that falls behind is helped out.
_PIECES_PER_THREAD = 4
# Below this a whole run is over before a helper has joined it.
_LEAST_SHARED_COST = 20_000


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


class _Run(NamedTuple):
    """The table's rows from `first` to `stop`."""

    first: int
    stop: int
    threads: int


_Segment = _Run | Callable[[Workspace, int, Sequence[Array]], None]


class Schedule:
    def __init__(self, stages: Sequence[Stage], arena_bytes: int, externals: int) -> None:
        self._stages = stages
        rows: list[fmt.Row] = []
        self._by_stage: list[list[_Segment]] = []
        scratch = 0
        cost = sum(step.cost for stage in stages for step in stage.steps if isinstance(step, Step))
        most_threads = settings().threads if cost >= _LEAST_SHARED_COST else 1
        for stage in stages:
            self._by_stage.append([])
            for step in stage.steps:
                if isinstance(step, HostStep):
                    self._by_stage[-1].append(partial(_run_on_host, step, stage.places))
                    continue
                threads = max(1, min(most_threads, step.items, step.cost // _LEAST_PIECE_COST))
                pieces = min(_PIECES_PER_THREAD, step.items // threads, step.cost // (threads * _LEAST_PIECE_COST))
                words = list(_words(step.arguments, stage.places))
                rows.append(fmt.Row(step.code.address, step.items, threads, max(pieces, 1), words))
                self._by_stage[-1].append(_Run(len(rows) - 1, len(rows), threads))
                scratch = max(scratch, aligned_size(step.scratch))
        self._by_stage = [_joined(segments) for segments in self._by_stage]
        self._whole = _joined([segment for segments in self._by_stage for segment in segments])
        self._table = np.array(fmt.table(rows), np.int64)
        self._table_address = address_of(self._table)
        self._job = struct.Struct(f"{fmt.JOB_WORDS + FIRST_EXTERNAL + externals}q")

        threads = max((run.threads for run in self._whole if isinstance(run, _Run)), default=1)
        self._counters_at = aligned_size(self._job.size)
        self._scratch_at = self._counters_at + fmt.counter_bytes(len(rows), threads)
        self._scratch_bytes = scratch
        self._arena_at = self._scratch_at + scratch * threads
        self._workspace_bytes = self._arena_at + arena_bytes
        if rows:
            from opwright.runtime.team import team

            self._team = team

    def run(self, external: Sequence[Array], between_stages: Callable[[], None] | None = None) -> None:
        """`between_stages` is also called before the first stage and after the last."""
        workspace = borrow(self._workspace_bytes)
        if between_stages:
            for segments in self._by_stage:
                between_stages()
                self._run(segments, workspace, external)
            between_stages()
        else:
            self._run(self._whole, workspace, external)
        give_back(workspace)

    def small_function(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[..., Array] | None:
        """For a short run on one thread: a function from all external arrays but the last, to a new last one."""
        match self._whole:
            case [_Run(first, stop, 1)] if self._workspace_bytes <= fmt.SMALL_WORKSPACE_BYTES:
                job = (self._table_address, first, stop, 1, 0, 0, 0, self._scratch_at, self._arena_at)
            case _:
                return None
        template = np.array(job, np.int64)
        walk, address = self._team().walk, address_of(template)
        # Aligning costs a microsecond or two, which only a larger output pays back.
        empty = aligned_empty if math.prod(shape) * dtype.itemsize > 64 << 10 else np.empty

        def run(*inputs: Array, _kept_alive: object = (self, template)) -> Array:
            arrays = (*inputs, empty(shape, dtype))
            walk(address, id(arrays), -len(arrays))
            return arrays[-1]

        return run

    def _run(self, segments: Sequence[_Segment], workspace: Workspace, external: Sequence[Array]) -> None:
        base = workspace.address
        for segment in segments:
            if not isinstance(segment, _Run):
                segment(workspace, self._arena_at, external)
                continue
            first, stop, threads = segment
            # fmt: off
            self._job.pack_into(
                workspace.memory, 0,
                self._table_address, first, stop, threads, base + self._counters_at, self._scratch_bytes,
                0, base + self._scratch_at, base + self._arena_at, *map(address_of, external),
            )
            # fmt: on
            self._team().run(base, threads)


def _joined(segments: Sequence[_Segment]) -> list[_Segment]:
    joined: list[_Segment] = []
    for segment in segments:
        if joined and isinstance(segment, _Run) and isinstance(last := joined[-1], _Run):
            joined[-1] = _Run(last.first, segment.stop, max(last.threads, segment.threads))
        else:
            joined.append(segment)
    return joined


def _words(arguments: tuple[Any, ...], places: Mapping[str, Place]) -> Iterator[tuple[int, int]]:
    """The argument block, as (slot, value): a kernel sees each value with that slot's base address added."""
    annotations = getattr(type(arguments), "__annotations__", {}).values()
    for value, annotation in zip_longest(arguments, annotations):
        if isinstance(value, tuple):
            yield from _words(value, places)
        elif isinstance(value, Buffer):
            if value.name in (SCRATCH.name, NOWHERE.name):
                yield (fmt.SCRATCH if value.name == SCRATCH.name else ABSOLUTE), value.offset
            else:
                yield places[value.name].slot, places[value.name].offset + value.offset
        elif annotation is float:
            yield ABSOLUTE, struct.unpack("q", struct.pack("d", value))[0]
        else:
            yield ABSOLUTE, value.address if hasattr(value, "address") else int(value)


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
