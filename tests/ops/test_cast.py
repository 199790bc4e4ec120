"""cast to and from the narrow types, against a search of each type's own values."""

import itertools

import numpy as np
import pytest

import opwright
from opwright.core.dtypes import NARROW_FLOATS, NARROW_INTEGERS, DType
from support.prerequisites import oracle

E8M0 = DType.FLOAT8_E8M0FNU
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in cast")


def cast(values, dtype, convention="acl", **params):
    result = opwright.compute("cast", {"convention": convention, "params": {"dtype": dtype, **params}}, input=values)
    assert result.dtype == DType(dtype).numpy
    return result


def every_value(dtype):
    return np.arange(2**dtype.bits, dtype=f"u{dtype.itemsize}").view(dtype.numpy)


def nearest(values, dtype, saturate):
    """By distance to each value of the type, and to the one that would follow its largest."""
    grid = every_value(dtype).astype(np.float64)
    has_infinity, has_nan = np.isinf(grid).any(), np.isnan(grid).any()
    grid = np.unique(grid[np.isfinite(grid) & (grid >= 0)])
    beyond = grid[-1] if saturate or not has_nan else np.inf if has_infinity else np.nan
    results, grid = np.append(grid, beyond), np.append(grid, 2 * grid[-1] - grid[-2])
    above = np.searchsorted(grid, np.abs(values)).clip(1, len(grid) - 1)
    middle = (grid[above - 1] + grid[above]) / 2
    index = np.where(np.abs(values) == middle, above - above % 2, above - (np.abs(values) < middle))
    return np.where(np.isnan(values), np.nan if has_nan else 0, np.copysign(results[index], values))


@pytest.mark.parametrize("dtype", [it for it in NARROW_FLOATS if it is not E8M0])
@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
def test_every_value_and_both_sides_of_every_tie_round_once(dtype, overflow):
    halves = every_value(DType.FLOAT16).astype(np.float64)
    beside_ties = np.concatenate([np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf), [1e300, -1e-300]])
    sources = [every_value(it) for it in (DType.FLOAT16, DType.BFLOAT16, DType.INT16, *NARROW_FLOATS, DType.INT4)]
    for values in (*sources, beside_ties, halves.astype(np.float32)):
        wanted = nearest(values.astype(np.float64), dtype, overflow == "saturate")
        np.testing.assert_array_equal(cast(values, dtype, overflow=overflow).astype(np.float64), wanted)


def test_powers_of_two():
    values = np.array([1, 1.25, 1.5, 3, 0, -1, 1e-50, 2.0**127 * 1.75, np.inf, np.nan])
    least, most, nan = 2.0**-127, 2.0**127, np.nan
    for params, wanted in (
        ({"overflow": "wrap"}, [1, 1, 2, 4, nan, nan, least, nan, nan, nan]),
        ({"exponent_rounding": "down"}, [1, 1, 1, 2, least, least, least, most, most, nan]),
        ({"convention": "onnx"}, [1, 2, 2, 4, least, least, least, most, most, nan]),
    ):
        np.testing.assert_array_equal(cast(values, E8M0, **params).astype(float), wanted)


@pytest.mark.parametrize("dtype", NARROW_INTEGERS)
def test_narrow_integers_truncate_and_then_saturate_or_wrap(dtype):
    low, high = dtype.limits
    for values in (np.arange(-300, 300), np.arange(-40, 40, 0.75), *map(every_value, NARROW_INTEGERS)):
        whole = np.trunc(values.astype(float))
        assert cast(values, dtype).tolist() == np.clip(whole, low, high).tolist()
        assert cast(values, dtype, overflow="wrap").tolist() == ((whole - low) % 2**dtype.bits + low).tolist()


def test_every_pair_of_types_keeps_a_value_that_both_hold():
    for source, target in itertools.product(DType, repeat=2):
        for overflow in ("saturate", "wrap") if source.is_narrow or target.is_narrow else ():
            assert cast(np.ones((), source.numpy), target, overflow=overflow).astype(float) == 1


def test_a_64_bit_integer_is_rounded_once():
    just_above_a_tie = 2**60 + 2**52 + 1
    assert cast(np.array([just_above_a_tie, -just_above_a_tie]), "bfloat16").tolist() == [
        2**60 + 2**53,
        -(2**60) - 2**53,
    ]


@pytest.mark.parametrize("dtype", [it for it in NARROW_FLOATS if it.bits == 8 and it is not E8M0])
def test_pytorchs_default(dtype):
    torch, values = oracle("torch"), every_value(DType.FLOAT16).astype(np.float32)
    wanted = torch.from_numpy(values).to(getattr(torch, dtype)).float().numpy()
    np.testing.assert_array_equal(cast(values, dtype, "pytorch").astype(np.float32), wanted)


@pytest.mark.parametrize(("dtype", "wrapping"), [("float8_e4m3fn", ["tflite"]), ("float8_e5m2", ["pytorch", "tflite"])])
def test_the_warning_names_only_conventions_that_do_not_saturate_this_type(dtype, wrapping):
    call = {"params": {"dtype": dtype}, "inputs": {"input": {"shape": [2], "dtype": "float32"}}}
    [warning] = opwright.validate("cast", call).warnings
    assert [name for name in ("onnx", "pytorch", "tflite") if name in warning] == wrapping
