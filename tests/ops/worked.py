"""Tables of calls that were worked out by hand, and of calls that must be refused."""

from dataclasses import dataclass

import numpy as np
import pytest

import opwright
from tests.support import assert_refused


@dataclass
class Quantized:
    array: np.ndarray
    scale: float
    zero_point: int = 0

    def spec(self):
        return {"quantization": {"scale": [self.scale], "zero_point": [self.zero_point]}}


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def call_of(params, inputs):
    """`params` may also hold the call's convention and outputs, and one layout for the port `input`."""
    params = dict(params)
    call = {field: params.pop(field, None) for field in ("convention", "outputs")}
    arrays = {name: np.asarray(getattr(value, "array", value)) for name, value in inputs.items()}
    specs = {name: {"shape": array.shape, "dtype": array.dtype.name} for name, array in arrays.items()}
    for name, value in inputs.items():
        specs[name] |= value.spec() if isinstance(value, Quantized) else {}
    if layout := params.pop("layout", None):
        specs["input"]["layout"] = layout
    return call | {"params": params, "inputs": specs}, arrays


def computed(operator, params, **inputs):
    call, arrays = call_of(params, inputs)
    return opwright.compute(operator, call, **arrays)


def table(rows):
    return pytest.mark.parametrize("row", rows, ids=[f"{index}-{row[0]}" for index, row in enumerate(rows)])


def check_value(operator, params, inputs, expected):
    """`expected` is an array of the right type, or a list of them. Floats may differ in their last bits."""
    results = computed(operator, params, **inputs)
    results = list(results.values()) if isinstance(results, dict) else [results]
    for result, wanted in zip(results, expected if isinstance(expected, list) else [expected], strict=True):
        if result.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=1e-6, atol=1e-7, strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)


def check_refusal(operator, params, inputs, rule, says, code="INVALID_ARGUMENT"):
    call, arrays = call_of(params, inputs)
    status = opwright.validate(operator, call)
    assert_refused(status, rule, code=code, says=says)
    with pytest.raises(opwright.OpwrightError) as raised:
        opwright.compute(operator, call, **arrays)
    assert raised.value.status == status
