"""What the tests share: outside data, programs that may be missing, and comparisons."""

import importlib
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import opwright
from opwright.core.dtypes import DType

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("OPWRIGHT_TEST_DATA") or ROOT.parent / "shared" / "data")


def lacking(what):
    """Skips, saying why; under CI, fails."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing", allow_module_level=True)


def outside_data(*parts):
    path = DATA.joinpath(*parts)
    if not path.exists():
        lacking(f"outside test data {'/'.join(parts)} (see OPWRIGHT_TEST_DATA)")
    return path


def program(name):
    return shutil.which(name) or lacking(f"the program {name}")


def oracle(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        lacking(f"the package {module}")


def random_array(rng, shape, dtype):
    dtype = DType(dtype)
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape)).astype(dtype.numpy)
    low, high = dtype.limits
    return np.asarray(rng.integers(low, high, shape, dtype.numpy, endpoint=True))


def reference(operator, call, **inputs):
    return opwright.compute(operator, {**call, "backend": "reference"}, **inputs)


def assert_refused(status, rule, field=None, code="INVALID_ARGUMENT", says=""):
    assert not status.ok
    assert status.code == code, status
    found = [violation for violation in status.violations if violation.rule == rule]
    assert found, status
    assert field is None or field in [violation.field for violation in found], status
    assert any(says in violation.message for violation in found), status
