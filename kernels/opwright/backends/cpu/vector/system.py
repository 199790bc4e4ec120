"""What the dispatcher of steps needs from the machine: addresses, calls through them, and atomic counters."""

from typing import Any

from llvmlite import ir

from opwright.backends.cpu import target
from opwright.backends.cpu.vector.bridge import inline
from opwright.backends.cpu.vector.memory import stack_buffer
from opwright.backends.cpu.vector.values import I32, I64, Pointer, Value, as_value, builder, call_llvm
from opwright.core.dtypes import DType


def pointer_at(address: Any, dtype: DType) -> Pointer:
    return Pointer(dtype, builder().inttoptr(as_value(address).ir, ir.IntType(8).as_pointer()))


@inline
def words_at(address: Any) -> Pointer:
    return pointer_at(address, DType.INT64)


@inline
def address_in(pointer: Pointer) -> Value:
    return Value(DType.INT64, None, builder().ptrtoint(pointer.ir, I64))


@inline
def stack_words(count: int) -> Pointer:
    return stack_buffer(DType.INT64, count)


@inline
def call_at(address: Any, *words: Any) -> None:
    """Calls a native function of 64-bit arguments, such as another kernel."""
    kind = ir.FunctionType(ir.VoidType(), [I64] * len(words))
    builder().call(builder().inttoptr(as_value(address).ir, kind.as_pointer()), [as_value(word).ir for word in words])


@inline
def call_c(name: str, *words: Any) -> Any:
    """Calls a function of libc or of Python's C API. Of a result that is a C int, only the low 32 bits count."""
    return Value(DType.INT64, None, call_llvm(name, I64, *(as_value(word).ir for word in words)))


@inline
def atomic_add(counter: Pointer, amount: Any) -> Any:
    """Returns the value before."""
    return Value(DType.INT64, None, builder().atomic_rmw("add", counter.typed(None), as_value(amount).ir, "seq_cst"))


@inline
def atomic_swap(word: Pointer, value: Any) -> Any:
    return Value(DType.INT64, None, builder().atomic_rmw("xchg", word.typed(None), as_value(value).ir, "seq_cst"))


@inline
def atomic_load(word: Pointer) -> Any:
    return Value(DType.INT64, None, builder().load_atomic(word.typed(None), "seq_cst", 8))


@inline
def pause() -> None:
    """Tells the core that this is a spin loop."""
    if target.X86:
        call_llvm("llvm.x86.sse2.pause", ir.VoidType())
    elif target.ARM:
        call_llvm("llvm.aarch64.hint", ir.VoidType(), I32(1))
