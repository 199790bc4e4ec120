"""Loads and stores. With a `count`, nothing beyond that many elements is touched."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from opwright.backends.cpu import target
from opwright.backends.cpu.vector.arithmetic import at_least, at_most, convert, lane_numbers
from opwright.backends.cpu.vector.bridge import inline
from opwright.backends.cpu.vector.control import choose, fold
from opwright.backends.cpu.vector.values import (
    I32,
    Pointer,
    Value,
    as_value,
    builder,
    call_llvm,
    cast,
    constant,
    element_type,
    mangled,
)
from opwright.core.dtypes import DType


def _has_masks(dtype: DType) -> bool:
    return target.AVX512 or (target.AVX2 and dtype.itemsize >= 4)


def first_lanes(count: Any, lanes: int) -> Value:
    """A mask that is true in the first `count` lanes, for any count."""
    count = at_least(at_most(as_value(count), lanes), 0)
    if target.AVX512 and lanes in (8, 16, 32, 64):
        # Built in a general register, which spares the vector ports.
        bits = cast(count < 64, DType.INT64) << (count & 63)
        mask = builder().trunc((bits - 1).ir, ir.IntType(lanes))
        return Value(DType.BOOL, lanes, builder().bitcast(mask, element_type(DType.BOOL, lanes)))
    below: Value = lane_numbers(lanes) < count
    return below


def stack_buffer(dtype: DType, count: int) -> Pointer:
    slot = cgutils.alloca_once(builder(), ir.IntType(8), size=count * dtype.itemsize)
    slot.align = target.VECTOR_BYTES
    return Pointer(dtype, slot)


def _copy_elements(to: Pointer, source: Pointer, count: Any) -> None:
    def copy(index: Value, _: None) -> None:
        to[index] = source[index]
        # Keeps LLVM from turning the loop into a call to memcpy, which would spill every vector register.
        builder().asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], True)

    fold(count, None, copy)


def _load_part(source: Pointer, lanes: int, count: Any) -> Value:
    zeros = constant(source.dtype, 0, lanes)
    if _has_masks(source.dtype):
        name, mask = f"llvm.masked.load.{mangled(zeros.ir.type)}.p0", first_lanes(count, lanes)
        return zeros.holding(call_llvm(name, zeros.ir.type, source.typed(lanes), I32(1), mask.ir, zeros.ir))
    buffer = stack_buffer(source.dtype, lanes)
    store(buffer, zeros)
    _copy_elements(buffer, source, count)
    return load(buffer, lanes)


def _store_part(to: Pointer, value: Value, count: Any) -> None:
    assert value.lanes
    if _has_masks(to.dtype):
        name, mask = f"llvm.masked.store.{mangled(value.ir.type)}.p0", first_lanes(count, value.lanes)
        call_llvm(name, ir.VoidType(), value.ir, to.typed(value.lanes), I32(1), mask.ir)
        return
    buffer = stack_buffer(to.dtype, value.lanes)
    store(buffer, value)
    _copy_elements(to, buffer, count)


@inline
def load(source: Pointer, lanes: int, count: Any = None) -> Value:
    """`lanes` elements as they are stored. Lanes from `count` on are zero."""
    if count is None:
        return Value(source.dtype, lanes, builder().load(source.typed(lanes), align=1))
    if target.AVX512:
        return _load_part(source, lanes, count)
    loaded: Value = choose(count >= lanes, lambda: load(source, lanes), lambda: _load_part(source, lanes, count))
    return loaded


@inline
def load_float32(source: Pointer, lanes: int, count: Any = None) -> Value:
    return convert(load(source, lanes, count), DType.FLOAT32)


@inline
def load_strided(source: Pointer, stride: Any, lanes: int) -> Value:
    """Every `stride`-th element."""
    native = element_type(source.dtype, lanes)(ir.Undefined)
    for lane in range(lanes):
        native = builder().insert_element(native, source[stride * lane].ir, I32(lane))
    return Value(source.dtype, lanes, native)


@inline
def store(to: Pointer, value: Value, count: Any = None) -> None:
    """Converts to the pointer's type, as `convert` does, and stores all lanes or the first `count`."""
    value = convert(value, to.dtype)
    if count is None:
        builder().store(value.ir, to.typed(value.lanes), align=1)
    elif target.AVX512 and (value.lanes or 1) * to.dtype.itemsize <= target.VECTOR_BYTES:
        _store_part(to, value, count)
    else:
        choose(count >= value.lanes, lambda: store(to, value), lambda: _store_part(to, value, count))


@inline
def prefetch(source: Pointer, level: int = 1) -> None:
    """Asks for a cache line in the first or second level. Any address is safe."""
    call_llvm("llvm.prefetch.p0", ir.VoidType(), source.ir, I32(0), I32(4 - level), I32(1))


def in_register(pointer: Pointer) -> Pointer:
    """Hides how an address was found. LLVM would find it again in every turn of a loop, and spill vectors for that."""
    kind = ir.FunctionType(pointer.ir.type, [pointer.ir.type])
    return Pointer(pointer.dtype, builder().asm(kind, "", "=r,0", [pointer.ir], False))


def reinterpret(pointer: Pointer, dtype: DType) -> Pointer:
    return Pointer(dtype, pointer.ir)
