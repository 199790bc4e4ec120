"""What must hold for every operator in the registry."""

import json

import numpy as np
import pytest

import opwright
from opwright.core.call import Call, Convention
from opwright.ops.registry import operators
from opwright.runtime.checked_call import CheckedCall, inline_payloads
from tests.support import reference

every_operator = pytest.mark.parametrize("operator", operators().values(), ids=operators())


def named(result):
    return result if isinstance(result, dict) else {"output": result}


@every_operator
def test_the_example_gives_what_validate_promises_and_the_reference_computes(operator):
    call, arrays = operator.example.call(), operator.example.arrays()
    status = opwright.validate(operator.name, call)
    assert status.ok, status
    assert operator.description
    results = named(opwright.compute(operator.name, call, **arrays))
    expected = named(reference(operator.name, call, **arrays))
    assert len(results) == len(status.outputs)
    for result, wanted, info in zip(results.values(), expected.values(), status.outputs.values()):
        assert result.dtype == info.dtype.numpy
        assert operator.bounded_outputs or result.shape == info.shape
        np.testing.assert_allclose(result.astype(np.float64), wanted.astype(np.float64), rtol=1e-5, atol=1e-6)


@every_operator
@pytest.mark.parametrize("convention", Convention)
def test_resolved_parameters_mean_the_same_under_every_convention(operator, convention):
    call = Call(**operator.example.call())
    node = CheckedCall(operator, call, inline_payloads(operator, call)).resolution.node
    params = json.loads(node.params.model_dump_json(exclude_none=True))
    again = Call(convention=convention, params=params, inputs=node.inputs, outputs=node.outputs)
    repeated = CheckedCall(operator, again, {}).resolution.node
    assert repeated.params.model_dump_json() == node.params.model_dump_json()
    assert repeated.outputs == node.outputs
