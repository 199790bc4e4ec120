"""Public reports of faulty kernels can be stated as calls, and get the answer that the report expected."""

import json

import numpy as np
import pytest

import opwright
from support.prerequisites import outside_data

REPORTS = json.loads(outside_data("kernel-reports.json").read_text())


def array_of(tensor):
    return np.array(tensor["data"], float).astype(tensor["dtype"]).reshape(tensor["shape"])


@pytest.mark.parametrize("report", REPORTS, ids=[report["id"] for report in REPORTS])
def test_the_right_answer(report):
    inputs = {port: array_of(tensor) for port, tensor in report["inputs"].items()}
    expected = array_of(report["expected"])
    result = opwright.compute(report["operator"], report["call"] | {"backend": "reference"}, **inputs)
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=2**-22)
