"""Native code that calls the steps of a table in order, on one thread or with a pool's workers.

A step is cut into pieces. Each thread claims its own pieces first, which keeps rows in the cache of the core that
wrote them, and then any that others have left. So nobody ever waits for a worker that has not turned up.
"""

from typing import Any

from opwright.backends.cpu.compiler import KernelFunction, subroutine
from opwright.backends.cpu.families import family
from opwright.backends.cpu.vector.system import (
    address_in,
    atomic_add,
    atomic_load,
    atomic_swap,
    call_at,
    call_c,
    pause,
    stack_words,
    words_at,
)
from opwright.runtime.step_table import (
    ARENA,
    CODE,
    COUNTERS,
    FIRST_ITEM,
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
    STOP_ROW,
    TABLE,
    TEMPLATE_WORDS,
    THREADS,
    WORD_COUNT,
    WORDS_AT,
)

# The words that a pool shares: the open job, a count of jobs so far and, a cache line on, the workers inside a job.
# A line for each worker follows, with whether it sleeps and the lock on which it does.
OPEN_JOB, JOB_NUMBER, WORKERS_INSIDE = 0, 1, LINE_WORDS
ASLEEP, ALARM = 2 * LINE_WORDS, 2 * LINE_WORDS + 1
POOL_WORDS = (2 + 256) * LINE_WORDS
# Waking a thread takes some microseconds of the waker's time, so each wakes only so many.
_WOKEN_BY_EACH = 4

# After this many spins, a few hundred microseconds, the awaited thread probably has no core, so ours is offered to it.
# Sooner would often hand the core to another program, for a whole time slice, in the middle of a job.
_SPINS_BEFORE_YIELDING = 5000
# Between jobs a worker holds nobody up, so it yields almost at once. It stays awake long enough for close calls.
_IDLE_FROM, _IDLE_UNTIL = _SPINS_BEFORE_YIELDING - 200, _SPINS_BEFORE_YIELDING + 600
# Pauses between its yields, whose system calls would slow the thread that shares its core.
_IDLE_PAUSES = 16
# From the stable ABI's buffer protocol: the size of a Py_buffer, which begins with the address, and PyBUF_STRIDES.
_VIEW_WORDS, _ANY_STRIDES = 10, 0x18


@subroutine
def _relax(spins: int) -> int:
    pause()
    if spins >= _SPINS_BEFORE_YIELDING:
        call_c("sched_yield")
    return spins + 1


@subroutine
def _wake_followers(pool: Any, thread: int, threads: int) -> None:
    first = thread * _WOKEN_BY_EACH + 1
    for follower in range(first, min(first + _WOKEN_BY_EACH, threads)):
        own = pool + follower * LINE_WORDS
        if atomic_load(own + ASLEEP) and atomic_swap(own + ASLEEP, 0):
            call_c("PyThread_release_lock", own[ALARM])


@subroutine
def _await_job(pool: Any, thread: int, seen: int) -> None:
    """Python's plain locks need no GIL, for which woken workers would have to queue."""
    own, spins = pool + thread * LINE_WORDS, _IDLE_FROM
    while atomic_load(pool + JOB_NUMBER) == seen:
        for _ in range(_IDLE_PAUSES if spins >= _SPINS_BEFORE_YIELDING else 0):
            pause()
        spins = _relax(spins)
        if spins >= _IDLE_UNTIL:
            atomic_swap(own + ASLEEP, 1)
            # Whoever clears the flag for a job that has just come also releases the lock.
            if atomic_load(pool + JOB_NUMBER) == seen or not atomic_swap(own + ASLEEP, 0):
                call_c("PyThread_acquire_lock", own[ALARM], 1)
            return


@subroutine
def _run_pieces(row: Any, block: Any, counters: Any, thread: int) -> int:
    """Returns how many this thread ran."""
    owners, each, finished = row[THREADS], row[PIECES], 0
    for turn in range(owners if thread < owners else 0):
        owner = thread + turn - (owners if thread + turn >= owners else 0)
        claimed = counters + (owner + 1) * LINE_WORDS
        while atomic_load(claimed) < each:
            piece = atomic_add(claimed, 1)
            if piece < each:
                piece += owner * each
                begin, end = row[ITEMS] * piece // (owners * each), row[ITEMS] * (piece + 1) // (owners * each)
                call_at(row[CODE], address_in(block), row[FIRST_ITEM] + begin, row[FIRST_ITEM] + end)
                finished += 1
    return finished


