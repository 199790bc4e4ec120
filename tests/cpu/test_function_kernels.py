"""Powers, trigonometry, integer arithmetic, and tensors made from positions."""

import itertools

import numpy as np
import pytest

from opwright.backends.cpu.kernels.special_functions import SPECIAL_FUNCTIONS
from tests.cpu.comparison import check, values

ONNX = {"convention": "onnx"}
rng = np.random.default_rng(0)
EDGES = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-42, 1e30, -1e30, 2**24 + 2, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("name", SPECIAL_FUNCTIONS)
def test_special_functions_over_all_of_float32(name):
    every_size = np.sort(rng.integers(0, 2**32, 3000, np.uint32)).view(np.float32)
    near_zeros = np.arange(-500, 500) * np.pi / 2 * 997
    x = np.concatenate([every_size, rng.uniform(-9, 9, 999), rng.uniform(-1, 1, 999), near_zeros, EDGES], dtype="f4")
    check(name, {}, "map_special_function", absolute=2e-45, input=x)


def test_powers_with_the_special_cases_of_c():
    check("pow", {}, "map_power", absolute=2e-45, a=EDGES[:, None], b=EDGES)
    check("pow", {}, "map_power", a=np.exp(rng.uniform(-80, 80, 999)).astype("f4"), b=values(rng, 999))
    check("pow", {}, "map_power", exact=True, a=np.arange(-99, 99, dtype="f4")[:, None], b=np.float32([1, 2, 3]))
    for exponent in (2, 3):
        check("pow", {}, "map_power", exact=True, a=np.tile(EDGES, 3), b=np.float32(exponent))
    check("pow", ONNX, "map_power", a=values(rng, 33, "float16"), b=rng.integers(-3, 4, 33))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_divisions_by_zero_and_of_the_lowest_value_do_not_trap(dtype):
    x = np.array([np.iinfo(dtype).min, -7, -6, -1, 0, 1, 3, 7, np.iinfo(dtype).max], dtype)
    for name, params in (("div", {}), ("floor_div", {}), ("mod", {}), ("mod", {"fmod": True})):
        check(name, {"params": params}, "map_integer_division", a=x[:, None], b=x)
    for name in ("abs", "sign", "bitwise_not") if dtype == "int32" else ("neg", "square"):
        check(name, {}, "map_integer_function", input=x)


def test_shifts_by_any_count():
    for name, dtype in (("shift_left", "int32"), ("shift_right", "int32"), ("shift_right", "uint8")):
        counts = np.array([0, 1, 7, 8, 31, 32, 33, 100, -1]).astype(dtype)
        check(name, {}, "map_shift", a=values(rng, (35, 1), dtype), b=counts)


def test_masks_of_what_is_not_finite():
    for name, params in (("is_nan", {}), ("is_inf", {}), ("is_inf", {"detect_positive": False})):
        for convention in ("acl", "onnx"):
            check(name, {"params": params, "convention": convention}, "map_not_finite", input=EDGES)


def test_fill_and_range():
    for dtype, size in (("float32", 1), ("int64", 4099), ("bool", 70)):
        check("fill", {"params": {"shape": [size, 2], "value": 1, "dtype": dtype}}, "map_fill")
    for dtype, start, end, step in (
        ("float32", 0.1, 9, 0.07),
        ("int32", 40, -3, -1),
        ("int64", 2**60, 2**61, 2**55 + 1),
    ):
        check("range", {"params": {"start": start, "end": end, "step": step, "dtype": dtype}}, "count_up", exact=True)


def test_triangles():
    for shape, upper, diagonal in itertools.product([(1, 1), (2, 5, 17), (40, 33)], (False, True), (-2, 0, 20, 2**40)):
        call = {"params": {"upper": upper, "diagonal": diagonal}}
        check("triangular", call, "keep_triangle", exact=True, input=values(rng, shape))
    quantized = {"inputs": {"input": {"quantization": {"scale": 1, "zero_point": -3}}}}
    check("triangular", quantized, "keep_triangle", input=values(rng, (4, 5), "int8"))


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
def test_paddings_that_repeat_the_input(mode):
    for _ in range(25):
        shape = rng.choice([1, 2, 5, 37], rng.integers(1, 4))
        padding = [rng.integers(0, size + (mode != "reflect"), 2).tolist() for size in shape]
        call = {"params": {"mode": mode, "padding": padding}}
        check("pad", call, "pad_from_input", exact=True, input=values(rng, shape))
