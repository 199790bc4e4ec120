"""Narrow running sums against a plain loop of casts."""

import itertools

import numpy as np
import pytest

from opwright.core.dtypes import DType
from opwright.numerics.rounding import round_to_float
from tests.support import reference


def looped(x, weights, dtype, order, products):
    """Two groups of three channels, and a window of 1 x 2."""

    def narrow(values):
        return round_to_float(values.astype(np.float64), dtype).astype(np.float64)

    sums, steps = np.zeros((*x.shape[:2], x.shape[2] - 1, len(weights))), itertools.product(range(2), range(3))
    for tap, channel in sorted(steps, key=lambda step: step[order == "channels_outer"]):
        a, b = x[:, :, tap : tap + sums.shape[2], channel::3].repeat(len(weights) // 2, -1), weights[:, 0, tap, channel]
        if products == "float32":
            sums = narrow(sums.astype(np.float32) + a * b)
        elif products == "fused":
            sums = narrow(sums + a.astype(np.float64) * b)
        else:
            sums = narrow(sums + narrow(a * b if products == "rounded" else narrow(a) * narrow(b)))
    return sums.astype(np.float32)


@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.BFLOAT16])
@pytest.mark.parametrize("order", ["channels_inner", "channels_outer"])
@pytest.mark.parametrize("products", ["rounded", "rounded_operands", "fused", "float32"])
def test_every_step_is_rounded_from_subnormals_to_overflow(dtype, order, products):
    random = np.random.default_rng(0)
    least, most = (-22, 15) if dtype is DType.FLOAT16 else (-131, 126)
    weights = random.standard_normal((8, 1, 2, 3)).astype(np.float32)
    params = {"groups": 2, "accumulator": dtype, "accumulation": {"order": order, "products": products}}
    for exponent, rows in ((least, 9), (least + 7, 9), (0, 90), (most - 3, 9), (most, 9)):
        with np.errstate(all="ignore"):
            x = np.ldexp(random.standard_normal((1, rows, 50, 6)), exponent).astype(np.float32)
            wanted = looped(x, weights, dtype, order, products)
        result = reference("conv2d", {"convention": "tflite", "params": params}, input=x, weights=weights)
        np.testing.assert_array_equal(result, wanted)
