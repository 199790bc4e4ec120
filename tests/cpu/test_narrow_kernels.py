"""cast, quantize and dequantize of the narrow types give the reference's values."""

import ml_dtypes
import numpy as np
import pytest

from opwright.core.dtypes import NARROW_FLOATS, NARROW_INTEGERS
from opwright.numerics.rounding import Rounding
from tests.cpu.harness import run_guarded
from tests.support import reference

NARROW = NARROW_FLOATS + NARROW_INTEGERS
# Every bfloat16, among which are all ties, and the float32 on either side of each.
EDGES = ((np.arange(2**16, dtype=np.uint32) << 16)[:, None] + np.uint32([0, 1, 2**32 - 1])).view(np.float32)


def check(operator, params, kernel, **inputs):
    call = {"params": params}
    with np.errstate(all="ignore"):
        ours, wanted = run_guarded(operator, call, kernel, **inputs), reference(operator, call, **inputs)
        assert ours.dtype == wanted.dtype
        ours, wanted = (it.astype(np.float32 if it.itemsize == 1 else np.float64) for it in (ours, wanted))
    np.testing.assert_array_equal(ours, wanted, str(params))
    np.testing.assert_array_equal(np.signbit(ours[wanted == 0]), np.signbit(wanted[wanted == 0]))


def every_value(dtype, shape):
    return np.resize(np.arange(2**dtype.bits, dtype=np.uint8), shape).view(dtype.numpy)


@pytest.mark.parametrize("dtype", NARROW)
def test_cast(dtype):
    for overflow in ("saturate", "wrap")[: 1 + dtype.is_float]:
        check("cast", {"dtype": dtype, "overflow": overflow}, "map_cast_narrow", input=EDGES)
    check("cast", {"dtype": dtype}, "map_cast_narrow", input=np.float16([0.3, -2.5, 1e4]))
    for target in ("float32", "float8_e5m2", "int4"):
        check("cast", {"dtype": target}, "map_table", input=every_value(dtype, 259))


@pytest.mark.parametrize("rounding", ["up", "down"])
def test_cast_to_powers_of_two(rounding):
    check("cast", {"dtype": "float8_e8m0fnu", "exponent_rounding": rounding}, "map_cast_narrow", input=EDGES)


@pytest.mark.parametrize("dtype", NARROW)
def test_block_scales(dtype):
    rng = np.random.default_rng(2)
    real = (rng.integers(-40, 40, (6, 48)) / 4).astype(np.float16)
    real[0, :3] = np.nan, np.inf, -0.0
    stored, points = every_value(dtype, real.shape), every_value(dtype, (6, 3))
    for scale_type, more, inputs in [
        (ml_dtypes.float8_e8m0fnu, {}, {}),
        (ml_dtypes.float8_e4m3fn, {"tensor_scale": 0.37}, {"zero_point": points[0, 1:2]}),
        (np.float32, {}, {"zero_point": points}),
    ]:
        inputs["scale"], params = rng.uniform(0.3, 3, (6, 3)).astype(scale_type), {"block_size": 16, **more}
        check("quantize", {**params, "dtype": dtype}, "map_quantize_narrow", input=real, **inputs)
        for target in ("float32", "bfloat16"):
            check("dequantize", {**params, "dtype": target}, "map_dequantize_narrow", input=stored, **inputs)


@pytest.mark.parametrize("rounding", [Rounding.HALF_EVEN, Rounding.HALF_AWAY])
def test_the_zero_point_is_added_after_rounding(rounding):
    inputs = {"scale": np.float32([1]), "zero_point": np.array([3], ml_dtypes.int4)}
    check("quantize", {"result_rounding": rounding}, "map_quantize_narrow", input=EDGES, **inputs)


def test_subnormal_bfloat16_is_rounded_once():
    """The product lies just above a tie, by less than float32's subnormals can hold."""
    params = {"dtype": "bfloat16", "tensor_scale": 2.0**-34 * (1 + 2.0**-20)}
    check(
        "dequantize", params, "map_dequantize_narrow", input=np.ones(1, ml_dtypes.int4), scale=np.float32([2.0**-100])
    )
