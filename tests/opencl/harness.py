"""Compares the device with the reference. PoCL compiles slowly, so the cases share as few programs as they can."""

import numpy as np

from opwright.backends.opencl.device import chosen_device
from opwright.runtime.api import plan_call
from tests.support import random_array, reference

rng = np.random.default_rng(7)
# Of the largest value: a few roundings of a float32 sum, and one rounding to float16.
TOLERANCES = {"float32": 4e-6, "float16": 1e-3}


def draw(dtype, *shape):
    return random_array(rng, shape, dtype)


def scaled(scale, zero_point=0, **more):
    return {"quantization": {"scale": np.ravel(scale).tolist(), "zero_point": np.ravel(zero_point).tolist(), **more}}


def poison(nbytes):
    """Fills the arena, so that an element which no kernel writes cannot be right by chance."""
    device = chosen_device()
    with device.held():
        device.upload(device.arena(nbytes), np.full(nbytes, 0x7D, np.uint8))


def check(operator, params, call=None, kernel="opencl", exact=False, **inputs):
    call = {"params": params, **(call or {})}
    planned, inline = plan_call(operator, {**call, "backend": "opencl"}, inputs)
    assert planned.kernel.startswith(kernel), planned.kernel
    poison(16 * sum(it.nbytes for it in (*inputs.values(), *planned.outputs.values())) + 8192)
    found, wanted = planned.run(inline | inputs), reference(operator, call, **inputs)
    for name, expected in (wanted if isinstance(wanted, dict) else {"output": wanted}).items():
        actual = found[name]
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if exact or expected.dtype.name not in TOLERANCES:
            np.testing.assert_array_equal(actual, expected, err_msg=str(call))
        else:
            largest = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
            bound = TOLERANCES[expected.dtype.name] * largest
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), 0, bound, err_msg=str(call))
