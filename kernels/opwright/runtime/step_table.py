"""The layout, in 64-bit words, of what Python writes and the native dispatcher reads."""

# The slots: a run's base addresses. Inputs and outputs follow from FIRST_EXTERNAL on.
ABSOLUTE, SCRATCH, ARENA, FIRST_EXTERNAL = range(4)

# A job, at the start of a workspace: these words, then the base address of each slot.
TABLE, FIRST_ROW, STOP_ROW, JOB_THREADS, COUNTERS, SCRATCH_BYTES, JOB_WORDS = range(7)
TEMPLATE_WORDS = JOB_WORDS + FIRST_EXTERNAL
"""The words of a job that are known before a run. In a template, addresses in the workspace are offsets."""

# A row of the table. PIECES are for each thread.
# WORDS_AT is the address of its argument block, which has (slot, value) for each word.
CODE, FIRST_ITEM, ITEMS, THREADS, PIECES, WORD_COUNT, WORDS_AT, ROW_WORDS = range(8)
MOST_WORDS = 640

LINE_WORDS = 8
"""Each counter has a cache line to itself."""


def counter_bytes(rows: int, threads: int) -> int:
    """For each row: how many pieces are done, and how many of each thread's are claimed."""
    return rows * (threads + 1) * LINE_WORDS * 8 if threads > 1 else 0
