"""A copy into memory that a device reads next. Lines that a core still holds changed reach it at half the speed."""

from typing import NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, KernelFunction, unpacker
from opwright.backends.cpu.families import family
from opwright.backends.cpu.vector.non_temporal import fence, store_non_temporal
from opwright.core.dtypes import DType
from opwright.core.memory import ALIGNMENT


class LineCopyArgs(NamedTuple):
    source: Address
    target: Address
    """At the start of a cache line."""


@family()
def copy_non_temporal() -> KernelFunction:
    """An item is a cache line."""
    unpack = unpacker(LineCopyArgs, source=DType.UINT8, target=DType.UINT8)

    def kernel(block: int, begin: int, end: int) -> None:
        a = unpack(block)
        for line in range(begin, end):
            store_non_temporal(a.target + line * ALIGNMENT, vec.load(a.source + line * ALIGNMENT, ALIGNMENT))
        fence()

    return kernel
