"""What somebody else may have done in place of what a call says. Operators declare these; explain tries them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import Enum, StrEnum
from typing import Any

from pydantic_core import to_jsonable_python

from opwright.core.dtypes import Array, DType
from opwright.core.params import convention_defaults
from opwright.numerics.activations import Activation
from opwright.ops.contract.operator import Alternative, CauseKind, Node

USUAL_EPSILONS = (1e-5, 1e-6, 1e-3, 1e-12, 0.0)
_FRAMEWORKS = {"acl": "ACL", "onnx": "ONNX", "pytorch": "PyTorch", "tflite": "TFLite"}


# Parameters that mean the same in every operator that has them.
_KINDS = {
    "accumulator": CauseKind.ACCUMULATOR,
    "activation": CauseKind.ACTIVATION,
    "function": CauseKind.ACTIVATION,
    "overflow": CauseKind.OVERFLOW,
    "pad_with_stored_zero": CauseKind.QUANTIZATION,
    **dict.fromkeys(("weights_layout", "weights_trained_layout", "transpose_weights"), CauseKind.WEIGHTS),
    **dict.fromkeys(("result_rounding", "round_with_zero_point", "requantization", "scaling"), CauseKind.ROUNDING),
    **dict.fromkeys(("multiplier_precision", "arithmetic", "quantized_arithmetic"), CauseKind.ROUNDING),
}


class Change(StrEnum):
    """The names of changes that are fixed, so that programs may look for them."""

    OPERANDS_ROUNDED = "operands_rounded"
    SHORT_ACCUMULATOR = "short_accumulator"
    TERMS_DROPPED = "terms_dropped"
    UNSTABLE_FORMULA = "unstable_formula"
    INTERMEDIATE_OVERFLOW = "intermediate_overflow"
    STRIDES_IGNORED = "strides_ignored"
    PACKING_ORDER = "packing_order"


def setting(node: Node[Any], phrase: str = "", kind: CauseKind | None = None, /, **params: Any) -> Alternative:
    """Other parameters. The description spells them out, and says whose default they are."""
    name = next(iter(params))
    assignments = ", ".join(f"{key}={_as_text(value)}" for key, value in params.items())
    defaults = convention_defaults(node.operator.params).get(name, {}) if len(params) == 1 else {}
    if owners := [_FRAMEWORKS[owner] for owner, value in defaults.items() if value == params[name]]:
        assignments += f", the default of {listed(owners)}"
    phrase = phrase or f"another {name} was used"
    return Alternative(
        kind or _KINDS.get(name, CauseKind.PARAMETER),
        phrase,
        f"{phrase} ({assignments})",
        params,
        conventional=bool(owners),
    )


def owner_of(port: str) -> str:
    return f"the {port}'" if port.endswith("s") else f"the {port}'s"


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else json.dumps(to_jsonable_python(value))


def editing(kind: CauseKind, phrase: str, port: str, edit: Callable[[Array], Array], **fields: Any) -> Alternative:
    """Other values at one port, with any fields of its TensorInfo that change with them."""
    return Alternative(kind, phrase, phrase, inputs={port: fields} if fields else {}, edits={port: edit})


def narrow_accumulator(node: Node[Any], dtype: DType, **params: Any) -> Alternative:
    """For an operator with the parameter `accumulator`."""
    change = setting(node, f"the running sum was kept in {dtype}", accumulator=dtype, **params)
    return replace(change, name=Change.SHORT_ACCUMULATOR)


def narrow_types(dtype: DType) -> tuple[DType, ...]:
    """The accumulators that a kernel for this type may have."""
    halves = (DType.FLOAT16, DType.BFLOAT16)
    return (dtype,) if dtype in halves else halves if dtype.is_float else ()


def from_parameters(node: Node[Any]) -> Iterator[Alternative]:
    """What follows from the parameters' declarations: each convention's value, every choice, and every axis."""
    defaults = convention_defaults(node.operator.params)
    rank = max((info.rank for info in node.inputs.values()), default=0)
    for name, ours in node.params:
        if name in node.operator.settled or not node.operator.can_change(node, name):
            continue
        others = list(defaults.get(name, {}).values())
        if isinstance(ours, Activation):
            yield from _activations(node, name, ours)
        elif isinstance(ours, bool):
            others.append(not ours)
        elif isinstance(ours, Enum) and not isinstance(ours, DType):
            others += type(ours)
        elif name == "axis" and ours is not None:
            others += range(rank + 1)
        elif name == "axes" and ours and len(ours) < rank:
            others += [tuple(range(first, first + len(ours))) for first in range(rank - len(ours) + 1)]
        elif name == "epsilon":
            others += USUAL_EPSILONS
        yield from (setting(node, **{name: value}) for value in dict.fromkeys(others) if value != ours)


def _activations(node: Node[Any], name: str, ours: Activation) -> Iterator[Alternative]:
    if not ours.is_identity:
        yield setting(node, "the activation was left out", CauseKind.ACTIVATION, **{name: "identity"})
    phrase = "an activation was applied" if ours.is_identity else "another activation was applied"
    for function in ("relu", "relu6", *(("gelu", "gelu_tanh") if ours.function.startswith("gelu") else ())):
        yield setting(node, phrase, CauseKind.ACTIVATION, **{name: function})


def swapped_axes(node: Node[Any], *names: str) -> Iterator[Alternative]:
    """Per-axis parameters in ACL's order, width first: all of them together, and each alone."""
    turned = {name: getattr(node.params, name)[::-1] for name in names}
    turned = {name: value for name, value in turned.items() if value != getattr(node.params, name)}
    groups = [turned] * (len(turned) > 1) + [{name: value} for name, value in turned.items()]
    return (setting(node, "height and width were swapped", CauseKind.PARAMETER, **group) for group in groups)


