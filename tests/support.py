"""What the tests share: random tensors, the reference's answer, and a check of refusals."""

import numpy as np

import opwright
from opwright.core.dtypes import DType


def random_array(rng, shape, dtype):
    dtype = DType(dtype)
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape)).astype(dtype.numpy)
    low, high = dtype.limits
    drawn = rng.integers(low, high, shape, np.int8 if dtype.is_narrow else dtype.numpy, endpoint=True)
    return np.asarray(drawn).astype(dtype.numpy)


def reference(operator, call, **inputs):
    return opwright.compute(operator, {**call, "backend": "reference"}, **inputs)


def assert_refused(status, rule, field=None, code="INVALID_ARGUMENT", says=""):
    assert not status.ok
    assert status.code == code, status
    found = [violation for violation in status.violations if violation.rule == rule]
    assert found, status
    assert field is None or field in [violation.field for violation in found], status
    assert any(says in violation.message for violation in found), status
