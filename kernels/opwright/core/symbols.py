"""Symbolic sizes, with which code that was written for integers plans once for many shapes.

While a `Recording` is active, a `Symbol` acts as the integer that it now stands for. Arithmetic gives further symbols.
A comparison gives its true answer, and leaves a guard under which the answer is the same. Any other use takes the
plain value and guards that very value. So what the code builds is right for all sizes that pass the guards.

Symbols are annotated as `int`, since the code that uses them need not know.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np

from opwright.core.recording import Affine, Term, active_recording

Result = TypeVar("Result")


class Symbol:
    """term * scale + offset."""

    __slots__ = ("hashed", "offset", "scale", "term")

    def __init__(self, term: Term, scale: int, offset: int) -> None:
        self.term, self.scale, self.offset = term, scale, offset
        self.hashed: int | None = None
        """Its value when it was hashed. A cache may keep it as a key after its recording has ended."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` takes the branch that it would for the plain value."""
        return int

    def __repr__(self) -> str:
        """Messages are written before they are known to be needed, so this assumes nothing.

        Keys are made of such text too, so it means one size only, also among those of other recordings.
        """
        return f"<size {active_recording.get().number}.{self.term.index} * {self.scale} + {self.offset}>"

    def __format__(self, _: str) -> str:
        return repr(self)

    def __hash__(self) -> int:
        self.hashed = pinned(self)
        return hash(self.hashed)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, int | Real):
            return _equals(self, other)
        return pinned(self) == other if isinstance(other, np.ndarray | np.generic) else False

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True

    def __bool__(self) -> bool:
        return not _equals(self, 0)

    def __neg__(self) -> Any:
        return _multiply_any(self, -1)

    def __abs__(self) -> Any:
        return self if _at_most_any(0, self) else -self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _floor_divide_any(self, other), _modulo_any(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return _floor_divide_any(other, self), _modulo_any(other, self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(pinned(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(pinned, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(name)
        return getattr(pinned(self), name)


def is_symbol(value: object) -> bool:
    return type(value) is Symbol


def free_size(value: int, least: float = -math.inf) -> Any:
    """A new symbol of the active recording, for values from `least` on."""
    recording = active_recording.get()
    recording.assume(term := recording.given(value), low=least)
    return Symbol(term, 1, 0)


def applied(function: Callable[..., Result], *operands: Any, name: Hashable = None) -> Result:
    """A function's result, with nothing assumed of its operands."""
    forms = [*map(affine, operands)]
    if not any(term for term, _, _ in forms):
        return function(*(offset for _, _, offset in forms))
    return cast(Result, Symbol(active_recording.get().computed(function, forms, name), 1, 0))


def smaller(first: int, second: int) -> int:
    """`min` without a guard, for sizes that lie on either side from one run to the next."""
    return applied(min, first, second) if is_symbol(first) or is_symbol(second) else min(first, second)


def larger(first: int, second: int) -> int:
    return applied(max, first, second) if is_symbol(first) or is_symbol(second) else max(first, second)


def upper_bound(size: int) -> int:
    """A plain number that is at least the size: the size itself, or for a symbol one that serves many values."""
    bound = 1 << 12
    while is_symbol(size) and bound < size:
        bound *= 4
    return bound if is_symbol(size) else size


def always_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes are equal at all sizes. It suits a shortcut, which must not depend on a coincidence."""
    return [*map(affine, first)] == [*map(affine, second)]


def total(values: Iterable[int]) -> int:
    """`sum`, with as few terms as can be."""
    by_term: dict[Term | None, int] = defaultdict(int)
    for value in values:
        by_term[value.term if type(value) is Symbol else None] += value  # type: ignore[comparison-overlap]
    return sum(by_term.values())


def pinned(value: Any) -> Any:
    """The plain value. From here on the recording holds for no other."""
    if type(value := _reduced(value)) is not Symbol:
        return value
    recording = active_recording.get()
    now = recording.values[value.term.index]
    recording.assume(value.term, now, now)
    recording.pins += 1
    return now * value.scale + value.offset


def affine(value: Any) -> Affine:
    """In the terms of the active recording."""
    value = _reduced(value)
    return (value.term.index, value.scale, value.offset) if type(value) is Symbol else (0, 0, value)


def value_at(value: Any, terms: Sequence[Any]) -> Any:
    """What a symbol is when the terms have these values."""
    return terms[value.term.index] * value.scale + value.offset if type(value) is Symbol else value


def factors_of(term: Term) -> tuple[Term, ...]:
    return term.factors or (term,)


def _reduced(value: Any) -> Any:
    """A symbol that can have one value only is that value."""
    if type(value) is not Symbol:
        return value
    recording, index = active_recording.get(), value.term.index
    if index >= len(recording.terms) or recording.terms[index] is not value.term:
        if value.hashed is None:
            raise RuntimeError("a symbolic size was used outside its recording")
        return value.hashed
    return recording.values[index] * value.scale + value.offset if index in recording.fixed else value


def _linear(term: Term, scale: int, offset: int) -> Any:
    return Symbol(term, scale, offset) if scale else offset


def _add(first: Any, second: Any) -> Any:
    if type(first) is not Symbol:
        first, second = second, first
    if type(second) is not Symbol:
        return Symbol(first.term, first.scale, first.offset + second)
    offset = first.offset + second.offset
    if first.term is second.term:
        return _linear(first.term, first.scale + second.scale, offset)
    # Equal sums must be one term, and keep their common factor where a division can cancel it.
    first, second = sorted((first, second), key=lambda symbol: symbol.term.index)
    common = math.gcd(first.scale, second.scale) * (1 if first.scale > 0 else -1)
    operands = [(it.term.index, it.scale // common, 0) for it in (first, second)]
    return Symbol(active_recording.get().computed(operator.add, operands), common, offset)


def _subtract(first: Any, second: Any) -> Any:
    return _add(first, Symbol(second.term, -second.scale, -second.offset) if type(second) is Symbol else -second)


def _monomial(symbol: Symbol) -> tuple[int, list[Term]]:
    """As a number times some terms."""
    if not symbol.offset:
        return symbol.scale, [*factors_of(symbol.term)]
    common = math.gcd(symbol.scale, symbol.offset)
    operand = (symbol.term.index, symbol.scale // common, symbol.offset // common)
    return common, [active_recording.get().computed(operator.pos, [operand])]


def _product_of(*values: int) -> int:
    return math.prod(values)


def _product(scale: int, factors: list[Term]) -> Any:
    if len(factors) < 2:
        return Symbol(factors[0], scale, 0) if factors else scale
    factors.sort(key=lambda term: term.index)
    term = active_recording.get().computed(_product_of, [(it.index, 1, 0) for it in factors])
    term.factors = tuple(factors)
    return Symbol(term, scale, 0)


def _multiply(first: Any, second: Any) -> Any:
    if type(first) is not Symbol:
        first, second = second, first
    if type(second) is not Symbol:
        return _linear(first.term, first.scale * second, first.offset * second)
    (scale, factors), (other_scale, other_factors) = _monomial(first), _monomial(second)
    return _product(scale * other_scale, factors + other_factors)


def _divide_by_number(symbol: Symbol, divisor: int) -> Any:
    """In one standard form, so that equal quotients are one term however they were written."""
    scale, offset = (symbol.scale, symbol.offset) if divisor > 0 else (-symbol.scale, -symbol.offset)
    common = math.gcd(scale, divisor)
    scale, offset, divisor = scale // common, offset // common, abs(divisor) // common
    if divisor == 1:
        return Symbol(symbol.term, scale, offset)
    sign = 1 if scale > 0 else -1
    whole, rest = divmod(offset if scale > 0 else divisor - 1 - offset, divisor)
    term = active_recording.get().computed(operator.floordiv, [(symbol.term.index, abs(scale), rest), (0, 0, divisor)])
    return Symbol(term, sign, sign * whole)


def _floor_divide(dividend: Any, divisor: Any) -> Any:
    if not divisor:
        raise ZeroDivisionError
    if type(divisor) is not Symbol:
        return _divide_by_number(dividend, divisor)
    if type(dividend) is Symbol:
        (scale, factors), (other_scale, other_factors) = _monomial(dividend), _monomial(divisor)
        if all(factors.count(factor) >= other_factors.count(factor) for factor in other_factors):
            for factor in other_factors:
                factors.remove(factor)
            return _product(scale, factors) // other_scale
    return applied(_quotient, dividend, divisor)


def _quotient(dividend: int, divisor: int) -> int:
    """A formula may reach this before the guard that excludes a divisor of 0."""
    return dividend // divisor if divisor else 0


def _modulo(dividend: Any, divisor: Any) -> Any:
    return dividend - _floor_divide(dividend, divisor) * divisor


def _at_most(first: Any, second: Any) -> bool:
    if type(difference := _reduced(_subtract(first, second))) is not Symbol:
        return bool(difference <= 0)
    recording, term = active_recording.get(), difference.term
    rises = difference.scale > 0
    # The answer changes between `last` and the value after it.
    last = -difference.offset // difference.scale if rises else (difference.offset - 1) // -difference.scale
    below = bool(recording.values[term.index] <= last)
    recording.assume(term, -math.inf if below else last + 1, last if below else math.inf)
    return below == rises


def _equals(symbol: Symbol, other: Any) -> bool:
    if not isinstance(other, int | Integral) and not float(other).is_integer():
        return False
    difference = _reduced(symbol - (other if type(other) is Symbol else int(other)))  # type: ignore[operator]
    if type(difference) is not Symbol:
        return bool(difference == 0)
    root, rest = divmod(-difference.offset, difference.scale)
    recording, term = active_recording.get(), difference.term
    if equal := not rest and recording.values[term.index] == root:
        recording.assume(term, root, root)
    elif not rest:
        recording.assume(term, other_than=root)
    return bool(equal)


def _on_any(plain: Callable[[Any, Any], Any], symbolic: Callable[[Any, Any], Any] | None = None) -> Any:
    """An operation on any two operands. `symbolic` gets integers, of which one at least is a symbol."""

    def operation(first: Any, second: Any) -> Any:
        first = first if type(first) is int else _reduced(first)
        second = second if type(second) is int else _reduced(second)
        kinds = type(first), type(second)
        if symbolic and Symbol in kinds:
            if kinds in _INTEGER_PAIRS:
                return symbolic(first, second)
            if isinstance(first, Integral) and isinstance(second, Integral):
                return symbolic(*(it if is_symbol(it) else int(it) for it in (first, second)))
        return plain(pinned(first), pinned(second))

    return operation


def _reflected(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda second, first: operation(first, second)


def _of_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda symbol, *rest: function(pinned(symbol), *rest)


_INTEGER_PAIRS = frozenset({(Symbol, int), (int, Symbol), (Symbol, Symbol)})
_multiply_any, _at_most_any = _on_any(operator.mul, _multiply), _on_any(operator.le, _at_most)
_floor_divide_any, _modulo_any = _on_any(operator.floordiv, _floor_divide), _on_any(operator.mod, _modulo)
_less_any = _on_any(operator.lt, lambda first, second: not _at_most(second, first))
_ARITHMETIC = {
    "add": _on_any(operator.add, _add),
    "sub": _on_any(operator.sub, _subtract),
    "mul": _multiply_any,
    "floordiv": _floor_divide_any,
    "mod": _modulo_any,
    **{
        name: _on_any(getattr(operator, f"__{name}__"))
        for name in ["truediv", "pow", "lshift", "rshift", "and", "or", "xor"]
    },
}
_CONVERSIONS: dict[str, Any] = {"int": int, "index": int, "float": float, "round": round, "invert": operator.invert}
_METHODS = {
    **_ARITHMETIC,
    **{f"r{name}": _reflected(operation) for name, operation in _ARITHMETIC.items()},
    "le": _at_most_any,
    "ge": _reflected(_at_most_any),
    "lt": _less_any,
    "gt": _reflected(_less_any),
    **{name: _of_value(function) for name, function in _CONVERSIONS.items()},
    **dict.fromkeys(("pos", "floor", "ceil", "trunc"), lambda symbol: symbol),
}
for _name, _method in _METHODS.items():
    setattr(Symbol, f"__{_name}__", _method)
