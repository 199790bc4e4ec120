"""Completes a partial Call into cases: a recipe proposes, and the operator's own rules decide."""

from collections import Counter
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from opwright.backends.reference import run_reference
from opwright.core.call import Call, Convention, TensorSpec
from opwright.core.dtypes import Array
from opwright.core.rules import channels_last_by_default
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, parse, refusal
from opwright.core.tensor import Padding, TensorInfo
from opwright.files import storage
from opwright.ops.contract.operator import Operator
from opwright.ops.registry import find_operator
from opwright.ops.resolve import bound_ports, resolve
from opwright.runtime.api import CallLike, parse_call
from opwright.runtime.checked_call import inline_payloads
from opwright.testing.case import Case, make_case
from opwright.testing.holes import payload_with_filled_holes, with_margins
from opwright.testing.recipes import attention, indexed, layers, narrow, norms, sliding, weighted  # noqa: F401
from opwright.testing.recipes.draft import RECIPES, UNSTATED, Draft, Unsuitable
from opwright.testing.recipes.general import draw_general, draw_rest
from opwright.testing.recipes.limits import Limits

MOST_CASES = 100_000
_CASES_TO_FULL_SIZE = 120
_BOLD_ATTEMPTS, _ATTEMPTS = 60, 400
_SHARE_WITH_HOLES = 0.12


def draw_cases(
    operator: str,
    call: CallLike,
    count: int,
    seed: int,
    limits: Limits | Mapping[str, Any] | None,
    only: int | None = None,
) -> Iterator[Case]:
    """Each case depends on the seed and its own number alone, so a longer run starts with a shorter one's cases."""
    if not 1 <= count <= MOST_CASES:
        code = Code.INVALID_ARGUMENT if count < 1 else Code.LIMIT_EXCEEDED
        raise refusal("count", "count", f"count must be from 1 to {MOST_CASES}, not {count}", actual=count, code=code)
    drawer = _Drawer(find_operator(operator), parse_call(call, operator), parse(Limits, limits or {}, "limits"), seed)
    digits = max(len(str(count - 1)), 4)
    return (drawer.case(index, f"{index:0{digits}}") for index in (range(count) if only is None else [only]))


