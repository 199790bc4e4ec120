"""Makes functions over `Value`s callable from Numba kernels.

An `@inline` function is ordinary straight-line Python. While a kernel compiles it runs twice: once to learn its
result's type, unless that is declared None, and once to emit its instructions in place. So it costs no call, and
needs no typing rule.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from opwright.backends.cpu.vector.values import Pointer, Value, as_value, builder, element_type, emitting
from opwright.core.dtypes import DType

Function = TypeVar("Function", bound=Callable[..., Any])


class KernelType(types.Type):  # type: ignore[misc]
    """Numba's view of a vector, a pointer or a scalar."""

    def __init__(self, dtype: DType, lanes: int | None, pointer: bool) -> None:
        self.element, self.lanes, self.pointer = dtype, lanes, pointer
        super().__init__(f"{dtype}{'*' if pointer else f'x{lanes}'}")

    def llvm(self) -> Any:
        return ir.IntType(8).as_pointer() if self.pointer else element_type(self.element, self.lanes)

    def wrap(self, native: Any) -> Any:
        return Pointer(self.element, native) if self.pointer else Value(self.element, self.lanes, native)


@register_model(KernelType)
class _KernelModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: KernelType) -> None:
        super().__init__(manager, kind, kind.llvm())


def _numba_type(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_numba_type(item) for item in result], type(result))
    if isinstance(result, Pointer):
        return KernelType(result.dtype, None, True)
    value = as_value(result)
    if value.lanes:
        return KernelType(value.dtype, value.lanes, False)
    return types.boolean if value.dtype is DType.BOOL else getattr(types, value.dtype.value)


def _to_native(result: Any, context: Any) -> Any:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        return context.make_tuple(builder(), _numba_type(result), [_to_native(item, context) for item in result])
    return result.ir if isinstance(result, Pointer) else as_value(result).ir


def _from_native(kind: Any, native: Any) -> Any:
    """`native` is None while only types are wanted."""
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.NoneType):
        return None
    if isinstance(kind, types.BaseTuple):
        parts = [_from_native(part, native and builder().extract_value(native, i)) for i, part in enumerate(kind)]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else tuple(parts)
    if not isinstance(kind, KernelType):
        kind = KernelType(DType(kind.name), None, False)
    return kind.wrap(native or kind.llvm()(ir.Undefined))


def _expose(key: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    @cache
    def typed_for(kinds: tuple[Any, ...]) -> Any:
        if getattr(key, "__annotations__", {}).get("return", Any) is None:
            return signature(types.none, *kinds)
        scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "typing")
        with emitting(ir.IRBuilder(scratch.append_basic_block())):
            return signature(_numba_type(key(*[_from_native(kind, None) for kind in kinds])), *kinds)

    class Template(AbstractTemplate):  # type: ignore[misc]
        # Integers known when compiling reach the function as Python integers, so they can be lane counts.
        prefer_literal = True

        def generic(self, kinds: Sequence[Any], keywords: Any) -> Any:
            if keywords or (key.__module__ == "_operator" and not any(isinstance(k, KernelType) for k in kinds)):
                return None
            return typed_for(tuple(kinds))

    def lower(context: Any, native_builder: Any, typed: Any, natives: Sequence[Any]) -> Any:
        with emitting(native_builder):
            return _to_native(key(*[_from_native(*pair) for pair in zip(typed.args, natives)]), context)

    Template.key = key
    infer(Template)
    infer_global(key, types.Function(Template))
    for pattern in patterns:
        lower_builtin(key, *pattern)(lower)


def inline(function: Function) -> Function:
    """Lets kernels call `function`."""
    _expose(function, (types.VarArg(types.Any),))
    return function


_SCALARS = (types.Number, types.Boolean)
_BINARY = [(KernelType, KernelType), *((KernelType, s) for s in _SCALARS), *((s, KernelType) for s in _SCALARS)]
for _name in ("add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift"):
    _expose(getattr(operator, _name), *_BINARY)
    _expose(getattr(operator, "i" + _name.rstrip("_")), *_BINARY)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _expose(getattr(operator, _name), *_BINARY)
_expose(operator.neg, (KernelType,))
_expose(operator.invert, (KernelType,))
_expose(operator.getitem, (KernelType, types.Integer))
_expose(operator.setitem, (KernelType, types.Integer, types.Any))
