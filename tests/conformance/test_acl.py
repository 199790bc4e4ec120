"""Every answer and verdict recorded from Arm Compute Library."""

import json

import numpy as np
import pytest

import opwright
from opwright.core.dtypes import DType
from support.prerequisites import outside_data

CASES = [json.loads(line) for line in outside_data("acl", "cases.jsonl").read_text().splitlines()]


def cases(valid):
    chosen = [case for case in CASES if case["valid"] is valid]
    return pytest.mark.parametrize("case", chosen, ids=[case["id"] for case in chosen])


def arrays_of(case):
    data = case.get("data") or {}
    return {
        name: np.resize(np.array(data.get(name, [0]), DType(info["dtype"]).numpy), info["shape"])
        for name, info in case["call"]["inputs"].items()
    }


@cases(valid=True)
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_a_valid_call_gives_acls_answer(case, backend):
    call, expected = {**case["call"], "backend": backend}, case["expected"]
    status = opwright.validate(case["operator"], call)
    assert status.ok, status
    assert not any("ACL refuses" in warning for warning in status.warnings)
    result = opwright.compute(case["operator"], call, **arrays_of(case))
    assert list(result.shape) == list(status.outputs["output"].shape) == expected["shape"]
    assert result.dtype == expected["dtype"]
    wanted = np.array(expected["data"], expected["dtype"]).reshape(result.shape)
    np.testing.assert_allclose(result.astype(np.float64), wanted.astype(np.float64), **case["tolerance"])


@cases(valid=False)
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_a_wrong_call_is_refused_alike_by_validate_and_compute(case, backend):
    call = {**case["call"], "backend": backend}
    status = opwright.validate(case["operator"], call)
    assert not status.ok
    assert status.violations
    with pytest.raises(opwright.OpwrightError) as refused:
        opwright.compute(case["operator"], call, **arrays_of(case))
    assert refused.value.status == status
