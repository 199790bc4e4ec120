"""Stores that go to memory past the caches."""

from llvmlite import ir

from opwright.backends.cpu.vector.bridge import inline
from opwright.backends.cpu.vector.values import I32, Pointer, Value, builder


@inline
def store_non_temporal(to: Pointer, value: Value) -> None:
    """The address is a multiple of the vector's size."""
    store: ir.Instruction = builder().store(value.ir, to.typed(value.lanes), (value.lanes or 1) * to.dtype.itemsize)
    store.set_metadata("nontemporal", builder().module.add_metadata([I32(1)]))


@inline
def fence() -> None:
    """Such stores are in no order with others until this."""
    builder().fence("seq_cst")
