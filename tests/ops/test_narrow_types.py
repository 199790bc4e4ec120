"""Moving narrow types, block scales, and products of scaled operands."""

import copy

import numpy as np
import pytest

import opwright
from opwright.core.dtypes import NARROW_FLOATS, NARROW_INTEGERS, DType
from opwright.ops.registry import operators
from tests.support import assert_refused, random_array

MOVING = """
batch_to_space channel_shuffle concat convert_layout copy depth_to_space expand flatten gather gather_elements
gather_nd pad permute reshape reverse scatter scatter_elements select slice space_to_batch space_to_depth split squeeze
stack strided_slice tile triangular unsqueeze unstack"""
rng = np.random.default_rng(0)


@pytest.mark.parametrize("name", MOVING.split())
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_an_operator_that_moves_data_moves_the_bits_of_every_type(name, backend):
    example = operators()[name].example
    call = copy.deepcopy(example.call()) | {"backend": backend}
    call["params"].pop("reduction", None)
    moved = {port: info for port, info in call["inputs"].items() if "data" not in info}
    for dtype in NARROW_FLOATS + NARROW_INTEGERS:
        bits = {port: rng.integers(0, 2**dtype.bits, info["shape"], np.uint8) for port, info in moved.items()}
        results = []
        for it in (DType.UINT8, dtype):
            for info in moved.values():
                info["dtype"] = it
            result = opwright.compute(name, call, **{port: x.view(it.numpy) for port, x in bits.items()})
            results.append(list(result.values()) if isinstance(result, dict) else [result])
        for wanted, result in zip(*results, strict=True):
            assert (result.dtype, result.shape, result.tobytes()) == (dtype.numpy, wanted.shape, wanted.tobytes())


def repeated(scales, block, size, axis=-1):
    return np.repeat(scales.astype(float), block, axis).take(range(size), axis)


def powers(*shape):
    return (2.0 ** rng.integers(-4, 4, shape)).astype(DType.FLOAT8_E8M0FNU.numpy)


def test_mxfp4_rounds_ties_to_even_and_saturates():
    values = np.float32([[0.5, 1.5, 2.5, 5, 7, 10, 100, -100, 0.25, 0.75, 3]])
    call, scale = {"params": {"block_size": 8}}, np.array([[2, 0.5]], DType.FLOAT8_E8M0FNU.numpy)
    stored = opwright.compute(
        "quantize", call | {"outputs": {"output": {"dtype": "float4_e2m1fn"}}}, input=values, scale=scale
    )
    assert stored.tolist() == [[0, 1, 1, 2, 4, 4, 6, -6, 0.5, 1.5, 6]]
    real = opwright.compute("dequantize", call, input=stored, scale=scale)
    assert (real.dtype, real.tolist()) == (np.float32, [[0, 2, 2, 4, 8, 8, 12, -12, 0.25, 0.75, 3]])


def test_nvfp4_has_a_second_scale():
    stored, scale = random_array(rng, (3, 32), "float4_e2m1fn"), rng.uniform(1, 400, (3, 2)).astype("float8_e4m3fn")
    params = {"block_size": 16, "tensor_scale": 2**-7}
    real = opwright.compute("dequantize", {"params": params}, input=stored, scale=scale)
    np.testing.assert_array_equal(real, stored.astype(float) * repeated(scale, 16, 32) / 128)
    back = opwright.compute("quantize", {"params": params | {"dtype": "float4_e2m1fn"}}, input=real, scale=scale)
    assert back.tobytes() == stored.tobytes()


@pytest.mark.parametrize("point_type", ["uint4", "uint8", "float16"])
def test_groups_with_zero_points(point_type):
    stored, scale = random_array(rng, (20, 3), "uint4"), rng.uniform(0.1, 1, (3, 3)).astype(np.float16)
    points = rng.uniform(0, 15, (3, 3)).astype(point_type)
    params, inputs = {"axis": 0, "block_size": 8}, {"scale": scale, "zero_point": points}
    real = opwright.compute("dequantize", {"params": params}, input=stored, **inputs)
    wanted = (stored.astype(float) - repeated(points, 8, 20, 0)) * repeated(scale, 8, 20, 0)
    np.testing.assert_array_equal(real, wanted.astype(np.float16))
    back = opwright.compute("quantize", {"params": params | {"dtype": "uint4"}}, input=real, **inputs)
    assert back.tolist() == stored.tolist()


