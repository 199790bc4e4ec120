"""Scalars, vectors and pointers as Python objects whose operators emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from opwright.core.dtypes import DType

I32, I64 = ir.IntType(32), ir.IntType(64)
# Numba compiles under one global lock, so one stack serves all threads.
_builders: list[Any] = []


def builder() -> Any:
    return _builders[-1]


@contextmanager
def emitting(into: Any) -> Iterator[None]:
    _builders.append(into)
    try:
        yield
    finally:
        _builders.pop()


@cache
def element_type(dtype: DType, lanes: int | None = None) -> Any:
    """float16 and bfloat16 are only ever stored, so they travel as their bits."""
    floats = {DType.FLOAT32: ir.FloatType(), DType.FLOAT64: ir.DoubleType(), DType.BOOL: ir.IntType(1)}
    element = floats.get(dtype) or ir.IntType(8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def call_llvm(name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(cgutils.get_or_insert_function(builder().module, kind, name), arguments)


def mangled(kind: Any) -> str:
    """A type as the names of LLVM's overloaded intrinsics spell it."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def _arithmetic(floating: str | None, signed: str, unsigned: str | None = None) -> Callable[[Any, Any], Value]:
    def apply(left: Any, right: Any) -> Value:
        a, b = unify(left, right)
        name = floating if a.dtype.is_float else signed if a.is_signed else unsigned or signed
        assert name and a.dtype not in (DType.FLOAT16, DType.BFLOAT16), f"{signed} is not defined for {a.dtype}"
        return a.holding(getattr(builder(), name)(a.ir, b.ir))

    return apply


def _reflected(apply: Callable[[Any, Any], Value]) -> Callable[[Any, Any], Value]:
    return lambda right, left: apply(left, right)


def _comparison(symbol: str) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Value:
        a, b = unify(left, right)
        if a.dtype.is_float:
            compare = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        else:
            compare = builder().icmp_signed if a.is_signed else builder().icmp_unsigned
        return Value(DType.BOOL, a.lanes, compare(symbol, a.ir, b.ir))

    return apply


class Value:
    """A vector, or with `lanes` None a scalar. A vector may be wider than a register; LLVM then uses several.

    A scalar beside a vector takes the vector's type. Nothing else is converted silently, and integers wrap.
    """

    def __init__(self, dtype: DType, lanes: int | None, native: Any) -> None:
        self.dtype, self.lanes, self.ir = dtype, lanes, native

    @property
    def is_signed(self) -> bool:
        return self.dtype.value.startswith("int")

    def holding(self, native: Any) -> Value:
        return Value(self.dtype, self.lanes, native)

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv", "udiv")
    __floordiv__ = _arithmetic(None, "sdiv", "udiv")
    """For counts: unlike Python's, it truncates a negative quotient."""
    __and__ = _arithmetic(None, "and_")
    __or__ = _arithmetic(None, "or_")
    __xor__ = _arithmetic(None, "xor")
    __lshift__ = _arithmetic(None, "shl")
    __rshift__ = _arithmetic(None, "ashr", "lshr")
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(_reflected, (__add__, __sub__, __mul__, __truediv__))
    __rand__, __ror__, __rxor__, __rlshift__ = map(_reflected, (__and__, __or__, __xor__, __lshift__))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__: Any = _comparison("==")
    __ne__: Any = _comparison("!=")

    def __neg__(self) -> Value:
        return self.holding(builder().fneg(self.ir)) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("an inline function cannot branch on a run-time value; use `where` or `choose`")


