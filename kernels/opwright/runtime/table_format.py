"""The layout, in 64-bit words, of what Python writes and the native walker reads."""

from collections.abc import Sequence

# The slots: a run's base addresses. Inputs and outputs follow from FIRST_EXTERNAL on.
ABSOLUTE, SCRATCH, ARENA, FIRST_EXTERNAL = range(4)

# A job: these words, then the base address of each slot.
TABLE, FIRST_ROW, STOP_ROW, JOB_THREADS, COUNTERS, SCRATCH_BYTES, JOB_WORDS = range(7)

# A row of the table: these words, then (slot, value) for each word of the argument block.
CODE, ITEMS, THREADS, PIECES, WORD_COUNT, ROW_HEAD = range(6)
MOST_WORDS = 96
ROW_WORDS = ROW_HEAD + 2 * MOST_WORDS

SMALL_WORKSPACE_BYTES = 32 << 10
"""So much fits on any thread's stack."""

LINE_WORDS = 8
"""Each counter has a cache line to itself."""


def row(code: int, items: int, threads: int, pieces: int, words: Sequence[tuple[int, int]]) -> list[int]:
    assert len(words) <= MOST_WORDS
    filled = [code, items, threads, pieces, len(words), *(part for word in words for part in word)]
    return filled + [0] * (ROW_WORDS - len(filled))


def counter_bytes(rows: int, threads: int) -> int:
    """For each row: how many pieces are done, and how many of each thread's are claimed."""
    return rows * (threads + 1) * LINE_WORDS * 8 if threads > 1 else 0
