"""Whatever is done to an example, validate and compute agree: the same refusal, or the promised outputs.

Where a CPU kernel serves the call, it runs between unreadable pages, and must match the reference.
"""

import copy
import json
import random
import typing
from enum import Enum

import numpy as np
import pytest

import opwright
from opwright.core.call import Convention
from opwright.core.dtypes import DType
from opwright.ops.registry import operators
from opwright.ops.resolve import bound_ports
from opwright.runtime.api import plan_call
from tests.cpu.harness import run_guarded
from tests.support import random_array

TRIALS = 50
NUMBERS = (0, 0, 1, 1, 2, 2, 3, 4, 5, -1, -1, -2, -7, 2**31, 2**63 - 1, -(2**63))
REALS = (0.0, 0.5, 1.0, -1.5, 3.0, 1e-30, 1e30, 1e300, float("inf"), float("nan"))
# Rules about what is inside a tensor, which metadata cannot show.
DATA_RULES = {"index_in_range", "coordinates_finite", "sample_count"}
MOST_ELEMENTS, MOST_WORK = 100_000, 10**7


def choices_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [member.value for member in annotation]
    if annotation in (bool, int, float):
        return {bool: [False, True], int: NUMBERS, float: REALS}[annotation]
    return [choice for part in typing.get_args(annotation) for choice in choices_in(part)]


def changed(rng, value, choices):
    if isinstance(value, dict) and value:
        key = rng.choice(list(value))
        return {**value, key: changed(rng, value[key], NUMBERS)}
    if not isinstance(value, list):
        return rng.choice(choices) if choices else None
    index, fresh = rng.randrange(len(value) + 1), rng.choice(choices or NUMBERS)
    if index == len(value):
        return rng.choice([[*value, fresh], value[:-1], [], fresh])
    return [*value[:index], changed(rng, value[index], choices or NUMBERS), *value[index + 1 :]]


def mutate_params(rng, operator, call, resolved):
    if fields := operator.params.model_fields:
        name = rng.choice(list(fields))
        old = call["params"].get(name, resolved.get(name))
        call["params"][name] = changed(rng, old, choices_in(fields[name].annotation))


def mutate_tensors(rng, call):
    """One input, or all alike, since most rules tie the inputs together."""
    infos = list(call["inputs"].values())
    if not infos:
        return
    size, new_size = rng.choice([*rng.choice(infos)["shape"], 1]), rng.choice([0, 0, 1, 1, 2, 3, 7])
    dtype, layout, kind = (
        rng.choice(list(DType)),
        rng.choice(["NCHW", "NHWC", "NCDHW", "NDHWC", None]),
        rng.randrange(9),
    )
    for info in infos if rng.random() < 0.6 else [rng.choice(infos)]:
        shape = info["shape"]
        if kind < 2:
            info["shape"] = [new_size if old == size else old for old in shape]
        elif kind == 2:
            info["shape"] = rng.choice([shape[1:], [1, *shape], [*shape, 1], [], [1] * (8 - len(shape)) + shape])
        elif kind < 5 and "data" not in info:
            info["dtype"] = dtype.value
        elif kind == 5:
            info["layout"] = layout
        elif kind == 6:
            info["dtype"] = dtype.value
        elif "data" not in info:
            info["dtype"] = dtype.value if dtype.is_integer else "uint8"
            info["quantization"] = {"scale": [rng.choice([0.02, 0.5, 3, 1e-30, 1e30])], "zero_point": [size % 2 * 3]}
            if shape and shape[-1] and rng.random() < 0.2:
                info["quantization"] |= {"scale": [0.5] * shape[-1], "axis": -1}


def mutated(rng, operator, resolved):
    """A call, and its inputs."""
    call = copy.deepcopy(operator.example.call()) | {"convention": rng.choice([None, *Convention])}
    for _ in range(rng.randint(1, 3)):
        if rng.random() < 0.45:
            mutate_params(rng, operator, call, resolved)
        else:
            mutate_tensors(rng, call)
    arrays = {}
    for name, info in call["inputs"].items():
        if name not in bound_ports(operator):
            data = info.pop("data", None)
            arrays[name] = random_array(np.random.default_rng(rng.getrandbits(32)), info["shape"], info["dtype"])
            if data is not None and rng.random() < 0.7:
                arrays[name] = np.resize(data, info["shape"]).astype(arrays[name].dtype)
    return call | {"backend": "reference"}, arrays


def check_kernel(operator, call, arrays):
    if not operator.bounded_outputs and opwright.validate(operator.name, call).ok:
        actual = run_guarded(operator.name, call, **arrays)
        diagnosis = opwright.explain(operator.name, call, actual=actual, **arrays)
        assert diagnosis.verdict == "match", diagnosis


def check_agreement(operator, call, arrays):
    status = opwright.validate(operator.name, call)
    json.loads(status.model_dump_json())
    if sum(info.size for info in status.outputs.values()) > MOST_ELEMENTS:
        return
    try:
        if status.ok and plan_call(operator.name, call, arrays)[0].work > MOST_WORK:
            return
        results = opwright.compute(operator.name, call, **arrays)
    except opwright.OpwrightError as error:
        if status.ok:
            assert {violation.rule for violation in error.status.violations} <= DATA_RULES
        else:
            assert error.status.model_dump_json() == status.model_dump_json()
        return
    assert status.ok, status
    check_kernel(operator, call | {"backend": "cpu"}, arrays)
    results = list(results.values()) if isinstance(results, dict) else [results]
    for result, info in zip(results, status.outputs.values(), strict=True):
        assert result.dtype == info.dtype.numpy
        if operator.bounded_outputs:
            assert all(size <= most for size, most in zip(result.shape, info.shape, strict=True))
        else:
            assert result.shape == info.shape


@pytest.mark.parametrize("operator", operators().values(), ids=operators())
def test_validate_and_compute_agree_on_mutated_examples(operator):
    rng = random.Random(operator.name)
    resolved = opwright.validate(operator.name, operator.example.call()).params
    for _ in range(TRIALS):
        call, arrays = mutated(rng, operator, resolved)
        try:
            check_agreement(operator, call, arrays)
        except Exception as error:
            error.add_note(f"the call: {call}")
            raise
