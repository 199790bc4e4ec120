"""Random calls, and the comparison of their results with a framework's."""

import numpy as np
import pytest

import opwright
from opwright.core.dtypes import DType
from tests.support import random_array


def seeded(count):
    """Runs a test once for each seed, as its argument `seed`."""
    return pytest.mark.parametrize("seed", range(count))


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return bool(self.int(0, 1))

    def pick(self, *options):
        return options[self.int(0, len(options) - 1)]

    def real(self, low, high):
        """A float32 number, uniform in its logarithm."""
        return float(np.float32(np.exp(self.rng.uniform(np.log(low), np.log(high)))))

    def array(self, shape, dtype="float32"):
        return random_array(self.rng, tuple(shape), dtype)

    def bias(self, count, most=3000):
        return self.rng.integers(-most, most, count, np.int32)

    def quantization(self, dtype, low=0.01, high=0.1, *, symmetric=False):
        return {"scale": [self.real(low, high)], "zero_point": [0 if symmetric else self.int(*DType(dtype).limits)]}

    def channel_scales(self, count, axis, low=0.002, high=0.02):
        return {"scale": [self.real(low, high) for _ in range(count)], "zero_point": [0], "axis": axis}


def ours(convention, operator, params, output=None, **inputs):
    """The results of the back ends auto and reference. An input is an array, or (array, quantization)."""
    pairs = {name: x if isinstance(x, tuple) else (x, None) for name, x in inputs.items() if x is not None}
    call = {
        "convention": convention,
        "params": params,
        "inputs": {name: {"quantization": quantization} for name, (_, quantization) in pairs.items()},
        "outputs": {"output": output} if output else {},
    }
    arrays = {name: array for name, (array, _) in pairs.items()}
    return [opwright.compute(operator, {**call, "backend": backend}, **arrays) for backend in ("reference", "auto")]


def assert_agree(results, expected):
    """Integers must be equal; floats may differ by the framework's float32 rounding."""
    for result in results:
        pairs = zip(result.values(), expected, strict=True) if isinstance(result, dict) else [(result, expected)]
        for actual, theirs in pairs:
            wanted = np.asarray(theirs)
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, rtol=2e-5, atol=2e-5, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, strict=True)