@subroutine
def _run_rows(job: Any, thread: int, threads: int) -> None:
    block = stack_words(MOST_WORDS)
    for index in range(job[FIRST_ROW], job[STOP_ROW]):
        row = words_at(job[TABLE]) + index * ROW_WORDS
        words = words_at(row[WORDS_AT])
        for word in range(row[WORD_COUNT]):
            slot = words[2 * word]
            own = thread * job[SCRATCH_BYTES] if slot == SCRATCH else 0
            block[word] = job[JOB_WORDS + slot] + words[2 * word + 1] + own
        if threads == 1:
            call_at(row[CODE], address_in(block), row[FIRST_ITEM], row[FIRST_ITEM] + row[ITEMS])
            continue

        done = words_at(job[COUNTERS]) + (index - job[FIRST_ROW]) * (threads + 1) * LINE_WORDS
        finished = _run_pieces(row, block, done, thread)
        if finished:
            atomic_add(done, finished)
        if thread and index + 1 == job[STOP_ROW]:
            return
        spins = 0
        while atomic_load(done) < row[THREADS] * row[PIECES]:
            spins = _relax(spins)


@family()
def bind_arrays() -> KernelFunction:
    """Writes the address of each array of a tuple into a job's slots. It uses Python's C API, so it needs the GIL.

    Asking NumPy for the addresses from Python takes longer than a small kernel runs, and so does a second call. So
    `brief_job`, unless it is 0, points at the addresses of `run_job` and of a template, which are then run at once.
    """

    def bind(job: int, arrays: int, brief_job: int) -> None:
        view = stack_words(_VIEW_WORDS)
        for index in range(call_c("PyTuple_Size", arrays)):
            array = call_c("PyTuple_GetItem", arrays, index)
            if call_c("PyObject_GetBuffer", array, address_in(view), _ANY_STRIDES) & 0xFFFFFFFF:
                return
            words_at(job)[TEMPLATE_WORDS + index] = view[0]
            call_c("PyBuffer_Release", address_in(view))
        if brief_job:
            call_at(words_at(brief_job)[0], job, words_at(brief_job)[1], 0)

    return bind


@family()
def run_job() -> KernelFunction:
    """Completes the job in a workspace from a template, and runs it: alone if `pool_address` is 0."""

    def run(workspace: int, template: int, pool_address: int) -> None:
        job, pool = words_at(workspace), words_at(pool_address)
        for word in range(TEMPLATE_WORDS):
            in_workspace = word in (COUNTERS, JOB_WORDS + SCRATCH, JOB_WORDS + ARENA)
            job[word] = words_at(template)[word] + (workspace if in_workspace else 0)
        threads = job[JOB_THREADS] if pool_address else 1
        if pool_address:
            counters = words_at(job[COUNTERS])
            for line in range((job[STOP_ROW] - job[FIRST_ROW]) * (threads + 1)):
                counters[line * LINE_WORDS] = 0
            atomic_swap(pool + OPEN_JOB, workspace)
            atomic_add(pool + JOB_NUMBER, 1)
            _wake_followers(pool, 0, threads)
        _run_rows(job, 0, threads)
        if pool_address:
            # The job's memory is reused after this call, so every worker must have left it.
            atomic_swap(pool + OPEN_JOB, 0)
            spins = 0
            while atomic_load(pool + WORKERS_INSIDE):
                spins = _relax(spins)

    return run


@family()
def join_jobs() -> KernelFunction:
    """A worker's endless loop: it joins each job that the pool opens, and sleeps once it has been idle for a while."""

    def join(pool_address: int, thread: int, _: int) -> None:
        pool = words_at(pool_address)
        while True:
            seen = atomic_load(pool + JOB_NUMBER)
            atomic_add(pool + WORKERS_INSIDE, 1)
            opened = atomic_load(pool + OPEN_JOB)
            if opened and thread < words_at(opened)[JOB_THREADS]:
                _wake_followers(pool, thread, words_at(opened)[JOB_THREADS])
                _run_rows(words_at(opened), thread, words_at(opened)[JOB_THREADS])
            atomic_add(pool + WORKERS_INSIDE, -1)
            _await_job(pool, thread, seen)

    return join