class _Drawer:
    def __init__(self, operator: Operator[Any], call: Call, limits: Limits, seed: int) -> None:
        self.operator, self.limits, self.seed = operator, limits, seed
        limits.check_ports(operator)
        for port in (port for port, spec in call.inputs.items() if spec.encoding == "image"):
            raise refusal("picture", f"inputs.{port}.encoding", "cases are not written as pictures")
        self.channels_last = channels_last_by_default(call.convention or Convention.ACL)
        self.origin: dict[str, Any] = {
            "stated_inputs": {port: _stated_fields(spec) for port, spec in call.inputs.items()},
            "stated_outputs": {port: _stated_fields(spec) for port, spec in call.outputs.items()},
            "limits": limits.model_dump(mode="json", exclude_unset=True),
        }
        self.fixed = {}
        """The tensors whose values the call states."""
        inputs, params, bound = dict(call.inputs), dict(call.params), bound_ports(operator)
        for port, payload in inline_payloads(operator, call).items():
            info = storage.describe_payload(inputs[port], payload, self.channels_last, f"inputs.{port}")
            self.fixed[port], inputs[port] = storage.tensor_in(payload, info, port), TensorSpec(**info.stated())
        for port in inputs.keys() & bound.keys():
            del inputs[port]
            if port in self.fixed:
                params.setdefault(bound[port], self.fixed.pop(port).tolist())
        params = {name: value for name, value in params.items() if value is not None}
        self.call = call.replace(inputs=inputs, params=params)
        self.origin["stated_params"] = to_jsonable_python(params, fallback=np.ndarray.tolist, inf_nan_mode="strings")
        parsed = parse(operator.params, operator.example.params | params, "params", operator.name)
        self.given = {name: getattr(parsed, name) for name in params}

    def case(self, index: int, name: str) -> Case:
        random, growth = Random(f"{self.seed} {index}"), min((index + 1) / _CASES_TO_FULL_SIZE, 1)
        errors: dict[tuple[str, ...], OpwrightError] = {}
        counts: Counter[tuple[str, ...]] = Counter()
        for attempt in range(_ATTEMPTS):
            boldness = max(1 - attempt / _BOLD_ATTEMPTS, 0)
            try:
                draft = Draft(self.operator, self.call, self.given, self.limits, random, growth, boldness)
                return self._attempt(draft, name)
            except Unsuitable:
                continue
            except OpwrightError as error:
                rules = tuple(violation.rule for violation in error.status.violations)
                errors.setdefault(rules, error)
                counts[rules] += 1
                if error.status.code is Code.LIMIT_EXCEEDED and counts[rules] > 2:
                    raise
        status = errors[counts.most_common(1)[0][0]].status
        description = f"no valid case fits what the call states; most attempts ended in: {status.description}"
        raise OpwrightError(status.model_copy(update={"description": description}))

    def _attempt(self, draft: Draft, name: str) -> Case:
        call = self.call
        try:
            RECIPES.get(self.operator.name, draw_general)(draft)
        except (ArithmeticError, LookupError, ValueError):
            if not (call.params or call.inputs or call.outputs):
                raise
            # A recipe counts on legal sizes. With the example's shapes, the operator's rules can say what is wrong.
            draft = Draft(self.operator, call, self.given, self.limits, draft.random, draft.growth, draft.boldness)
            draw_general(draft)
        draw_rest(draft)
        tensors, infos = draft.arrays | self.fixed, {}
        for port, info in draft.inputs.items():
            infos[port] = storage.complete(info.stated() | draft.stated(port).stated(), self.channels_last, port)
        outputs = {
            port: parse(TensorSpec, draft.outputs.get(port, {}) | call.outputs.get(port, UNSTATED).stated())
            for port in {**draft.outputs, **call.outputs}
        }
        first = next(iter(infos), "")
        holes = first and self._may_have_holes(infos[first]) and draft.chance(_SHARE_WITH_HOLES)
        if holes:
            infos[first] = _with_holes(draft, infos[first])
        params = draft.params | call.params
        resolution = resolve(self.operator, params, infos, outputs, call.convention or Convention.ACL)
        payloads = {port: _payload(tensors[port], info, port) for port, info in infos.items()}
        if holes:
            payloads[first] = payload_with_filled_holes(tensors[first], infos[first], self.limits.range_of(first))
        results = run_reference(resolution.node, tensors)
        draft.prefer(any(array.size for array in results.values()))
        origin = self.origin | {"drawn_params": [name for name in draft.params if name not in call.params]}
        notes = {"seed": self.seed, "aims": draft.aims, "origin": {name: it for name, it in origin.items() if it}}
        return make_case(name, resolution, call, payloads, results, notes)

    def _may_have_holes(self, info: TensorInfo) -> bool:
        return self.limits.holes and info.rank > 1 and info.size > 0 and storage.is_plain(info)


def _stated_fields(spec: TensorSpec) -> list[str]:
    return [name for name, value in spec if value is not None]


def _with_holes(draft: Draft, info: TensorInfo) -> TensorInfo:
    top, bottom, left = (draft.between(0, 2) for _ in range(3))
    return with_margins(info, Padding(top=top, bottom=bottom, left=left, right=draft.between(1, 4)))


def _payload(tensor: Array, info: TensorInfo, port: str) -> Array:
    if info.strides_in_bytes and storage.overlaps_itself(info):
        message = f"strides {list(info.strides)} would put two elements of {port} in one place"
        raise refusal("strides_overlap", f"inputs.{port}.strides_in_bytes", message)
    if info.total_size > (limit := settings().max_output_bytes):
        message = f"{port} would take {info.total_size} bytes, above the limit of {limit} (OPWRIGHT_MAX_OUTPUT_BYTES)"
        raise refusal("max_output_bytes", f"inputs.{port}", message, code=Code.LIMIT_EXCEEDED)
    return storage.payload_of(tensor, info)
