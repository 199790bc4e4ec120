"""The pooling kernels against the reference."""

from types import SimpleNamespace

import numpy as np
import pytest

import opwright
from opwright.backends.cpu.planners import pool_geometry
from opwright.core.dtypes import DType
from tests.cpu.harness import run_guarded
from tests.support import random_array, reference

# One rounding to the output's type; float32 also has the rounding of its own running sum.
RELATIVE = {"float64": 1e-13, "float32": 2e-6, "float16": 2**-10, "bfloat16": 2**-7}
KINDS = [(kind, dtype) for kind in ("max", "avg") for dtype in (*RELATIVE, "uint8", "int8", "int16")]
KINDS += [("l2", "float32"), ("l2", "float16")]


def quantization(rng, dtype):
    return {"scale": float(rng.choice([0.5, 0.25, 0.0371])), "zero_point": int(rng.integers(*DType(dtype).limits))}


def draw(rng, kind, dtype, **fixed):
    """A valid call whose windows may start in the padding, or lie wholly in it."""
    while True:
        spatial, last = int(rng.choice([2, 2, 3])), bool(rng.integers(2))
        sizes = [int(rng.integers(1, 12)) for _ in range(spatial - 1)] + [int(rng.choice([1, 3, 7, 16, 33, 70, 135]))]
        channels = int(rng.choice([1, 3, 7, 8, 9, 16, 17, 33, 64, 65, 300] if last else [1, 2, 5]))
        shape = [int(rng.integers(1, 3)), *([*sizes, channels] if last else [channels, *sizes])]
        letters = "DHW"[-spatial:]
        info = {"shape": shape, "dtype": dtype, "layout": f"N{letters}C" if last else f"NC{letters}"}
        params = {"kind": kind, "window": "global", "l2_mean": bool(rng.integers(2))}
        if rng.random() < 0.85:
            params |= {
                "window": rng.choice([1, 2, 3, 3, 5, 10], spatial).tolist(),
                "strides": rng.choice([1, 1, 2, 2, 3], spatial).tolist(),
                "dilations": rng.choice([1, 1, 1, 2, 3], spatial).tolist(),
                "padding": rng.choice([0, 0, 1, 1, 2, 4], (spatial, 2)).tolist(),
                "rounding": str(rng.choice(["floor", "ceil"])),
                **{flag: bool(rng.integers(2)) for flag in ("exclude_padding", "count_overhang", "keep_last_window")},
            }
        call = {"params": params | fixed, "inputs": {"input": info}}
        if "int" in dtype:
            info["quantization"] = quantization(rng, dtype)
            roundings = ["half_even", "half_away"] * 2 + ["half_up", "truncate", "floor"]
            call["params"]["result_rounding"] = str(rng.choice(roundings))
            call["params"]["round_with_zero_point"] = bool(rng.integers(2))
            if rng.random() < 0.3:
                call["outputs"] = {"output": {"quantization": quantization(rng, dtype)}}
        if np.prod(shape) < 100_000 and opwright.validate(f"pool{spatial}d", call).ok:
            break
    x = random_array(rng, shape, dtype)
    if "float" in dtype and rng.random() < 0.4:
        x.flat[rng.integers(x.size, size=4)] = [np.nan, -np.nan, np.inf, -np.inf]
    return f"pool{spatial}d", call, x


def check(operator, call, x, kernel=None):
    result, expected = run_guarded(operator, call, kernel, input=x), reference(operator, call, input=x)
    if isinstance(expected, dict):
        np.testing.assert_array_equal(result["indices"], expected["indices"], err_msg=str(call))
        result, expected = result["output"], expected["output"]
    rounds = call["params"]["kind"] != "max" and x.dtype.name in RELATIVE
    # Terms of both signs cancel, so a sum's error is relative to them, and they are near 1.
    relative, absolute = (RELATIVE[x.dtype.name], min(RELATIVE[x.dtype.name], 1e-6)) if rounds else (0, 0)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result.astype(float), expected.astype(float), relative, absolute, err_msg=str(call))


@pytest.mark.parametrize(("kind", "dtype"), KINDS)
def test_random_calls(kind, dtype):
    rng = np.random.default_rng(1)
    for _ in range(60):
        check(*draw(rng, kind, dtype))


@pytest.mark.parametrize(("kind", "dtype"), [("max", "float32"), ("avg", "float32"), ("l2", "float16")])
@pytest.mark.parametrize(("side", "stride"), [(2, 2), (3, 2)])
@pytest.mark.parametrize(("layout", "kernel"), [("NCHW", "pool_squares"), ("NHWC", None)])
def test_small_squares(kind, dtype, side, stride, layout, kernel):
    rng = np.random.default_rng(7)
    for _ in range(25):
        sizes = {
            "N": 2,
            "C": rng.choice([9, 17, 70]),
            "H": rng.integers(3, 12),
            "W": rng.choice([3, 5, 16, 33, 50, 129]),
        }
        params = {
            "kind": kind,
            "window": side,
            "strides": [int(rng.choice([stride, stride, 3])), stride],
            "padding": rng.choice([0, 1, 1, 4], (2, 2)).tolist(),
            "rounding": str(rng.choice(["floor", "ceil"])),
            **{flag: bool(rng.integers(2)) for flag in ("exclude_padding", "count_overhang", "l2_mean")},
        }
        x = random_array(rng, [sizes[letter] for letter in layout], dtype)
        x.flat[rng.integers(x.size, size=3)] = [np.nan, np.inf, -np.inf]
        call = {"params": params, "inputs": {"input": {"layout": layout, "shape": x.shape, "dtype": dtype}}}
        if not opwright.validate("pool2d", call).ok:
            params["padding"] = 1
        check("pool2d", call, x, kernel)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_indices_name_the_first_maximum(dtype):
    rng = np.random.default_rng(2)
    for _ in range(40):
        operator, call, x = draw(
            rng,
            "max",
            dtype,
            indices=True,
            index_scope=str(rng.choice(["window", "plane", "item", "tensor"])),
            index_column_major=bool(rng.integers(2)),
            index_dtype=str(rng.choice(["uint32", "int64"])),
            use_inf_as_limit=bool(rng.integers(2)),
        )
        check(operator, call, np.rint(x.astype(np.float32)).astype(x.dtype), "pool_general")


