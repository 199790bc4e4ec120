"""Reading from tables at the indices that a vector holds."""

from llvmlite import ir

from opwright.backends.cpu import target
from opwright.backends.cpu.vector.arithmetic import bitcast, where
from opwright.backends.cpu.vector.lanes import pick
from opwright.backends.cpu.vector.memory import load
from opwright.backends.cpu.vector.values import I32, Pointer, Value, builder, call_llvm, element_type
from opwright.core.dtypes import DType


def gather(table: Pointer, indices: Value) -> Value:
    """One load for each lane. Gather instructions are no faster on CPUs whose microcode guards them."""
    assert indices.lanes
    native = element_type(table.dtype, indices.lanes)(ir.Undefined)
    for lane in range(indices.lanes):
        index = Value(indices.dtype, None, builder().extract_element(indices.ir, I32(lane)))
        native = builder().insert_element(native, table[index].ir, I32(lane))
    return Value(table.dtype, indices.lanes, native)


def look_up_bytes(table: Pointer, indices: Value) -> Value:
    """`gather` from 256 bytes, for one register of uint8."""
    if not target.AVX2:
        return gather(table, indices)
    # The low four bits pick within each of 16 rows, and each higher bit halves the rows that are left.
    name = "llvm.x86.avx512.pshuf.b.512" if target.AVX512 else "llvm.x86.avx2.pshuf.b"
    columns, repeated = indices & 15, [lane % 16 for lane in range(target.VECTOR_BYTES)]

    def among(first: int, count: int) -> Value:
        if count == 16:
            row = pick(load(table + first, 16), repeated)
            return row.holding(call_llvm(name, row.ir.type, row.ir, columns.ir))
        half = count // 2
        upper = bitcast(indices << (8 - half.bit_length()), DType.INT8) < 0
        chosen: Value = where(upper, among(first + half, half), among(first, half))
        return chosen

    return among(0, 256)