def moved_edges(node: Node[Any], name: str, noun: str = "the padding") -> Iterator[Alternative]:
    """Faults in a parameter that is a (before, after) pair for each axis."""
    pairs: tuple[tuple[int, int], ...] = getattr(node.params, name)
    everywhere = range(len(pairs))

    def changed(phrase: str, change: Callable[[int, int], tuple[int, int]], each: bool) -> Iterator[Alternative]:
        for axes in [everywhere, *([axis] for axis in everywhere if each)]:
            new = tuple(change(*pair) if axis in axes else pair for axis, pair in enumerate(pairs))
            if new != pairs:
                yield setting(node, f"{noun} {phrase}", CauseKind.PARAMETER, **{name: new})

    def shifted(first: int, second: int) -> Callable[[int, int], tuple[int, int]]:
        # A window that moves keeps its count even where there is no padding after it to give up.
        return lambda before, after: (before + first, max(after + second, 0))

    yield from changed("was on the other side", lambda before, after: (after, before), True)
    yield from changed("was all after the input", lambda before, after: (0, before + after), False)
    yield from changed("was all before the input", lambda before, after: (before + after, 0), False)
    yield from changed("had one size for both sides", lambda before, after: (before, before), False)
    yield from changed("had one size for both sides", lambda before, after: (after, after), False)
    yield from changed("was left out", lambda before, after: (0, 0), False)
    for steps in ((1, -1), (-1, 1), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)):
        yield from changed("was off by one", shifted(*steps), True)


def window_faults(node: Node[Any], *also: str) -> Iterator[Alternative]:
    """For an operator with `strides`, `dilations` and `padding`. `also` names its other per-axis parameters."""
    yield from swapped_axes(node, *also, "strides", "dilations", "padding")
    yield from moved_edges(node, "padding")
    for name in ("strides", "dilations"):
        if max(getattr(node.params, name)) > 1:
            yield setting(node, f"the {name} were ignored", CauseKind.PARAMETER, **{name: 1})
    for rule in ("same_upper", "same_lower"):
        yield setting(node, "the padding followed another rule", padding=rule)
