"""The layout, in 64-bit words, of what Python writes and the native walker reads."""

from collections.abc import Sequence
from typing import NamedTuple

# The slots: a run's base addresses. Inputs and outputs follow from FIRST_EXTERNAL on.
ABSOLUTE, SCRATCH, ARENA, FIRST_EXTERNAL = range(4)

# A job: these words, then the base address of each slot.
TABLE, FIRST_ROW, STOP_ROW, JOB_THREADS, COUNTERS, SCRATCH_BYTES, JOB_WORDS = range(7)

# A row of the table. After all the rows come their argument blocks, as (slot, value) for each word.
CODE, ITEMS, THREADS, PIECES, WORD_COUNT, WORDS_AT, ROW_WORDS = range(7)
MOST_WORDS = 640

SMALL_WORKSPACE_BYTES = 32 << 10
"""So much fits on any thread's stack."""

LINE_WORDS = 8
"""Each counter has a cache line to itself."""


class Row(NamedTuple):
    code: int
    items: int
    threads: int
    pieces: int
    words: Sequence[tuple[int, int]]


def table(rows: Sequence[Row]) -> list[int]:
    heads: list[int] = []
    blocks: list[int] = []
    for row in rows:
        assert len(row.words) <= MOST_WORDS
        heads += [row.code, row.items, row.threads, row.pieces, len(row.words), ROW_WORDS * len(rows) + len(blocks)]
        blocks += [part for word in row.words for part in word]
    return heads + blocks


def counter_bytes(rows: int, threads: int) -> int:
    """For each row: how many pieces are done, and how many of each thread's are claimed."""
    return rows * (threads + 1) * LINE_WORDS * 8 if threads > 1 else 0
