"""validate, compute and prepare."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import PydanticSerializationError, to_json

from opwright.core.call import Call
from opwright.core.dtypes import Array
from opwright.core.lru import Lru
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, Status, parse, refusal
from opwright.ops.contract.operator import Arrays, Operator
from opwright.ops.registry import find_operator
from opwright.ops.resolve import bound_ports
from opwright.runtime.planned import CheckedCall, PlannedCall, inline_payloads, signature
from opwright.runtime.program import PackedWeights

CallLike = Call | Mapping[str, Any] | None
# A longer call carries data or many scales; remembering such calls would leave the cache without a bound in bytes.
_LONGEST_CACHED_CALL = 1 << 16
_SHAPES_PER_PREPARED = 16


def parse_call(call: CallLike, operator: str = "") -> Call:
    """Raises SchemaError if the document is no Call."""
    return call if isinstance(call, Call) else parse(Call, {} if call is None else call, subject=operator)


def check(operator: str, call: CallLike, payloads: Arrays | None = None) -> Status:
    """`validate`, but a refusal is raised, so that a SchemaError can be told from a broken rule."""
    declared, parsed = find_operator(operator), parse_call(call, operator)
    checked = CheckedCall(declared, parsed, _merged(inline_payloads(declared, parsed), payloads or {}))
    outputs = checked.resolution.outputs
    described = ", ".join(f"{name} is {info.dtype} {list(info.shape)}" for name, info in outputs.items())
    return Status(
        ok=True,
        code=Code.OK,
        description=f"{operator}: {described}",
        warnings=checked.warnings,
        outputs=outputs,
        params=checked.resolution.node.params.model_dump(mode="json", exclude_none=True),
    )


def validate(operator: str, call: CallLike) -> Status:
    """Judges a call from metadata alone. What it accepts, `compute` runs."""
    try:
        return check(operator, call)
    except OpwrightError as error:
        return error.status


@cache
def _plans() -> Lru[tuple[PlannedCall, Arrays]]:
    return Lru(settings().max_plans)


@cache
def _shortcuts() -> Lru[Callable[..., Array]]:
    """On a small tensor the Python round a kernel is most of the time, so the commonest case has a way past it."""
    return Lru(settings().max_plans)


def _merged(inline: Arrays, given: Arrays) -> Arrays:
    for name in inline.keys() & given.keys():
        raise refusal("repeated_input", f"inputs.{name}", f"the input {name!r} was given twice")
    return inline | given


def _call_key(call: CallLike) -> bytes | None:
    try:
        text = to_json(call)
    except (PydanticSerializationError, ValueError):
        return None
    return text if len(text) <= _LONGEST_CACHED_CALL else None


def _arrays_key(inputs: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """All that a shortcut depends on in its inputs, or None unless they are plain arrays."""
    key: tuple[Any, ...] = ()
    for name, x in inputs.items():
        if type(x) is not np.ndarray:
            return None
        key += (name, x.shape, x.dtype, x.flags.num)
    return key


def plan_call(operator: str, call: CallLike, payloads: Arrays, call_bytes: int = 0) -> tuple[PlannedCall, Arrays]:
    """The plan, remembered by metadata, and the payloads to run it on, with those that the call itself carries.

    `call_bytes` is the length of its JSON, if known, which spares writing out a call that is too long to remember.
    """
    declared = find_operator(operator)

    def plan() -> tuple[PlannedCall, Arrays]:
        parsed = parse_call(call, operator)
        inline = inline_payloads(declared, parsed)
        for array in inline.values():
            array.flags.writeable = False
        return PlannedCall(declared, parsed, _merged(inline, payloads)), inline

    if call_bytes > _LONGEST_CACHED_CALL or (text := _call_key(call)) is None:
        planned, inline = plan()
    else:
        planned, inline = _plans().get((operator, text, signature(bound_ports(declared), payloads)), plan)
    return planned, inline | payloads


def _arrays(given: Mapping[str, ArrayLike | bytes | None]) -> Arrays:
    return {
        name: np.frombuffer(value, np.uint8) if isinstance(value, bytes | bytearray) else np.asarray(value)
        for name, value in given.items()
        if value is not None
    }


def _single(results: Arrays) -> Any:
    return next(iter(results.values())) if len(results) == 1 else results


def compute(operator: str, /, call: CallLike = None, **inputs: ArrayLike | bytes | None) -> Any:
    """Runs an operator on inputs given by name. Gives an array, or a dict of several; raises OpwrightError."""
    key = (operator, _call_key(call), _arrays_key(inputs))
    if shortcut := _shortcuts().peek(key):
        return shortcut(*inputs.values())
    planned, payloads = plan_call(operator, call, _arrays(inputs))
    # A call that is made only once does not pay for a shortcut.
    if planned.has_run and None not in key and len(payloads) == len(inputs) and (found := planned.shortcut(payloads)):
        _shortcuts().get(key, lambda: found)
    return _single(planned.run(payloads))


class Prepared:
    """A call to run many times. Its constants are copied and packed once."""

    def __init__(self, operator: Operator[Any], call: Call, constants: Arrays) -> None:
        self._operator, self._call = operator, call
        self._bound = bound_ports(operator)
        self._constants = _merged(inline_payloads(operator, call), {name: x.copy("K") for name, x in constants.items()})
        self._packed: PackedWeights = {}
        self._plans: Lru[PlannedCall] = Lru(_SHAPES_PER_PREPARED)
        self._shortcuts: dict[Hashable, Callable[..., Array] | None] = {}

    def __call__(self, *, out: Array | Arrays | None = None, **inputs: ArrayLike | bytes | None) -> Any:
        """Like `compute`. `out` is an array to fill, or a dict of them for several outputs."""
        key = _arrays_key(inputs)
        if out is None and (shortcut := self._shortcuts.get(key)):
            return shortcut(*inputs.values())

        payloads = _arrays(inputs)
        planned = self._plans.get(signature(self._bound, payloads), lambda: self._plan(payloads))
        if key is not None and out is None and key not in self._shortcuts:
            if len(self._shortcuts) >= _SHAPES_PER_PREPARED:
                self._shortcuts.clear()
            self._shortcuts[key] = planned.shortcut(payloads)
        if out is not None and not isinstance(out, dict):
            out = {next(iter(planned.outputs)): out}
        return _single(planned.run(payloads, out))

    def _plan(self, payloads: Arrays) -> PlannedCall:
        _merged(self._constants, payloads)
        return PlannedCall(self._operator, self._call, payloads, self._constants, self._packed)


def prepare(operator: str, call: CallLike = None, constants: Mapping[str, ArrayLike | bytes] | None = None) -> Prepared:
    """A function that runs this call on the inputs that are not among the `constants`."""
    return Prepared(find_operator(operator), parse_call(call, operator), _arrays(constants or {}))
