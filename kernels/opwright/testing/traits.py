"""What failing cases have in common, that passing ones do not."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opwright.core.tensor import TensorInfo
from opwright.testing.case import Case

_VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64)
_MOST_CONDITIONS = 3
# Some fifty traits are tried, so a rarer coincidence than usual is needed before one is named.
_MOST_COINCIDENCE = 0.002


def _of_count(name: str, count: int) -> Iterator[str]:
    yield from (f"{name} is {'not ' * bool(count % width)}a multiple of {width}" for width in _VECTOR_WIDTHS)
    yield f"{name} is 1" if count == 1 else f"{name} is above 1"
    yield from (f"{name} is above {width}" for width in _VECTOR_WIDTHS if count > width)


def _of_tensor(port: str, info: TensorInfo, first: bool) -> Iterator[str]:
    yield f"{port} is {info.dtype}"
    if quantization := info.quantization:
        yield f"the zero point of {port} is {'not ' * any(quantization.zero_point)}0"
        yield f"{port} has {'a scale for each channel' if quantization.per_channel else 'one scale'}"
    if not first:
        yield f"there is a tensor {port}"
        return
    yield f"{port} has {'holes' if info.is_strided else 'no holes'}"
    if info.layout:
        yield f"the layout is {info.layout}"
        yield from _of_count("C", info.extent("C"))
        yield from (f"{letter} is {'above ' * (info.extent(letter) > 1)}1" for letter in "N" + info.layout.spatial)
        yield "H equals W" if info.extent("H") == info.extent("W") else "H differs from W"
    elif info.rank:
        yield f"the rank is {info.rank}"
        yield from _of_count("the last axis", info.shape[-1])


def _of_parameter(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict) and all(isinstance(item, int) for item in value.values()):
        value = list(value.values())
    if isinstance(value, dict) and "function" in value:
        yield f"there is {'no' if value['function'] == 'identity' else 'an'} activation"
    elif not isinstance(value, list):
        yield f"{name} is {value if isinstance(value, str) else json.dumps(value)}"
        if type(value) is int and value > 1:
            yield f"{name} is above 1"
    elif all(isinstance(item, list) for item in value):
        yield f"there is {'some' if any(map(any, value)) else 'no'} {name}"
        if any(len(set(pair)) > 1 for pair in value):
            yield f"{name} is asymmetric"
        if any(pair != value[0] for pair in value):
            yield f"{name} is not the same for each axis"
    elif all(isinstance(item, int) for item in value) and name not in ("multiplier", "shift"):
        yield f"{name} is {'above 1' if max(value, default=0) > 1 else 'at most 1'}"
        if len(set(value)) > 1:
            yield "the window is not square" if name == "window" else f"{name} is not the same for each axis"


def traits_of(document: Mapping[str, Any], inputs: Mapping[str, TensorInfo], output: TensorInfo) -> list[str]:
    """What is true of a case, as words that follow "only when"."""
    params = dict(document["call"].get("params", {}))
    traits = [f"the operator is {document['operator']}"]
    for position, (port, info) in enumerate(inputs.items()):
        traits += _of_tensor(port, info, position == 0)
    traits += _of_tensor("the output", output, False)
    if "weights" in inputs or "b" in inputs:
        channels = output.extent("C") if output.layout else (1, *output.shape)[-1]
        traits += _of_count("the output's channel count", channels)
    if (order := params.pop("weights_layout", None)) and "weights" in inputs:
        params["window"] = [size for letter, size in zip(order, inputs["weights"].shape) if letter in "DHW"]
    for name, value in params.items():
        traits += _of_parameter(name, value)
    return list(dict.fromkeys([*traits, *map(str, document.get("aims", ()))]))


def case_traits(case: Case) -> list[str]:
    document = {"operator": case.operator, "call": case.call, **case.notes}
    return traits_of(document, {port: case.info(port) for port in case.inputs}, case.info(next(iter(case.outputs))))


def in_common(failing: Sequence[Sequence[str]], passing: Sequence[Sequence[str]]) -> list[str]:
    """Traits of every failing case, each of which rules out the most passing ones that are left."""
    counts = Counter(trait for traits in failing for trait in traits)
    shared = [trait for trait, count in counts.items() if count == len(failing)]
    left, found = list(map(set, passing)), list[str]()
    while shared and left and len(found) < _MOST_CONDITIONS:
        best = min(shared, key=lambda trait: sum(trait in traits for traits in left))
        still = [traits for traits in left if best in traits]
        if ((len(still) + len(failing)) / (len(left) + len(failing))) ** len(failing) > _MOST_COINCIDENCE:
            break
        found.append(best)
        left = still
    return found
