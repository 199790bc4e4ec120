"""Planners choose only kernels that `opwright warm` compiles. Any other choice is a warning, which fails a test."""

import copy
import random
from enum import Enum
from typing import get_args

import pytest

from opwright import OpwrightError, TensorInfo
from opwright.backends.cpu.backend import kernels_for
from opwright.backends.opencl.backend import OpenClBackend
from opwright.backends.opencl.plan import Traits
from opwright.core.call import Convention, TensorSpec
from opwright.core.dtypes import DType
from opwright.numerics.activations import ActivationFunction
from opwright.ops.registry import operators
from opwright.ops.resolve import resolve
from opwright.runtime.selection import plan_node

STEPS = 40
QUANTIZATION = {"scale": [0.5], "zero_point": [0]}
DEVICE = OpenClBackend(Traits(is_gpu=True, units=16, has_float64=True, divides_exactly=True))
"""Planning needs no driver, so the same walk shows that OpenCL's planners take or decline every node."""


def options(operator):
    """The values of each parameter that is a choice."""
    found = {}
    for name, field in operator.params.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if kind is bool or (isinstance(kind, type) and issubclass(kind, Enum)):
                found[name] = [False, True] if kind is bool else list(kind)
    if "activation" in operator.params.model_fields:
        found["activation"] = [{"function": function} for function in ActivationFunction]
    return found


def changed(rng, call, choices):
    call, dtype = copy.deepcopy(call), rng.choice(list(DType))
    kind = {"dtype": dtype, "quantization": QUANTIZATION if dtype.is_integer and rng.random() < 0.6 else None}
    match rng.randrange(6):
        case 0 | 1:
            call["outputs"] = {"output": kind} if rng.random() < 0.5 else {}
            for port, info in call["inputs"].items():
                if port not in ("indices", "condition"):
                    info |= (
                        {"dtype": "int32", "quantization": None} if port == "bias" and kind["quantization"] else kind
                    )
        case 2 if call["inputs"]:
            rng.choice(list(call["inputs"].values())).update(kind)
        case 3:
            call["outputs"] = {"output": kind}
        case _ if choices:
            name = rng.choice(list(choices))
            call["params"][name] = rng.choice(choices[name])
    return call


@pytest.mark.parametrize("name", [name for name in operators() if kernels_for(name)])
def test_a_walk_over_types_and_parameters_meets_only_declared_kernels(name):
    operator, rng, planned = operators()[name], random.Random(0), 0
    call = valid = {"outputs": {}} | copy.deepcopy(operator.example.call())
    for info in call["inputs"].values():
        info.pop("data", None)
    choices = options(operator)
    for _ in range(STEPS):
        inputs = {port: TensorInfo(**info) for port, info in call["inputs"].items()}
        outputs = {port: TensorSpec(**info) for port, info in call["outputs"].items()}
        try:
            node = resolve(
                operator, call["params"], inputs, outputs, rng.choice(list(Convention)) if planned else None
            ).node
        except OpwrightError:
            pass
        else:
            plan_node(node)
            DEVICE.plan(node)
            valid, planned = call, planned + 1
        call = changed(rng, valid, choices)
    assert planned
