"""Native code that walks a table of steps, alone or with helpers.

A step is cut into pieces. Each thread claims its own pieces first, which keeps rows in the cache of the core that
wrote them, and then any that others have left. So nobody ever waits for a helper that has not turned up.
"""

from typing import Any

from numba import int64

from opwright.backends.cpu.compiler import KernelFunction, subroutine
from opwright.backends.cpu.families import family
from opwright.backends.cpu.vector.system import (
    address_in,
    atomic_add,
    atomic_load,
    atomic_swap,
    call_at,
    pause,
    stack_words,
    words_at,
)
from opwright.runtime.table_format import (
    ARENA,
    CODE,
    COUNTERS,
    FIRST_EXTERNAL,
    FIRST_ROW,
    ITEMS,
    JOB_THREADS,
    JOB_WORDS,
    LINE_WORDS,
    MOST_WORDS,
    PIECES,
    ROW_WORDS,
    SCRATCH,
    SCRATCH_BYTES,
    SMALL_WORKSPACE_BYTES,
    STOP_ROW,
    TABLE,
    THREADS,
    WORD_COUNT,
    WORDS_AT,
)

# The words that a team shares, a cache line apart: the open job, a count of jobs so far, how many helpers are inside
# a job, and the address of sched_yield.
OPEN_JOB, JOB_NUMBER, HELPERS_INSIDE, YIELD, TEAM_WORDS = 0, 1, LINE_WORDS, 2 * LINE_WORDS, 3 * LINE_WORDS

# After this many spins, a few hundred microseconds, the awaited thread probably has no core, so ours is offered to it.
# Sooner would often hand the core to another program, for a whole time slice, in the middle of a job.
_SPINS_BEFORE_YIELDING = 5000
# Between jobs a helper holds nobody up, so it yields almost at once. It stays awake long enough for close calls.
_IDLE_FROM, _IDLE_UNTIL = _SPINS_BEFORE_YIELDING - 200, _SPINS_BEFORE_YIELDING + 600
_SMALL_WORKSPACE_WORDS = SMALL_WORKSPACE_BYTES // 8
# Where CPython keeps a tuple's items, and NumPy an array's data pointer.
_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__


@subroutine
def _relax(team: Any, spins: int) -> int:
    pause()
    if spins >= _SPINS_BEFORE_YIELDING:
        call_at(team[YIELD])
    return spins + 1


@subroutine
def _walk(job: Any, team: Any, thread: int, threads: int) -> None:
    block = stack_words(MOST_WORDS)
    for index in range(job[FIRST_ROW], job[STOP_ROW]):
        row = words_at(job[TABLE]) + index * ROW_WORDS
        words = words_at(job[TABLE]) + row[WORDS_AT]
        for word in range(row[WORD_COUNT]):
            slot = words[2 * word]
            own = thread * job[SCRATCH_BYTES] if slot == SCRATCH else 0
            block[word] = job[JOB_WORDS + slot] + words[2 * word + 1] + own
        if threads == 1:
            call_at(row[CODE], address_in(block), 0, row[ITEMS])
            continue

        done = words_at(job[COUNTERS]) + (index - job[FIRST_ROW]) * (threads + 1) * LINE_WORDS
        owners, each = row[THREADS], row[PIECES]
        finished = 0
        for turn in range(owners if thread < owners else 0):
            owner = thread + turn - (owners if thread + turn >= owners else 0)
            claimed = done + (owner + 1) * LINE_WORDS
            while atomic_load(claimed) < each:
                piece = atomic_add(claimed, 1)
                if piece < each:
                    piece += owner * each
                    begin, end = row[ITEMS] * piece // (owners * each), row[ITEMS] * (piece + 1) // (owners * each)
                    call_at(row[CODE], address_in(block), begin, end)
                    finished += 1
        if finished:
            atomic_add(done, finished)
        if thread and index + 1 == job[STOP_ROW]:
            return
        spins = 0
        while atomic_load(done) < owners * each:
            spins = _relax(team, spins)


@subroutine
def _walk_small(template: Any, arrays: int, count: int) -> None:
    """Walks a job alone, with its workspace on the stack, and finds the arrays' addresses itself.

    `arrays` is the address of a tuple of NumPy arrays, which the caller keeps alive. Doing the same from Python takes
    longer than a small kernel runs.
    """
    job = stack_words(_SMALL_WORKSPACE_WORDS)
    for word in range(JOB_WORDS + FIRST_EXTERNAL):
        job[word] = template[word]
    job[JOB_WORDS + SCRATCH] += address_in(job)
    job[JOB_WORDS + ARENA] += address_in(job)
    for index in range(count):
        job[JOB_WORDS + FIRST_EXTERNAL + index] = words_at(words_at(arrays + _TUPLE_ITEMS)[index] + _ARRAY_DATA)[0]
    _walk(job, words_at(0), int64(0), int64(1))


@family()
def walker() -> KernelFunction:
    """Thread 0 leads `job`, alone if `team` is 0. Any other thread helps with the team's jobs until it is idle.

    A negative `thread` is the count of a small job's arrays, which then stand in the place of `team`.
    """

    def walk(job_address: int, team_address: int, thread: int) -> None:
        if thread < 0:
            _walk_small(words_at(job_address), team_address, -thread)
            return
        team = words_at(team_address)
        if thread == 0:
            job = words_at(job_address)
            threads = job[JOB_THREADS] if team_address else 1
            if team_address:
                counters = words_at(job[COUNTERS])
                for line in range((job[STOP_ROW] - job[FIRST_ROW]) * (threads + 1)):
                    counters[line * LINE_WORDS] = 0
                atomic_swap(team + OPEN_JOB, job_address)
                atomic_add(team + JOB_NUMBER, 1)
            _walk(job, team, thread, threads)
            if team_address:
                # The job's memory is reused after this call, so every helper must have left it.
                atomic_swap(team + OPEN_JOB, 0)
                spins = 0
                while atomic_load(team + HELPERS_INSIDE):
                    spins = _relax(team, spins)
            return

        seen, spins = -1, _IDLE_FROM
        while spins < _IDLE_UNTIL:
            number = atomic_load(team + JOB_NUMBER)
            if number == seen:
                spins = _relax(team, spins)
                continue
            seen, spins = number, _IDLE_FROM
            atomic_add(team + HELPERS_INSIDE, 1)
            opened = atomic_load(team + OPEN_JOB)
            if opened and thread < words_at(opened)[JOB_THREADS]:
                _walk(words_at(opened), team, thread, words_at(opened)[JOB_THREADS])
            atomic_add(team + HELPERS_INSIDE, -1)

    return walk
