"""validate, compute and prepare."""

from collections.abc import Hashable, Mapping
from functools import cache, partial
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from opwright.core.arrays import TensorLike, as_arrays
from opwright.core.call import Call
from opwright.core.dtypes import Array
from opwright.core.forking import delay_fork
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, Status, parse, refusal
from opwright.core.tensor import Encoding
from opwright.ops.contract.operator import Arrays, Operator
from opwright.ops.registry import find_operator
from opwright.ops.resolve import bound_ports
from opwright.runtime.call_plan import CallPlan, signature
from opwright.runtime.checked_call import CheckedCall, inline_payloads
from opwright.runtime.plan_cache import PlanCache
from opwright.runtime.program import PackedWeights, Shortcut

CallLike = Call | Mapping[str, Any] | None
# A longer call carries data or many scales; remembering such calls would leave the cache without a bound in bytes.
_LONGEST_CACHED_CALL = 1 << 16
_SHAPES_PER_PREPARED = 16


def parse_call(call: CallLike, operator: str = "") -> Call:
    """Raises SchemaError if the document is no Call."""
    return call if isinstance(call, Call) else parse(Call, {} if call is None else call, subject=operator)


@delay_fork()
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
def shared_plans() -> PlanCache[tuple[CallPlan, Arrays]]:
    """The plans of calls without constants, each with the inputs that its call carries."""
    return PlanCache(settings().max_plans)


def _merged(inline: Arrays, given: Arrays) -> Arrays:
    for name in inline.keys() & given.keys():
        raise refusal("repeated_input", f"inputs.{name}", f"the input {name!r} was given twice")
    return inline | given


def _key(operator: str, call: CallLike, payloads: Arrays) -> Hashable | None:
    """None for a call that is not remembered."""
    bound = bound_ports(find_operator(operator))
    try:
        text = to_json(call)
    except (PydanticSerializationError, ValueError):
        return None
    # A picture's shape does not follow from that of its payload.
    is_remembered = len(text) <= _LONGEST_CACHED_CALL and b'"image"' not in text.lower()
    return (operator, text, signature(bound, payloads)) if is_remembered else None


@delay_fork()
def _plan(operator: str, call: CallLike, payloads: Arrays) -> tuple[CallPlan, Arrays]:
    declared, parsed = find_operator(operator), parse_call(call, operator)
    inline = inline_payloads(declared, parsed)
    for array in inline.values():
        array.flags.writeable = False
    return CallPlan(declared, parsed, _merged(inline, payloads)), inline


def plan_call(operator: str, call: CallLike, payloads: Arrays, call_bytes: int = 0) -> tuple[CallPlan, Arrays]:
    """The plan, remembered by metadata, and the payloads to run it on, with those that the call itself carries.

    `call_bytes` is the length of its JSON, if known, which spares writing out a call that is too long to remember.
    """
    key = _key(operator, call, payloads) if call_bytes <= _LONGEST_CACHED_CALL else None
    make = partial(_plan, operator, call, payloads)
    plan, inline = make() if key is None else shared_plans().get(key, make)
    return plan, inline | payloads


def cached_call(operator: str, call: CallLike, payloads: Arrays) -> tuple[CallPlan, Arrays] | None:
    """What `plan_call` gives, if that takes no planning."""
    found = shared_plans().peek(_key(operator, call, payloads))
    return found and (found[0], found[1] | payloads)


def _single(results: Arrays) -> Any:
    return results.popitem()[1] if len(results) == 1 else results


def compute(operator: str, /, call: CallLike = None, **inputs: TensorLike | None) -> Any:
    """Runs an operator on inputs given by name. Gives an array, or a dict of several; raises OpwrightError."""
    plan, payloads = plan_call(operator, call, as_arrays(inputs))
    return _single(plan.run(payloads))


class Prepared:
    """A call to run many times. Its constants are copied and packed once."""

    def __init__(self, operator: Operator[Any], call: Call, constants: Arrays) -> None:
        self._operator, self._call = operator, call
        pictures = (name for name, spec in call.inputs.items() if spec.encoding is Encoding.IMAGE and not spec.shape)
        self._bound = {*bound_ports(operator), *pictures}
        self._constants = _merged(inline_payloads(operator, call), {name: x.copy("K") for name, x in constants.items()})
        self._packed: PackedWeights = {}
        self._plans: PlanCache[tuple[CallPlan, Shortcut | None]] = PlanCache(_SHAPES_PER_PREPARED)
        self._shortcut: Shortcut | None = None

    def __call__(self, *, out: Array | Arrays | None = None, **inputs: TensorLike | None) -> Any:
        """Like `compute`. `out` is an array to fill, or a dict of them for several outputs."""
        if out is None and (shortcut := self._shortcut) and (results := shortcut(inputs)):
            return _single(results)
        payloads = as_arrays(inputs)
        key = signature(self._bound, payloads)
        plan, self._shortcut = self._plans.peek(key) or self._plans.get(key, partial(self._plan, payloads))
        if out is not None and not isinstance(out, dict):
            out = {next(iter(plan.outputs)): out}
        return _single(plan.run(payloads, out))

    def _plan(self, payloads: Arrays) -> tuple[CallPlan, Shortcut | None]:
        _merged(self._constants, payloads)
        plan = CallPlan(self._operator, self._call, payloads, self._constants, self._packed)
        return plan, plan.shortcut(payloads)


@delay_fork()
def prepare(operator: str, call: CallLike = None, constants: Mapping[str, TensorLike] | None = None) -> Prepared:
    """A function that runs this call on the inputs that are not among the `constants`."""
    return Prepared(find_operator(operator), parse_call(call, operator), as_arrays(constants or {}))