class Pointer:
    """An address of elements of one type. Adding and indexing count in elements, signed and 64 bits wide."""

    def __init__(self, dtype: DType, native: Any) -> None:
        self.dtype, self.ir = dtype, native

    def __add__(self, index: Any) -> Pointer:
        if isinstance(index, int):
            return Pointer(self.dtype, builder().gep(self.ir, [I64(index * self.dtype.itemsize)])) if index else self
        offset = cast(as_value(index), DType.INT64) * self.dtype.itemsize
        return Pointer(self.dtype, builder().gep(self.ir, [offset.ir]))

    def __sub__(self, index: Any) -> Pointer:
        return self.__add__(-index)

    def __getitem__(self, index: Any) -> Any:
        return Value(self.dtype, None, builder().load((self + index).typed(None), align=1))

    def __setitem__(self, index: Any, value: Any) -> None:
        builder().store(cast(as_value(value), self.dtype).ir, (self + index).typed(None), align=1)

    def typed(self, lanes: int | None) -> Any:
        return builder().bitcast(self.ir, element_type(self.dtype, lanes).as_pointer())


def constant(dtype: DType, number: Any, lanes: int | None = None) -> Value:
    """`number` in every lane, or one number for each lane."""
    element = element_type(dtype)
    as_python = float if dtype in (DType.FLOAT32, DType.FLOAT64) else int
    if not lanes:
        return Value(dtype, None, element(as_python(number)))
    kind = element_type(dtype, lanes)
    if isinstance(number, Sequence):
        return Value(dtype, lanes, kind([element(as_python(each)) for each in number]))
    return Value(dtype, lanes, kind([element(as_python(number))] * lanes))


def as_value(given: Any) -> Value:
    if isinstance(given, Value):
        return given
    return constant({bool: DType.BOOL, int: DType.INT64, float: DType.FLOAT64}[type(given)], given)


def cast(value: Value, dtype: DType) -> Value:
    """As C converts numbers: floats are truncated and must fit, and integers wrap."""
    if value.dtype is dtype:
        return value
    assert {value.dtype, dtype}.isdisjoint((DType.FLOAT16, DType.BFLOAT16)), "use `convert` for 16-bit floats"
    if dtype is DType.BOOL:
        nonzero: Value = value != 0
        return nonzero
    widens = value.dtype is DType.BOOL or dtype.itemsize > value.dtype.itemsize
    if value.dtype.is_float:
        name = ("fpext" if widens else "fptrunc") if dtype.is_float else "fptosi"
    elif dtype.is_float:
        name = "sitofp" if value.is_signed else "uitofp"
    else:
        name = ("sext" if value.is_signed else "zext") if widens else "trunc"
    return Value(dtype, value.lanes, getattr(builder(), name)(value.ir, element_type(dtype, value.lanes)))


def shuffled(first: Value, second: Value, indices: Sequence[int]) -> Value:
    """Lanes picked from two vectors of one type, numbered as if the second followed the first."""
    return Value(first.dtype, len(indices), builder().shuffle_vector(first.ir, second.ir, _lane_list(tuple(indices))))


@cache
def _lane_list(indices: tuple[int, ...]) -> Any:
    return constant(DType.INT32, indices, len(indices)).ir


def broadcast(scalar: Value, lanes: int | None) -> Value:
    if not lanes:
        return scalar
    one = Value(
        scalar.dtype, 1, builder().insert_element(element_type(scalar.dtype, 1)(ir.Undefined), scalar.ir, I32(0))
    )
    return shuffled(one, one, [0] * lanes)


def unify(*operands: Any) -> list[Value]:
    """The operands in one type: that of the vectors among them, or else of the first scalar that is no literal."""
    values = [operand for operand in operands if isinstance(operand, Value)] or [as_value(operands[0])]
    model = next((value for value in values if value.lanes), values[0])
    unified = []
    for operand in operands:
        if not isinstance(operand, Value):
            operand = constant(model.dtype, operand, model.lanes)
        elif not operand.lanes:
            assert model.lanes or model.dtype.is_float or not operand.dtype.is_float, "an integer beside a float"
            operand = broadcast(cast(operand, model.dtype), model.lanes)
        assert (operand.dtype, operand.lanes) == (model.dtype, model.lanes), (
            f"{operand.dtype} x {operand.lanes} beside {model.dtype} x {model.lanes}"
        )
        unified.append(operand)
    return unified
