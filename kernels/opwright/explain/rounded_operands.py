"""Operands that were rounded to a narrower float before they were used."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opwright.core.dtypes import Array
from opwright.explain.allowance import Bound
from opwright.explain.tiles import by_chunks
from opwright.numerics.float_formats import FloatFormat, float_format
from opwright.numerics.rounding import Rounding
from opwright.ops.contract.alternatives import Change, listed
from opwright.ops.contract.operator import Alternative, CauseKind, Node

_USUAL, _EIGHT_BIT = ("tf32", "bfloat16", "float16"), ("float8_e4m3fn", "float8_e5m2")
_WORDS = {
    Rounding.HALF_EVEN: "rounded to {}",
    Rounding.HALF_AWAY: "rounded to {}, with ties away from zero",
    Rounding.TRUNCATE: "cut to {}",
}


def _rounded(form: FloatFormat, rounding: Rounding, values: Array) -> Array:
    def narrowed(some: Array) -> Array:
        wide = some.astype(np.float64)
        # Casts to 8 bits mostly saturate.
        return form.round(wide.clip(-form.largest, form.largest) if form.bits < 8 else wide, rounding).astype(
            some.dtype
        )

    return by_chunks(narrowed, values)


def _roundings(
    node: Node[Any], ports: list[str], names: tuple[str, ...], rounding: Rounding, *, only: bool = False
) -> Iterator[Alternative]:
    """With `only`, nothing that is worked out from these inputs is rounded too."""
    for form in map(float_format, names):
        if wider := [port for port in ports if float_format(node.inputs[port].dtype).bits > form.bits]:
            verb, how = "were" if len(wider) > 1 else "was", _WORDS[rounding].format(form.name)
            phrase = f"{'only ' * only}{listed(wider)} {verb} {how} before use"
            edits = dict.fromkeys(wider, partial(_rounded, form, rounding))
            bound: Bound = partial(node.operator.bound_with_rounded_operands, form=form, rounding=rounding)
            bound = node.operator.error_bound if only else bound
            kind, name = CauseKind.ROUNDING, Change.OPERANDS_ROUNDED
            yield Alternative(kind, name, phrase, edits=edits, bound=bound, pointwise=True, slow=True)


def operand_roundings(node: Node[Any]) -> Iterator[list[Alternative]]:
    """In groups, of which each need only be tried if none before it fits. Several may give all but the same values."""
    operator = node.operator
    named = operator.multiplied or [port.name for port in operator.inputs]
    ports = [port for port in named if port in node.inputs and node.inputs[port].dtype.is_float]
    yield list(_roundings(node, ports, _USUAL, Rounding.HALF_EVEN))
    yield list(_roundings(node, ports, _USUAL, Rounding.TRUNCATE))
    if operator.multiplied:
        yield list(_roundings(node, ports, _USUAL[:1], Rounding.HALF_AWAY))
        yield list(_roundings(node, ports, _EIGHT_BIT, Rounding.HALF_EVEN))
    for rounding in (Rounding.HALF_EVEN, Rounding.TRUNCATE) if len(ports) > 1 else ():
        names = _USUAL + _EIGHT_BIT * bool(operator.multiplied)
        some = [[port] for port in ports] + [ports[:2], ports] * (len(ports) > 2)
        yield [it for chosen in some for it in _roundings(node, chosen, names, rounding, only=True)]