A8, B8 = random_array(rng, (5, 70), "float8_e4m3fn"), random_array(rng, (70, 6), "float8_e5m2")
A4, B4 = random_array(rng, (5, 70), "float4_e2m1fn"), random_array(rng, (70, 6), "uint4")
ROWS, COLUMNS = np.float32(rng.uniform(1, 2, 5)), np.float32(rng.uniform(1, 2, 6))
A_BLOCKS, B_BLOCKS, B_TILES, POINTS = powers(5, 3), powers(3, 6), powers(18, 2), random_array(rng, (3, 6), "uint4")
HALF, BYTES = random_array(rng, (2, 5, 70), "bfloat16"), random_array(rng, (5, 70), "int8")
BY_COLUMN = {"quantization": {"scale": COLUMNS.tolist(), "axis": 1}}
PRODUCTS = {
    "fp8 without scales": ({}, {"a": A8, "b": B8}, 1, 0, 1, "float32"),
    "per tensor": (
        {},
        {"a": A8, "b": B8, "a_scale": np.float32(3), "b_scale": np.float32([0.5])},
        3,
        0,
        0.5,
        "float32",
    ),
    "per row, as lists": (
        {},
        {"a": A8, "b": B8, "a_scale": ROWS, "b_scale": COLUMNS},
        ROWS[:, None],
        0,
        COLUMNS,
        "float32",
    ),
    "per row, as scaled_mm has them": (
        {"outputs": {"output": {"dtype": "bfloat16"}}},
        {"a": A8, "b": B8, "a_scale": ROWS[:, None], "b_scale": COLUMNS[None]},
        *(ROWS[:, None], 0, COLUMNS, "bfloat16"),
    ),
    "in the quantization": ({"inputs": {"b": BY_COLUMN}}, {"a": A8, "b": B8}, 1, 0, COLUMNS, "float32"),
    "mx blocks with a short last one": (
        {"params": {"block_size": 32, "alpha": 0.25}},
        {"a": A4, "b": B8, "a_scale": A_BLOCKS, "b_scale": B_BLOCKS},
        *(repeated(A_BLOCKS, 32, 70) / 4, 0, repeated(B_BLOCKS, 32, 70, 0), "float32"),
    ),
    "square tiles": (
        {"params": {"block_size": 4}},
        {"a": A8, "b": B8, "b_scale": B_TILES},
        *(1, 0, repeated(repeated(B_TILES, 4, 70, 0), 4, 6), "float32"),
    ),
    "grouped 4-bit weights": (
        {"params": {"block_size": 32}},
        {"a": HALF, "b": B4, "b_scale": B_BLOCKS, "b_zero_point": POINTS},
        *(1, repeated(POINTS, 32, 70, 0), repeated(B_BLOCKS, 32, 70, 0), "bfloat16"),
    ),
    "8-bit integers": ({}, {"a": BYTES, "b": B4.astype(np.int8), "a_scale": ROWS}, ROWS[:, None], 0, 1, "float32"),
    "raw sums": ({"outputs": {"output": {"dtype": "int32"}}}, {"a": BYTES, "b": B4}, 1, 0, 1, "int32"),
    "raw sums of 4 bits": ({}, {"a": BYTES.astype("int4"), "b": B4}, 1, 0, 1, "int32"),
}


@pytest.mark.parametrize("case", PRODUCTS)
def test_a_scaled_product(case):
    call, inputs, a_scale, b_point, b_scale, dtype = PRODUCTS[case]
    wanted = (inputs["a"].astype(float) * a_scale) @ ((inputs["b"].astype(float) - b_point) * b_scale)
    result = opwright.compute("matmul", call, **inputs)
    assert result.dtype == dtype
    np.testing.assert_allclose(result.astype(float), wanted, rtol=2**-8 if dtype == "bfloat16" else 2**-23)
    assert opwright.explain("matmul", call, actual=result, **inputs).verdict == "match"
    assert opwright.explain("matmul", call, actual=result[..., ::-1], **inputs).verdict != "match"
    if "inputs" not in call:
        layer = {
            port.replace("a", "input", 1) if port[0] == "a" else f"weights{port[1:]}": x for port, x in inputs.items()
        }
        layer |= {port: x.T for port, x in layer.items() if port.startswith("weights")}
        assert opwright.compute("fully_connected", call, **layer).tobytes() == result.tobytes()


def test_4_bit_weights_are_requantised_like_8_bit_ones():
    weights, scale = random_array(rng, (6, 70), "int4"), {"quantization": {"scale": 0.1}}
    call = {"inputs": {"input": scale, "weights": scale}, "outputs": {"output": {"quantization": {"scale": 0.5}}}}
    results = [
        opwright.compute("fully_connected", call, input=BYTES, weights=it) for it in (weights, weights.astype(np.int8))
    ]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("params", "scale", "says"),
    [({}, [3, 6], "state block_size"), ({"block_size": 16}, [7, 6], "in blocks of 16"), ({}, [70], "does not divide")],
)
def test_scales_that_do_not_fit_are_refused(params, scale, says):
    shapes = {"a": [5, 70], "b": [70, 6], "b_scale": scale}
    inputs = {port: {"shape": shape, "dtype": "float8_e4m3fn"} for port, shape in shapes.items()}
    assert_refused(opwright.validate("matmul", {"params": params, "inputs": inputs}), "scale_count", says=says)


def test_a_block_size_without_an_axis_cuts_the_one_with_fewer_scales():
    call, stored = {"backend": "reference", "params": {"block_size": 2}}, np.ones((1, 2, 3), np.int8)
    real = opwright.compute("dequantize", call, input=stored, scale=np.float32([[[1, 2], [3, 4]]]))
    assert real.tolist() == [[[1, 1, 2], [3, 3, 4]]]