@pytest.mark.parametrize(
    ("kind", "dtype", "quirk"),
    [
        ("avg", "float16", {"accumulator": "float16"}),
        ("l2", "float16", {"accumulator": "float16"}),
        ("avg", "float32", {"accumulator": "bfloat16"}),
        ("avg", "float32", {"accumulator": "float64"}),
        ("avg", "uint8", {"pad_with_stored_zero": True}),
    ],
)
def test_quirks(kind, dtype, quirk):
    rng = np.random.default_rng(3)
    for _ in range(25):
        check(*draw(rng, kind, dtype, **quirk))


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    ("shape", "layout", "params", "kernel"),
    [
        ([1, 2, 3, 20011], "NCHW", {"window": 4, "strides": 2, "padding": 1}, "pool_separable"),
        ([1, 1, 2, 20011], "NCHW", {"window": [2, 5], "padding": 2}, "pool_separable"),
        ([1, 1, 9001, 1], "NCHW", {"window": [4, 1], "strides": 3}, "pool_separable"),
        ([1, 3, 700, 24], "NHWC", {"window": 3, "padding": 1}, "pool_separable"),
        ([2, 19, 17, 2051], "NHWC", {"window": "global"}, "pool_separable"),
        ([1, 5, 21, 1500], "NHWC", {"window": 4, "strides": 2, "padding": 1}, "pool_separable"),
        ([1, 5, 21, 1500], "NHWC", {"window": 3, "strides": 2, "padding": 1}, "pool_pixels"),
        ([2, 6, 7, 40], "NHWC", {"window": 2, "strides": 2, "rounding": "ceil"}, "pool_pixels"),
        ([2, 19, 50, 451], "NCHW", {"window": "global"}, "pool_planes"),
        ([1, 2, 3, 3], "NCHW", {"window": 10**9, "strides": 10**9, "padding": 10**9}, "pool_general"),
    ],
)
def test_shapes_that_are_cut_into_segments_and_tiles(kind, dtype, shape, layout, params, kernel):
    call = {"params": {"kind": kind, "exclude_padding": True, **params}, "inputs": {"input": {"layout": layout}}}
    check("pool2d", call, random_array(np.random.default_rng(4), shape, dtype), kernel)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("max", "uint8"), ("avg", "float32"), ("l2", "float32"), ("avg", "float16")]
)
@pytest.mark.parametrize("shape", [(1, 75, 77, 101), (1, 1, 7919, 70), (2, 96, 96, 33), (1, 90, 70, 128)])
@pytest.mark.parametrize("l2_mean", [False, True])
def test_a_global_window_is_shared_between_threads(kind, dtype, shape, l2_mean, monkeypatch):
    monkeypatch.setattr(pool_geometry, "settings", lambda: SimpleNamespace(threads=3))
    call = {"params": {"kind": kind, "window": "global", "l2_mean": l2_mean}, "inputs": {"input": {"layout": "NHWC"}}}
    check("pool2d", call, random_array(np.random.default_rng(6), shape, dtype))


@pytest.mark.parametrize("size", [1e30, 1e-30])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("params", [{"window": 2, "strides": 2}, {"window": 3}, {"window": "global"}])
def test_l2_neither_overflows_nor_underflows(size, layout, params):
    call = {"params": {"kind": "l2", "l2_mean": True, **params}, "inputs": {"input": {"layout": layout}}}
    result = run_guarded("pool2d", call, input=np.full((1, 16, 16, 16), -size, np.float32))
    np.testing.assert_allclose(result, size, rtol=1e-6)


@pytest.mark.parametrize("side", [181, 300])
def test_a_long_int16_sum_does_not_overflow(side):
    x = np.full((1, 2, side, side), -32768, np.int16)
    np.testing.assert_array_equal(
        run_guarded("pool2d", {"params": {"kind": "avg", "window": "global"}}, input=x), -32768
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_max_orders_every_16_bit_pattern(dtype):
    bits = np.stack([np.arange(65536), np.random.default_rng(5).permutation(65536)]).astype(np.uint16)
    check("pool2d", {"params": {"kind": "max", "window": [2, 1]}}, bits.view(DType(dtype).numpy)[None, None])


@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        ("NCHW", (1, 1, 1500, 1500)),
        ("NHWC", (1, 1000, 1000, 2)),
        ("NHWC", (1, 1000, 1000, 16)),
        ("NHWC", (1, 1021, 1019, 16)),
    ],
)
def test_a_long_sum_does_not_drift(layout, shape):
    x = np.full(shape, 0.1, np.float32)
    call = {"params": {"kind": "avg", "window": "global"}, "inputs": {"input": {"layout": layout}}}
    np.testing.assert_allclose(opwright.compute("pool2d", call, input=x), 0.1, rtol=2e-5)
