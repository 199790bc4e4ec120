"""The element-wise kernels against the reference."""

import numpy as np
import pytest

from opwright.backends.cpu.kernels.activations import FUNCTIONS
from tests.cpu.comparison import check, quantized, values

ONNX = {"convention": "onnx"}


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def test_any_broadcasting(rng):
    for _ in range(150):
        shape = rng.choice([1, 2, 3, 5], rng.integers(1, 4))
        shape = np.insert(shape, rng.integers(len(shape) + 1), rng.choice([1, 23, 24, 31, 32, 33, 600, 4100]))
        a, b = (values(rng, np.where(rng.random(len(shape)) < 0.35, 1, shape)[rng.integers(2) :]) for _ in "ab")
        check("sub", ONNX, "map_floats", exact=True, a=a, b=b)


@pytest.mark.parametrize("function", [it for it in FUNCTIONS if it != "gelu_tanh"])
def test_activation(rng, function):
    call = {"params": {"function": function, "a": 0.5, "b": 0.25}, **ONNX}
    check("activation", call, "map_activation", input=values(rng, (999,)))


@pytest.mark.parametrize("name", ["exp", "log", "erf", "sign", "ceil", "rsqrt"])
def test_function_over_the_whole_range(rng, name):
    anything = rng.integers(0, 2**32, 5000, np.uint32).view(np.float32)
    check(name, ONNX, "map_function", absolute=3e-45, input=np.concatenate([anything, values(rng, (999,))]))


@pytest.mark.parametrize(
    ("name", "dtype", "params", "kernel"),
    [
        ("add", "float16", {"activation": "relu6"}, "map_floats"),
        ("mul", "float32", {"scale": 0.3}, "map_floats"),
        ("maximum", "bfloat16", {}, "map_floats"),
        ("mul", "uint8", {"overflow": "saturate"}, "map_integers"),
        ("add", "int64", {}, "map_integers"),
        ("greater_equal", "float32", {}, "map_relation"),
        ("logical_xor", "bool", {}, "map_relation"),
    ],
)
def test_binary(rng, name, dtype, params, kernel):
    check(name, {"params": params, **ONNX}, kernel, a=values(rng, (5, 70), dtype), b=values(rng, (70,), dtype))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_clip_and_select(rng, dtype):
    x = values(rng, (7, 33), dtype)
    check("clip", {"params": {"min": -1, "max": 2**60 + 1}, **ONNX}, "map_clip", exact=True, input=x)
    check("select", ONNX, "map_select", exact=True, condition=values(rng, (7, 1), "bool"), x=x, y=x[0])


@pytest.mark.parametrize("pair", ["float32 int32", "float16 uint8", "int64 float32", "int32 uint8", "bool float32"])
def test_cast(rng, pair):
    source, target = pair.split()
    check("cast", {"params": {"dtype": target}}, "map_cast", exact=True, input=values(rng, (131,), source))


@pytest.mark.parametrize("convention", ["onnx", "tflite", "pytorch"])
def test_quantize_and_back(rng, convention):
    x, stored = values(rng, (3, 131)), values(rng, (3, 131), "int8")
    call = {"convention": convention, "outputs": {"output": quantized(stored, 0.2, -3)}}
    check("quantize", call, "map_quantize", input=x)
    call = {"convention": convention, "inputs": {"input": quantized(stored, 0.03, 5)}}
    check("dequantize", call, "map_dequantize", exact=True, input=stored)
    check("activation", call | {"params": {"function": "hard_swish"}}, "map_table", input=stored)


@pytest.mark.parametrize(("shape", "params"), [((6,), {}), ((4, 2), {"block_size": [3]}), ((), {})])
def test_scales_as_tensors(rng, shape, params):
    scales = {"scale": np.asarray(rng.uniform(0.01, 1, shape), "f4"), "zero_point": values(rng, shape, "int8")}
    check("quantize", {"params": params, **ONNX}, "map_quantize", input=values(rng, (4, 6)), **scales)
    call = {"params": params | {"dtype": "float16"}, **ONNX}
    check("dequantize", call, "map_dequantize", exact=True, input=values(rng, (4, 6), "int8"), **scales)


@pytest.mark.parametrize("size", [1, 65, 20000])
def test_dynamic_quantize(rng, size):
    for x in (values(rng, (size,), special=0), values(rng, (size,)), np.zeros(size, "f4")):
        check("dynamic_quantize", ONNX, "map_dynamic_quantize", exact=True, input=x)


@pytest.mark.parametrize("convention", ["onnx", "tflite"])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "squared_difference"])
def test_every_quantized_pair(name, convention):
    b = np.arange(256, dtype=np.uint8)
    a, inputs = b[:, None], {"a": quantized(b[:, None], 0.031, 120), "b": quantized(b, 0.017, 99)}
    call = {"convention": convention, "inputs": inputs, "outputs": {"output": quantized(a + b, 0.043, 77)}}
    check(name, call, "map_quantized_pairs", a=a, b=b)
