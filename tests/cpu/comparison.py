"""Compares a kernel, run under the harness, with the reference."""

import numpy as np

from opwright.core.dtypes import DType
from tests.cpu.harness import run_guarded
from tests.support import random_array, reference

# A few units in the last place of float32, and one rounding of the 16-bit types.
RELATIVE = {"float64": 1e-15, "float32": 1e-6, "float16": 2**-10, "bfloat16": 2**-7}
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 1e-20, -1e-3, 0.5, -2.5, 80.0, -80.0, 6e4]


def values(rng, shape, dtype="float32", special=0.2):
    array = random_array(rng, shape, dtype)
    if DType(dtype).is_float:
        array = np.where(rng.random(shape) < special, rng.choice(SPECIAL, shape), array).astype(array.dtype)
    return array


def quantized(array, scale, zero_point):
    info = {"shape": list(array.shape), "dtype": array.dtype.name}
    return info | {"quantization": {"scale": scale, "zero_point": zero_point}}


def check(operator, call, kernel, exact=False, absolute=1e-37, **inputs):
    actual, wanted = run_guarded(operator, call, kernel, **inputs), reference(operator, call, **inputs)
    pairs = [(actual[name], wanted[name]) for name in wanted] if isinstance(wanted, dict) else [(actual, wanted)]
    described = f"{operator} {call} {[array.shape for array in inputs.values()]}"
    for ours, theirs in pairs:
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if relative := RELATIVE.get(ours.dtype.name):
            least = max(absolute, 2**-24 if ours.dtype == np.float16 else 0)
            tolerances = (0, 0) if exact else (relative, least)
            np.testing.assert_allclose(ours.astype("f8"), theirs.astype("f8"), *tolerances, err_msg=described)
        else:
            np.testing.assert_array_equal(ours, theirs, described)
