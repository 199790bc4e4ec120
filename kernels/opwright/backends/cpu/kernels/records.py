"""Named records of 64-bit integers, which kernels read from tables and hand to one another."""

from collections.abc import Callable
from typing import Any, TypeVar

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import unpacker

Record = TypeVar("Record", bound=tuple[Any, ...])


def table_reader(record_type: type[Record]) -> Callable[[Any, Any], Record]:
    """An inline `read(table, index)`, for a table with a record in each row."""
    unpack, words = unpacker(record_type), len(record_type.__annotations__)

    @vec.inline
    def read(table: vec.Pointer, index: Any) -> Any:
        address: Any = vec.address_in(table + index * words)
        return unpack(address)

    return read


@vec.inline
def call_with(code: Any, block: Any, job: tuple[Any, ...]) -> None:
    """Calls another kernel on the same argument block. It gets the address of `job` in place of `begin`."""
    words = vec.stack_words(len(job))
    for index, value in enumerate(job):
        words[index] = value
    vec.call_at(code, block, vec.address_in(words), 0)
