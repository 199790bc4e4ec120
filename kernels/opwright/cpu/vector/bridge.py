"""Makes functions over `Value`s callable from Numba kernels.

An `@inline` function is ordinary straight-line Python. While a kernel compiles it runs twice: once to learn its
result's type, and once to emit its instructions in place. So it costs no call, and needs no typing rule.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from opwright.core.dtypes import DType
from opwright.cpu.vector.values import Pointer, Rows, Value, as_value, builder, element_type, emitting

Function = TypeVar("Function", bound=Callable[..., Any])


class KernelType(types.Type):  # type: ignore[misc]
    """Numba's view of a vector, a pointer, or `rows` of either or of scalars."""

    def __init__(self, dtype: DType, lanes: int | None, pointer: bool, rows: int | None = None) -> None:
        self.element, self.lanes, self.pointer, self.rows = dtype, lanes, pointer, rows
        super().__init__(f"{dtype}{'*' if pointer else f'x{lanes}'}[{rows}]")

    def llvm(self) -> Any:
        one = ir.IntType(8).as_pointer() if self.pointer else element_type(self.element, self.lanes)
        return ir.ArrayType(one, self.rows) if self.rows else one

    def wrap(self, native: Any) -> Any:
        if self.rows:
            row = KernelType(self.element, self.lanes, self.pointer)
            return Rows(row.wrap(builder().extract_value(native, index)) for index in range(self.rows))
        return Pointer(self.element, native) if self.pointer else Value(self.element, self.lanes, native)


@register_model(KernelType)
class _KernelModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: KernelType) -> None:
        super().__init__(manager, kind, kind.llvm())


def _numba_type(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, Rows):
        first = result[0]
        return KernelType(first.dtype, getattr(first, "lanes", None), isinstance(first, Pointer), len(result))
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
    if isinstance(result, Rows):
        return cgutils.pack_array(builder(), [row.ir for row in result])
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


def _row_by_row(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    count = next((len(argument) for argument in arguments if isinstance(argument, Rows)), None)
    if count is None:
        return function(*arguments)
    results = [function(*(it[row] if isinstance(it, Rows) else it for it in arguments)) for row in range(count)]
    if isinstance(results[0], tuple):
        return tuple(map(Rows, zip(*results)))
    return None if results[0] is None else Rows(results)


def _expose(key: Callable[..., Any], call: Callable[[Sequence[Any]], Any], patterns: Sequence[tuple[Any, ...]]) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        # Integers known when compiling reach the function as Python integers, so they can be lane counts.
        prefer_literal = True

        def generic(self, kinds: Sequence[Any], keywords: Any) -> Any:
            if keywords or (key.__module__ == "_operator" and not any(isinstance(k, KernelType) for k in kinds)):
                return None
            scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "typing")
            with emitting(ir.IRBuilder(scratch.append_basic_block())):
                return signature(_numba_type(call([_from_native(kind, None) for kind in kinds])), *kinds)

    def lower(context: Any, native_builder: Any, typed: Any, natives: Sequence[Any]) -> Any:
        with emitting(native_builder):
            return _to_native(call([_from_native(*pair) for pair in zip(typed.args, natives)]), context)

    Template.key = key
    infer(Template)
    infer_global(key, types.Function(Template))
    for pattern in patterns:
        lower_builtin(key, *pattern)(lower)


def inline(function: Function) -> Function:
    """Lets kernels call `function`. Given `Rows`, it is applied to each row, with the other arguments shared."""
    _expose(function, lambda arguments: _row_by_row(function, arguments), [(types.VarArg(types.Any),)])
    return function


def inline_across_rows(function: Function) -> Function:
    """Like `inline`, but the function receives `Rows` whole."""
    _expose(function, lambda arguments: function(*arguments), [(types.VarArg(types.Any),)])
    return function


def _expose_operator(key: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    _expose(key, lambda arguments: _row_by_row(key, arguments), patterns)


_SCALARS = (types.Number, types.Boolean)
_BINARY = [(KernelType, KernelType), *((KernelType, s) for s in _SCALARS), *((s, KernelType) for s in _SCALARS)]
for _name in ("add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift"):
    _expose_operator(getattr(operator, _name), *_BINARY)
    _expose_operator(getattr(operator, "i" + _name.rstrip("_")), *_BINARY)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _expose_operator(getattr(operator, _name), *_BINARY)
_expose_operator(operator.neg, (KernelType,))
_expose_operator(operator.invert, (KernelType,))
_expose_operator(operator.getitem, (KernelType, types.Integer))
_expose_operator(operator.setitem, (KernelType, types.Integer, types.Any))
