"""Runs several layers a row at a time, so that the tensors between them never leave the cache.

Each such tensor is a ring of the few rows that the next layer's window covers. An item is a range of the last layer's
rows, counted through the batch; the rows that two ranges share are computed for both.
"""

from typing import NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.plan import Code
from opwright.backends.cpu.vector.system import words_at
from opwright.numerics.windows import Slide

MOST_LINKS = 9
_SOURCE, _TARGET = range(2)


class ChainArgs(NamedTuple):
    """The links follow it."""

    links: int
    rows: int
    ranges: int


class Link(NamedTuple):
    """The layer's own arguments follow it, beginning with its source and its target."""

    code: Code
    words: int
    """From here to the next link."""
    height: Slide
    source_row: int
    """In bytes, if the source is one row that stands for each in turn. Otherwise 0."""
    target_row: int
    """In bytes, if the target is a ring."""
    target_mask: int


CHAIN_WORDS, LINK_WORDS = len(ChainArgs._fields), len(Link._fields) - 1 + len(Slide._fields)


@family()
def chain() -> KernelFunction:
    unpack, unpack_link = unpacker(ChainArgs), unpacker(Link)

    @vec.inline
    def row_read(link: Link, row: int, tap: int) -> vec.Value:
        """The row of the source under one tap of the window, or the nearest that is no padding."""
        height = link.height
        item = row // height.windows
        inside = (row - item * height.windows) * height.stride - height.before + tap * height.dilation
        return vec.clamp(inside, 0, height.size - 1) + item * height.size

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        addresses, next_rows, last = vec.stack_words(MOST_LINKS), vec.stack_words(MOST_LINKS), a.links - 1
        addresses[0] = block + 8 * CHAIN_WORDS
        for index in range(last):
            addresses[index + 1] = addresses[index] + 8 * unpack_link(addresses[index]).words
        next_rows[last] = a.rows * begin // a.ranges
        for index in range(last, 0, -1):
            next_rows[index - 1] = row_read(unpack_link(addresses[index]), next_rows[index], 0)

        index, stop = last, a.rows * end // a.ranges
        while next_rows[last] < stop:
            link, row = unpack_link(addresses[index]), next_rows[index]
            if index and next_rows[index - 1] <= row_read(link, row, link.height.window - 1):
                index -= 1
                continue
            # The layer believes that its tensors are whole, so they are moved until this row falls on the ring.
            arguments = words_at(addresses[index]) + LINK_WORDS
            source, target = arguments[_SOURCE], arguments[_TARGET]
            arguments[_SOURCE] = source - row * link.source_row
            arguments[_TARGET] = target - (row & ~link.target_mask) * link.target_row
            vec.call_at(link.code, vec.address_in(arguments), row, row + 1)
            arguments[_SOURCE], arguments[_TARGET] = source, target
            next_rows[index] = row + 1
            index = min(index + 1, last)

    return kernel
